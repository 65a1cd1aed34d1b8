"""A decoding step's product with a block's weights, in the order that suits the batch.

For one sentence a CPU reads weights on the right side in place, and copies those on the left. For
several it copies both, and repacks those on the right. Either way the better is twice as fast.
"""

import functools

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array

# The rules below are traced after their caller's block has ended, and with it its precision.
_times = functools.partial(jnp.matmul, precision="highest")


def _on_the_right(kernel: Array, row: Array) -> Array:
    return _times(row, kernel.T)


def _on_the_left(kernel: Array, row: Array) -> Array:
    return _times(kernel, row.T).T


_by_batch_size = jax.custom_batching.custom_vmap(_on_the_right)


@_by_batch_size.def_vmap
def _for_batch(rows: int, batched: list[bool], kernel: Array, row: Array) -> tuple[Array, bool]:
    axes = [0 if has_rows else None for has_rows in batched]
    return jax.vmap(_on_the_right if rows == 1 else _on_the_left, axes)(kernel, row), True


@jax.custom_jvp  # because `custom_vmap` has no gradient
def one_row(kernel: Array, row: Array) -> Array:
    """`row @ kernel.T`, for a row [1, inputs] and a kernel [outputs, inputs]."""
    return _by_batch_size(kernel, row)


one_row.defjvps(
    lambda change, _, kernel, row: _on_the_right(change, row),
    lambda change, _, kernel, row: _on_the_right(kernel, change),
)
