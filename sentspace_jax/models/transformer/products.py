"""A decoding step's product with one block of a stack of weights, in the way that suits the batch.

For one sentence a CPU reads the block in place. For several it first copies the block out of the
stack, which takes longer than the product, unless a piece at a time stays in the core's cache.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array

_PIECE = 2**18  # weights, which is a megabyte
_NARROWEST_PIECE = 16  # outputs

# The rules below are traced after their caller's block has ended, and with it its precision.
_times = functools.partial(jnp.matmul, precision="highest")


def block_of(stack: Array, index: Array | int, axis: int = 0) -> Array:
    """`stack[index]`, without the code for negative indices, and in float32 if it was bfloat16."""
    take = functools.partial(
        jax.lax.dynamic_index_in_dim, axis=axis, keepdims=False, allow_negative_indices=False
    )
    return _widened(take, stack, index)


def rows_of(table: Array, ids: Array) -> Array:
    """`table[ids]`, in float32 if it was bfloat16."""
    return _widened(operator.getitem, jnp.asarray(table), jnp.asarray(ids))


def _widened(take: Callable[[Array, Any], Array], stack: Array, index: Array | int) -> Array:
    if stack.dtype != jnp.bfloat16:
        return take(stack, index)
    # A CPU's compiler widens before it indexes, and would do so once, outside any loop, for the
    # whole stack. Tied to the index, the stack no longer seems the same in each round.
    return take(*jax.lax.optimization_barrier((stack, index))).astype(jnp.float32)


def _whole(stack: Array, index: Array, row: Array) -> Array:
    return _times(row, block_of(stack, index).T)


def _in_pieces(stack: Array, index: Array, row: Array) -> Array:
    _, outputs, inputs = stack.shape
    size = math.gcd(outputs, 2 ** max(0, int(math.log2(_PIECE / inputs))))

    def product(blocks: Array, index: Array) -> Array:
        return _times(block_of(blocks, index), row.T)  # on the right it would be repacked

    # Pieces would cut across the shards of several devices.
    if not _NARROWEST_PIECE <= size < outputs or jax.device_count() > 1:
        return product(stack, index).T
    pieces, count = stack.reshape(-1, size, inputs), outputs // size
    indices = index * count + jnp.arange(count)
    return jax.lax.map(functools.partial(product, pieces), indices).reshape(1, outputs)


_by_batch_size = jax.custom_batching.custom_vmap(_whole)


@_by_batch_size.def_vmap
def _for_batch(rows: int, batched: list[bool], *given: Array) -> tuple[Array, bool]:
    product = functools.partial(jax.lax.platform_dependent, cpu=_in_pieces, default=_whole)
    axes = [0 if has_rows else None for has_rows in batched]
    return jax.vmap(_whole if rows == 1 else product, axes)(*given), True


@jax.custom_jvp  # because `custom_vmap` has no gradient
def one_row(stack: Array, index: Array, row: Array) -> Array:
    """`row @ stack[index].T`, for a row [1, inputs] and a stack [depth, outputs, inputs]."""
    return _by_batch_size(stack, index, row)


one_row.defjvps(
    lambda change, _, stack, index, row: _whole(change, index, row),
    None,
    lambda change, _, stack, index, row: _whole(stack, index, change),
)
