import jax
import numpy as np
import pytest
from hypothesis import given, strategies as st

import sentspace_jax as ss
from sentspace_jax.engine.plan import bucket_length
from sentspace_jax.models.injection import make_injection
from tests.helpers import random_lstm

NETWORK = random_lstm()
INJECTION = make_injection(16)
Z = np.random.RandomState(0).standard_normal(16).astype(np.float32)
batch_log_prob = jax.jit(jax.vmap(ss.log_prob, (None, None, None, 0)))


def test_masks_go_by_length_when_start_end_and_padding_share_an_id():
    tokens = ss.pad_tokens([[3, 0, 5]], start_id=0, end_id=0, positions=8)
    log_probs = jax.nn.log_softmax(ss.logits(NETWORK, INJECTION, Z, np.array([0, 3, 0, 5])))
    expected = log_probs[np.arange(4), np.array([3, 0, 5, 0])].sum()
    np.testing.assert_allclose(batch_log_prob(NETWORK, INJECTION, Z, tokens), [expected], 1e-5)


@given(st.lists(st.lists(st.integers(0, 10), max_size=7), min_size=1, max_size=4))
def test_padding_and_neighbours_change_nothing(sentences):
    layout = {"start_id": 1, "end_id": 2}
    together = ss.pad_tokens(sentences, positions=16, rows=5, **layout)
    found = batch_log_prob(NETWORK, INJECTION, Z, together)
    for row, ids in enumerate(sentences):
        alone = ss.pad_tokens([ids], positions=8, **layout)
        np.testing.assert_allclose(
            found[row], batch_log_prob(NETWORK, INJECTION, Z, alone)[0], 1e-5
        )
    assert found[-1] == 0


def test_gradient_matches_finite_differences():
    tokens = ss.pad_tokens([[3, 4, 5]], start_id=1, end_id=2)
    total = jax.jit(lambda z: batch_log_prob(NETWORK, INJECTION, z, tokens).sum())
    estimate = [(total(Z + step) - total(Z - step)) / 0.02 for step in 0.01 * np.eye(16)]
    np.testing.assert_allclose(jax.grad(total)(Z), estimate, atol=2e-3)


@given(st.integers(1, 20_000))
def test_buckets_hold_their_sentences_with_little_padding(positions):
    bucket = bucket_length(positions)
    assert positions <= bucket < max(positions + 8, 1.5 * positions)
    assert bucket_length(bucket) == bucket


def test_products_ask_for_full_precision_whatever_the_default():
    arguments = random_lstm(), make_injection(16), np.zeros(16), np.zeros(3, int)
    with jax.default_matmul_precision("bfloat16"):
        program = str(jax.make_jaxpr(ss.logits)(*arguments))
    assert program.count("dot_general") == program.count("precision=(Precision.HIGHEST") > 0


def test_padding_can_check_ids():
    with pytest.raises(ss.InputError, match="id 11 is outside"):
        ss.pad_tokens([[1, 11]], start_id=0, end_id=0, vocab_size=11)
