import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, strategies as st

from sentspace_jax import Sampler, sample

PROBABILITIES = np.array([0.15, 0.50, 0.05, 0.30], np.float32)

reshape = jax.jit(lambda sampler, logits: sampler(logits))


def kept(logits, **settings):
    return set(np.flatnonzero(np.isfinite(reshape(Sampler(**settings), logits))).tolist())


@jax.jit
def draw(logits, keys, sampler, end_id):
    def one(key):
        options = {"start_id": 0, "end_ids": end_id[None], "max_tokens": 32, "sampler": sampler}
        return sample(lambda state, token: (state, logits), (), key, **options)

    return jax.vmap(one)(keys)


def draws(logits, rows, seed=0, end_id=99, **settings):
    keys = jax.random.split(jax.random.key(seed), rows)
    return jax.device_get(draw(logits, keys, Sampler(**settings), jnp.int32(end_id)))


@pytest.mark.parametrize(
    ("settings", "ids"),
    [
        ({"top_p": 0.6}, {1, 3}),
        ({"top_p": 0.9}, {0, 1, 3}),
        ({"top_p": 1e-6}, {1}),
        ({"top_p": 1e-60}, {1}),
        ({"top_k": 99}, {0, 1, 2, 3}),
        ({"top_k": 2}, {1, 3}),
        ({"top_k": 2, "top_p": 0.6}, {1}),
        ({"temperature": 0.0}, {1}),
        ({"temperature": 1e-60}, {1}),
        ({"temperature": 0.5, "top_p": 0.6}, {1}),
    ],
)
def test_the_tokens_kept(settings, ids):
    assert kept(np.log(PROBABILITIES), **settings) == ids


@given(st.lists(st.integers(-8, 8), min_size=9, max_size=9), st.integers(1, 10), st.floats(0.01, 1))
def test_truncation_agrees_with_a_stable_sort(values, top_k, top_p):
    logits = np.array(values, np.float32) / 2
    order = np.argsort(-logits, kind="stable")
    assert kept(logits, top_k=top_k) == set(order[:top_k])
    mass = np.cumsum(np.exp(logits[order])) / np.exp(logits).sum()
    fewest, most = (1 + np.searchsorted(mass, top_p + slack) for slack in (-1e-5, 1e-5))
    assert set(order[:fewest]) <= kept(logits, top_p=top_p) <= set(order[:most])


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, PROBABILITIES),
        ({"temperature": 2.0}, PROBABILITIES**0.5),
        ({"top_p": 0.6}, PROBABILITIES * [0, 1, 0, 1]),
    ],
)
def test_draws_follow_the_distribution_and_report_the_models_own(settings, weights):
    found = draws(np.log(PROBABILITIES), 400, **settings)
    shares = np.bincount(found.tokens.ravel(), minlength=4) / found.tokens.size
    np.testing.assert_allclose(shares, weights / weights.sum(), atol=0.015)
    np.testing.assert_allclose(found.log_prob, np.log(PROBABILITIES)[found.tokens].sum(1), 1e-5)
    assert not found.finished.any()


def test_uniform_draws_vary_along_and_between_rows_and_repeat_with_the_seed():
    first, again, other = (draws(np.zeros(4, np.float32), 2, seed).tokens for seed in (0, 0, 1))
    assert all(len(set(row)) > 1 for row in first) and (first[0] != first[1]).any()
    assert (first == again).all() and (first != other).any()


def test_each_row_stops_at_its_own_end_token():
    found = draws(np.log(PROBABILITIES), 400, end_id=3)
    assert found.finished.all() and found.length.mean() == pytest.approx(0.7 / 0.3, abs=0.4)
    for tokens, length, log_prob, _ in zip(*found, strict=True):
        assert 3 not in tokens[:length]
        assert log_prob == pytest.approx(np.log(PROBABILITIES)[[*tokens[:length], 3]].sum(), 1e-5)
