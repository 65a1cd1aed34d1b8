"""The shapes and shardings of a transformer's weights, and filling them without a second copy."""

import math
from collections.abc import Callable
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

_ALIGNMENT, _MOST_READERS = 64, 8

Reader = Callable[[str, str, tuple[int, ...], int | None], np.ndarray]
"""(layer, leaf, shape, block) -> the values, as in ("mlp_in", "kernel", (3072, 768), 5)."""


def abstract_transformer(sizes: Architecture) -> Transformer:
    """A network at the default site whose leaves are `jax.ShapeDtypeStruct`s."""
    depth, width, inner = sizes.depth, sizes.width, sizes.mlp_width
    queries, keys = sizes.heads * sizes.head_size, sizes.key_heads * sizes.head_size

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
    """The network's `jax.ShapeDtypeStruct`s, with the shardings that its `partition_specs` give."""
    if not isinstance(mesh, Mesh) or len(mesh.axis_names) != 1:
        raise InputError(f"shard_over must be a jax.sharding.Mesh with one axis, not {mesh!r:.80}")
    # `jax.make_mesh` gives explicit axes, but the compiler is to choose how activations are split.
    mesh = Mesh(mesh.devices, mesh.axis_names)

    def shaped(leaf: Any, spec: Any) -> Any:
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=NamedSharding(mesh, spec))

    return jax.tree.map(shaped, network, network.partition_specs(mesh.axis_names[0], mesh.size))


def shapes_in(dtype: str, network: Transformer) -> Transformer:
    """The network's `jax.ShapeDtypeStruct`s, with its embeddings and kernels of that type."""

    def shaped(path: tuple[Any, ...], leaf: Any) -> Any:
        kind = leaf.dtype if path[-1].name in ("scale", "bias") else jnp.dtype(dtype)
        return jax.ShapeDtypeStruct(leaf.shape, kind, sharding=getattr(leaf, "sharding", None))

    return jax.tree.map_with_path(shaped, network)


def held_in(dtype: str, network: Transformer, name: str) -> Transformer:
    """The same weights in another type, unless that would change any."""

    def convert(leaf: Array, shape: Any) -> Array:
        converted = leaf.astype(shape.dtype)
        if shape.dtype.itemsize < leaf.dtype.itemsize:
            _check_exact(converted, leaf, name)
        return converted

    return jax.tree.map(convert, network, shapes_in(dtype, network))


def _check_exact(narrow: Any, values: Any, name: str) -> None:
    """Rounded weights would be another model, whose vectors are not this one's."""
    if (narrow.astype(np.float32) != values).any():
        raise InputError(f"weight_dtype=bfloat16 would round the weights of {name}; leave it out")


def fill(abstract: Transformer, read: Reader, name: str) -> Transformer:
    """Reads the weights on all cores. Each device gets only its part, a block at a time."""
    on_cpu = jax.default_backend() == "cpu"

    def begin(path: tuple[Any, ...], leaf: Any) -> Callable[[], Array]:
        layer, field = path[-2 if len(path) > 1 else 0].name, path[-1].name
        blocks = range(leaf.shape[0]) if path[0].name == "blocks" else [None]

        def values(block: int | None) -> np.ndarray:
            found = read(layer, field, leaf.shape[block is not None :], block)
            if leaf.dtype == jnp.bfloat16 and found.dtype != leaf.dtype:
                _check_exact(found.astype(leaf.dtype), found, name)
            return found

        def send(block: int | None) -> Array:
            # A copy, or a CPU might keep the file's own pages. A stack of one shards as all do.
            part = np.array(values(block), leaf.dtype, ndmin=leaf.ndim)
            if leaf.sharding is None:
                return jax.device_put(part)
            return jax.make_array_from_callback(part.shape, leaf.sharding, part.__getitem__)

        def stacked() -> Array:
            parts = [*map(result_of, [pool.submit(send, block) for block in blocks])]
            return jax.device_put(jnp.concatenate(parts), leaf.sharding)

        if leaf.sharding or not on_cpu:
            return stacked  # later, since a leaf is briefly held twice
        whole = _aligned(leaf.shape, leaf.dtype)
        calls = [
            pool.submit(lambda at: np.copyto(whole[at], values(at), "unsafe"), one)
            for one in blocks
        ]

        def in_place() -> Array:
            for call in calls:
                result_of(call)
            return jax.device_put(whole, may_alias=True)

        return in_place

    with ThreadPool(min(_MOST_READERS, resources.usable_cores())) as pool:
        return jax.tree.map(lambda finish: finish(), jax.tree.map_with_path(begin, abstract))


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array that a CPU device takes over without a copy."""
    spare = np.empty(dtype.itemsize * math.prod(shape) + _ALIGNMENT, np.uint8)
    first = -spare.ctypes.data % _ALIGNMENT
    return spare[first : first - _ALIGNMENT].view(dtype).reshape(shape)
