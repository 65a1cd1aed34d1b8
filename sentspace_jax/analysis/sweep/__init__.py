"""Recovery over a grid of models, dims, data sets, starts, projections, recipes and widths."""

from sentspace_jax.analysis.sweep.folder import read_rows
from sentspace_jax.analysis.sweep.grid import Dataset, Grid
from sentspace_jax.analysis.sweep.runner import run_sweep

__all__ = ["Dataset", "Grid", "read_rows", "run_sweep"]
