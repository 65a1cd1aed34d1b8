import jax
import numpy as np
import pytest
from sentspace_jax.fitting.rounds import Problem, new_fit, run_round

import sentspace_jax as ss
from sentspace_jax.fitting.evaluation import Shortlist, choose_shortlist, evaluate
from sentspace_jax.fitting.objectives import Likelihood, Margin
from sentspace_jax.fitting.preconditioner import estimate_preconditioner
from sentspace_jax.injection import make_injection
from sentspace_jax.solvers.polyak import Polyak
from sentspace_jax.trees import take
from tests.helpers import assert_trees_close, random_lstm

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


def test_a_fresh_shortlist_keeps_the_margin_and_nearly_the_loss():
    exact = evaluate(Margin(), NETWORK.readout, FEATURES, TOKENS)
    ids = choose_shortlist(NETWORK.readout, FEATURES, TOKENS, 24)
    short = evaluate(
        Margin(), NETWORK.readout, FEATURES, TOKENS, Shortlist.of(NETWORK.readout, ids)
    )
    assert short.margin == pytest.approx(float(exact.margin), abs=1e-5)
    assert short.loss == pytest.approx(float(exact.loss), rel=1e-2)


def test_a_shortlist_can_give_up_to_half_its_places_to_the_targets():
    plain = choose_shortlist(NETWORK.readout, FEATURES, TOKENS, 6).tolist()
    mixed = choose_shortlist(NETWORK.readout, FEATURES, TOKENS, 6, with_targets=True).tolist()
    assert not {5, 0, 7} <= set(plain)
    assert set(mixed) == {5, 0, 7, *[one for one in plain if one not in (5, 0, 7)][:3]}


@pytest.mark.parametrize("shortlist", [0, 16])
def test_padding_and_nan_rows_stop_and_spare_their_neighbour(shortlist):
    problem = Problem(NETWORK, make_injection(32), None, Margin(), Polyak(), 9, 0.1, 4, shortlist)
    run = jax.jit(
        jax.vmap(lambda start, tokens: run_round(problem, (new_fit(problem, start), tokens, None)))
    )
    starts = np.zeros((3, 32), np.float32)
    healthy = run(starts, ss.pad_tokens([[5, 7]] * 3, start_id=1, end_id=2))
    starts[1] = np.nan
    mixed = run(starts, ss.pad_tokens([[5, 7]] * 2, start_id=1, end_id=2, rows=3))
    assert list(map(ss.Status.from_code, mixed.status)) == ["running", "not_finite", "empty"]
    assert_trees_close(take(mixed, 0), take(healthy, 0))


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
