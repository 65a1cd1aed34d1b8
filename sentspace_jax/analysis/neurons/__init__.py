"""Tools for looking inside a model: what its units track, and HTML pages that show it.

A unit is one number of the model's hidden state. It is named by its group and its index, as in
"c2:17". `find_units` finds the units that correlate with a property of the tokens, `activations`
records units over texts, and `unit_page` colours the texts by them. `recovery_page` shows, token by
token, how firmly each fitted vector holds its text.
"""

from sentspace_jax.analysis.neurons.pages import Page, recovery_page, unit_page
from sentspace_jax.analysis.neurons.units import (
    PROPERTIES,
    UnitScore,
    activations,
    find_units,
    read_labels,
    varied_first as varied_first,
)

__all__ = [
    "PROPERTIES",
    "Page",
    "UnitScore",
    "activations",
    "find_units",
    "read_labels",
    "recovery_page",
    "unit_page",
]
