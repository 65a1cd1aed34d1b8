"""Finds the tokens that a style avoids, such as commas, line breaks or capital letters.

The likelihood is content once an answer's token just wins. An old habit then returns wherever it is
a little stronger than in the examples, and one slip spoils a long answer. So the examples are
searched for habits that they have given up: a token, a character or a Unicode category that the
plain model often chooses, and that the answers hardly use. `losses.py` then pushes every token with
such a feature far down.
"""

import collections
import unicodedata
from collections.abc import Collection, Sequence

import numpy as np

from sentspace_jax.base import Tokenizer
from sentspace_jax.learning.items import Item
from sentspace_jax.learning.runner import Reference

# A feature is avoided if the plain model chooses it so many times for each use, plus once more.
_CHOICES_FOR_EACH_USE = 8
# A habit must also show this often for each answer, or a large sample would find many by chance.
_LEAST_RATE = 0.2
# Examples that happen to need no number must not cost the model all its numbers.
_DIGITS = "Nd"
# Answers of a word or two lack most tokens, which says nothing about a style.
_FEWEST_MEAN_TOKENS = 6

_Feature = int | str  # A token's id, a character, or the two letters of a category.


def avoided_tokens(
    tokenizer: Tokenizer,
    vocabulary: int,
    end_ids: Collection[int],
    items: Sequence[Item],
    references: Sequence[Reference],
) -> np.ndarray:
    """Returns a mask [V] of the tokens that the items' answers avoid.

    For preference pairs the habits are those of the rejected answers, and not the plain model's,
    since what both answers of a pair lack is no part of the preference.

    Args:
        tokenizer: Spells the tokens.
        vocabulary: The number V of tokens.
        end_ids: The tokens that end an answer. They are no text, and are never avoided.
        items: Examples or preference pairs.
        references: What the plain model does with each.
    """
    used: list[int] = []
    habitual: list[int] = []
    for item, reference in zip(items, references, strict=True):
        answer, *rejected = item.passages
        used += answer.targets
        habitual += rejected[0].targets if rejected else reference.likeliest.tolist()

    def features(token: int) -> set[_Feature]:
        if token in end_ids:
            return set()
        text = tokenizer.decode([token])
        return {token, *text, *map(unicodedata.category, text)} - {_DIGITS}

    uses, habits = (
        collections.Counter(feature for token in tokens for feature in features(token))
        for tokens in (used, habitual)
    )
    fewest = _LEAST_RATE * len(items)
    avoided = {
        feature
        for feature, count in habits.items()
        if count >= max(_CHOICES_FOR_EACH_USE * (uses[feature] + 1), fewest)
    }
    if not avoided or len(used) < _FEWEST_MEAN_TOKENS * len(items):
        return np.zeros(vocabulary, bool)
    mask = np.array([not avoided.isdisjoint(features(token)) for token in range(vocabulary)])
    mask[used] = False
    return mask
