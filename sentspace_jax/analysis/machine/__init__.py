"""The work of `sentspace benchmark`, which tests whether a machine fits correctly, and how fast."""

from sentspace_jax.analysis.machine.benchmark import format_report, run_benchmark

__all__ = ["format_report", "run_benchmark"]
