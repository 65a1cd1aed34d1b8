"""The study's figures, drawn from its aggregate tables."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sentspace_jax.analysis.plotting import as_label, lighten, new_figure, save_figure
from sentspace_jax.analysis.recoverability import MEASURES
from sentspace_jax.analysis.study.tables import Tables, read_tables
from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike

_LABELS = {
    "exact_match": "Exact match",
    "prefix_match": "Prefix match",
    "bleu": "BLEU",
    "recovered": "Recovered (%)",
    "length": "Sentence length (tokens, up to)",
    "dim": "dim",
    "beam": "Beam width",
    "training_percent": "Training done (%)",
}

_Drawings = Iterator[tuple[str, Figure]]


def draw_figures(results: PathLike, output: PathLike) -> list[Path]:
    """Draws a PNG for every experiment that has tables in `results`, and returns their paths."""
    paths = []
    for experiment, draw in _EXPERIMENTS.items():
        tables = read_tables(Path(results), experiment)
        try:
            drawings = list(draw(tables)) if tables else []
        except KeyError as error:
            raise InputError(f"the {experiment} tables in {results} lack {error}") from error
        for suffix, figure in drawings:
            paths.append(Path(output) / (re.sub(r"\W+", "-", experiment + suffix) + ".png"))
            Path(output).mkdir(parents=True, exist_ok=True)
            save_figure(figure, paths[-1])
    if not paths:
        raise InputError(f"{results} holds no experiment's tables")
    return paths


def line_panels(
    table: pd.DataFrame, *, x: str, lines: str, columns: str, measures: Sequence[str] = MEASURES
) -> Figure:
    """A panel for each measure and each value of `columns`, with bands of one deviation.

    Args:
      table: from `summarize`.
      x: the column along the horizontal axis.
      lines: the column whose values each get a line.
      columns: the column whose values each get a column of panels.
      measures: the rows of panels.
    """
    titles, names = table[columns].unique(), list(table[lines].unique())
    names = sorted(names) if lines == "dim" else names
    figure = new_figure(len(titles), len(measures))
    panels = figure.subplots(len(measures), len(titles), sharex=True, sharey=True, squeeze=False)
    shades = matplotlib.colormaps["viridis"](np.linspace(0, 0.9, len(names)))
    handles: dict[Any, Any] = {}
    for (row, column), panel in np.ndenumerate(panels):
        part, measure = table[table[columns] == titles[column]], measures[row]
        for name, points in part.sort_values(x).groupby(lines):
            colour = shades[names.index(name)] if lines == "dim" else f"C{names.index(name)}"
            mean, spread = points[measure], points[f"{measure}_sd"].fillna(0)
            [handles[name]] = panel.plot(points[x], mean, ".-", color=colour)
            panel.fill_between(
                points[x], mean - spread, mean + spread, color=colour, alpha=0.2, lw=0
            )
        _style(panel, _LABELS.get(x, x), _LABELS[measure], as_label(titles[column]) * (row == 0))
        if x == "dim":
            panel.set_xscale("log", base=2)
            panel.xaxis.set_major_formatter("{x:.0f}")
        elif x == "beam":
            panel.set_xticks(table[x].unique())
    legend = [handles[name] for name in names], list(map(as_label, names))
    figure.legend(*legend, title=lines, loc="outside right center", frameon=False)
    return figure


def _style(panel: Axes, horizontal: str, vertical: str, title: str) -> None:
    panel.set(xlabel=horizontal, ylabel=vertical, title=title, ylim=(-3, 103))
    lighten(panel)
    panel.label_outer()


def _each(table: pd.DataFrame, keys: list[str], draw: Callable[..., Figure]) -> _Drawings:
    """One figure for each combination of `keys`, named by those of them that vary."""
    for values, part in table.groupby(keys, sort=False):
        chosen = dict(zip(keys, values, strict=True))
        figure = draw(part)
        figure.suptitle(as_label(", ".join(f"{key} {value}" for key, value in chosen.items())))
        yield "".join(f"-{chosen[key]}" for key in keys if table[key].nunique() > 1), figure


def _with_cell(table: pd.DataFrame, model: str = "model") -> pd.DataFrame:
    return table.assign(cell=table[model] + ", dim " + table["dim"].astype(str))


def _perplexity(tables: Tables) -> _Drawings:
    figure = new_figure(1, 1)
    panel = figure.subplots()
    for units, points in tables["summary"].sort_values("training_sentences").groupby("units"):
        panel.plot(points["training_sentences"], points["dev_perplexity"], "o-", label=f"{units}")
    panel.set(xlabel="Training sentences", ylabel="Dev perplexity")
    figure.legend(title="units", loc="outside right center", frameon=False)
    yield "", figure


def _recoverability(tables: Tables) -> _Drawings:
    yield from _each(
        tables["lengths"],
        ["recipe", "beam"],
        lambda part: line_panels(part, x="length", lines="dim", columns="model"),
    )
    for suffix, figure in _each(
        tables["summary"],
        ["beam"],
        lambda part: line_panels(
            part, x="dim", lines="model", columns="recipe", measures=["exact_match", "recovered"]
        ),
    ):
        yield f"-by-dim{suffix}", figure


def _beam_width(tables: Tables) -> _Drawings:
    table = _with_cell(tables["summary"])
    yield "", line_panels(table, x="beam", lines="cell", columns="recipe", measures=["bleu"])


def _optimizers(tables: Tables) -> _Drawings:
    def draw(part: pd.DataFrame) -> Figure:
        cells = part["cell"].unique()
        figure = new_figure(len(cells), 1)
        panels = figure.subplots(1, len(cells), sharey=True, squeeze=False)[0]
        for cell, panel in zip(cells, panels, strict=True):
            bars = part[part["cell"] == cell]
            names = [as_label(name).replace(" ", "\n") for name in bars["recipe"]]
            drawn = panel.bar(names, bars["bleu"], yerr=bars["bleu_sd"].fillna(0))
            panel.bar_label(drawn, fmt="%.1f")
            _style(panel, "", "BLEU", as_label(cell))
            panel.set_ylim(0, 115)
        return figure

    yield from _each(_with_cell(tables["summary"]), ["beam"], draw)


def _domains(tables: Tables) -> _Drawings:
    yield from _each(
        tables["lengths"],
        ["model", "recipe", "beam"],
        lambda part: line_panels(
            part, x="length", lines="dim", columns="dataset", measures=["bleu"]
        ),
    )


def _training_progress(tables: Tables) -> _Drawings:
    table = tables["summary"]
    table = _with_cell(
        table.assign(run=table["model"].str.replace(r":\d+%$", "", regex=True)), "run"
    )
    yield from _each(
        table,
        ["beam"],
        lambda part: line_panels(
            part, x="training_percent", lines="cell", columns="recipe", measures=["exact_match"]
        ),
    )


_EXPERIMENTS: dict[str, Callable[[Tables], _Drawings]] = {
    "perplexity": _perplexity,
    "recoverability": _recoverability,
    "beam_width": _beam_width,
    "optimizers": _optimizers,
    "domains": _domains,
    "training_progress": _training_progress,
}
