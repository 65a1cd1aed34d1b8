"""Runs the benchmark's workloads, checks their results against the CPU, and reports the times."""

import dataclasses
import importlib.metadata
import logging
import platform
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tabulate import tabulate

from sentspace_jax import __version__
from sentspace_jax.analysis.machine.workloads import DEFAULT_NAMES, NAMES, Workload, make_workload
from sentspace_jax.analysis.meters import matrix_product_rate, measure
from sentspace_jax.analysis.operations import operations_per_position
from sentspace_jax.errors import InputError, check_choice
from sentspace_jax.limits import DEFAULT_MODEL
from sentspace_jax.process import resources
from sentspace_jax.space import SentenceSpace
from sentspace_jax.status import Status
from sentspace_jax.storage.outputs import check_still_free
from sentspace_jax.storage.records import write_record
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.display import counted

logger = logging.getLogger(__name__)

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "jaxopt", "numpy")
# The check on the CPU decodes or scores at most this many vectors, and scores only so many tokens.
_MOST_DECODED = 512
_MOST_SCORED = 2
_SCORED_TOKENS = 31
# The relative error allowed in a log-probability. Summing float32 in another order gives far less.
_TOLERANCE = 1e-4


def run_benchmark(
    names: Sequence[str] | None,
    plan: dict[str, Any],
    texts: list[str],
    count: int | None,
    output: str | None,
    *,
    overwrite: bool,
    show_plan: bool,
    progress: bool,
) -> dict[str, Any]:
    """Checks and times the fitting of each model's workload on this machine.

    Args:
        names: The models to run, from `workloads.NAMES`, or None for the `DEFAULT_NAMES`.
        plan: Settings of the plan to override.
        texts: The texts for the bundled model. If there are none, sentences are made up.
        count: The number of sentences, or None for enough to fill the plan's batches.
        output: A JSON file that is written again after each model, or None.
        overwrite: Whether that file may replace an existing file.
        show_plan: Whether to print each model's plan.
        progress: Whether to show progress bars.

    Returns:
        The libraries' `versions`, the `hardware`, and `rows` with the figures of each model.
    """
    names = DEFAULT_NAMES if names is None else names
    for name in names:
        check_choice("--models", name, NAMES)
    if texts and DEFAULT_MODEL not in names:
        raise InputError(f"INPUT is for {DEFAULT_MODEL}, which --models leaves out")
    try:
        jax.local_devices(backend="cpu")
    except RuntimeError as error:
        raise InputError("the check needs the CPU too: add cpu to JAX_PLATFORMS") from error
    versions = {"sentspace_jax": __version__, "python": platform.python_version()}
    versions |= {name: importlib.metadata.version(name) for name in _LIBRARIES}
    content: dict[str, Any] = {"versions": versions, "hardware": _hardware(), "rows": []}
    # Compile time is one of the figures, so no program may come from the cache.
    jax.config.update("jax_enable_compilation_cache", False)
    for name in dict.fromkeys(names):
        workload = make_workload(name, plan, texts, count)
        if show_plan:
            print(workload.space.plan, file=sys.stderr)
        content["rows"].append(_run(name, workload, progress))
        del workload  # or its weights would count in the next model's memory
        if output:
            is_own = len(content["rows"]) > 1  # it was written after the model before
            check_still_free(Path(output), overwrite or is_own)
            write_record(output, content)
    return content


def _hardware() -> dict[str, Any]:
    devices = jax.local_devices()
    listing = Path("/proc/cpuinfo")  # on Linux, `platform.processor` gives only the architecture
    lines = listing.read_text().splitlines() if listing.exists() else []
    processors = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {
        "platform": devices[0].platform,
        "device": devices[0].device_kind,
        "devices": len(devices),
        "runtime": devices[0].client.platform_version,
        "processor": next(processors, platform.machine()),
        "cores": resources.usable_cores(),
        "host_bytes": resources.memory_limit(),
        "system": platform.platform(),
    }


def _run(name: str, workload: Workload, progress: bool) -> dict[str, Any]:
    """Runs one workload twice: first to compile it and check its vectors, and then to time it."""
    space, texts, recipe, max_tokens = workload
    logger.info(f"{name}: compiling, and checking against the CPU")
    # Without early stopping, the programs are the same whatever the number of evaluations.
    first = recipe if recipe.early_stop else dataclasses.replace(recipe, evaluations=2)
    with measure() as cold:
        vectors = space.encode(texts, recipe=first, max_tokens=max_tokens, progress=progress)
    correct, evidence = check_on_cpu(space, texts, vectors, decode=recipe.early_stop)
    logger.info(f"{name}: timing {counted(len(texts), 'sentence')}")
    rate = matrix_product_rate(space.plan.precision, space.plan.devices)
    with measure() as warm:
        vectors = space.encode(texts, recipe=recipe, max_tokens=max_tokens, progress=progress)
    positions = np.array([len(sentence.ids) + 1 for sentence in space.tokenize(texts)], float)
    per_position = operations_per_position(space.model.network, recipe)
    operations = float(positions @ vectors.evaluations) * per_position
    peaks = [
        (device.memory_stats() or {}).get("peak_bytes_in_use", 0) for device in space.plan.devices
    ]
    return {
        "model": name,
        "correct": correct,
        "check": evidence,
        "sentences": len(texts),
        "recovered": int(vectors.recovered.sum()) if recipe.early_stop else None,
        "mean_tokens": float(positions.mean() - 1),
        "mean_evaluations": float(vectors.evaluations.mean()),
        "seconds": warm.seconds,
        "sentences_per_second": len(texts) / warm.seconds,
        "compile_seconds": cold.compile_seconds + warm.compile_seconds,
        "host_share": 1 - warm.device_seconds / warm.seconds,
        "peak_host_bytes": max(cold.peak_bytes, warm.peak_bytes),
        "peak_device_bytes": max(peaks) or None,
        "matrix_product_rate": rate,
        "share_of_rate": operations / warm.seconds / rate,
        "plan": space.plan.describe(),
    }


def check_on_cpu(
    space: SentenceSpace, texts: Sequence[str], vectors: Vectors, *, decode: bool
) -> tuple[bool, str]:
    """Checks on the CPU the vectors that were fitted on this machine's devices.

    Args:
        space: The space in which the vectors were fitted.
        texts: The texts that they were fitted to.
        vectors: The fitted vectors.
        decode: If true, the recovered vectors must decode to their texts on the CPU too. If false,
            the texts must get the same log-probabilities there.

    Returns:
        Whether the check passed, and the evidence in words.
    """
    cpu = jax.local_devices(backend="cpu")[0]
    model = dataclasses.replace(space.model, network=jax.device_put(space.model.network, cpu))
    on_cpu = SentenceSpace(model, plan={"devices": [cpu]})
    if not decode:
        scored = space.tokenize(texts[:_MOST_SCORED])
        openings = [text.ids[:_SCORED_TOKENS].tolist() for text in scored]
        given = openings, vectors[:_MOST_SCORED]
        here = space.score(*given).log_prob
        there = on_cpu.score(*given).log_prob
        error = float(np.max(np.abs(here - there) / np.maximum(1, np.abs(there))))
        return error <= _TOLERANCE, f"log-probabilities differ from the CPU's by {error:.1e}"
    claimed = np.flatnonzero(vectors.recovered)[:_MOST_DECODED]
    if not len(claimed):
        return False, "no sentence was recovered"
    held = on_cpu.verify(vectors[claimed]).count(Status.RECOVERED)
    return held == len(claimed), f"{held} of {len(claimed)} vectors decode on the CPU"


def format_report(content: dict[str, Any]) -> str:
    """Formats the result of `run_benchmark`: the machine, each check, and a table of figures."""
    hardware = content["hardware"]
    rows = content["rows"]
    devices = f"{hardware['devices']} x {hardware['device']}"
    host = f"{counted(hardware['cores'], 'core')} of {hardware['processor']}"
    checks = [
        f"{'ok' if row['correct'] else 'FAILED'}: {row['model']}: {row['check']}" for row in rows
    ]
    columns = [_cells(row) for row in rows]
    lines = [[label, *(column[label] for column in columns)] for label in columns[0]]
    table = tabulate(
        lines, tablefmt="plain", stralign="right", colalign=["left"], disable_numparse=True
    )
    return "\n".join([f"{devices}; {host}; JAX {content['versions']['jax']}", *checks, "", table])


def _cells(row: dict[str, Any]) -> dict[str, str]:
    def gigabytes(count: int | None) -> str:
        return "-" if count is None else f"{count / 1e9:.2f} GB"

    speed = row["sentences_per_second"]
    return {
        "": row["model"],
        "sentences": f"{row['sentences']:,}",
        "recovered": "-" if row["recovered"] is None else f"{row['recovered']:,}",
        "tokens, on average": f"{row['mean_tokens']:.1f}",
        "evaluations, on average": f"{row['mean_evaluations']:.1f}",
        "sentences a second": f"{speed:,.{2 if speed < 100 else 0}f}",
        "compile time": f"{row['compile_seconds']:.1f} s",
        "host's share": f"{row['host_share']:.1%}",
        "peak memory, host": gigabytes(row["peak_host_bytes"]),
        "peak memory, a device": gigabytes(row["peak_device_bytes"]),
        "precision": row["plan"]["precision"],
        "matrix-product rate": f"{row['matrix_product_rate'] / 1e9:,.0f} GFLOP/s",
        "share of that rate": f"{row['share_of_rate']:.1%}",
    }
