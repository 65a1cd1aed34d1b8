"""The shapes of a transformer's weights, and filling them without a second copy."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from sentspace_jax.base import Array
from sentspace_jax.models.sharding import place
from sentspace_jax.models.transformer.blocks import Architecture, Block, Linear, Norm
from sentspace_jax.models.transformer.network import Transformer
from sentspace_jax.models.transformer.sites import Site


def abstract_transformer(
    sizes: Architecture, *, tied: bool, attention_bias: bool, mlp_bias: bool
) -> Transformer:
    """A network at the default site whose leaves are `jax.ShapeDtypeStruct`s."""
    depth, width, inner = sizes.depth, sizes.width, sizes.mlp_width
    queries, keys = sizes.heads * sizes.head_size, sizes.key_heads * sizes.head_size

    def leaf(*shape: int) -> Any:
        return jax.ShapeDtypeStruct(shape, np.float32)

    def norm(*shape: int) -> Norm:
        return Norm(leaf(*shape), leaf(*shape) if sizes.centred_norm else None)

    def linear(inputs: int, outputs: int, bias: bool) -> Linear:
        return Linear(leaf(depth, outputs, inputs), leaf(depth, outputs) if bias else None)

    return Transformer(
        embedding=leaf(sizes.vocab_size, width),
        position_embedding=None if sizes.frequencies else leaf(sizes.positions, width),
        blocks=Block(
            attention_norm=norm(depth, width),
            attention_in=linear(width, queries + 2 * keys, attention_bias),
            attention_out=linear(queries, width, attention_bias),
            mlp_norm=norm(depth, width),
            mlp_gate=linear(width, inner, mlp_bias) if sizes.gated_mlp else None,
            mlp_in=linear(width, inner, mlp_bias),
            mlp_out=linear(inner, width, mlp_bias),
        ),
        final_norm=norm(width),
        unembedding=None if tied else leaf(sizes.vocab_size, width),
        architecture=sizes,
        site=Site(),
        start_id=0,
    ).at_site(None)


def stack_blocks(abstract: Block, read_block: Callable[[int], Block]) -> Block:
    """Fills the stacks in place on their devices, so that the host holds one block at a time."""

    def place_slice(stack: Any, values: np.ndarray) -> Array:
        if sharding := stack.sharding:
            sharding = NamedSharding(sharding.mesh, PartitionSpec(*sharding.spec[1:]))
        return place(jax.ShapeDtypeStruct(values.shape, values.dtype, sharding=sharding), values)

    leaves, structure = jax.tree.flatten(abstract)
    allocate, store = _stack_programs(tuple(leaves))
    stacks = allocate()
    for index in range(leaves[0].shape[0]):
        block = jax.tree.leaves(jax.tree.map(place_slice, abstract, read_block(index)))
        stacks = jax.block_until_ready(store(stacks, block, index))
    return jax.tree.unflatten(structure, stacks)


@functools.cache
def _stack_programs(leaves: tuple[Any, ...]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def allocate() -> list[Array]:
        return [jnp.zeros(leaf.shape, leaf.dtype) for leaf in leaves]

    def store(stacks: list[Array], block: list[Array], index: Array) -> list[Array]:
        pairs = zip(stacks, block, strict=True)
        return [jax.lax.dynamic_update_index_in_dim(*pair, index, 0) for pair in pairs]

    shardings = [leaf.sharding for leaf in leaves]
    return (
        jax.jit(allocate, out_shardings=shardings),
        jax.jit(store, out_shardings=shardings, donate_argnums=0),
    )
