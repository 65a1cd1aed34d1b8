import dataclasses

import jax
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.analysis.groups import fit_groups
from sentspace_jax.base import Tokens
from sentspace_jax.fit.presets import parse_recipe
from sentspace_jax.fit.regularizer import Perturbation
from sentspace_jax.models.conditioning import logits
from sentspace_jax.text.reading import Line
from tests.helpers import PositionModel, digit_model, slow


class CountingModel(PositionModel):
    """Without z it says the digit after its input, so it needs none for "0123"."""

    def step(self, state, token, offset):
        state, features = super().step(state, token, offset)
        return state, features + 2 * jax.nn.one_hot((token + 1) % 5, 5)

    def features(self, precomputed, offset):
        return super().features(precomputed, offset) + 2 * jax.nn.one_hot((precomputed + 1) % 5, 5)


@pytest.mark.parametrize("shared", [False, slow(True)])
def test_a_corrupted_fit_carries_on_after_wrong_inputs(shared):
    space = ss.load(dataclasses.replace(digit_model(), network=CountingModel()))
    fits = space.encode("0123", shared=shared, corruption=0.5)
    assert fits.recovered.all() and fits.fitting["corruption"] == 0.5

    def said(z):
        wrong = np.array([4, 2, 3, 0, 1])
        return logits(space.model.network, space.injection, z, wrong).argmax(axis=1).tolist()

    assert said(fits.z[0]) == [0, 1, 2, 3, 4] != said(np.zeros(60, np.float32))


def test_the_start_and_the_prompt_stay_and_padding_changes_no_draw():
    @jax.jit
    def corrupt(tokens, step):
        return Perturbation(0.0, np.uint32(7), step, corruption=0.3, vocab_size=9).corrupt(tokens)

    inputs = np.full(2000, -1, np.int32)
    tokens = Tokens(inputs, inputs, np.int32(2000), np.int32(20))
    first, second = (np.asarray(corrupt(tokens, step)) for step in (0, 1))
    assert (first[:21] == -1).all() and set(first) == set(range(-1, 9))
    assert np.mean(first >= 0) == pytest.approx(0.3, abs=0.03) and (first != second).any()
    short = corrupt(tokens.replace(inputs=inputs[:50]), 0)
    np.testing.assert_array_equal(short, first[:50])


@pytest.mark.slow
def test_packed_sentences_are_corrupted_as_padded_ones_are(tiny_llama):
    space, texts = ss.load(tiny_llama), ["An owl.", "Two hens", "Tea"]

    def fit(corruption, packing):
        recipe = ss.make_recipe(corruption=corruption, steps=0, model=space.model)
        return space.with_plan(packing=packing).encode(texts, recipe=recipe).z

    packed = fit(0.3, True)
    assert np.linalg.norm(packed - fit(0.3, False)) < 0.01 * np.linalg.norm(packed)
    assert np.linalg.norm(packed - fit(1e-9, True)) > 0.1 * np.linalg.norm(packed)


def test_corruption_alone_takes_few_steps_and_only_then_describes_a_recipe():
    assert parse_recipe("fast:corruption=0.3") == ss.make_recipe(corruption=0.3)
    steps = {"": 16, ":noise=1": 80, ":regularizing_steps=40": 40}
    for more, count in steps.items():
        assert parse_recipe(f"fast:corruption=0.3{more}").regularizing_steps == count
    assert ss.make_recipe(noise=1, corruption=0).record() == ss.make_recipe(noise=1).record()


@pytest.mark.parametrize("option", ["noise", "norm_penalty", "corruption"])
def test_a_recipes_text_may_turn_on_the_early_stop_that_a_regulariser_needs(option):
    recipe = parse_recipe(f"paper:{option}=0.5:early_stop=true")
    assert recipe.early_stop and getattr(recipe, option) == 0.5


@pytest.mark.parametrize("value", [-0.1, 1, np.nan, "0.3"])
def test_a_bad_share_is_refused(value):
    with pytest.raises(ss.InputError, match="corruption must be at least 0 and below 1"):
        ss.make_recipe(corruption=value)


@pytest.mark.slow
def test_texts_are_corrupted_like_the_saved_vectors_that_they_meet():
    space = ss.load(digit_model())
    saved = space.encode("01", corruption=0.2, noise=1, beam=2)
    for options in ({}, {"corruption": 0.2}):
        _, fitted = fit_groups(space, [saved, [Line(1, "23")]], **options)
        assert fitted.vectors.fitting == saved.fitting
