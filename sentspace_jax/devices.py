"""Spreading the rows of a batch over devices."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sentspace_jax.base import PyTree

ROWS = "rows"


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


def wait_for_hosts(reason: str) -> None:
    """Returns once every host has called it."""
    if jax.process_count() > 1:
        from jax.experimental import multihost_utils

        multihost_utils.sync_global_devices(reason)
