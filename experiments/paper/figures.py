"""Draws the figures of a study from the tables that its experiments wrote.

Experiments that have not been run are skipped. Each figure is written to OUTPUT as a PNG file.
"""

import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from absl import flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

from common import launching
from common.launching import FLAGS
from common.reporting import Table, read_table
from sentspace_jax.analysis import plotting
from sentspace_jax.analysis.plotting import Figure, as_label, line_panels
from sentspace_jax.errors import InputError

Plot = Callable[[Table], Figure]


def perplexity_curves(summary: Table) -> Figure:
    """Plots dev perplexity against corpus size, with a line for each size of model."""
    figure = plotting.new_figure(1, 1)
    panel = figure.subplots()
    for units, points in summary.sort_values("training_sentences").groupby("units"):
        panel.plot(points["training_sentences"], points["dev_perplexity"], "o-", label=f"{units}")
    panel.set(xlabel="Training sentences", ylabel="Dev perplexity")
    figure.legend(title="units", loc="outside right center", frameon=False)
    return figure


def bleu_bars(summary: Table) -> Figure:
    """Plots BLEU and its interval for each recipe, in a panel for each cell (a model at a dim)."""
    cells = summary.groupby("cell", sort=False)
    figure = plotting.new_figure(len(cells), 1)
    panels = figure.subplots(1, len(cells), sharey=True, squeeze=False)[0]
    for (cell, bars), panel in zip(cells, panels, strict=True):
        names = [as_label(name).replace(" ", "\n") for name in bars["recipe"]]
        errors = [(end - bars["bleu"]).abs() for end in plotting.interval(bars, "bleu")]
        panel.bar_label(panel.bar(names, bars["bleu"], yerr=errors), fmt="%.1f")
        plotting.percent_axes(panel, "", "BLEU", as_label(cell))
        panel.set_ylim(0, 115)
    return figure


_by_length = partial(line_panels, x="tokens", lines="dim")
_by_model = partial(_by_length, columns="model", measures=["exact_match", "bleu", "prefix_match"])
_by_domain = partial(_by_length, columns="dataset", measures=["bleu"])
_by_recipe = partial(line_panels, columns="recipe")
_by_dim = partial(_by_recipe, x="dim", lines="model", measures=["exact_match", "recovered"])
_by_beam = partial(_by_recipe, x="beam", lines="cell", measures=["bleu"])
_by_training = partial(_by_recipe, x="training_percent", lines="cell", measures=["exact_match"])

# Each entry holds the figure's name, which begins with its experiment's; the table that it reads;
# the function that plots it; and the columns for whose every combination of values it is drawn.
FIGURES: list[tuple[str, str, Plot, list[str]]] = [
    ("perplexity", "summary", perplexity_curves, []),
    ("recoverability", "lengths", _by_model, ["recipe", "beam"]),
    ("recoverability-by-dim", "summary", _by_dim, ["beam"]),
    ("beam_width", "summary", _by_beam, []),
    ("optimizers", "summary", bleu_bars, ["beam"]),
    ("domains", "lengths", _by_domain, ["model", "recipe", "beam"]),
    ("training_progress", "summary", _by_training, ["beam"]),
]


def draw(name: str, table: Table, plot: Plot, keys: list[str]) -> Iterator[tuple[str, Figure]]:
    """Draws the figures of one entry of `FIGURES`.

    Args:
        name: The entry's name.
        table: The experiment's table, which is changed in place.
        plot: Draws one figure from a part of the table.
        keys: The columns by which the table is split into parts.

    Yields:
        Each figure, with a name that ends in the values of those `keys` that vary.
    """
    if name == "training_progress":  # a model's snapshots share a line
        table["model"] = table["model"].str.replace(r":\d+%$", "", regex=True)
    if "dim" in table:
        table["cell"] = table["model"] + ", dim " + table["dim"].astype(str)
    parts = table.groupby(keys, sort=False) if keys else [((), table)]
    for values, part in parts:
        chosen = dict(zip(keys, values, strict=True))
        figure = plot(part)
        if chosen:
            figure.suptitle(as_label(", ".join(f"{key} {chosen[key]}" for key in keys)))
        suffix = "".join(f"-{chosen[key]}" for key in keys if table[key].nunique() > 1)
        yield name + suffix, figure


def run() -> None:
    """Draws every figure whose tables exist, saves it, and prints its path."""
    figures: list[tuple[str, Figure]] = []
    for name, table, plot, keys in FIGURES:
        experiment = name.partition("-")[0]
        if any(Path(FLAGS.results).glob(f"{experiment}.*.csv")):
            path = Path(FLAGS.results, f"{experiment}.{table}.csv")
            try:
                figures += draw(name, read_table(path), plot, keys)
            except KeyError as error:
                raise InputError(f"{path} lacks {error}") from error
    if not figures:
        raise InputError(f"{FLAGS.results} holds no experiment's tables")
    launching.make_output_folder(FLAGS.output)
    paths = [Path(FLAGS.output, re.sub(r"\W+", "-", name) + ".png") for name, _ in figures]
    for path in paths:
        launching.check_output(path, ".png")
    for path, (_, figure) in zip(paths, figures, strict=True):
        plotting.save_figure(figure, path)
        print(path)


if __name__ == "__main__":
    flags.DEFINE_string(
        "results",
        None,
        "The folder that holds the tables, which is `results` in the study's folder.",
        required=True,
    )
    launching.define_output_flag("The folder for the figures.")
    launching.define_overwrite_flag()
    launching.launch(run)
