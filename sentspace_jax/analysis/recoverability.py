"""Summaries of a sweep's rows, averaged as in the paper."""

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
CURVE = ["model", "dataset", "recipe", "beam"]  # what stays the same as the dim varies
_Z = 1.96

Rows: TypeAlias = Iterable[Mapping[str, Any]] | pd.DataFrame


def summarize(
    rows: Rows, by: Sequence[str] = SETTINGS, *, length_step: int | None = None
) -> pd.DataFrame:
    """One line for each group: the mean over each sentence's runs, and then over sentences.

    Each measure runs from 0 to 100. Its `_low` and `_high` bound a 95% interval over the choice of
    sentences. Its `_sd` is the standard deviation of that mean between repeats (a start and a
    projection each), and NaN where there is one repeat.

    Args:
      rows: from `run_sweep` or `read_rows`.
      by: the columns that define a group.
      length_step: also group by length, in bins of this many tokens. The column `length` is
        then each bin's upper end.
    """
    table, keys = _table(rows), list(by)
    if length_step is not None:
        check_integer("length_step", length_step, 1)
        table["length"] = -(-table["tokens"] // length_step) * length_step
        keys.append("length")

    def means_within(*more: str) -> pd.api.typing.DataFrameGroupBy:
        finer = table.groupby(list(dict.fromkeys([*keys, *more])), sort=False)
        return finer[[*MEASURES, "tokens", "evaluations"]].mean().groupby(keys, sort=False)

    runs, sentences = table.groupby(keys, sort=False), means_within("dataset", "sentence")
    after, right = runs["tokens_after_error"].sum(), runs["right_after_error"].sum()
    counts, means = sentences.size(), sentences.mean()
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
    """For the mean p of n scores from 0 to 1, here in percent, with z = 1.96 (Wilson 1927):

        (p + z^2 / 2n +- z sqrt(p (1 - p) / n + z^2 / 4n^2)) / (1 + z^2 / n)

    No such score varies more than a coin does, so it errs on the wide side. A bootstrap would
    give no width at all to a few sentences that agree.
    """
    share, prior = (percent / 100).clip(0, 1), _Z**2 / count
    centre, reach = share + prior / 2, np.sqrt(prior * share * (1 - share) + prior**2 / 4)
    low, high = (100 * (centre + side * reach) / (1 + prior) for side in (-1, 1))
    return low.clip(0, percent), high.clip(percent, 100)


class EffectiveDimension(NamedTuple):
    """A dim and its 95% bootstrap interval. None stands for "not reached" by any dim tried."""

    dim: int | None
    low: int | None
    high: int | None

    def __str__(self) -> str:
        dim, low, high = (one or "not reached" for one in self)
        return f"{dim} ({low} to {high})" if self.low else str(dim)


def check_threshold(threshold: float | None) -> None:
    """Refuses one that no mean can exceed."""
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
    """The least dim d whose mean measure m(d) over sentences is good enough:

        min {d: m(d) > threshold}, or without a threshold min argmax_d m(d)

    These are Eq. 7 and 8 of Subramani, Bowman and Cho 2019. The rows must be of one model, data
    set, recipe and width. The percentile bootstrap draws sentences, the same ones at every dim.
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
    dims, values = scores.columns.to_numpy(float), scores.to_numpy()

    def least_dim(means: np.ndarray) -> float:
        good = np.isclose(means, means.max()) if threshold is None else means > threshold
        return dims[good][0] if good.any() else math.inf

    draws = np.random.RandomState(seed).randint(len(values), size=(resamples, len(values)))
    resampled = np.sort([least_dim(values[draw].mean(axis=0)) for draw in draws])
    tail = int(0.025 * resamples)
    found = least_dim(values.mean(axis=0)), resampled[tail], resampled[-1 - tail]
    return EffectiveDimension(*(None if math.isinf(dim) else int(dim) for dim in found))


def effective_dimensions(rows: Rows, thresholds: Sequence[float | None]) -> pd.DataFrame:
    """`effective_dimension` for each model, data set, recipe, width and threshold."""
    lines = [
        dict(zip(CURVE, values, strict=True))
        | {"threshold": threshold, **effective_dimension(group, threshold)._asdict()}
        for values, group in pd.DataFrame(rows).groupby(CURVE, sort=False)
        for threshold in thresholds
    ]
    return pd.DataFrame(lines).astype(dict.fromkeys(EffectiveDimension._fields, "Int64"))


class Difference(NamedTuple):
    """In points, with its 95% bootstrap interval."""

    mean: float
    low: float
    high: float


def paired_difference(
    rows: Rows, baseline: Rows, measure: str = "bleu", *, resamples: int = 2000, seed: int = 0
) -> Difference:
    """The mean over sentences of a measure in `rows` less that in `baseline`.

    Each is one setting's, on the same sentences. The percentile bootstrap draws sentences, so what
    makes a sentence hard under both cancels, as it does not between two intervals of `summarize`.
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
    table = pd.DataFrame(rows)
    if table.empty:
        raise InputError("there are no rows to summarize")
    # Grouping drops a missing key, and only dims below the model's have a projection.
    projection = table["projection"].astype(float).fillna(-1)
    return table.assign(recovered=100.0 * table["recovered"], projection=projection)
