"""Loops that stop at a sentence's length, or under `vmap` at the longest. They have no gradient."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array, PyTree
from sentspace_jax.runtime.trees import take


@jax.custom_batching.custom_vmap
def longest(length: Array) -> Array:
    """The greatest `length` in any row of every enclosing `vmap`. All rows get the one answer."""
    return length


@longest.def_vmap
def _longest(rows: int, batched: list[bool], lengths: Array) -> tuple[Array, bool]:
    return longest(lengths.max(axis=0) if batched[0] else lengths), False


def scan_up_to(
    function: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]],
    carry: PyTree,
    inputs: PyTree,
    count: Array,
    reverse: bool = False,
) -> tuple[PyTree, PyTree]:
    """`lax.scan` over the first `count` inputs. The other outputs are zero."""
    function, count = jax.jit(function), longest(count)  # so that it is traced once
    size = len(jax.tree.leaves(inputs)[0])
    shapes = jax.eval_shape(function, carry, take(inputs, 0))[1]

    def advance(done: Array, state: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        at = count - 1 - done if reverse else done
        options = {"index": at, "axis": 0, "allow_negative_indices": False}
        given = jax.tree.map(
            lambda leaf: jax.lax.dynamic_index_in_dim(leaf, keepdims=False, **options), inputs
        )
        carry, found = function(state[0], given)
        put = jax.lax.dynamic_update_index_in_dim
        return carry, jax.tree.map(lambda old, new: put(old, new, **options), state[1], found)

    zeros = jax.tree.map(lambda one: jnp.zeros((size, *one.shape), one.dtype), shapes)
    return jax.lax.fori_loop(0, count, advance, (carry, zeros))


def map_tiles(function: Callable[..., PyTree], arrays: PyTree, length: Array, tile: int) -> PyTree:
    """`function(*arrays)` for each `tile` of positions, stacked. Tiles of padding give zeros."""

    def cut(array: Array) -> Array:
        padding = [(0, -len(array) % tile)] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding).reshape(-1, tile, *array.shape[1:])

    tiles, count = jax.tree.map(cut, arrays), -(-length // tile)
    return scan_up_to(lambda _, given: (None, function(*given)), None, tiles, count)[1]


def untile(tiled: PyTree, positions: int) -> PyTree:
    """[tiles, tile, ...] -> [positions, ...]."""
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:positions], tiled)
