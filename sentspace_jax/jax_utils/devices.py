"""Spreading work over devices: they split either the rows of a batch, or the weights."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sentspace_jax.base import Array, Model, PyTree
from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.process import resources

ROWS, WEIGHTS = "rows", "weights"

_ASSUMED_MEMORY = 8 << 30
# By an array's id, for as long as it lives: its copies, which all spaces and jobs then share.
_copies: dict[int, dict[NamedSharding, Array]] = {}


def row_mesh(devices: Sequence[Any]) -> Mesh:
    """A mesh along which batches are split."""
    return Mesh(np.array(devices), (ROWS,))


def weight_mesh(devices: Sequence[Any]) -> Mesh:
    """A mesh along which weights are split."""
    return Mesh(np.array(devices), (WEIGHTS,))


def round_up_rows(rows: int, mesh: Mesh) -> int:
    """The least batch size from `rows` up that the devices share equally."""
    return -(-rows // mesh.size) * mesh.size


def row_sharding(mesh: Mesh) -> NamedSharding:
    """Where a batch lies."""
    return NamedSharding(mesh, PartitionSpec(ROWS) if ROWS in mesh.shape else PartitionSpec())


def split_rows(batch: PyTree, mesh: Mesh) -> PyTree:
    """Gives each device its share of the leading axis. Every host passes the whole batch."""
    return _place(batch, row_sharding(mesh))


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


def resident(frozen: PyTree, mesh: Mesh) -> PyTree:
    """Weights as programs on `mesh` read them. However often it is asked, each is copied once."""
    sharding = NamedSharding(mesh, PartitionSpec())

    def on_mesh(leaf: Any) -> Array:
        if not isinstance(leaf, jax.Array):
            return jax.device_put(leaf, sharding)
        may_differ = mesh.size == 1 or WEIGHTS in mesh.shape
        if leaf.sharding == sharding or (may_differ and leaf.devices() == sharding.device_set):
            return leaf
        if id(leaf) not in _copies:
            _copies[id(leaf)] = {}
            weakref.finalize(leaf, _copies.pop, id(leaf))
        if sharding not in _copies[id(leaf)]:
            _copies[id(leaf)][sharding] = jax.device_put(leaf, sharding, may_alias=True)
        return _copies[id(leaf)][sharding]

    return jax.tree.map(on_mesh, frozen)


def is_sharded(network: Model) -> bool:
    """Whether any of its weights is split over devices."""
    leaves = jax.tree.leaves(network)
    return not all(getattr(leaf, "is_fully_replicated", True) for leaf in leaves)


def per_device(function: Callable[..., PyTree], mesh: Mesh) -> Callable[..., PyTree]:
    """Lets each device run `function(shared, *rows)` on its own rows, never waiting for another."""
    if mesh.shape.get(ROWS, 1) == 1:
        return function
    rows = PartitionSpec(ROWS)
    mapped = jax.shard_map(
        lambda shared, own: function(shared, *own),
        mesh=mesh,
        in_specs=(PartitionSpec(), rows),
        out_specs=rows,
        check_vma=False,
    )
    return lambda shared, *own: mapped(shared, own)


def memory_of(devices: Sequence[Any]) -> int:
    """The bytes that each may use."""
    if devices[0].platform == "cpu":
        return resources.memory_limit() // len(devices)
    return (devices[0].memory_stats() or {}).get("bytes_limit", _ASSUMED_MEMORY)


def free_memory(devices: Sequence[Any]) -> float:
    """The bytes that each could take now for a model. An accelerator may not say."""
    if devices[0].platform == "cpu":
        return resources.available_memory() // len(devices)
    return (devices[0].memory_stats() or {}).get("bytes_limit", np.inf)


def chosen_devices(settings: Mapping[str, Any]) -> tuple[Any, ...]:
    """The `devices` among the settings: a list, or how many of the local ones. By default, all."""
    local = jax.local_devices()
    given = settings.get("devices", local)
    if not isinstance(given, Sequence):
        check_integer("devices", given, 1, len(local))
        return tuple(local[:given])
    if not given or not all(isinstance(one, jax.Device) for one in given):
        raise InputError(f"devices must be a number or a list of JAX devices, not {given!r:.60}")
    return tuple(given)
