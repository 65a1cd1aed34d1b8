"""Contrastive evaluation: does a model prefer the grammatical sentence of a minimal pair?"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.stats

from sentspace_jax.errors import InputError
from sentspace_jax.space import SentenceSpace
from sentspace_jax.text.reading.pairs import MinimalPair, read_pairs
from sentspace_jax.text.sentences import as_text, check_lengths, tokenize

__all__ = [
    "Accuracy",
    "Judgement",
    "MinimalPair",
    "accuracy",
    "accuracy_by_set",
    "judge_pairs",
    "read_pairs",
]


class Judgement(NamedTuple):
    """One pair's log-probabilities. The end token is left out, so a pair may be two prefixes."""

    pair: MinimalPair
    good_log_prob: float
    bad_log_prob: float

    @property
    def correct(self) -> bool:
        """A tie is wrong."""
        return self.good_log_prob > self.bad_log_prob


class Accuracy(NamedTuple):
    """From 0 to 100, with Wilson's 95% interval."""

    pairs: int
    accuracy: float
    low: float
    high: float


def judge_pairs(
    space: SentenceSpace, pairs: Sequence[MinimalPair], *, progress: bool = False
) -> list[Judgement]:
    """Scores both sentences of each pair under the plain model."""
    originals = [
        as_text(getattr(pair, side), f"pairs[{row}].{side}")
        for row, pair in enumerate(pairs)
        for side in ("good", "bad")
    ]
    sentences = tokenize(space.model, originals)
    check_lengths(space.without_prefix().model, sentences)
    # Scored once, texts that preprocessing makes equal tie exactly.
    distinct = {one.text: originals[one.row] for one in sentences}
    scores = space.score(distinct.values(), progress=progress)
    found = dict(zip(distinct, (scores.log_prob - scores.end_log_prob).tolist(), strict=True))
    both = np.reshape([found[one.text] for one in sentences], (-1, 2)).tolist()
    return [Judgement(pair, *log_probs) for pair, log_probs in zip(pairs, both, strict=True)]


def accuracy(judgements: Sequence[Judgement]) -> Accuracy:
    """For a share p of n pairs, the interval of Wilson 1927, with z = 1.96, is

    (p + z^2 / 2n +- z sqrt(p (1 - p) / n + z^2 / 4n^2)) / (1 + z^2 / n)
    """
    if not judgements:
        raise InputError("accuracy needs at least one pair")
    test = scipy.stats.binomtest(sum(one.correct for one in judgements), len(judgements))
    shares = test.statistic, *test.proportion_ci(method="wilson")
    return Accuracy(len(judgements), *(100 * float(share) for share in shares))


def accuracy_by_set(judgements: Sequence[Judgement]) -> dict[str, Accuracy]:
    """For each `group`, in the order of their first pairs."""
    groups: dict[str, list[Judgement]] = {}
    for one in judgements:
        groups.setdefault(one.pair.group, []).append(one)
    return {group: accuracy(members) for group, members in groups.items()}
