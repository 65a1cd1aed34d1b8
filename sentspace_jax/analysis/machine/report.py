"""Timing a workload, and describing the machine that ran it."""

import dataclasses
import importlib.metadata
import logging
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sentspace_jax import __version__
from sentspace_jax.analysis.machine.checks import check_on_cpu
from sentspace_jax.analysis.machine.workloads import Workload
from sentspace_jax.analysis.meters import matrix_product_rate, measure
from sentspace_jax.analysis.operations import operations_per_position
from sentspace_jax.runtime import resources

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "jaxopt", "numpy")


def run_workload(workload: Workload, *, progress: bool = False) -> dict[str, Any]:
    """Fits it once, which compiles it, checks those vectors, and then times the same job."""
    name, space, texts, recipe = workload
    logger.info(f"{name}: compiling, and checking against the CPU")
    # A fixed job takes the same programs whatever its number of evaluations.
    first = dataclasses.replace(recipe, evaluations=2) if workload.is_fixed else recipe
    with measure() as cold:
        vectors = space.encode(texts, recipe=first, progress=progress)
    check = check_on_cpu(workload, vectors)
    logger.info(f"{name}: timing {len(texts):,} sentences")
    rate = matrix_product_rate(space.plan.precision, space.plan.devices)
    with measure() as warm:
        vectors = space.encode(texts, recipe=recipe, progress=progress)
    positions = np.array([len(one.ids) + 1 for one in space.tokenize(texts)], float)
    each = operations_per_position(space.model.network, recipe)
    peaks = [(one.memory_stats() or {}).get("peak_bytes_in_use", 0) for one in space.plan.devices]
    return {
        "model": name,
        "correct": check.passed,
        "check": check.evidence,
        "sentences": len(texts),
        "recovered": None if workload.is_fixed else int(vectors.recovered.sum()),
        "mean_tokens": float(positions.mean() - 1),
        "mean_evaluations": float(vectors.evaluations.mean()),
        "seconds": warm.seconds,
        "sentences_per_second": len(texts) / warm.seconds,
        "compile_seconds": cold.compile_seconds + warm.compile_seconds,
        "host_share": 1 - warm.device_seconds / warm.seconds,
        "peak_host_bytes": max(cold.peak_bytes, warm.peak_bytes),
        "peak_device_bytes": max(peaks) or None,
        "matrix_product_rate": rate,
        "share_of_rate": float(positions @ vectors.evaluations) * each / warm.seconds / rate,
        "plan": space.plan.describe(),
    }


def describe_machine() -> dict[str, Any]:
    """The versions and the hardware."""
    devices = jax.local_devices()
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {
        "versions": {"sentspace_jax": __version__, "python": platform.python_version(), **versions},
        "hardware": {
            "platform": devices[0].platform,
            "device": devices[0].device_kind,
            "devices": len(devices),
            "runtime": devices[0].client.platform_version,
            "processor": _processor(),
            "cores": resources.usable_cores(),
            "host_bytes": resources.memory_limit(),
            "system": platform.platform(),
        },
    }


def _processor() -> str:
    listing = Path("/proc/cpuinfo")  # on Linux, `platform.processor` gives only the architecture
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def format_report(machine: dict[str, Any], rows: Sequence[dict[str, Any]]) -> str:
    """The machine, each model's check, and a table with a column for each model."""
    hardware, versions = machine["hardware"], machine["versions"]
    host = f"{hardware['cores']} cores of {hardware['processor']}"
    lines = [
        f"{hardware['devices']} x {hardware['device']}; {host}; JAX {versions['jax']}",
        *(f"{'ok' if r['correct'] else 'FAILED'}: {r['model']}: {r['check']}" for r in rows),
        "",
    ]
    columns = [_cells(row) for row in rows]
    for label in columns[0]:
        lines.append(f"{label:<24}" + "".join(f"{column[label]:>16}" for column in columns))
    return "\n".join(lines)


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
