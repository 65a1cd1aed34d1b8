"""`recover` tokenizes and decodes once, and reports what `encode` and `compare` would."""

import dataclasses

import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.space import searching
from tests.helpers import digit_model, digit_vector

TEXTS = ["01", "3210"]
# The second start says a text that is far longer than the one that it is fitted to.
STARTS = np.stack([digit_vector("01"), digit_vector("33333333333")])


@pytest.fixture
def decoded_afresh(monkeypatch):
    """The vectors that were decoded outside a fit."""
    vectors = []
    decode = searching.decode

    def watched(space, z, *arguments, **options):
        vectors.extend(z)
        return decode(space, z, *arguments, **options)

    monkeypatch.setattr(searching, "decode", watched)
    return vectors


@pytest.mark.parametrize(
    ("texts", "options", "afresh"),
    [
        (TEXTS, {}, 0),
        (TEXTS, {"beam": 2}, 0),
        (["01", "0"], {"prompts": ["2", "33333"], "shared": True}, 0),
        (["0123" * 5, "2"], {"split": True}, 0),
        (["01", ""], {"init": STARTS, "steps": 0}, 1),
        (["01", "3"], {"init": STARTS, "steps": 0, "end": False}, 1),
    ],
)
def test_only_a_decoding_that_was_cut_short_is_made_again(texts, options, afresh, decoded_afresh):
    space = ss.load(digit_model())
    recoveries = space.recover(texts, max_tokens=11, **options)
    assert len(decoded_afresh) == afresh
    assert recoveries == space.compare(texts, space.encode(texts, max_tokens=11, **options))
    if afresh:
        assert recoveries[1].decoded == "33333333333"


def test_the_vectors_of_a_finished_file_are_really_decoded(tmp_path, decoded_afresh):
    space = ss.load(digit_model())
    first = space.recover(TEXTS, output=tmp_path / "v.npz")
    assert not decoded_afresh
    assert space.recover(TEXTS, output=tmp_path / "v.npz") == first
    assert len(decoded_afresh) == 2


def test_each_text_is_read_once():
    seen = []

    def preprocess(text):
        seen.append(text)
        return text

    ss.load(dataclasses.replace(digit_model(), preprocess=preprocess)).recover(TEXTS)
    assert seen == TEXTS


def test_vectors_of_no_texts_can_be_joined_to_others_with_prompts():
    space = ss.load(digit_model())
    parts = [space.encode(texts, prompts="1", end=False) for texts in ([], TEXTS)]
    assert ss.Vectors.concatenate(parts).prompts == ["1", "1"]
