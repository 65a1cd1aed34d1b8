"""Reads files of sentence pairs, and correlates the cosines of pairs with people's ratings."""

import itertools
from typing import Any

import numpy as np
import scipy.stats

from sentspace_jax.analysis import editing
from sentspace_jax.errors import InputError
from sentspace_jax.text.reading import TextFile
from sentspace_jax.text.reading.columns import Column
from sentspace_jax.text.reading.formats import read_records
from sentspace_jax.text.reading.texts import checked

RESAMPLES = 1000
_REWRITE_COLUMNS = Column(("source", "sentence")), Column(("rewrite",))
_RATING_COLUMNS = Column(("sentence1",)), Column(("sentence2",)), Column(("score", "rating"))


def read_pairs(file: str, *, rated: bool, count: int | None = None) -> list[tuple[Any, ...]]:
    """Reads a table of sentence pairs.

    Args:
        file: The table.
        rated: Whether a row holds two sentences and a rating of their similarity. Otherwise it
            holds a sentence and its rewrite.
        count: The most rows to read, or None for all.

    Returns:
        A tuple for each row: (sentence, sentence, rating) or (sentence, rewrite).

    Raises:
        InputError: If a row lacks a sentence, or its rating is not a finite number.
    """
    expected = "two sentences and a number" if rated else "a sentence, a tab and its rewrite"
    source = TextFile.of(file)
    records = read_records(source, _RATING_COLUMNS if rated else _REWRITE_COLUMNS)
    pairs = []
    for line, cells, *_ in itertools.islice(checked(source, records, "skip"), count):
        texts = [str(cell or "") for cell in cells[:2]]
        try:
            numbers = [float(str(cell)) for cell in cells[2:]]
        except ValueError:
            numbers = [np.nan]
        if not (all(map(str.strip, texts)) and np.isfinite(numbers).all()):
            raise InputError(f"{file}, line {line}: expected {expected}")
        pairs.append((*texts, *numbers))
    return pairs


def resampled_spearman(
    z: np.ndarray, ratings: np.ndarray, seed: int = 0, resamples: int = RESAMPLES
) -> np.ndarray:
    """Computes Spearman's correlation between the cosines of pairs of vectors and their ratings.

    The cosine of a pair (a, b) is cos(a - m, b - m), where m is the mean of all the vectors.

    Args:
        z: The vectors, [2 * pairs, dim]. Rows 2i and 2i + 1 are those of pair i.
        ratings: The rated similarity of each pair, [pairs].
        seed: The seed of the bootstrap.
        resamples: The number of bootstrap resamples of the pairs.

    Returns:
        100 times the correlation, [1 + resamples]: first over all the pairs, and then over each
        resample. It is 0 where the cosines or the ratings are all equal.
    """
    units = editing.unit_rows(z - z.mean(axis=0))
    cosines = np.sum(units[::2] * units[1::2], axis=1)

    def spearman(rows: np.ndarray) -> float:
        if np.ptp(cosines[rows]) == 0 or np.ptp(ratings[rows]) == 0:
            return 0.0
        return 100 * float(scipy.stats.spearmanr(cosines[rows], ratings[rows]).statistic)

    draws = np.random.RandomState(seed).randint(len(ratings), size=(resamples, len(ratings)))
    return np.array([spearman(rows) for rows in (np.arange(len(ratings)), *draws)])
