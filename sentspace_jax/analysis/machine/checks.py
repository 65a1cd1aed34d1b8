"""Whether the CPU agrees with what the plan's devices found."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from sentspace_jax.analysis.machine.workloads import Workload
from sentspace_jax.errors import InputError
from sentspace_jax.space import SentenceSpace
from sentspace_jax.status import Status
from sentspace_jax.storage.vectors import Vectors

_MOST_DECODED, _MOST_SCORED = 512, 2
# Of a log-probability. Float32 sums in another order stay far below it.
_TOLERANCE = 1e-4


class Check(NamedTuple):
    """A verdict, and its evidence in words."""

    passed: bool
    evidence: str


def cpu_device() -> Any:
    """Refuses a process that has none."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError as error:
        raise InputError("the check needs the CPU too: add cpu to JAX_PLATFORMS") from error


def check_on_cpu(workload: Workload, vectors: Vectors) -> Check:
    """Recovered vectors must decode there. Under random weights, vectors must score the same."""
    space, cpu = workload.space, cpu_device()
    network = jax.device_put(space.model.network, cpu)
    model = dataclasses.replace(space.model, network=network)
    on_cpu = SentenceSpace(model, plan={"devices": [cpu]})
    if workload.is_fixed:
        given = workload.texts[:_MOST_SCORED], vectors[:_MOST_SCORED]
        here, there = (one.score(*given).log_prob for one in (space, on_cpu))
        error = float(np.max(np.abs(here - there) / np.maximum(1, np.abs(there))))
        return Check(error <= _TOLERANCE, f"log-probabilities differ from the CPU's by {error:.1e}")
    claimed = np.flatnonzero(vectors.recovered)[:_MOST_DECODED]
    if not len(claimed):
        return Check(False, "no sentence was recovered")
    held = on_cpu.verify(vectors[claimed]).count(Status.RECOVERED)
    return Check(held == len(claimed), f"{held} of {len(claimed)} vectors decode on the CPU")
