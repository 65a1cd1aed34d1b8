"""Whether paraphrases lie close in an encoder's states: a share, and a plot."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from sentspace_jax.analysis.editing import nearest_neighbours
from sentspace_jax.errors import InputError
from sentspace_jax.storage.arrays import as_floats
from sentspace_jax.text.sentences import Texts, as_texts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["nearest_in_group", "plot_states"]

_MOST_LABELS = 40


def nearest_in_group(states: np.ndarray, groups: Sequence[int]) -> np.ndarray:
    """bool [N]: whether each row's nearest other row is in its own group."""
    if len(states) < 2:
        return np.zeros(len(states), bool)
    first, second = nearest_neighbours(states, states, top=2).rows.T
    nearest = np.where(first == np.arange(len(states)), second, first)
    return np.asarray(groups)[nearest] == np.asarray(groups)


def plot_states(states: np.ndarray, texts: Texts, groups: Sequence[int] | None = None) -> "Figure":
    """The first two principal components, with a colour for each group. It labels 40 texts."""
    from sentspace_jax.analysis.plotting import as_label, lighten, new_figure

    states, labels = as_floats(states), [*map(str, as_texts(texts))]
    groups = [0] * len(labels) if groups is None else groups
    if not len(states) == len(labels) == len(groups) or len(states) < 2:
        raise InputError("a plot needs two or more states, with a text and a group for each")
    left, sizes, _ = np.linalg.svd(states - states.mean(axis=0), full_matrices=False)
    points, shares = left[:, :2] * sizes[:2], sizes**2 / (np.sum(sizes**2) or 1)
    figure = new_figure(3, 2.6)
    panel, colours = figure.subplots(), [f"C{group}" for group in groups]
    panel.scatter(points[:, 0], points[:, 1], c=colours, s=18)
    # Labels stand in a column at each side, in their points' order, so that none overlap.
    labelled = np.argsort(points[:_MOST_LABELS, 0])
    for side, rows in enumerate(np.array_split(labelled, 2)):
        for place, row in enumerate(rows[np.argsort(points[rows, 1])]):
            lines = textwrap.wrap(labels[row], 40, max_lines=2, placeholder="…")
            panel.annotate(
                "\n".join(map(as_label, lines)),
                points[row],
                xytext=(1.02 if side else -0.02, (place + 0.5) / len(rows)),
                textcoords="axes fraction",
                ha="left" if side else "right",
                va="center",
                fontsize=8,
                color=colours[row],
                arrowprops={"arrowstyle": "-", "color": "0.85", "relpos": (1 - side, 0.5)},
            )
    title = f"Two principal components, with {shares[:2].sum():.0%} of the variance"
    panel.set(xticks=[], yticks=[], title=title)
    lighten(panel)
    return figure
