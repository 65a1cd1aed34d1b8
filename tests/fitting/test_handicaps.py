import dataclasses

import numpy as np
import pytest
from sentspace_jax.fitting.handicaps import first_handicaps, raised_handicaps

import sentspace_jax as ss
from sentspace_jax.decoding.decoder import Decoded
from tests.helpers import digit_model

IDS = np.array([0, 1, 2])
ENDS = (4, 5)


def test_the_ends_and_the_last_token_start_with_one():
    assert np.flatnonzero(first_handicaps(IDS, ENDS, 6, 1.0)).tolist() == [2, 4, 5]
    assert np.flatnonzero(first_handicaps(IDS[:0], ENDS, 6, 1.0)).tolist() == [4, 5]


@pytest.mark.parametrize(
    ("winner", "raised"), [([0, 3, 2], [3]), ([0, 1], [4, 5]), ([], [4, 5]), ([0, 1, 2, 1], [1])]
)
def test_a_failure_raises_the_token_at_the_fork(winner, raised):
    found = Decoded("", winner, 0.0, finished=True, settled=True)
    assert np.flatnonzero(raised_handicaps(np.zeros(6), IDS, found, ENDS, 1.0)).tolist() == raised


def test_they_steer_the_fit_and_stay_out_of_what_is_reported():
    space = ss.load(digit_model())
    recipe = ss.make_recipe(beam=2)
    vectors = space.encode("0123", recipe=recipe, max_tokens=11)
    logits = vectors.z.reshape(12, 5)[:4]
    assert (logits.diagonal() - logits[:, 4] > recipe.handicap).all()
    plain = dataclasses.replace(recipe, handicap=0.0, steps=0)
    again = space.encode("0123", recipe=plain, init=vectors, max_tokens=11)
    np.testing.assert_allclose([vectors.loss, vectors.margin], [again.loss, again.margin], 1e-5)
