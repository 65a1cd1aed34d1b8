import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.jobs.job import Job
from tests.helpers import digit_model

TEXTS = ["0123", "3300", "1212"]


@pytest.fixture(scope="module")
def digits():
    return ss.load(digit_model())


def test_a_norm_penalty_shortens_the_vectors(digits):
    plain, weak, strong = (digits.encode(TEXTS, norm_penalty=weight) for weight in (0, 0.1, 30))
    lengths = [np.linalg.norm(vectors.z, axis=1) for vectors in (weak, strong)]
    assert weak.recovered.all() and strong.recovered.all() and np.all(lengths[1] < lengths[0])
    assert strong.evaluations.min() > 80 > plain.evaluations.max()
    assert strong.fitting["norm_penalty"] == 30


def test_noise_widens_the_margins_and_those_reported_are_without_it(digits):
    quiet, noisy = (digits.encode(TEXTS, noise=noise, norm_penalty=0.1) for noise in (0, 1))
    assert noisy.recovered.all() and np.all(noisy.margin > quiet.margin + 0.5)
    logits = np.sort(noisy.z.reshape(3, 12, 5)[:, :5])
    np.testing.assert_allclose(noisy.margin, (logits[..., -1] - logits[..., -2]).min(1), atol=1e-5)


def test_the_noise_follows_the_seed_and_the_sentence_not_its_place(digits):
    first, turned = (digits.encode(texts, noise=1).z for texts in (TEXTS, TEXTS[::-1]))
    np.testing.assert_allclose(first, turned[::-1], atol=1e-5)
    assert np.abs(digits.encode(TEXTS, noise=1, seed=1).z - first).max() > 0.1


def test_a_sweeps_repeats_of_a_sentence_have_their_own_noise(digits):
    job = Job(
        engine=digits.engine(ss.make_recipe(noise=1), 11),
        seed=np.array([0, 1, 0]),
        init=np.zeros((3, 60), np.float32),
    )
    first, second, again = job.encode_alone(digits.tokenize(TEXTS[:1] * 3)).z
    np.testing.assert_allclose(first, again, atol=1e-5)
    assert np.abs(first - second).max() > 0.1


def test_a_penalty_too_strong_to_decode_under_is_repaired(digits):
    assert digits.decode(digits.encode(TEXTS, norm_penalty=1e6)) == TEXTS


def test_a_recipe_that_would_undo_it_is_refused(digits):
    with pytest.raises(ss.InputError, match="need early_stop"):
        digits.encode(TEXTS, recipe="paper", noise=1)


@pytest.mark.parametrize("name", ["noise", "norm_penalty"])
@pytest.mark.parametrize("value", [-1, np.nan, np.inf, "1"])
def test_a_bad_strength_is_refused(digits, name, value):
    with pytest.raises(ss.InputError, match=f"{name} must be 0 or a positive number"):
        digits.encode(TEXTS, **{name: value})
