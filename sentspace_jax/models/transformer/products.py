"""Indexes stacked weights, and multiplies by one block of them in the way that suits the batch.

A decoding step multiplies one row by one block of a stack [depth, outputs, inputs]. For a single
sentence, a CPU reads that block in place. For a batch, it first copies the block out of the stack,
which takes longer than the product. So a batch on a CPU works through the block in pieces that are
small enough to stay in the core's cache.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array

# The most weights in a piece. They take a megabyte in float32, which a core's cache can hold.
_PIECE = 2**18
# A matrix is left whole if its pieces would have fewer outputs than this.
_NARROWEST_PIECE = 16

# JAX traces the custom rules below after the caller's `default_matmul_precision` block has ended,
# so they must name their precision themselves.
_times = functools.partial(jnp.matmul, precision="highest")


def block_of(stack: Array, index: Array | int, axis: int = 0) -> Array:
    """Returns the slice of `stack` at an index that is not negative, widening any bfloat16."""
    take = functools.partial(
        jax.lax.dynamic_index_in_dim, axis=axis, keepdims=False, allow_negative_indices=False
    )
    return _widened(take, stack, index)


def rows_of(table: Array, ids: Array) -> Array:
    """Returns `table[ids]`, widening any bfloat16 to float32."""
    return _widened(operator.getitem, jnp.asarray(table), jnp.asarray(ids))


def _widened(take: Callable[[Array, Any], Array], stack: Array, index: Array | int) -> Array:
    """Returns `take(stack, index)`, and converts only that part from bfloat16 to float32."""
    if stack.dtype != jnp.bfloat16:
        return take(stack, index)
    # A CPU's compiler would convert the whole stack to float32 before indexing it, and would keep
    # that copy outside any loop. The barrier ties the stack to the index, so that the compiler no
    # longer sees a value that is the same in every iteration.
    return take(*jax.lax.optimization_barrier((stack, index))).astype(jnp.float32)


def _whole(stack: Array, index: Array, row: Array) -> Array:
    """Computes `one_row` as a single product."""
    return _times(row, block_of(stack, index).T)


def _in_pieces(stack: Array, index: Array, row: Array) -> Array:
    """Computes `one_row` for a few of the outputs at a time."""
    _, outputs, inputs = stack.shape
    size = math.gcd(outputs, 2 ** max(0, int(math.log2(_PIECE / inputs))))

    def product(blocks: Array, index: Array) -> Array:
        # The weights go on the left, because a CPU repacks a product's right side at each call.
        return _times(block_of(blocks, index), row.T)

    # Pieces would cut across the shards of several devices.
    if not _NARROWEST_PIECE <= size < outputs or jax.device_count() > 1:
        return product(stack, index).T
    pieces = stack.reshape(-1, size, inputs)
    count = outputs // size
    indices = index * count + jnp.arange(count)
    return jax.lax.map(functools.partial(product, pieces), indices).reshape(1, outputs)


_by_batch_size = jax.custom_batching.custom_vmap(_whole)


@_by_batch_size.def_vmap
def _for_batch(rows: int, batched: list[bool], *given: Array) -> tuple[Array, bool]:
    """Chooses how to compute `one_row` under `vmap`, by the batch's size and the platform."""
    product = functools.partial(jax.lax.platform_dependent, cpu=_in_pieces, default=_whole)
    axes = [0 if has_rows else None for has_rows in batched]
    return jax.vmap(_whole if rows == 1 else product, axes)(*given), True


@jax.custom_jvp  # because `custom_vmap` has no gradient
def one_row(stack: Array, index: Array, row: Array) -> Array:
    """Computes `row @ stack[index].T` for row [1, inputs] and stack [depth, outputs, inputs]."""
    return _by_batch_size(stack, index, row)


# One rule for each argument: the stack, the index (which has no derivative) and the row.
one_row.defjvps(
    lambda change, _, stack, index, row: _whole(change, index, row),
    None,
    lambda change, _, stack, index, row: _whole(stack, index, change),
)
