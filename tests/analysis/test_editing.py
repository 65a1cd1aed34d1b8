import numpy as np
import pytest
from hypothesis import given, strategies as st

import sentspace_jax as ss
from sentspace_jax.analysis import editing, neurons, paraphrases
from tests.helpers import digit_model, digit_vector


@pytest.fixture(scope="module")
def digits():
    return ss.load(digit_model())


def test_an_interpolation_begins_and_ends_with_its_texts(digits):
    found = editing.interpolate(digits, "0123", "0323", points=4)
    assert found.texts == ["0123", "0123", "0323", "0323"]
    assert found.shares.tolist() == pytest.approx([0, 1 / 3, 2 / 3, 1])


def test_an_end_that_is_not_recovered_is_not_pasted_in(digits):
    found = editing.interpolate(digits, "0123", "3210", points=4, steps=0)
    assert not found.ends.recovered.any() and found.texts[0] != "0123"


def test_steering_changes_what_the_groups_differ_in_and_keeps_the_rest(digits):
    source, target = ([digit_vector(first + rest) for rest in ("12", "30")] for first in "01")
    shift = editing.direction(digits, source, target)
    z = [digit_vector("022"), digit_vector("0331")]
    assert editing.steer(digits, z, shift) == ["122", "1331"]
    assert editing.steer(digits, z, shift, strength=0.4) == ["022", "0331"]


def test_only_recovered_vectors_set_a_direction(digits):
    some, other = digits.encode(["01", "0" * 20]), digits.encode(["23", "23"])
    np.testing.assert_allclose(editing.direction(digits, some, other), other.z[0] - some.z[0])
    assert editing.nearest_neighbours(other, some).rows.tolist() == [[0], [0]]
    with pytest.raises(ss.InputError, match="source group has no recovered"):
        editing.direction(digits, some[1], other)


@given(st.integers(0, 999), st.integers(3, 12), st.integers(1, 15))
def test_neighbours_are_ranked_and_ignore_what_all_vectors_share(seed, count, top):
    pool = np.random.RandomState(seed).standard_normal((count, 16))
    found = editing.nearest_neighbours(pool, pool, top=top)
    assert found.rows.shape == (count, min(top, count))
    assert found.rows[:, 0].tolist() == list(range(count)) and np.all(
        np.diff(found.similarity) <= 0
    )
    moved = editing.nearest_neighbours(pool + 9, pool + 9, top=top)
    np.testing.assert_allclose(moved.similarity, found.similarity, atol=1e-4)


def test_a_paraphrase_is_close_only_to_another_sentence():
    states = np.array([[5.0, 0], [5, 0], [-5, 1], [0, -9], [-5, 2]])
    close = paraphrases.nearest_in_group(states, [0, 0, 1, 2, 1])
    assert close.tolist() == [True, True, True, False, True]


def test_the_pieces_of_a_split_text_are_not_taken_for_sentences(digits):
    z, text = digit_vector("0"), "0123" * 5
    split = digits.encode(text, split=True)
    for call in (
        lambda: editing.direction(digits, split, z),
        lambda: editing.direction(digits, z, split[0]),
        lambda: editing.steer(digits, split, z),
        lambda: editing.nearest_neighbours(split, z),
        lambda: editing.nearest_neighbours(z, split),
        lambda: neurons.activations(digits, ["0"] * len(split), [0], split),
        lambda: neurons.unit_page(digits, "012", 0, split[0]),
        lambda: neurons.recovery_page(digits, text, split),
    ):
        with pytest.raises(ss.InputError, match=r"holds split texts.*without --split"):
            call()


def test_bad_settings_are_refused(digits):
    z = digit_vector("0")
    for call, cause in (
        (lambda: editing.interpolate(digits, "0", "1", points=1), "points must be at least 2"),
        (lambda: editing.steer(digits, z, z, strength=np.nan), "strength"),
        (lambda: editing.steer(digits, z, [z, z]), "2 rows for 1"),
        (lambda: editing.nearest_neighbours(z, z[:5]), "dim 60, and the pool 5"),
        (lambda: editing.nearest_neighbours(z, []), "pool must be"),
    ):
        with pytest.raises(ss.InputError, match=cause):
            call()
