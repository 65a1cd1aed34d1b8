"""What a finished sweep leaves for people: summaries, the paper's Figure 2, and a few lines."""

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
_INTERVALS = f"In brackets are 95% intervals over the sentences. {SUMMARY} has those of the table."


def write_report(rows: Rows, output: PathLike, thresholds: Sequence[float]) -> str:
    """Writes the tables and the figure. Returns the summary and effective dimensions as text."""
    table = pd.DataFrame(rows)
    summary, lengths = summarize(table), summarize_by_length(table)
    write_frame(Path(output, SUMMARY), summary)
    write_frame(Path(output, LENGTHS), lengths)
    dimensions = effective_dimensions(table, [None, *thresholds])
    # Where nothing was recovered, the best dim only shows which guesses were luckiest.
    any_recovered = table.groupby(CURVE, as_index=False)["recovered"].any()
    is_noise = ~dimensions[CURVE].merge(any_recovered, how="left")["recovered"]
    dimensions.loc[is_noise, ["dim", "low", "high"]] = pd.NA
    write_frame(Path(output, DIMENSIONS), dimensions)
    plotting.save_figure(recoverability_figure(lengths), Path(output, FIGURE))
    lines = [format_table(summary), ""]
    for name, curve in table.groupby(_curve_names(table, ", "), sort=False):
        if not curve["recovered"].any():
            lines.append(f"{printable(name)}: {_NOTHING_RECOVERED}")
            continue
        lines.append(f"effective dimension of {printable(name)}: {_best_dim(curve)}")
        lines += [f"  above {one:g}: {effective_dimension(curve, one)}" for one in thresholds]
    return "\n".join([*lines, _INTERVALS])


def _best_dim(curve: pd.DataFrame) -> str:
    """Eq. 8 in words. At an end of the grid its interval says nothing of what lies beyond."""
    peak, best = summarize(curve)["exact_match"].max(), effective_dimension(curve)
    beyond = [
        *(["smaller"] if best.low == curve["dim"].min() else []),
        *(["larger"] if best.high == curve["dim"].max() and peak < 100 else []),
    ]
    advice = f"; it may be {' or '.join(beyond)} than any dim tried" if beyond else ""
    return f"{best}, where exact match peaks at {peak:.1f}{advice}"


def summarize_by_length(rows: Rows) -> pd.DataFrame:
    """`summarize`, in bins of like length that hold about equally many sentences.

    Bins of one width would leave the long sentences one or two to a point.
    """

    def bins(tokens: pd.Series, sentences: int) -> pd.Series:
        count = min(_MOST_BINS, max(2, round(math.sqrt(sentences) / 2)))
        places = np.ceil(tokens.rank(method="max") * count / len(tokens))
        return tokens.groupby(places).transform("max")

    table = pd.DataFrame(rows)
    samples = (one for _, one in table.groupby(["model", "dataset"]))
    length = pd.concat(bins(one["tokens"], one["sentence"].nunique()) for one in samples)
    return summarize(table.assign(length=length), [*SETTINGS, "length"])


def recoverability_figure(lengths: pd.DataFrame) -> plotting.Figure:
    """The paper's Figure 2: a row for each measure, a column for each model, a line for each dim.

    Data sets, recipes and widths get columns of their own too.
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
    """The model, and whichever other settings tell its curves apart."""
    keys = ["model", *(key for key in CURVE[1:] if table[key].nunique() > 1)]
    return table[keys].apply(lambda row: separator.join(map(_label, keys, row)), axis=1)


def _label(key: str, value: object) -> str:
    return f"beam {value}" if key == "beam" else str(value)
