"""Which GPUs of its node belong to a task of Slurm or Open MPI."""

import os
import re


def own_gpus() -> list[int] | None:
    """The `local_device_ids` of `jax.distributed.initialize`, which by default takes only one.

    Empty means all that are visible, and None leaves the choice to JAX.
    """
    if os.environ.get("JAX_LOCAL_DEVICE_IDS") or not (place := _place_on_node()):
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
    sharing = -(-tasks * visible // max(visible, on_node))
    each = max(1, visible // sharing)
    first = index % sharing * each % visible
    return list(range(first, first + each))


def _place_on_node() -> tuple[int, int] | None:
    """This task's index on its node, and the number of tasks there."""
    if tasks := _number("OMPI_COMM_WORLD_LOCAL_SIZE"):  # mpirun may run inside a Slurm job
        return _number("OMPI_COMM_WORLD_LOCAL_RANK"), tasks
    # "2(x3),1" is two tasks on each of three nodes, and one on a fourth.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    by_node = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    node = _number("SLURM_NODEID")
    return (_number("SLURM_LOCALID"), by_node[node]) if node < len(by_node) else None


def _number(name: str) -> int:
    """Or 0. Slurm may put a GPU's type first, as in "a100:2"."""
    digits = os.environ.get(name, "").rpartition(":")[2]
    return int(digits) if digits.isdecimal() else 0
