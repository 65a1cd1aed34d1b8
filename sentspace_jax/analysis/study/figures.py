"""The study's figures, drawn from its aggregate tables."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from sentspace_jax.analysis.plotting import (
    as_label,
    line_panels,
    new_figure,
    percent_axes,
    save_figure,
)
from sentspace_jax.analysis.study.tables import Tables, read_tables
from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike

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
            percent_axes(panel, "", "BLEU", as_label(cell))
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
