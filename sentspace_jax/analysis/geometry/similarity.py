"""Whether sentences that people rate as alike get vectors that are alike."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.stats

from sentspace_jax.analysis.editing import unit_rows
from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.reading import iter_records
from sentspace_jax.text.reading.columns import Column

_RESAMPLES = 1000
_COLUMNS = Column(("sentence1",)), Column(("sentence2",)), Column(("score", "rating"))


class RatedPair(NamedTuple):
    """Two sentences, and how alike they were judged."""

    first: str
    second: str
    rating: float


def read_rated_pairs(source: PathLike) -> list[RatedPair]:
    """Two sentences and a number, in that order or named sentence1, sentence2 and score."""
    pairs = []
    for line, (first, second, rating), _ in iter_records(source, _COLUMNS):
        try:
            pair = RatedPair(str(first or ""), str(second or ""), float(str(rating)))
        except ValueError:
            pair = RatedPair("", "", math.nan)
        if not (pair.first.strip() and pair.second.strip() and math.isfinite(pair.rating)):
            raise InputError(f"{source}, line {line}: expected two sentences and a number")
        pairs.append(pair)
    if not pairs:
        raise InputError(f"{source} is empty: it holds no pair")
    return pairs


def correlate(z: np.ndarray, pairs: Sequence[RatedPair], seed: int = 0) -> dict[str, float]:
    """100 times Spearman's correlation of cosines with ratings, and a 95% bootstrap interval.

    z [2 x pairs, dim] holds each pair's two vectors in turn. Their common mean is removed.
    """
    units = unit_rows(z - z.mean(axis=0))
    cosines, ratings = np.sum(units[::2] * units[1::2], axis=1), np.array([p.rating for p in pairs])

    def spearman(rows: np.ndarray) -> float:
        if np.ptp(cosines[rows]) == 0 or np.ptp(ratings[rows]) == 0:
            return 0.0
        return 100 * float(scipy.stats.spearmanr(cosines[rows], ratings[rows]).statistic)

    draws = np.random.RandomState(seed).randint(len(pairs), size=(_RESAMPLES, len(pairs)))
    low, high = np.percentile([spearman(rows) for rows in draws], [2.5, 97.5])
    return {"spearman": spearman(np.arange(len(pairs))), "low": low, "high": high}
