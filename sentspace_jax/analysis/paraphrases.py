"""Tests whether an encoder gives similar states to sentences that mean the same.

The states come from `EncoderDecoder.states`, and a group is a set of paraphrases.
"""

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
    """Tests whether the nearest neighbour of each state belongs to the same group.

    Similarity is measured as in `editing.nearest_neighbours`. A state is not its own neighbour.

    Args:
        states: One state or vector for each sentence, of shape [N, size].
        groups: The number of each sentence's group.

    Returns:
        A boolean array of shape [N]. Its mean is the share of sentences that lie nearest to a
        paraphrase of theirs.
    """
    if len(states) < 2:
        return np.zeros(len(states), bool)
    first, second = nearest_neighbours(states, states, top=2).rows.T
    nearest = np.where(first == np.arange(len(states)), second, first)
    return np.asarray(groups)[nearest] == np.asarray(groups)


def plot_states(states: np.ndarray, texts: Texts, groups: Sequence[int] | None = None) -> "Figure":
    """Plots states on their first two principal components, and labels the first 40 texts.

    Args:
        states: One state or vector for each text, of shape [N, size].
        texts: The N texts, which serve as labels.
        groups: The number of each text's group, which chooses its colour. By default all the points
            have one colour.

    Returns:
        A matplotlib figure.

    Raises:
        InputError: If there are fewer than two states, or the three arguments differ in length.
    """
    from sentspace_jax.analysis.plotting import as_label, lighten, new_figure

    states = as_floats(states)
    labels = [str(text) for text in as_texts(texts)]
    groups = [0] * len(labels) if groups is None else groups
    if not len(states) == len(labels) == len(groups) or len(states) < 2:
        raise InputError("a plot needs two or more states, with a text and a group for each")
    left, sizes, _ = np.linalg.svd(states - states.mean(axis=0), full_matrices=False)
    points = left[:, :2] * sizes[:2]
    shares = sizes**2 / (np.sum(sizes**2) or 1)
    figure = new_figure(3, 2.6)
    panel = figure.subplots()
    colours = [f"C{group}" for group in groups]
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
