"""Real branches and loops under `vmap`, which would otherwise run every side for every row."""

import jax

from sentspace_jax.base import Array


@jax.custom_batching.custom_vmap
def any_row(flag: Array) -> Array:
    """Whether `flag` is true in any row of every enclosing `vmap`. All rows get the one answer."""
    return flag


@any_row.def_vmap
def _any_row(rows: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return any_row(flags.any(axis=0) if batched[0] else flags), False
