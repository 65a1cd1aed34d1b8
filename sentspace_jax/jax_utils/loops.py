"""Loops that stop at a sentence's length, or under `vmap` at the longest. They have no gradient."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array, PyTree
from sentspace_jax.jax_utils.trees import max_over_rows, take

# A product pays a fixed cost to pack its weights, so one call takes up to this many tiles.
_MOST_TILES = 8


def scan_up_to(
    function: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]],
    carry: PyTree,
    inputs: PyTree,
    count: Array,
    reverse: bool = False,
) -> tuple[PyTree, PyTree]:
    """`lax.scan` over the first `count` inputs. The other outputs are zero."""
    function, count = jax.jit(function), max_over_rows(count)  # so that it is traced once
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


def map_wanted(
    function: Callable[..., PyTree], shared: PyTree, arrays: PyTree, wanted: Array, tile: int
) -> PyTree:
    """`function(shared, *arrays)` at the `wanted` positions [T], and zeros elsewhere.

    Under `vmap` the positions of all rows fill the same tiles, so short and idle rows cost nothing.
    `function` must treat each position by itself, and must not close over traced values.
    """

    def by_tiles(shared: PyTree, arrays: PyTree, wanted: Array) -> PyTree:
        most, count = tile * min(_MOST_TILES, -(-len(wanted) // tile)), wanted.sum()
        places = jnp.nonzero(wanted, size=len(wanted) + -len(wanted) % most, fill_value=len(wanted))

        def fill(size: int, chosen: Array, results: PyTree) -> PyTree:
            found = function(shared, *take(arrays, chosen[:size]))
            return jax.tree.map(
                lambda old, new: old.at[chosen[:size]].set(new, mode="drop"), results, found
            )

        def advance(index: Array, results: PyTree) -> PyTree:
            by_size = [functools.partial(fill, size) for size in range(tile, most + 1, tile)]
            chosen, left = places[0].reshape(-1, most)[index], count - index * most
            return jax.lax.switch((left - 1) // tile, by_size, chosen, results)

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, shared, *arrays))
        return jax.lax.fori_loop(0, -(-count // most), advance, zeros)

    mapped = jax.custom_batching.custom_vmap(by_tiles)

    @mapped.def_vmap
    def pooled(rows: int, batched: PyTree, shared: PyTree, *given: PyTree) -> tuple[PyTree, PyTree]:
        if any(jax.tree.leaves(batched[0])):
            raise NotImplementedError("the rows of a batch must have `shared` in common")

        def flat(leaf: Array, has_rows: bool) -> Array:
            return jax.lax.collapse(leaf if has_rows else jax.lax.broadcast(leaf, [rows]), 0, 2)

        found = mapped(shared, *jax.tree.map(flat, given, tuple(batched[1:])))
        found = jax.tree.map(lambda leaf: leaf.reshape(rows, -1, *leaf.shape[1:]), found)
        return found, jax.tree.map(lambda _: True, found)

    return mapped(shared, arrays, wanted)


def untile(tiled: PyTree, positions: int) -> PyTree:
    """[tiles, tile, ...] -> [positions, ...]."""
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:positions], tiled)
