"""Spreading the rows of a batch over devices."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sentspace_jax.base import Model, PyTree, is_costly
from sentspace_jax.errors import InputError
from sentspace_jax.runtime.resources import available_memory, usable_cores

ROWS = "rows"

# On a CPU larger batches fall out of the cache, and leave more rows idle at the end of a job.
_CPU_POSITIONS = 512
_CPU_POSITIONS_IF_COSTLY = 256
_MOST_POSITIONS = 1 << 16
_ASSUMED_MEMORY = 8 << 30
_MOST_PARALLEL_BATCHES = 16


def row_mesh(devices: Sequence[Any]) -> Mesh:
    """A mesh with one axis, along which batches are split."""
    return Mesh(np.array(devices), (ROWS,))


def round_up_rows(rows: int, mesh: Mesh) -> int:
    """The least batch size from `rows` up that the devices share equally."""
    return -(-rows // mesh.size) * mesh.size


def split_rows(batch: PyTree, mesh: Mesh) -> PyTree:
    """Gives each device its share of the leading axis. Every host passes the whole batch."""
    return _place(batch, NamedSharding(mesh, PartitionSpec(ROWS)))


def replicate(tree: PyTree, mesh: Mesh) -> PyTree:
    """Gives each device a copy."""
    return _place(tree, NamedSharding(mesh, PartitionSpec()))


def _place(tree: PyTree, sharding: NamedSharding) -> PyTree:
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)
    return jax.tree.map(
        lambda leaf: jax.make_array_from_callback(
            np.shape(leaf), sharding, np.asarray(leaf).__getitem__
        ),
        tree,
    )


@functools.cache
def map_rows(
    function: Callable[..., PyTree], mesh: Mesh, **options: Any
) -> Callable[[PyTree, PyTree], PyTree]:
    """Compiles `function(shared, row, **options)` for batches of rows, and returns host arrays.

    Each device works through its own rows, loops included, without waiting for the others.
    """
    program = jax.jit(
        jax.shard_map(
            jax.vmap(functools.partial(function, **options), in_axes=(None, 0)),
            mesh=mesh,
            in_specs=(PartitionSpec(), PartitionSpec(ROWS)),
            out_specs=PartitionSpec(ROWS),
            check_vma=False,
        )
    )
    return lambda shared, rows: jax.device_get(program(shared, split_rows(rows, mesh)))


def parallel_batches(mesh: Mesh) -> int:
    """How many batches to run at once: on a CPU, one recurrent loop cannot fill several cores."""
    if mesh.devices[0].platform != "cpu":
        return 1
    return min(_MOST_PARALLEL_BATCHES, max(1, usable_cores() // mesh.size))


def batch_positions(mesh: Mesh, network: Model, dim: int) -> int:
    """How many positions (rows x length) a batch should hold."""
    device = mesh.devices[0]
    if device.platform == "cpu":
        return (_CPU_POSITIONS_IF_COSTLY if is_costly(network) else _CPU_POSITIONS) * mesh.size
    # Logits, their gradient and temporaries; then the activations kept for the backward pass.
    outputs = sum(leaf.shape[1] for leaf in jax.tree.leaves(network) if np.ndim(leaf) == 2)
    activations = max(12 * network.offset_dim, 3 * outputs)
    bytes_each = 4 * (4 * len(network.readout.bias) + activations + dim)
    memory = (device.memory_stats() or {}).get("bytes_limit", _ASSUMED_MEMORY)
    fitting = max(_CPU_POSITIONS, memory // 3 // bytes_each)
    return min(_MOST_POSITIONS, 1 << (fitting.bit_length() - 1)) * mesh.size


def check_room(name: str, weight_bytes: int) -> None:
    """Refuses a model whose weights, with half as much again to work in, a device cannot hold."""
    device, needed = jax.local_devices()[0], 1.5 * weight_bytes
    if device.platform == "cpu":
        room = available_memory()
    else:
        room = (device.memory_stats() or {}).get("bytes_limit", np.inf)
    if needed > room:
        raise InputError(
            f"{name} does not fit in memory: in float32 it needs about {needed / 1e9:,.1f} GB, "
            f"and this {device.platform.upper()} has {room / 1e9:,.1f} GB for it"
        )
