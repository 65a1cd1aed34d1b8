"""Splitting a network's weights over devices, as its `partition_specs` declares."""

import math
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from sentspace_jax.base import Array, PyTree
from sentspace_jax.errors import InputError


def sharded_shapes(network: PyTree, mesh: Mesh) -> PyTree:
    """The network with a `jax.ShapeDtypeStruct` for each leaf, which holds that leaf's sharding."""
    if not isinstance(mesh, Mesh) or len(mesh.axis_names) != 1:
        raise InputError(f"shard_over must be a jax.sharding.Mesh with one axis, not {mesh!r:.80}")
    # `jax.make_mesh` gives explicit axes, but the compiler is to choose how activations are split.
    mesh = Mesh(mesh.devices, mesh.axis_names)
    return jax.tree.map(
        lambda leaf, spec: jax.ShapeDtypeStruct(
            leaf.shape, leaf.dtype, sharding=NamedSharding(mesh, spec)
        ),
        network,
        network.partition_specs(mesh.axis_names[0], mesh.size),
    )


def bytes_per_device(abstract: PyTree) -> int:
    """What one device will hold of these weights."""
    return sum(
        leaf.dtype.itemsize
        * math.prod(leaf.sharding.shard_shape(leaf.shape) if leaf.sharding else leaf.shape)
        for leaf in jax.tree.leaves(abstract)
    )


def place(abstract: Any, values: np.ndarray | Array) -> Array:
    """Gives each device only its part of `values`, by the sharding of an abstract leaf."""
    if abstract.sharding is None:
        return jax.device_put(values)
    return jax.make_array_from_callback(abstract.shape, abstract.sharding, values.__getitem__)
