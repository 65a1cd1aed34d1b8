"""How long a text one vector holds, by our recipe and by published ones."""

from sentspace_jax.analysis.capacity.methods import METHODS, Method
from sentspace_jax.analysis.capacity.runner import format_table, run_capacity
from sentspace_jax.analysis.capacity.search import Capacity, measure_capacity

__all__ = ["METHODS", "Capacity", "Method", "format_table", "measure_capacity", "run_capacity"]
