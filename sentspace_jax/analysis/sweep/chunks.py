"""The type of a row, which the study imports."""

from sentspace_jax.analysis.sweep.runner import Row as Row
