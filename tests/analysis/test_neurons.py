import numpy as np
import pytest
from hypothesis import given, strategies as st

import sentspace_jax as ss
from sentspace_jax.analysis import neurons
from sentspace_jax.analysis.neurons.units import token_labels
from sentspace_jax.analysis.tokenwise import token_pieces
from tests.helpers import CORPUS, digit_model, digit_vector, small_tokenizer


@given(st.text(max_size=20))
def test_pieces_spell_the_text(text):
    ids = small_tokenizer().encode(text)
    pieces = token_pieces(small_tokenizer(), ids)
    assert len(pieces) == len(ids) and "".join(pieces) == text


def test_properties_hold_once_a_token_is_read():
    pieces = ["a", ' "', "b", '")', " (", "[c]", " “d", "”)"]
    assert neurons.PROPERTIES["quotes"](pieces).tolist() == [0, 1, 1, 0, 0, 0, 1, 0]
    assert neurons.PROPERTIES["brackets"](pieces).tolist() == [0, 0, 0, 0, 1, 1, 1, 0]
    assert token_labels(["a", "b", " ", "", "猫", " c"], [1, 2, 3], 0).tolist() == [
        1,
        1,
        2,
        2,
        2,
        3,
    ]


def test_a_token_shows_the_state_after_reading_it():
    [found] = neurons.activations(ss.load(digit_model()), "012", [1, 4], digit_vector("012"))
    assert found.tolist() == [[5, 0], [0, 0], [0, 5]]


def test_the_units_found_are_the_most_correlated(tiny):
    texts = CORPUS[::4]
    labels = [[float(word == "map.") for word in text.split()] for text in CORPUS[1::4]]
    best = neurons.find_units(tiny, texts, labels, top=3)
    found = neurons.activations(tiny, texts, range(128))
    ids = map(tiny.model.tokenizer.encode, texts)
    pieces = [token_pieces(tiny.model.tokenizer, one) for one in ids]
    targets = [token_labels(*pair, 0) for pair in zip(pieces, labels, strict=True)]
    chosen, held_out = (
        np.corrcoef(
            np.concatenate([found[r] for r in half]).T, np.concatenate([targets[r] for r in half])
        )[-1, :-1]
        for half in ([0, 3, 5, 6, 9, 10, 12, 15], [1, 2, 4, 7, 8, 11, 13, 14])
    )
    order = np.argsort(-np.abs(chosen))[:3]
    np.testing.assert_allclose([one[1:] for one in best], np.c_[chosen, held_out][order], atol=1e-4)
    assert best[0].unit.number == order[0] % 32


@pytest.mark.parametrize(
    ("tracked", "message"),
    [
        ("quotes", "never varies"),
        ("mood", "quotes, brackets, position"),
        ([1], "2 texts, but labels for 1"),
        ([1, [0, 1, 0]], "text 2 has 2 words, but 3 labels"),
        ([1, "good"], "must be numbers"),
    ],
)
def test_a_property_that_cannot_be_tracked_is_refused(tiny, tracked, message):
    with pytest.raises(ss.InputError, match=message):
        neurons.find_units(tiny, ["The fox", "An owl"], tracked)
