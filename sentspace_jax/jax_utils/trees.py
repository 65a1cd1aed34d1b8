"""Helpers that index pytrees, and that branch under `vmap` without always running both sides."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array, PyTree

Tree = TypeVar("Tree")
_Result = TypeVar("_Result")

# Under `vmap`, `only_if` divides a batch into at most this many parts. With more parts it would
# compute fewer needless rows, but in smaller and less efficient calls.
PARTS = 8


def choose(condition: Array, if_true: Tree, if_false: Tree) -> Tree:
    """Applies `jnp.where(condition, ...)` to each pair of leaves of two trees."""
    return jax.tree.map(lambda *leaves: jnp.where(condition, *leaves), if_true, if_false)


def take(tree: Tree, rows: object) -> Tree:
    """Indexes the leading axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[rows], tree)


@jax.custom_batching.custom_vmap
def max_over_rows(value: Array) -> Array:
    """Returns the greatest count or flag among all the rows of every enclosing `vmap`.

    The result is the same for all rows, so a loop or a branch on it stays a real loop or branch.
    Outside `vmap` it is `value` itself. The value must not be negative.
    """
    return value


@max_over_rows.def_vmap
def _max_over_rows(rows: int, batched: list[bool], values: Array) -> tuple[Array, bool]:
    return max_over_rows(values.max(axis=0, initial=0) if batched[0] else values), False


def any_row(flag: Array) -> Array:
    """Tells whether `flag` is true in any row of the enclosing `vmap`s."""
    return max_over_rows(flag)


def only_if(
    needed: Array, function: Callable[..., _Result], *operands: PyTree, otherwise: _Result
) -> _Result:
    """Computes `function(*operands) if needed else otherwise`, and skips most needless work.

    Under `vmap`, `lax.cond` would run `function` for every row. Here the rows in need are gathered
    into a few dense parts of the batch, and `function` runs only on those parts.

    Args:
        needed: A scalar boolean.
        function: The function to run. It must not close over traced values.
        *operands: Its arguments.
        otherwise: The result if it is not needed, with the same structure and shapes as its own.
    """

    @jax.custom_batching.custom_vmap
    def branch(needed: Array, operands: PyTree, otherwise: _Result) -> _Result:
        return jax.lax.cond(needed, lambda: function(*operands), lambda: otherwise)

    @branch.def_vmap
    def compacted(
        rows: int, batched: PyTree, needed: Array, operands: PyTree, otherwise: _Result
    ) -> tuple[_Result, PyTree]:
        needed, otherwise = jax.tree.map(
            lambda leaf, has_rows: (
                leaf if has_rows else jnp.broadcast_to(leaf, (rows, *leaf.shape))
            ),
            (needed, otherwise),
            (batched[0], batched[2]),
        )
        # Each row of `order` lists the batch rows of one part, with those in need first. Spare
        # places get an index out of range, so that their results are dropped.
        size = -(-rows // PARTS)
        padded = jnp.pad(needed, (0, -rows % size)).astype(jnp.float32)
        chosen, order = jax.lax.top_k(padded, len(padded))
        order = jnp.where(chosen > 0, order, rows).reshape(-1, size)

        def on_row(row: Array) -> _Result:
            def pick(leaf: Array, has_rows: bool) -> Array:
                return jnp.take(leaf, row, axis=0, mode="clip") if has_rows else leaf

            return function(*jax.tree.map(pick, operands, batched[1]))

        def on_part(part: Array, results: _Result) -> _Result:
            found = jax.vmap(on_row)(order[part])
            return jax.tree.map(
                lambda old, new: old.at[order[part]].set(new, mode="drop"), results, found
            )

        if rows == 1:
            # XLA would lift this body out of a loop, and so run it even when it is not needed.
            serve = functools.partial(on_part, jnp.int32(0))
            results = jax.lax.cond(any_row(needed[0]), serve, lambda results: results, otherwise)
        else:
            results = jax.lax.fori_loop(0, -(-needed.sum() // size), on_part, otherwise)
        return results, jax.tree.map(lambda _: True, results)

    return branch(needed, operands, otherwise)
