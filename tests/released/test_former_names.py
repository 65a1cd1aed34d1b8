"""Released arguments that have since been renamed."""

import dataclasses
import inspect

import jax
import pytest

import sentspace_jax as ss
from sentspace_jax.fitting.recipes import parse_recipe


class OwnPolyak(ss.Polyak):
    pass


@pytest.mark.parametrize("kind", [ss.Polyak, OwnPolyak])
def test_boldness_is_the_initial_boost(kind):
    wanted = kind(initial_boost=0.5)
    assert kind(boldness=0.5) == kind().replace(boldness=0.5) == kind(0.5, 3.0, 0.8, 0.1, 0.5)
    assert kind(boldness=0.5) == wanted and wanted.boldness == 0.5
    assert wanted.replace(initial_boost=1.0).boldness == 1.0
    assert jax.tree.map(lambda leaf: 2 * leaf, wanted).boldness == 1.0
    assert ss.make_recipe(solver=wanted).describe()["solver.boldness"] == 0.5
    assert "boldness" in inspect.signature(kind).parameters


def test_handicap_is_the_logit_bias():
    recipe = ss.make_recipe(beam=5)
    wanted = dataclasses.replace(recipe, logit_bias=3.0)
    assert dataclasses.replace(recipe, handicap=3.0) == wanted != recipe
    assert parse_recipe("fast:beam=5:handicap=3") == parse_recipe("fast:beam=5:logit_bias=3")
    assert wanted.handicap == wanted.describe()["handicap"] == 3.0
    with pytest.raises(ss.InputError, match="logit_bias must be 0 or a positive number"):
        dataclasses.replace(recipe, handicap=-1)
