"""Loops over a sentence's positions, which bound the memory or skip the padding.

A *tile* is a fixed number of positions that are processed together. A loop that skips padding has a
length that is known only at run time, so reverse-mode autodiff cannot pass through it. It can pass
through `map_in_chunks`.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array, PyTree
from sentspace_jax.jax_utils.trees import max_over_rows, take

# Each matrix product pays a fixed cost to pack its weights. So `map_wanted` passes up to this many
# tiles to one call of its function.
_MOST_TILES = 8

CHUNK = 256
"""The most positions of one text whose attention scores, or whose logits, exist at once."""
# A chunk's length is a multiple of this, which suits an accelerator's matrix units.
_CHUNK_STEP = 16


def map_in_chunks(function: Callable[..., PyTree], *arrays: PyTree) -> PyTree:
    """Computes `function(*arrays)` for at most `CHUNK` positions at a time.

    What the function computes on the way to its result then exists for only one chunk. That holds
    in the backward pass too, which computes each chunk again.

    Args:
        function: A function that treats each position by itself, and returns arrays [T, ...].
        *arrays: Its arguments, whose leaves are [T, ...].
    """
    positions = len(jax.tree.leaves(arrays)[0])
    if positions <= CHUNK:
        return function(*arrays)
    count = -(-positions // CHUNK)
    size = -(-positions // (count * _CHUNK_STEP)) * _CHUNK_STEP

    def cut(array: Array) -> Array:
        # The last position fills the last chunk up, because zeros might give NaN.
        padding = [(0, count * size - positions)] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding, mode="edge").reshape(count, size, *array.shape[1:])

    on_chunk = jax.checkpoint(lambda chunk: function(*chunk), prevent_cse=False)
    return untile(jax.lax.map(on_chunk, jax.tree.map(cut, arrays)), positions)


def scan_up_to(
    function: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]],
    carry: PyTree,
    inputs: PyTree,
    count: Array,
    reverse: bool = False,
) -> tuple[PyTree, PyTree]:
    """Runs `lax.scan` over only the first `count` inputs.

    Args:
        function: The body, from a carry and one input to the next carry and one output.
        carry: The first carry.
        inputs: A tree whose leaves are [T, ...].
        count: The number of steps. Under `vmap`, every row takes as many as the greatest count.
        reverse: Whether to go from input `count` - 1 down to input 0.

    Returns:
        The last carry, and the outputs [T, ...], which are zero where no step was taken.
    """
    function = jax.jit(function)  # so that `eval_shape` and the loop share one trace
    count = max_over_rows(count)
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

    zeros = jax.tree.map(lambda leaf: jnp.zeros((size, *leaf.shape), leaf.dtype), shapes)
    return jax.lax.fori_loop(0, count, advance, (carry, zeros))


def map_tiles(function: Callable[..., PyTree], arrays: PyTree, length: Array, tile: int) -> PyTree:
    """Applies `function(*arrays)` to one tile of positions at a time, up to a sentence's length.

    Args:
        function: A function of arrays [tile, ...].
        arrays: A tuple of its arguments, whose leaves are [T, ...].
        length: The number of positions in use. Under `vmap`, the greatest length counts.
        tile: The number of positions in a tile.

    Returns:
        The results of all tiles, stacked along a new leading axis. A skipped tile gives zeros.
    """

    def cut(array: Array) -> Array:
        padding = [(0, -len(array) % tile)] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding).reshape(-1, tile, *array.shape[1:])

    tiles = jax.tree.map(cut, arrays)
    count = -(-length // tile)
    return scan_up_to(lambda _, given: (None, function(*given)), None, tiles, count)[1]


def map_wanted(
    function: Callable[..., PyTree], shared: PyTree, arrays: PyTree, wanted: Array, tile: int
) -> PyTree:
    """Computes `function(shared, *arrays)` only at the wanted positions.

    Under `vmap` the wanted positions of all rows are gathered into the same tiles, so padding and
    idle rows cost almost nothing.

    Args:
        function: A function that treats each position by itself. It must not close over traced
            values.
        shared: Its first argument, which must be the same for all rows of a `vmap`.
        arrays: A tuple of its other arguments, whose leaves are [T, ...].
        wanted: Booleans [T] that mark the positions to compute.
        tile: The number of positions in a tile.

    Returns:
        The results [T, ...], which are zero at the positions that were not wanted.
    """

    def by_tiles(shared: PyTree, arrays: PyTree, wanted: Array) -> PyTree:
        most = tile * min(_MOST_TILES, -(-len(wanted) // tile))
        count = wanted.sum()
        # The wanted positions come first. The filler is out of range, so its results are dropped.
        padded_size = len(wanted) + -len(wanted) % most
        (places,) = jnp.nonzero(wanted, size=padded_size, fill_value=len(wanted))

        def fill(size: int, chosen: Array, results: PyTree) -> PyTree:
            found = function(shared, *take(arrays, chosen[:size]))
            return jax.tree.map(
                lambda old, new: old.at[chosen[:size]].set(new, mode="drop"), results, found
            )

        def advance(index: Array, results: PyTree) -> PyTree:
            # The last call takes only as many tiles as the remaining positions fill.
            by_size = [functools.partial(fill, size) for size in range(tile, most + 1, tile)]
            chosen = places.reshape(-1, most)[index]
            left = count - index * most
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
    """Joins the results [tiles, tile, ...] of `map_tiles` into arrays [positions, ...]."""
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:positions], tiled)
