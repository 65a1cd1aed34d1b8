from types import SimpleNamespace

import numpy as np
import pytest

from sentspace_jax.learning.avoidance import avoided_tokens
from sentspace_jax.learning.items import Item
from sentspace_jax.learning.lanes import Passage

WORDS = ["the", "a", "owl", "fox", ".", ",", "),", "The", "Paris", "cat", "hat", "1", "2", "<END,>"]
TOKENIZER = SimpleNamespace(decode=lambda ids: "".join(WORDS[token] for token in ids))
ANSWER = "the owl a fox hat ."


def avoided(answer, choices, count=10, rejected=False):
    ids, likeliest = ([*map(WORDS.index, text.split())] for text in (answer, choices))
    sides = [ids, likeliest] if rejected else [ids]
    items = [Item(tuple(Passage((0, *side), len(side)) for side in sides))] * count
    references = [SimpleNamespace(likeliest=np.array([1] * 6 if rejected else likeliest))] * count
    mask = avoided_tokens(TOKENIZER, len(WORDS), [WORDS.index("<END,>")], items, references)
    return [WORDS[at] for at in np.flatnonzero(mask)]


@pytest.mark.parametrize(
    ("choices", "expected"),
    [
        (ANSWER, []),
        ("the owl , fox hat .", [",", "),"]),
        ("The owl a fox hat .", ["The", "Paris"]),
        ("the owl a fox cat .", ["cat"]),
        ("the fox a owl hat .", []),
        ("the owl 1 fox hat .", ["1"]),
        ("the owl a fox hat <END,>", []),
    ],
)
def test_a_habit_that_the_answers_give_up_is_avoided_in_every_token(choices, expected):
    assert avoided(ANSWER, choices) == expected


def test_a_few_choices_or_very_short_answers_show_no_habit():
    assert avoided(ANSWER, "the owl , fox hat .", count=7) == []
    assert avoided("owl .", "The ,") == []


def test_the_spelling_of_the_end_token_is_no_use_of_its_characters():
    assert avoided(f"{ANSWER} <END,>", "The owl a fox hat . <END,>") == ["The", "Paris"]


def test_a_pair_avoids_the_habits_of_its_rejected_answer():
    assert avoided(ANSWER, "the owl , fox .", rejected=True) == [",", "),"]
