"""Released fields that have since been given better names."""

import dataclasses

import jax
import pytest
from flax import struct

import sentspace_jax as ss
from sentspace_jax.fitting.recipes import parse_recipe


def test_the_initial_boost_is_boldness():
    wanted = ss.Polyak(initial_boost=0.5)
    assert wanted == ss.Polyak(boldness=0.5) == ss.Polyak(0.5, 3.0, 0.8, 0.1, 0.5)
    assert wanted.replace(initial_boost=1.0).boldness == 1.0
    assert wanted.replace(boldness=1.0).initial_boost == 1.0
    assert jax.tree.map(lambda leaf: 2 * leaf, wanted).initial_boost == 1.0


def test_a_subclass_and_a_wrapper_of_polyak_keep_their_meaning_and_their_keys():
    class Bold(ss.Polyak):
        boldness: float = 1.0

    class Wrapper(struct.PyTreeNode):
        inner: ss.Polyak
        step = ss.Polyak.step

    assert (Bold().initial_boost, Bold(boldness=0.5).initial_boost) == (1.0, 0.5)
    assert ss.make_recipe(solver=Wrapper(Bold())).describe()["solver.inner.boldness"] == 1.0


def test_the_logit_bias_is_the_handicap():
    recipe = ss.make_recipe(beam=5)
    wanted = dataclasses.replace(recipe, logit_bias=3.0)
    assert dataclasses.replace(recipe, handicap=3.0) == wanted != recipe
    assert parse_recipe("fast:beam=5:handicap=3") == parse_recipe("fast:beam=5:logit_bias=3")
    assert wanted.logit_bias == wanted.describe()["handicap"] == vars(wanted)["handicap"] == 3.0
    with pytest.raises(ss.InputError, match="logit_bias must be 0 or a positive number"):
        dataclasses.replace(recipe, handicap=-1)
