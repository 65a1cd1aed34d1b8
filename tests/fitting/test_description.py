"""Saved work knows its recipe by `Recipe.describe`, so every change must show there."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import struct

import sentspace_jax as ss


class Powered(struct.PyTreeNode):
    power: int = struct.field(pytree_node=False, default=2)
    squash: object = struct.field(pytree_node=False, default=None)

    def __call__(self, target, rivals):
        return (self.squash or jax.nn.relu)(rivals.max(axis=-1) - target) ** self.power


@dataclasses.dataclass(frozen=True)
class Best:
    """It takes neither of the sizes that a description tries."""

    count: int

    def __call__(self, values):
        return jax.lax.top_k(values, self.count)[0].sum()


@pytest.mark.parametrize(
    ("role", "make", "settings"),
    [
        ("objective", Powered, (2, 3)),
        ("objective", lambda squash: Powered(2, squash), (jnp.exp, jax.nn.softplus)),
        ("objective", lambda count: Powered(2, Best(count)), (100, 200)),
        ("solver", lambda rate: optax.scale(np.full(60, rate, np.float32)), (-0.1, -0.2)),
        ("solver", optax.adamw, (0.1, 0.2)),
        ("solver", lambda steps: optax.sgd(optax.linear_schedule(1, 0, steps)), (10, 20)),
    ],
)
def test_a_static_field_shows_and_an_equal_one_describes_alike(role, make, settings):
    first, second, again = (
        json.dumps(ss.make_recipe(**{role: make(one)}).describe(60))
        for one in (*settings, settings[0])
    )
    assert again == first != second
