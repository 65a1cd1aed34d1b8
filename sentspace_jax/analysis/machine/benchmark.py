"""Checking each workload against the CPU, and timing it."""

import sys
from collections.abc import Sequence
from typing import Any

import jax

from sentspace_jax.analysis.machine import checks, report
from sentspace_jax.analysis.machine.workloads import NAMES, make_workload
from sentspace_jax.errors import InputError, check_choice
from sentspace_jax.runtime.limits import DEFAULT_MODEL
from sentspace_jax.storage.records import write_record


def run_benchmark(
    names: Sequence[str] | None,
    plan: dict[str, Any],
    texts: list[str],
    count: int | None,
    output: str | None,
    *,
    show_plan: bool,
    progress: bool,
) -> dict[str, Any]:
    """The versions, the hardware, and a row for each model. `output` is written after each."""
    names = NAMES if names is None else names
    for name in names:
        check_choice("--models", name, NAMES)
    if texts and DEFAULT_MODEL not in names:
        raise InputError(f"INPUT is for {DEFAULT_MODEL}, which --models leaves out")
    checks.cpu_device()
    content: dict[str, Any] = report.describe_machine() | {"rows": []}
    # Compile time is one of the figures, so no program may come from the cache.
    jax.config.update("jax_enable_compilation_cache", False)
    for name in dict.fromkeys(names):
        workload = make_workload(name, plan, texts, count)
        if show_plan:
            print(workload.space.plan, file=sys.stderr)
        content["rows"].append(report.run_workload(workload, progress=progress))
        del workload  # or its weights would count in the next model's memory
        if output:
            write_record(output, content)
    return content


def format_report(content: dict[str, Any]) -> str:
    """The machine, each model's check, and a table with a column for each model."""
    return report.format_report(content, content["rows"])
