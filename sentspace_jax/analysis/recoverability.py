"""Statistics of a sweep's rows: mean recovery, effective dimensions and paired differences.

A sweep (see `analysis.sweep`) gives one row for each run, which is one sentence fitted under one
setting from one random start. The functions here average those rows as Subramani, Bowman and Cho
2019 do: first over the runs of each sentence, and then over the sentences.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sentspace_jax.errors import InputError, check_choice, check_integer, needs_extra

with needs_extra("study"):
    import pandas as pd

__all__ = [
    "Difference",
    "EffectiveDimension",
    "effective_dimension",
    "effective_dimensions",
    "paired_difference",
    "summarize",
]

MEASURES = ("exact_match", "prefix_match", "bleu", "recovered")
SETTINGS = ("model", "dim", "dataset", "recipe", "beam")
# A curve is the runs that differ only in their dim, and so have these columns in common.
CURVE = ["model", "dataset", "recipe", "beam"]
_Z = 1.96  # the normal quantile of a 95% interval

Rows: TypeAlias = Iterable[Mapping[str, Any]] | pd.DataFrame


def summarize(
    rows: Rows, by: Sequence[str] = SETTINGS, *, length_step: int | None = None
) -> pd.DataFrame:
    """Averages a sweep's measures over each sentence's runs, and then over the sentences.

    Args:
        rows: The rows that `run_sweep` or `read_rows` returned, or a DataFrame of them.
        by: The columns whose values define a group.
        length_step: If given, sentences are also grouped by their length, in bins of this many
            tokens. The column `length` then holds the upper end of each bin.

    Returns:
        A DataFrame with one row for each group. Beside the columns `by`, it has:

        - `sentences` and `runs`, which count them, and the mean `tokens` and `evaluations`.
        - The means `exact_match`, `prefix_match`, `bleu` and `recovered`, from 0 to 100.
        - For each of those four, `_low` and `_high`, which bound a 95% interval over the choice
          of sentences, and `_sd`, the mean's standard deviation between repeats. A repeat is one
          start with one projection, and `_sd` is NaN if there is only one.
        - `tokens_after_error`, the number of tokens that follow a run's first wrong token, summed
          over the runs, and `right_after_error`, the percentage of them that are right.

    Raises:
        InputError: If there are no rows.
    """
    table = _table(rows)
    keys = list(by)
    if length_step is not None:
        check_integer("length_step", length_step, 1)
        table["length"] = -(-table["tokens"] // length_step) * length_step  # rounded up
        keys.append("length")

    def means_within(*more: str) -> pd.api.typing.DataFrameGroupBy:
        finer = table.groupby(list(dict.fromkeys([*keys, *more])), sort=False)
        return finer[[*MEASURES, "tokens", "evaluations"]].mean().groupby(keys, sort=False)

    runs = table.groupby(keys, sort=False)
    sentences = means_within("dataset", "sentence")
    after = runs["tokens_after_error"].sum()
    right = runs["right_after_error"].sum()
    counts = sentences.size()
    means = sentences.mean()
    parts = [
        counts.rename("sentences"),
        runs.size().rename("runs"),
        means,
        means_within("init", "projection")[list(MEASURES)].std().add_suffix("_sd"),
        after,
        (100 * right / after).rename("right_after_error"),
    ]
    for measure in MEASURES:
        low, high = wilson_interval(means[measure], counts)
        parts += [low.rename(f"{measure}_low"), high.rename(f"{measure}_high")]
    return pd.concat(parts, axis=1).reset_index()


def wilson_interval(percent: pd.Series, count: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Computes the 95% interval of Wilson 1927 for means of scores, in percent.

    For the mean p of n scores from 0 to 1, with z = 1.96, the interval is

        (p + z^2 / 2n +- z sqrt(p (1 - p) / n + z^2 / 4n^2)) / (1 + z^2 / n)

    The formula is meant for scores of 0 or 1. Scores in between vary less, so for them the interval
    errs on the wide side. A bootstrap would give no width at all to a few sentences that agree.

    Args:
        percent: The means, from 0 to 100.
        count: The number of scores behind each mean.

    Returns:
        The lower ends and the upper ends of the intervals.
    """
    share = (percent / 100).clip(0, 1)
    prior = _Z**2 / count
    centre = share + prior / 2
    reach = np.sqrt(prior * share * (1 - share) + prior**2 / 4)
    low, high = (100 * (centre + side * reach) / (1 + prior) for side in (-1, 1))
    return low.clip(0, percent), high.clip(percent, 100)


class EffectiveDimension(NamedTuple):
    """The smallest size of z at which sentences are recovered well enough, with its interval.

    A field is None if none of the dims that were tried reached the threshold. All are None if no
    sentence was recovered at any dim.

    Attributes:
        dim: The effective dimension.
        low: The lower end of its 95% bootstrap interval.
        high: The upper end of that interval.
    """

    dim: int | None
    low: int | None
    high: int | None

    def __str__(self) -> str:
        dim, low, high = (value or "not reached" for value in self)
        return f"{dim} ({low} to {high})" if self.low else str(dim)


def check_threshold(threshold: float | None) -> None:
    """Refuses a threshold below 0, or so high that no mean can exceed it."""
    if threshold is not None and not 0 <= threshold < 100:
        raise InputError(f"threshold must be from 0 to below 100, not {threshold}")


def effective_dimension(
    rows: Rows,
    threshold: float | None = None,
    *,
    measure: str = "exact_match",
    resamples: int = 2000,
    seed: int = 0,
) -> EffectiveDimension:
    """Finds the smallest dim at which sentences are recovered well enough.

    With m(d) the mean of a measure over the sentences at dim d, the effective dimension is

        min {d: m(d) > threshold}, or without a threshold min argmax_d m(d)

    These are Eq. 7 and 8 of Subramani, Bowman and Cho 2019. The interval comes from a percentile
    bootstrap that draws sentences, the same ones at every dim.

    If no sentence was recovered at any dim, there is no effective dimension, with or without a
    threshold. The best dim would then only show where the wrong decodings were luckiest.

    Args:
        rows: A sweep's rows of one model, data set, recipe and beam width.
        threshold: The mean to exceed, from 0 to below 100, or None to find where the mean peaks.
        measure: "exact_match", "prefix_match", "bleu" or "recovered".
        resamples: The number of bootstrap samples.
        seed: The seed of the bootstrap.

    Returns:
        The effective dimension and its 95% interval.

    Raises:
        InputError: If the rows mix several settings, or their dims have different sentences.
    """
    check_choice("measure", measure, MEASURES)
    check_integer("resamples", resamples, 1)
    check_threshold(threshold)
    table = _table(rows)
    for column in CURVE:
        if table[column].nunique() > 1:
            raise InputError(
                f"an effective dimension belongs to one {column}; the rows hold several"
            )
    scores = table.pivot_table(measure, "sentence", "dim", "mean")
    if scores.isna().to_numpy().any():
        raise InputError("an effective dimension needs the same sentences at every dim")
    if not table["recovered"].any():
        return EffectiveDimension(None, None, None)
    dims = scores.columns.to_numpy(float)
    values = scores.to_numpy()

    def least_dim(means: np.ndarray) -> float:
        good = np.isclose(means, means.max()) if threshold is None else means > threshold
        return dims[good][0] if good.any() else math.inf

    draws = np.random.RandomState(seed).randint(len(values), size=(resamples, len(values)))
    resampled = np.sort([least_dim(values[draw].mean(axis=0)) for draw in draws])
    tail = int(0.025 * resamples)
    found = least_dim(values.mean(axis=0)), resampled[tail], resampled[-1 - tail]
    return EffectiveDimension(*(None if math.isinf(dim) else int(dim) for dim in found))


def effective_dimensions(rows: Rows, thresholds: Sequence[float | None]) -> pd.DataFrame:
    """Finds the effective dimension of each model, data set, recipe and beam width of a sweep.

    Args:
        rows: The rows that `run_sweep` or `read_rows` returned, or a DataFrame of them.
        thresholds: The thresholds of exact match, each as `effective_dimension` takes it.

    Returns:
        A DataFrame with one row for each setting and threshold. Its columns are `model`, `dataset`,
        `recipe`, `beam`, `threshold`, `dim`, `low` and `high`. A dim is `pd.NA` wherever
        `effective_dimension` gives None.
    """
    lines = [
        dict(zip(CURVE, values, strict=True))
        | {"threshold": threshold, **effective_dimension(group, threshold)._asdict()}
        for values, group in pd.DataFrame(rows).groupby(CURVE, sort=False)
        for threshold in thresholds
    ]
    return pd.DataFrame(lines).astype(dict.fromkeys(EffectiveDimension._fields, "Int64"))


class Difference(NamedTuple):
    """The difference in a measure between two settings, in percentage points.

    Attributes:
        mean: The mean difference over the sentences.
        low: The lower end of its 95% bootstrap interval.
        high: The upper end of that interval.
    """

    mean: float
    low: float
    high: float


def paired_difference(
    rows: Rows, baseline: Rows, measure: str = "bleu", *, resamples: int = 2000, seed: int = 0
) -> Difference:
    """Compares two settings of a sweep sentence by sentence.

    The percentile bootstrap draws sentences, so whatever makes a sentence hard under both settings
    cancels. Comparing two intervals from `summarize` would not cancel it.

    Args:
        rows: The rows of one setting.
        baseline: The rows of another setting, for the same sentences.
        measure: "exact_match", "prefix_match", "bleu" or "recovered".
        resamples: The number of bootstrap samples.
        seed: The seed of the bootstrap.

    Returns:
        The mean of the measure in `rows` minus its mean in `baseline`, with a 95% interval.

    Raises:
        InputError: If either argument mixes several settings, or their sentences differ.
    """
    check_choice("measure", measure, MEASURES)
    check_integer("resamples", resamples, 1)
    tables = _table(rows), _table(baseline)
    if any(len(table[list(SETTINGS)].drop_duplicates()) > 1 for table in tables):
        raise InputError("a difference is between two settings; the rows hold several")
    ours, theirs = (table.groupby("sentence")[[measure, "tokens"]].mean() for table in tables)
    if not ours["tokens"].equals(theirs["tokens"]):
        raise InputError("a paired difference needs the same sentences, of the same lengths")
    gains = (ours[measure] - theirs[measure]).to_numpy()
    draws = np.random.RandomState(seed).randint(len(gains), size=(resamples, len(gains)))
    low, high = np.percentile(gains[draws].mean(axis=1), [2.5, 97.5])
    return Difference(float(gains.mean()), float(low), float(high))


def _table(rows: Rows) -> pd.DataFrame:
    """Returns the rows as a DataFrame in which `recovered` is a percentage."""
    table = pd.DataFrame(rows)
    if table.empty:
        raise InputError("there are no rows to summarize")
    # Grouping drops a missing key, and only dims below the model's have a projection.
    projection = table["projection"].astype(float).fillna(-1)
    return table.assign(recovered=100.0 * table["recovered"], projection=projection)
