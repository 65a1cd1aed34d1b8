"""Looking inside a model: what its units track, and pages that show it."""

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
