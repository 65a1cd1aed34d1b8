"""`sentspace benchmark`: whether this machine gives right answers, and how fast."""

from sentspace_jax.analysis.machine.benchmark import format_report, run_benchmark

__all__ = ["format_report", "run_benchmark"]
