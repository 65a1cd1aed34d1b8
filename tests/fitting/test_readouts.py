import jax
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.fitting.objectives import Likelihood, Margin, evaluate
from sentspace_jax.fitting.preconditioner import estimate_preconditioner
from sentspace_jax.fitting.readouts import Query, Shortlist, ShortlistReadout, choose_shortlist
from sentspace_jax.runtime.trees import take
from tests.helpers import random_lstm

NETWORK = random_lstm(vocab_size=200, units=8)
TOKENS = take(ss.pad_tokens([[5, 0, 7]], start_id=1, end_id=2, positions=8), 0)
FEATURES = np.random.RandomState(0).standard_normal((8, 8)).astype(np.float32)


def test_objectives_match_their_definitions():
    logits = np.asarray(NETWORK.readout(FEATURES), np.float64)[:4]
    target = logits[np.arange(4), TOKENS.targets[:4]]
    likelihood = (np.log(np.exp(logits).sum(axis=1)) - target).sum()
    logits[np.arange(4), TOKENS.targets[:4]] = -np.inf
    shortfall = 1 + 0.25 * np.log(np.exp(logits / 0.25).sum(axis=1)) - target
    margin = (target - logits.max(axis=1)).min()
    for objective, loss in [
        (Likelihood(), likelihood),
        (Margin(1, 0.25), (shortfall.clip(0) ** 2).sum()),
    ]:
        found = evaluate(objective, NETWORK.readout, FEATURES, TOKENS)
        np.testing.assert_allclose(found, (loss, margin), rtol=1e-5)


QUERY = Query(Margin(), NETWORK.readout, FEATURES, TOKENS, None)
EXACT = jax.jit(evaluate)


def test_a_fresh_shortlist_keeps_the_margin_and_nearly_the_loss():
    exact = EXACT(*QUERY[:4])
    short = EXACT(*QUERY[:4], jax.jit(choose_shortlist, static_argnums=1)(QUERY, 32))
    assert short.margin == pytest.approx(float(exact.margin), abs=1e-5)
    assert short.loss == pytest.approx(float(exact.loss), rel=1e-2)


def test_a_shortlist_gives_up_to_half_its_places_to_the_targets():
    chosen = set(jax.jit(choose_shortlist, static_argnums=1)(QUERY, 6).tolist())
    assert len(chosen) == 6 and {5, 0, 7} < chosen


def test_a_row_is_read_exactly_only_if_its_list_is_spent_or_it_could_end():
    policy, ids = (
        ShortlistReadout(8, period=4, precision="highest"),
        np.arange(100, 108, dtype=np.int32),
    )

    def read(uses_left, active, decisive):
        return policy.read(QUERY, Shortlist(ids, uses_left), active, lambda _: decisive)

    rows = np.int32([2, 0, 2, 0]), np.bool_([1, 1, 1, 0]), np.bool_([0, 0, 1, 1])
    found = jax.jit(jax.vmap(read))(*rows)
    assert found.exact.tolist() == [False, True, True, False]
    assert found.memory.uses_left[:3].tolist() == [1, 3, 3]
    exact, rough = EXACT(*QUERY[:4]).loss, EXACT(*QUERY[:4], ids).loss
    np.testing.assert_allclose(found.plain.loss, [rough, exact, exact, rough], rtol=1e-5)
    assert rough < 0.999 * exact


def test_the_preconditioner_evens_out_sensitivity(bundled):
    network, injection = bundled.model.network, bundled.injection
    preconditioner = estimate_preconditioner(bundled.model, injection)
    ids = bundled.model.tokenizer.encode("The old ferry crossed the bay twice before noon.")
    tokens = take(ss.pad_tokens([ids], start_id=1, end_id=2), 0)
    origin = np.zeros(injection.dim, np.float32)
    plain = jax.jit(jax.jacrev(ss.token_log_probs, 2))(network, injection, origin, tokens)
    evened = plain @ jax.jacfwd(preconditioner)(origin)

    def spread(jacobian):
        return np.linalg.cond(jacobian / np.linalg.norm(jacobian, axis=1, keepdims=True))

    assert spread(evened) < spread(plain)
    assert 0.3 < np.median(np.linalg.norm(evened, axis=1)) < 3
