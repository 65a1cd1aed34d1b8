"""The three measures of recovery of Subramani, Bowman and Cho 2019.

Each compares a hypothesis, which is the text that a vector decodes to, with the reference that the
vector was fitted to. Both are given as token ids, without the end token. Each measure runs from 0
to 100. An empty reference scores 100 against an empty hypothesis, and 0 against any other.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

__all__ = ["Match", "bleu", "exact_match", "match", "mean_match", "prefix_match"]

Ids = Sequence[int] | np.ndarray


class Match(NamedTuple):
    """How close a decoded text is to its reference, by three measures that run from 0 to 100.

    Attributes:
        exact_match: The percentage of the reference's positions at which the tokens agree.
        prefix_match: The percentage of the reference that comes before the first error.
        bleu: The sentence BLEU of the token ids.
    """

    exact_match: float
    prefix_match: float
    bleu: float


def exact_match(reference: Ids, hypothesis: Ids) -> float:
    """Computes the percentage of the reference's positions at which the hypothesis agrees with it.

    For a reference of T tokens, the paper's EM is 100 sum_t [reference_t = hypothesis_t] / T.
    Tokens that the hypothesis has after position T do not lower it.

    Args:
        reference: The token ids of the original text, of shape [T].
        hypothesis: The token ids of the decoded text, of any length.

    Returns:
        A score from 0 to 100.
    """
    return _share(_agreement(reference, hypothesis), reference, hypothesis)


def prefix_match(reference: Ids, hypothesis: Ids) -> float:
    """Computes the percentage of the reference that is decoded before the first error.

    If the first k of the reference's T tokens all agree, the paper's PM is 100 k / T.

    Args:
        reference: The token ids of the original text, of shape [T].
        hypothesis: The token ids of the decoded text, of any length.

    Returns:
        A score from 0 to 100.
    """
    return _share(np.cumprod(_agreement(reference, hypothesis)), reference, hypothesis)


def bleu(reference: Ids, hypothesis: Ids) -> float:
    """Computes the unsmoothed sentence BLEU (Papineni et al. 2002) of two sequences of token ids.

    With the clipped n-gram precisions p_n, up to N = min(4, T), the score is

        100 min(1, exp(1 - T / T')) (p_1 ... p_N)^(1 / N)

    Args:
        reference: The token ids of the original text, of shape [T].
        hypothesis: The token ids of the decoded text, of shape [T'].

    Returns:
        A score from 0 to 100.
    """
    if np.array_equal(reference, hypothesis):
        return 100.0  # sacrebleu's rounding gives slightly more
    if len(reference) == 0:
        return 0.0
    reference_text, hypothesis_text = (" ".join(map(str, ids)) for ids in (reference, hypothesis))
    scorer = _scorer(min(4, len(reference)))
    return min(100.0, scorer.corpus_score([hypothesis_text], [[reference_text]]).score)


def match(reference: Ids, hypothesis: Ids) -> Match:
    """Computes all three measures of how close a decoded text is to its reference.

    Args:
        reference: The token ids of the original text, without the end token.
        hypothesis: The token ids of the decoded text, without the end token.

    Returns:
        The exact match, the prefix match and BLEU.
    """
    return Match(*(measure(reference, hypothesis) for measure in (exact_match, prefix_match, bleu)))


def mean_match(matches: Iterable[Match]) -> Match:
    """Averages each measure over sentences. Every sentence counts once, whatever its length.

    Args:
        matches: The result of `match` for each sentence.

    Returns:
        The mean of each of the three measures.

    Raises:
        ValueError: If there are no matches.
    """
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
