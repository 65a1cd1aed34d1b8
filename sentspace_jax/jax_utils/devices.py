"""Spreads work over devices, which split either the rows of a batch or the model's weights."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sentspace_jax.base import Array, Model, PyTree
from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.process import resources

# The names of a mesh's one axis, which say what its devices split.
ROWS = "rows"
WEIGHTS = "weights"

# The bytes assumed for an accelerator that does not report its memory.
_ASSUMED_MEMORY = 8 << 30
# The copies that `resident` has made of each array, by the array's id. An entry lasts as long as
# its array, so all spaces and jobs share the same copies.
_copies: dict[int, dict[NamedSharding, Array]] = {}


def row_mesh(devices: Sequence[Any]) -> Mesh:
    """Makes a mesh whose devices split the rows of a batch."""
    return Mesh(np.array(devices), (ROWS,))


def weight_mesh(devices: Sequence[Any]) -> Mesh:
    """Makes a mesh whose devices split the model's weights."""
    return Mesh(np.array(devices), (WEIGHTS,))


def round_up_rows(rows: int, mesh: Mesh) -> int:
    """Rounds a number of rows up, so that the devices of `mesh` can share them equally."""
    return -(-rows // mesh.size) * mesh.size


def row_sharding(mesh: Mesh) -> NamedSharding:
    """Returns the sharding of a batch: split over a row mesh, or copied over a weight mesh."""
    return NamedSharding(mesh, PartitionSpec(ROWS) if ROWS in mesh.shape else PartitionSpec())


def split_rows(batch: PyTree, mesh: Mesh) -> PyTree:
    """Places a batch on the devices with `row_sharding`. Every host must pass the whole batch."""
    return _place(batch, row_sharding(mesh))


def replicate(tree: PyTree, mesh: Mesh) -> PyTree:
    """Gives each device of `mesh` a copy of every leaf."""
    return _place(tree, NamedSharding(mesh, PartitionSpec()))


def _place(tree: PyTree, sharding: NamedSharding) -> PyTree:
    """Places a tree on devices, of which some may belong to other hosts."""
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)
    return jax.tree.map(
        lambda leaf: jax.make_array_from_callback(
            np.shape(leaf), sharding, np.asarray(leaf).__getitem__
        ),
        tree,
    )


def resident(frozen: PyTree, mesh: Mesh) -> PyTree:
    """Places arrays that never change, such as weights, where programs on `mesh` can read them.

    A JAX array is copied to a mesh at most once, however often this is called. Weights that are
    already split over the devices of a weight mesh are left as they are.
    """
    sharding = NamedSharding(mesh, PartitionSpec())

    def on_mesh(leaf: Any) -> Array:
        if not isinstance(leaf, jax.Array):
            return jax.device_put(leaf, sharding)
        # On one device, or where weights are split, any layout over the mesh's devices will do.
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
    """Tells whether any of a network's weights is split over devices."""
    leaves = jax.tree.leaves(network)
    return not all(getattr(leaf, "is_fully_replicated", True) for leaf in leaves)


def per_device(function: Callable[..., PyTree], mesh: Mesh) -> Callable[..., PyTree]:
    """Wraps a function so that each device runs it on its own rows, without waiting for the others.

    Args:
        function: A function `(shared, *rows)`. Every device sees all of `shared`, and only its own
            part of the leading axis of each other argument.
        mesh: The devices. If they do not split rows, `function` is returned as it is.

    Returns:
        A function with the same arguments, which joins the devices' results along the leading axis.
    """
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


def memory_of(devices: Sequence[Any], own_bytes: int) -> int:
    """Returns the bytes that each device may use for a model, whose weights take `own_bytes` there.

    CPU devices share the process's limit. On an accelerator, what else is in use is subtracted.
    """
    if devices[0].platform == "cpu":
        return resources.memory_limit() // len(devices)
    stats = [device.memory_stats() or {} for device in devices]
    in_use = max(each.get("bytes_in_use", 0) for each in stats)
    return stats[0].get("bytes_limit", _ASSUMED_MEMORY) - max(0, in_use - own_bytes)


def free_memory(devices: Sequence[Any]) -> float:
    """Returns the bytes that each device could give to a model's weights now.

    CPU devices share the memory that is free. An accelerator that reports no limit gives infinity.
    """
    if devices[0].platform == "cpu":
        return resources.available_memory() // len(devices)
    stats = [device.memory_stats() or {} for device in devices]
    return min(each.get("bytes_limit", np.inf) - each.get("bytes_in_use", 0) for each in stats)


def ways_to_more_memory(platform: str) -> list[str]:
    """Lists the settings that let JAX use more of a platform's memory, for a refusal to name."""
    if platform != "gpu":
        return []
    return ["XLA_CLIENT_MEM_FRACTION=0.95 (by default JAX takes only 75% of a GPU)"]


def chosen_devices(settings: Mapping[str, Any]) -> tuple[Any, ...]:
    """Returns the devices that the settings of a plan choose.

    The setting `devices` is either a list of devices or a number of local devices. Without it, all
    local devices are chosen.

    Raises:
        InputError: If the setting is neither, or asks for more devices than there are.
    """
    local = jax.local_devices()
    given = settings.get("devices", local)
    if not isinstance(given, Sequence):
        check_integer("devices", given, 1, len(local))
        return tuple(local[:given])
    if not given or not all(isinstance(device, jax.Device) for device in given):
        raise InputError(f"devices must be a number or a list of JAX devices, not {given!r:.60}")
    return tuple(given)
