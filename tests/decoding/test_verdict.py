"""A verdict about z comes from decoding that z, whatever the file says."""

import dataclasses

import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.analysis.neurons import recovery_page
from sentspace_jax.cli.main import main
from tests.helpers import digit_model, digit_vector

TEXTS = ["Rain fell on the harbour.", "Nobody minded."]


@pytest.fixture(scope="module")
def fitted(bundled):
    return bundled.encode(TEXTS)


@pytest.fixture(scope="module")
def zeroed(fitted):
    return dataclasses.replace(fitted, z=fitted.z * np.float32([[1], [0]]))


def test_a_zeroed_vector_is_not_recovered(bundled, zeroed):
    assert zeroed.recovered.all()
    assert bundled.verify(zeroed) == ["recovered", "decoded_differently"]
    results = bundled.compare(TEXTS, zeroed)
    assert [(one.recovered, one.status) for one in results] == [
        (True, "recovered"),
        (False, "decoded_differently"),
    ]


def test_the_page_says_so(bundled, fitted, zeroed):
    whole, spoiled = (recovery_page(bundled, TEXTS, one)._repr_html_() for one in (fitted, zeroed))
    assert "decoded_differently" in spoiled and "decoded_differently" not in whole


@pytest.mark.parametrize(
    "command",
    ["decode v.npz", "neighbours v.npz --pool v.npz", "steer v.npz --from v.npz --to v.npz"],
)
def test_strict_commands_fail_on_it(command, fitted, zeroed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for vectors, status in (fitted, 0), (zeroed, 1):
        vectors.save("v.npz")
        assert main([*command.split(), "--strict"]) == status


def test_a_vector_that_was_mended_since_is_recovered():
    space = ss.load(digit_model())
    failed = space.encode("0123", steps=0)
    mended = dataclasses.replace(failed, z=digit_vector("0123")[None])
    assert space.verify(failed) == ["step_limit"] and space.verify(mended) == ["recovered"]
    assert space.compare("0123", mended)[0].recovered


def test_an_array_is_wrapped_unchanged_and_judged_by_decoding(tmp_path):
    space, z = ss.load(digit_model()), np.stack([digit_vector("01"), digit_vector("2")])
    judged, bare = space.wrap(z, ["01", "3"]), space.wrap(z)
    assert judged.recovered.tolist() == [True, False] and judged.margin.tolist() == [5, -5]
    assert space.wrap(z, ["01", "2"], max_tokens=1).status.tolist() == ["too_long", "recovered"]
    assert bare.status.tolist() == ["empty"] * 2 == space.verify(bare)
    for vectors in judged, bare:
        vectors.save(tmp_path / "v.npz")
        saved = ss.Vectors.load(tmp_path / "v.npz")
        np.testing.assert_array_equal(saved.z, z)
        assert space.decode(saved) == ["01", "2"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((np.zeros((2, 7)),), r"shape \[N, 60\]"),
        ((np.full(60, np.nan),), "NaN"),
        ((np.zeros((2, 60)), ["0"]), "2 rows for 1 text$"),
    ],
)
def test_an_array_that_does_not_suit_is_refused(given, message):
    with pytest.raises(ss.InputError, match=message):
        ss.load(digit_model()).wrap(*given)
