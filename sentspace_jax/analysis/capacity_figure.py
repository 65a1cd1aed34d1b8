"""Draws `capacity.png`: the tokens and the information that one vector held in each setting."""

import statistics
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

from sentspace_jax.analysis import plotting
from sentspace_jax.analysis.capacity_folder import INPUT, RANDOM_WORDS
from sentspace_jax.analysis.capacity_summary import Row, by_setting, describe_setting

_PANELS = {"tokens": "Tokens held", "nats": "Information held (nats)"}
_COLOURS = {INPUT: "C0", RANDOM_WORDS: "C1"}
# The marker and the legend's entry for each limit. An arrow says that the vector may hold more.
_MARKS = {
    "vector": ("o", "limited by the vector"),
    "budget": (">", "limited by the budget"),
    "text": ("|", "limited by the text"),
    None: ("x", "limit not recorded"),
}
_LABEL_WIDTH = 36  # the characters in one line of a setting's name


def draw_capacity(rows: Iterable[Row]) -> plotting.Figure:
    """Draws a bar for each setting's median, and a mark for each text that shows its limit."""
    groups = by_setting(rows)
    figure = plotting.new_figure(2.7, 0.5 + 0.22 * len(groups))
    panels = figure.subplots(1, len(_PANELS), sharey=True)
    bars: dict[str, Any] = {}
    marks: dict[str, Any] = {}
    for panel, (measure, title) in zip(panels, _PANELS.items(), strict=True):
        for place, group in enumerate(groups):
            source = group[0]["source"]
            median = statistics.median(row[measure] for row in group)
            bars[source] = panel.barh(place, median, color=_COLOURS[source], alpha=0.45)
            # The marks are spread over the bar's height, or equal results would hide each other.
            heights = place + np.linspace(-0.4, 0.4, len(group) + 2)[1:-1]
            for row, height in zip(group, heights, strict=True):
                marker, label = _MARKS[row["limit"]]
                [marks[label]] = panel.plot(row[measure], height, marker, color="0.15", ms=5)
        panel.set_xlabel(title)
        panel.set_xlim(left=0)
        plotting.lighten(panel)
    names = [textwrap.fill(describe_setting(group[0]), _LABEL_WIDTH) for group in groups]
    panels[0].set_yticks(range(len(groups)), [plotting.as_label(name) for name in names])
    panels[0].invert_yaxis()
    entries = bars | marks
    figure.legend(list(entries.values()), list(entries), loc="outside right center", frameon=False)
    budget = groups[0][0]["budget"]
    note = f"Bars are medians, and each mark is one text. A vector's budget is {budget:g} TFLOP."
    figure.supxlabel(note, fontsize="small")
    return figure
