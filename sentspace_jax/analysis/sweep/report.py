"""Writes the report of a finished sweep: its tables, the paper's Figure 2 and a short text."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sentspace_jax.analysis import plotting
from sentspace_jax.analysis.recoverability import (
    CURVE,
    SETTINGS,
    Rows,
    effective_dimension,
    effective_dimensions,
    summarize,
)
from sentspace_jax.analysis.sweep.folder import DIMENSIONS, FIGURE, LENGTHS, SUMMARY
from sentspace_jax.analysis.tables import format_table, pd, write_frame
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.display import printable

_MOST_BINS = 10
_NOTHING_RECOVERED = (
    "nothing was recovered at any dim, so it has no effective dimension; "
    "the model may be too weak for these sentences, or the recipe may have too few steps"
)
_MEANS = f"The table shows means. {SUMMARY} also has a 95% interval for each measure."
_BRACKETS = "The brackets after a dim hold its 95% interval over the sentences."


def write_report(rows: Rows, output: PathLike, thresholds: Sequence[float]) -> str:
    """Writes a sweep's summary tables and its figure.

    Args:
        rows: The sweep's rows.
        output: The folder to write in.
        thresholds: The levels of exact match for which an effective dimension is reported.

    Returns:
        The summary and the effective dimensions, as text to print.
    """
    table = pd.DataFrame(rows)
    summary = summarize(table)
    lengths = summarize_by_length(table)
    write_frame(Path(output, SUMMARY), summary)
    write_frame(Path(output, LENGTHS), lengths)
    write_frame(Path(output, DIMENSIONS), effective_dimensions(table, [None, *thresholds]))
    plotting.save_figure(recoverability_figure(lengths), Path(output, FIGURE))
    lines = [format_table(summary), _MEANS, ""]
    for name, curve in table.groupby(_curve_names(table, ", "), sort=False):
        if effective_dimension(curve).dim is None:
            lines.append(f"{printable(name)}: {_NOTHING_RECOVERED}")
            continue
        lines.append(f"effective dimension of {printable(name)}: {_best_dim(curve)}")
        for threshold in thresholds:
            lines.append(f"  above {threshold:g}: {effective_dimension(curve, threshold)}")
    if table["recovered"].any():
        lines.append(_BRACKETS)
    return "\n".join(lines)


def _best_dim(curve: pd.DataFrame) -> str:
    """Describes the dim at which exact match peaks, which is the paper's Eq. 8.

    If the interval reaches an end of the grid, the text warns that the peak may lie beyond it.
    """
    peak = summarize(curve)["exact_match"].max()
    best = effective_dimension(curve)
    beyond = []
    if best.low == curve["dim"].min():
        beyond.append("smaller")
    if best.high == curve["dim"].max() and peak < 100:
        beyond.append("larger")
    advice = f"; it may be {' or '.join(beyond)} than any dim tried" if beyond else ""
    return f"{best}, where exact match peaks at {peak:.1f}{advice}"


def summarize_by_length(rows: Rows) -> pd.DataFrame:
    """Summarises the rows in bins of sentence length that hold about equally many sentences.

    Bins of equal width would leave only one or two of the long sentences to a point.
    """

    def bins(tokens: pd.Series, sentences: int) -> pd.Series:
        count = min(_MOST_BINS, max(2, round(math.sqrt(sentences) / 2)))
        places = np.ceil(tokens.rank(method="max") * count / len(tokens))
        return tokens.groupby(places).transform("max")

    table = pd.DataFrame(rows)
    samples = (sample for _, sample in table.groupby(["model", "dataset"]))
    length = pd.concat(bins(sample["tokens"], sample["sentence"].nunique()) for sample in samples)
    return summarize(table.assign(length=length), [*SETTINGS, "length"])


def recoverability_figure(lengths: pd.DataFrame) -> plotting.Figure:
    """Draws the paper's Figure 2, of recovery against length, from `summarize_by_length`'s table.

    The figure has a row of panels for each measure and a line for each dim. It has a column for
    each combination of model, data set, recipe and beam width.
    """
    figure = plotting.line_panels(
        lengths.assign(curve=_curve_names(lengths, "\n")),
        x="tokens",
        lines="dim",
        columns="curve",
        measures=["exact_match", "bleu", "prefix_match"],
    )
    shared = [_label(key, lengths[key].iloc[0]) for key in CURVE[1:] if lengths[key].nunique() == 1]
    note = "Bands are 95% intervals over the sentences. Lines at 100 coincide."
    figure.supxlabel(plotting.as_label(", ".join(shared)) + "\n" + note, fontsize="small")
    return figure


def _curve_names(table: pd.DataFrame, separator: str) -> pd.Series:
    """Names each row's curve by its model and by the other settings that vary in the table."""
    keys = ["model", *(key for key in CURVE[1:] if table[key].nunique() > 1)]
    return table[keys].apply(lambda row: separator.join(map(_label, keys, row)), axis=1)


def _label(key: str, value: object) -> str:
    return f"beam {value}" if key == "beam" else str(value)
