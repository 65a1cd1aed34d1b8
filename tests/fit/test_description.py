"""Saved work knows its recipe by `Recipe.record`, so every change must show there."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import struct

import sentspace_jax as ss
from sentspace_jax.storage.recipe_record import read_recipe


class Powered(struct.PyTreeNode):
    power: int = struct.field(pytree_node=False, default=2)
    squash: object = struct.field(pytree_node=False, default=None)

    def __call__(self, target, rivals):
        return (self.squash or jax.nn.relu)(rivals.max(axis=-1) - target) ** self.power


@dataclasses.dataclass(frozen=True)
class Best:
    """It takes more values than a probe gives it."""

    count: int

    def __call__(self, values):
        return jax.lax.top_k(values, self.count)[0].sum()


def edited_class(operation):
    """As if a user had changed the code of their objective, and kept its name and its fields."""

    class Mine(struct.PyTreeNode):
        def __call__(self, target, rivals):
            return jax.nn.relu(operation(rivals.max(axis=-1), target))

    return Mine()


@pytest.mark.parametrize(
    ("role", "make", "settings"),
    [
        ("objective", Powered, (2, 3)),
        ("objective", lambda squash: Powered(2, squash), (jnp.exp, jax.nn.softplus)),
        ("objective", lambda count: Powered(2, Best(count)), (100, 200)),
        ("solver", lambda rate: optax.scale(np.full(60, rate, np.float32)), (-0.1, -0.2)),
        ("solver", optax.adamw, (0.1, 0.2)),
        ("solver", lambda steps: optax.sgd(optax.linear_schedule(1, 0, steps)), (10, 20)),
        ("solver", lambda at: optax.sgd(lambda step: jnp.where(step < at, 1, 0)), (500, 600)),
        ("solver", lambda most: optax.chain(optax.clip(most), optax.sgd(1)), (1e3, 1e4)),
        ("objective", edited_class, (jnp.add, jnp.subtract)),
    ],
)
def test_a_static_field_shows_and_an_equal_one_describes_alike(role, make, settings):
    first, second, again = (
        json.dumps(ss.make_recipe(**{role: make(one)}).record(60).to_json())
        for one in (*settings, settings[0])
    )
    assert again == first != second


def test_a_changed_rate_of_an_optax_optimiser_is_named():
    before, now = (ss.make_recipe(solver=optax.adamw(rate)).record() for rate in (0.1, 0.2))
    assert "step_size was -0.1 and is now -0.2" in before.changes(now)


def test_a_record_holds_every_field_of_a_recipe_and_reads_back():
    record = ss.make_recipe(beam=3, noise=0.5, solver=optax.adamw(0.1)).record()
    stored = json.loads(json.dumps(record.to_json()))
    assert {field.name for field in dataclasses.fields(ss.Recipe)} < stored.keys()
    assert read_recipe(stored, "a test") == record


def test_a_record_gives_away_no_path():
    path = "/home/someone/rates.txt"
    record = ss.make_recipe(solver=optax.sgd(lambda step: len(path) / 100)).record()
    assert "someone" not in json.dumps(record.to_json())
