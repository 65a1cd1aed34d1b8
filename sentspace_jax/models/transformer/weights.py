"""Describes the shapes and shardings of a transformer's weights, and fills them with values."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding

from sentspace_jax.base import Array, PyTree
from sentspace_jax.errors import InputError
from sentspace_jax.models.transformer.architecture import Architecture
from sentspace_jax.models.transformer.blocks import Block, Linear, Norm
from sentspace_jax.models.transformer.network import Transformer
from sentspace_jax.process import resources
from sentspace_jax.process.threads import ThreadPool, result_of

# XLA on a CPU takes over a NumPy array without copying it only if it is aligned to this many bytes.
_ALIGNMENT = 64
# The most threads that read weights at once.
_MOST_READERS = 8

Reader = Callable[[str, str, tuple[int, ...], int | None], np.ndarray]
"""Reads a weight, given its layer, leaf, shape and block: ("mlp_in", "kernel", (3072, 768), 5)."""


def abstract_transformer(sizes: Architecture) -> Transformer:
    """Makes a network at the default site whose leaves are only `jax.ShapeDtypeStruct`s."""
    depth = sizes.depth
    width = sizes.width
    inner = sizes.mlp_width
    queries = sizes.heads * sizes.head_size
    keys = sizes.key_heads * sizes.head_size

    def leaf(*shape: int) -> Any:
        return jax.ShapeDtypeStruct(shape, np.float32)

    def norm(*shape: int) -> Norm:
        return Norm(leaf(*shape), leaf(*shape) if sizes.centred_norm else None)

    def linear(inputs: int, outputs: int, bias: bool) -> Linear:
        return Linear(leaf(depth, outputs, inputs), leaf(depth, outputs) if bias else None)

    def head_norm(all_heads: int) -> Norm | None:
        size = sizes.head_size if sizes.query_key_norm == "each head" else all_heads
        return norm(depth, size) if sizes.query_key_norm else None

    before = norm(depth, width) if sizes.pre_norms else None
    after = norm(depth, width) if sizes.post_norms else None
    return Transformer(
        embedding=leaf(sizes.vocab_size, width),
        position_embedding=None if sizes.rotary else leaf(sizes.positions, width),
        blocks=Block(
            attention_norm=before,
            attention_in=linear(width, queries + 2 * keys, sizes.attention_bias),
            query_norm=head_norm(queries),
            key_norm=head_norm(keys),
            attention_out=linear(queries, width, sizes.attention_out_bias),
            attention_post_norm=after,
            mlp_norm=before,
            mlp_gate=linear(width, inner, sizes.mlp_bias) if sizes.gated_mlp else None,
            mlp_in=linear(width, inner, sizes.mlp_bias),
            mlp_out=linear(inner, width, sizes.mlp_bias),
            mlp_post_norm=after,
        ),
        final_norm=norm(width),
        unembedding=None if sizes.tied else leaf(sizes.vocab_size, width),
        architecture=sizes,
    ).at_site(None)


def sharded_shapes(network: PyTree, mesh: Mesh) -> PyTree:
    """Returns a network's `jax.ShapeDtypeStruct`s, sharded over `mesh` by its `partition_specs`.

    Raises:
        InputError: If `mesh` is not a mesh with one axis.
    """
    if not isinstance(mesh, Mesh) or len(mesh.axis_names) != 1:
        raise InputError(f"shard_over must be a jax.sharding.Mesh with one axis, not {mesh!r:.80}")
    # `jax.make_mesh` gives explicit axes, but the compiler is to choose how activations are split.
    mesh = Mesh(mesh.devices, mesh.axis_names)

    def shaped(leaf: Any, spec: Any) -> Any:
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=NamedSharding(mesh, spec))

    return jax.tree.map(shaped, network, network.partition_specs(mesh.axis_names[0], mesh.size))


def shapes_in(dtype: str, network: Transformer) -> Transformer:
    """Returns a network's `jax.ShapeDtypeStruct`s, with its embeddings and kernels in `dtype`."""

    def shaped(path: tuple[Any, ...], leaf: Any) -> Any:
        kind = leaf.dtype if path[-1].name in ("scale", "bias") else jnp.dtype(dtype)
        return jax.ShapeDtypeStruct(leaf.shape, kind, sharding=getattr(leaf, "sharding", None))

    return jax.tree.map_with_path(shaped, network)


def held_in(dtype: str, network: Transformer, name: str) -> Transformer:
    """Converts a network's embeddings and kernels to `dtype`.

    Raises:
        InputError: If that would round any weight. The message calls the model `name`.
    """

    def convert(leaf: Array, shape: Any) -> Array:
        converted = leaf.astype(shape.dtype)
        if shape.dtype.itemsize < leaf.dtype.itemsize:
            _check_exact(converted, leaf, name)
        return converted

    return jax.tree.map(convert, network, shapes_in(dtype, network))


def _check_exact(narrow: Any, values: Any, name: str) -> None:
    """Refuses rounded weights, which would be another model with other vectors."""
    if (narrow.astype(np.float32) != values).any():
        raise InputError(f"weight_dtype=bfloat16 would round the weights of {name}; leave it out")


def fill(abstract: Transformer, read: Reader, name: str) -> Transformer:
    """Reads the weights of a network on several threads, without holding a second copy of them all.

    Args:
        abstract: The shape, the type and any sharding of each weight. A device is sent only its own
            part of a sharded weight.
        read: The function that gives the values of one weight in one block.
        name: The model's name, for error messages.

    Returns:
        The network, with its weights on the devices.
    """
    with ThreadPool(min(_MOST_READERS, resources.usable_cores())) as pool:
        start = functools.partial(_start_reading, read=read, name=name, pool=pool)
        finishers = jax.tree.map_with_path(start, abstract)
        return jax.tree.map(lambda finish: finish(), finishers)


def _start_reading(
    path: tuple[Any, ...], leaf: Any, *, read: Reader, name: str, pool: ThreadPool
) -> Callable[[], Array]:
    """Prepares to read one leaf of a network, and returns a function that waits for its array."""
    field = path[-1].name
    layer = path[-2].name if len(path) > 1 else field
    is_stacked = path[0].name == "blocks"
    blocks = range(leaf.shape[0]) if is_stacked else [None]
    shape = leaf.shape[1:] if is_stacked else leaf.shape

    def values(block: int | None) -> np.ndarray:
        found = read(layer, field, shape, block)
        if leaf.dtype == jnp.bfloat16 and found.dtype != leaf.dtype:
            _check_exact(found.astype(leaf.dtype), found, name)
        return found

    if leaf.sharding or jax.default_backend() != "cpu":
        # Such a leaf is briefly held twice, so it is read only when its turn comes.
        return functools.partial(_stack_on_devices, leaf, blocks, values, pool)

    # A CPU's blocks are copied straight into the array that the device will take over.
    whole = _aligned(leaf.shape, leaf.dtype)

    def copy(block: int | None) -> None:
        np.copyto(whole[block], values(block), "unsafe")  # `whole[None]` views the whole array

    calls = [pool.submit(copy, block) for block in blocks]

    def finish() -> Array:
        for call in calls:
            result_of(call)
        return jax.device_put(whole, may_alias=True)

    return finish


def _stack_on_devices(
    leaf: Any,
    blocks: Iterable[int | None],
    values: Callable[[int | None], np.ndarray],
    pool: ThreadPool,
) -> Array:
    """Sends a leaf to its devices a block at a time, and joins the blocks there."""

    def send(block: int | None) -> Array:
        # The values are copied, or a CPU device might keep the file's own pages. A block keeps a
        # leading axis of size 1, so that the sharding of the whole stack applies to it.
        part = np.array(values(block), leaf.dtype, ndmin=leaf.ndim)
        if leaf.sharding is None:
            return jax.device_put(part)
        return jax.make_array_from_callback(part.shape, leaf.sharding, part.__getitem__)

    calls = [pool.submit(send, block) for block in blocks]
    parts = [result_of(call) for call in calls]
    return jax.device_put(jnp.concatenate(parts), leaf.sharding)


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Allocates an empty array that a CPU device can take over without a copy."""
    spare = np.empty(dtype.itemsize * math.prod(shape) + _ALIGNMENT, np.uint8)
    first = -spare.ctypes.data % _ALIGNMENT
    return spare[first : first - _ALIGNMENT].view(dtype).reshape(shape)
