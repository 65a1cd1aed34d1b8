"""Decides which of a node's GPUs belong to this task, under Slurm or Open MPI."""

import math
import os
import re


def own_gpus() -> list[int] | None:
    """Returns the `local_device_ids` to pass to `jax.distributed.initialize`.

    By default JAX gives each task one GPU, and so leaves the rest idle on a node that has fewer
    tasks than GPUs. This function shares the visible GPUs equally among the node's tasks.

    Returns:
        The indices of this task's GPUs among those that are visible to it. An empty list means
        all of them, and None leaves the choice to JAX.
    """
    place = _place_on_node()
    if os.environ.get("JAX_LOCAL_DEVICE_IDS") or place is None:
        return None
    index, tasks = place
    if tasks == 1:
        return []
    on_node = _number("SLURM_GPUS_ON_NODE")
    listed = os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ.get("ROCR_VISIBLE_DEVICES")
    visible = len(listed.split(",")) if listed else on_node
    if not visible:
        return None
    if visible == _number("SLURM_GPUS_PER_TASK"):
        return []
    # A task that is bound to some of the GPUs shares them with only some of the tasks.
    sharing = math.ceil(tasks * visible / max(visible, on_node))
    each = max(1, visible // sharing)
    first = index % sharing * each % visible
    return list(range(first, first + each))


def _place_on_node() -> tuple[int, int] | None:
    """Returns this task's index on its node and the number of tasks there, or None if unknown."""
    # Open MPI is asked first, because mpirun may run inside a Slurm job.
    tasks = _number("OMPI_COMM_WORLD_LOCAL_SIZE")
    if tasks:
        return _number("OMPI_COMM_WORLD_LOCAL_RANK"), tasks
    # "2(x3),1" is two tasks on each of three nodes, and one on a fourth.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    by_node = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    node = _number("SLURM_NODEID")
    return (_number("SLURM_LOCALID"), by_node[node]) if node < len(by_node) else None


def _number(name: str) -> int:
    """Reads a count from an environment variable, such as "2" or "a100:2". It is 0 if unset."""
    digits = os.environ.get(name, "").rpartition(":")[2]
    return int(digits) if digits.isdecimal() else 0
