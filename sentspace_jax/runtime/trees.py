"""Small operations on pytrees of arrays."""

from typing import TypeVar

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array

Tree = TypeVar("Tree")


def choose(condition: Array, if_true: Tree, if_false: Tree) -> Tree:
    """`jnp.where` on every leaf."""
    return jax.tree.map(lambda *leaves: jnp.where(condition, *leaves), if_true, if_false)


def take(tree: Tree, rows: object) -> Tree:
    """Indexes the leading axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[rows], tree)
