import dataclasses

import jax
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.decoding.beam import Hypotheses
from sentspace_jax.fit.logit_bias import first_logit_bias, raised_logit_bias
from sentspace_jax.jax_utils.trees import take
from tests.helpers import digit_model

ENDS = np.array([4, 5])


@pytest.mark.parametrize(("ids", "biased"), [([0, 1, 2], [2, 4, 5]), ([], [4, 5])])
def test_the_ends_and_the_last_token_start_with_one(ids, biased):
    tokens = take(ss.pad_tokens([ids], start_id=3, end_id=4, positions=5), 0)
    bias = jax.jit(first_logit_bias, static_argnums=2)(tokens, ENDS, 6, 1.0)
    assert np.flatnonzero(bias).tolist() == biased


@pytest.mark.parametrize(
    ("winner", "raised"), [([0, 3, 2], [3]), ([0, 1], [4, 5]), ([], [4, 5]), ([0, 1, 2, 1], [1])]
)
def test_a_failure_raises_the_token_at_the_fork(winner, raised):
    both = ss.pad_tokens([[0, 1, 2], winner], start_id=3, end_id=4, positions=5)
    wanted, found = take(both, 0), Hypotheses(both.targets[1], len(winner), 0.0, True)
    bias = jax.jit(raised_logit_bias)(np.zeros(6), wanted, found, ENDS, 1.0)
    assert np.flatnonzero(bias).tolist() == raised


def test_it_steers_the_fit_and_stays_out_of_what_is_reported():
    space = ss.load(digit_model())
    recipe = ss.make_recipe(beam=2)
    vectors = space.encode("0123", recipe=recipe, max_tokens=11)
    logits = vectors.z.reshape(12, 5)[:4]
    assert (logits.diagonal() - logits[:, 4] > recipe.logit_bias).all()
    plain = dataclasses.replace(recipe, logit_bias=0.0, steps=0)
    again = space.encode("0123", recipe=plain, init=vectors, max_tokens=11)
    np.testing.assert_allclose([vectors.loss, vectors.margin], [again.loss, again.margin], 1e-5)
