"""Helpers that the project's matplotlib figures share.

They draw without pyplot, so they need no screen and keep no global state.
"""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sentspace_jax.analysis.recoverability import MEASURES
from sentspace_jax.errors import InputError, needs_extra
from sentspace_jax.storage.files import PathLike, atomic_write, expand_home
from sentspace_jax.storage.outputs import FIGURE_SUFFIXES
from sentspace_jax.text.display import printable

with needs_extra("study", "drawing"):
    import matplotlib
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_TITLE_WIDTH = 28  # the characters that fit above a panel
_LABELS = {
    "exact_match": "Exact match",
    "prefix_match": "Prefix match",
    "bleu": "BLEU",
    "recovered": "Recovered (%)",
    "tokens": "Mean sentence length (tokens)",
    "dim": "dim",
    "beam": "Beam width",
    "training_percent": "Training done (%)",
}


def new_figure(columns: float, rows: float) -> Figure:
    """Makes an empty figure with room for so many columns and rows of panels, and for a legend."""
    return Figure(figsize=(3.1 * columns + 2, 2.1 * rows + 1), layout="constrained")


def as_label(value: object) -> str:
    """Escapes a user's text for a figure, where matplotlib would read "$" as mathematics."""
    return "\n".join(map(printable, str(value).split("\n"))).replace("$", r"\$")


def lighten(panel: Axes) -> None:
    """Gives a panel a faint grid, and removes the top and right sides of its frame."""
    panel.grid(alpha=0.25)
    panel.spines[["top", "right"]].set_visible(False)


def figure_format(path: PathLike) -> str:
    """Returns the image format that a file's suffix names. Refuses any other suffix."""
    suffix = Path(path).suffix.lower()
    if suffix not in FIGURE_SUFFIXES:
        raise InputError(f"a figure's name must end in {', '.join(FIGURE_SUFFIXES)}, not {path}")
    return suffix.removeprefix(".")


def save_figure(figure: Figure, path: PathLike, keywords: str = "") -> None:
    """Writes a figure atomically, in the format that the suffix names, with any `keywords`."""
    kind = figure_format(path)
    metadata: dict[str, Any] = {"Software": None} if kind == "png" else {}
    if keywords:
        metadata["Keywords"] = keywords
    with atomic_write(expand_home(path)) as file:
        figure.savefig(file, format=kind, dpi=110, metadata=metadata)


def line_panels(
    table: pd.DataFrame, *, x: str, lines: str, columns: str, measures: Sequence[str] = MEASURES
) -> Figure:
    """Draws a grid of line plots of a sweep's summary, with bands for the intervals.

    Args:
        table: The result of `recoverability.summarize`.
        x: The table's column to put along the horizontal axis.
        lines: The column whose values each get a line.
        columns: The column whose values each get a column of panels.
        measures: The measures to draw, each in its own row of panels.
    """
    titles = table[columns].unique()
    names = list(table[lines].unique())
    names = sorted(names) if lines == "dim" else names
    figure = new_figure(len(titles), len(measures))
    panels = figure.subplots(len(measures), len(titles), sharex=True, sharey=True, squeeze=False)
    shades = matplotlib.colormaps["viridis"](np.linspace(0, 0.9, len(names)))
    alpha = min(0.12, 0.6 / len(names))  # bands that coincide would otherwise turn solid
    handles: dict[Any, Any] = {}
    for (row, column), panel in np.ndenumerate(panels):
        part = table[table[columns] == titles[column]]
        measure = measures[row]
        for name, points in part.sort_values(x).groupby(lines):
            colour = shades[names.index(name)] if lines == "dim" else f"C{names.index(name)}"
            [handles[name]] = panel.plot(points[x], points[measure], ".-", color=colour)
            low, high = interval(points, measure)
            panel.fill_between(points[x], low, high, color=colour, alpha=alpha, lw=0)
        title = as_label(_wrapped(titles[column])) if row == 0 else ""
        percent_axes(panel, _LABELS.get(x, x), _LABELS[measure], title)
        if x == "dim":
            panel.set_xscale("log", base=2)
            panel.xaxis.set_major_formatter("{x:.0f}")
        elif x == "beam":
            panel.set_xticks(table[x].unique())
    legend_lines = [handles[name] for name in names]
    legend_labels = [as_label(name) for name in names]
    figure.legend(
        legend_lines, legend_labels, title=lines, loc="outside right center", frameon=False
    )
    return figure


def _wrapped(title: object) -> str:
    return "\n".join(textwrap.fill(line, _TITLE_WIDTH) for line in str(title).split("\n"))


def interval(points: pd.DataFrame, measure: str) -> tuple[pd.Series, pd.Series]:
    """Returns the lower and upper ends of a measure's interval, for each row of a summary."""
    if f"{measure}_low" in points:
        return points[f"{measure}_low"], points[f"{measure}_high"]
    spread = points[f"{measure}_sd"].fillna(0)  # tables of the first release have no intervals
    return points[measure] - spread, points[measure] + spread


def percent_axes(panel: Axes, horizontal: str, vertical: str, title: str) -> None:
    """Labels a panel whose values run from 0 to 100."""
    panel.set(xlabel=horizontal, ylabel=vertical, title=title, ylim=(-3, 103))
    lighten(panel)
    panel.label_outer()
