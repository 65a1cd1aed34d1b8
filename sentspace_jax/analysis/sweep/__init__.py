"""Sweeps, which measure how well sentences are recovered under every combination of settings.

A `Grid` lists the models, sizes of z, data sets, recipes and beam widths to try. `run_sweep` fits
and decodes each sentence under each combination, and returns one row of measures for each such run.
`analysis.recoverability` summarises those rows.
"""

from sentspace_jax.analysis.sweep.folder import read_rows
from sentspace_jax.analysis.sweep.grid import Dataset, Grid
from sentspace_jax.analysis.sweep.runner import run_sweep

__all__ = ["Dataset", "Grid", "read_rows", "run_sweep"]
