"""The paper's three measures of recovery. They compare token ids, and run from 0 to 100."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

__all__ = ["Match", "bleu", "exact_match", "match", "mean_match", "prefix_match"]

Ids = Sequence[int] | np.ndarray


class Match(NamedTuple):
    """How close a hypothesis is to its reference."""

    exact_match: float
    prefix_match: float
    bleu: float


def exact_match(reference: Ids, hypothesis: Ids) -> float:
    """The paper's EM: 100 sum_t [reference_t = hypothesis_t] / T, for a reference of T tokens."""
    return _share(_agreement(reference, hypothesis), reference, hypothesis)


def prefix_match(reference: Ids, hypothesis: Ids) -> float:
    """The paper's PM: 100 k / T, where the first k of the reference's T tokens all agree."""
    return _share(np.cumprod(_agreement(reference, hypothesis)), reference, hypothesis)


def bleu(reference: Ids, hypothesis: Ids) -> float:
    """Unsmoothed sentence BLEU (Papineni et al. 2002), with n-grams up to N = min(4, T).

    With clipped n-gram precisions p_n: 100 min(1, exp(1 - T / T')) (p_1 ... p_N)^(1 / N),
    where the hypothesis has T' tokens.
    """
    if np.array_equal(reference, hypothesis):
        return 100.0  # sacrebleu gives a hair more
    if len(reference) == 0:
        return 0.0
    reference_text, hypothesis_text = (" ".join(map(str, ids)) for ids in (reference, hypothesis))
    scorer = _scorer(min(4, len(reference)))
    return min(100.0, scorer.corpus_score([hypothesis_text], [[reference_text]]).score)


def match(reference: Ids, hypothesis: Ids) -> Match:
    """All three measures. Neither sequence includes its end token."""
    return Match(*(measure(reference, hypothesis) for measure in (exact_match, prefix_match, bleu)))


def mean_match(matches: Iterable[Match]) -> Match:
    """The mean in which every sentence counts once, whatever its length or batch."""
    table = np.array(list(matches))
    if len(table) == 0:
        raise ValueError("there is no mean of no sentences")
    return Match(*table.mean(axis=0).tolist())


def _agreement(reference: Ids, hypothesis: Ids) -> np.ndarray:
    shared = min(len(reference), len(hypothesis))
    return np.asarray(reference[:shared]) == np.asarray(hypothesis[:shared])


def _share(agrees: np.ndarray, reference: Ids, hypothesis: Ids) -> float:
    if len(reference) == 0:
        return 100.0 if len(hypothesis) == 0 else 0.0
    return 100 * int(agrees.sum()) / len(reference)


@functools.cache
def _scorer(order: int) -> Any:
    from sacrebleu.metrics import BLEU  # slow to import, and not needed for a perfect match

    return BLEU(tokenize="none", smooth_method="none", max_ngram_order=order)
