"""Looking inside a model: what its units track, and pages that show it."""

from sentspace_jax.analysis.neurons.markup import Page
from sentspace_jax.analysis.neurons.properties import PROPERTIES, read_labels
from sentspace_jax.analysis.neurons.recovery_page import recovery_page
from sentspace_jax.analysis.neurons.search import (
    UnitScore,
    activations,
    find_units,
    varied_first as varied_first,
)
from sentspace_jax.analysis.neurons.unit_page import unit_page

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
