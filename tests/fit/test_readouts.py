import dataclasses
import functools

import jax
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.fit.objectives import Likelihood, Margin, Measures, measure_features
from sentspace_jax.fit.preconditioner import estimate_preconditioner
from sentspace_jax.fit.readouts import FullReadout, Query
from sentspace_jax.fit.shortlist import Shortlist, ShortlistReadout, choose_shortlist
from sentspace_jax.fit.surrogate import Surrogate
from sentspace_jax.jax_utils.precision import matmul_precision
from sentspace_jax.jax_utils.trees import take
from tests.helpers import assert_trees_close, random_lstm

NETWORK = random_lstm(vocab_size=200, units=8)
TOKENS = take(ss.pad_tokens([[5, 0, 7]], start_id=1, end_id=2, positions=8), 0)
FEATURES = np.random.RandomState(0).standard_normal((8, 8)).astype(np.float32)


@pytest.fixture(autouse=True)
def float32_products():
    """Runs each test in true float32. A readout leaves that to its caller, and GPUs use TF32."""
    with matmul_precision("highest"):
        yield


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
        found = measure_features(objective, NETWORK.readout, FEATURES, TOKENS)
        np.testing.assert_allclose(found, (loss, margin), rtol=1e-5)


QUERY = Query(Margin(), NETWORK.readout, FEATURES, TOKENS, None)
EXACT = jax.jit(measure_features)
CHOOSE = jax.jit(choose_shortlist, static_argnums=1)


def against(ids):
    """The evaluation against only these rivals."""
    logits = np.asarray(NETWORK.readout(FEATURES))
    target = logits[np.arange(8), TOKENS.targets]
    rivals = np.where(TOKENS.targets[:, None] == np.asarray(ids), -1e30, logits[:, ids])
    return Measures.of(Margin(), target, rivals).total(TOKENS.mask)


def test_a_fresh_shortlist_keeps_the_margin_and_nearly_the_loss():
    exact = EXACT(*QUERY[:4])
    ids, found = CHOOSE(QUERY, 32)
    np.testing.assert_allclose(found, exact, rtol=1e-5)
    short = against(ids)
    assert short.margin == pytest.approx(float(exact.margin), abs=1e-5)
    assert short.loss == pytest.approx(float(exact.loss), rel=1e-2)


def test_a_shortlist_gives_up_to_half_its_places_to_the_targets():
    chosen = set(CHOOSE(QUERY, 6)[0].tolist())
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
    assert found.is_exact.tolist() == [False, True, True, False]
    assert found.memory.uses_left[:3].tolist() == [1, 3, 3]
    exact, rough = EXACT(*QUERY[:4]).loss, against(ids).loss
    np.testing.assert_allclose(found.measures.loss, [rough, exact, exact, rough], rtol=1e-5)
    assert rough < 0.999 * exact


@pytest.mark.parametrize("tile", [2, 3])
@pytest.mark.parametrize("policy", [FullReadout(), ShortlistReadout(8, 4, "highest")])
def test_reading_by_tiles_changes_nothing(policy, tile):
    def read(policy, length):
        tokens, bias = TOKENS.replace(length=length), jax.numpy.linspace(0, 1, 200)
        query = QUERY._replace(tokens=tokens, logit_bias=bias, surrogate=Surrogate(2, 1, 1, 0.1))
        return policy.read(query, policy.init(), True, lambda _: False)

    whole, tiled = (
        jax.jit(jax.vmap(functools.partial(read, one)))(np.int32([1, 4, 8]))
        for one in (policy, dataclasses.replace(policy, tile=tile))
    )
    assert_trees_close(whole, tiled, atol=1e-3)


@pytest.mark.parametrize("tile", [1, 2, 9])
def test_sentences_that_share_their_tiles_read_as_they_do_alone(tile):
    def read(policy, length, scale, active):
        query = QUERY._replace(tokens=TOKENS.replace(length=length), features=scale * FEATURES)
        return policy.read(query, None, active, None)

    rows = np.int32([[1, 8, 0], [5, 3, 7]]), np.float32([[1, 2, 3], [-1, 0.5, 1]])
    active = np.array([[True, True, True], [True, False, True]])
    alone, shared = (
        jax.jit(jax.vmap(jax.vmap(functools.partial(read, one))))(*rows, active)
        for one in (FullReadout(), FullReadout(tile, pooled=True))
    )
    assert_trees_close(take(alone, active), take(shared, active), atol=1e-3)
    assert alone.gradient[~active].any() and not shared.gradient[~active].any()


def read_fully(surrogate, features=FEATURES):
    query = QUERY._replace(surrogate=surrogate, features=features)
    return jax.jit(lambda query: FullReadout().read(query, None, True, None))(query)


def test_a_surrogate_changes_what_the_solver_sees_and_nothing_that_is_reported():
    plain, changed = read_fully(None), read_fully(Surrogate(3.0, 2.0, 1.5, 0.1))
    true = jax.grad(lambda features: measure_features(*QUERY[:2], features, TOKENS).loss)(FEATURES)
    np.testing.assert_allclose(plain.gradient, true, rtol=1e-4, atol=1e-4)
    assert_trees_close(read_fully(Surrogate()), plain, atol=1e-3)
    assert_trees_close(changed.measures, plain.measures, atol=1e-4)
    assert not np.allclose(changed.gradient, true, rtol=0.05)


@pytest.mark.parametrize(("steps", "scale"), [(0, 1), (2, 1.5), (8, 3), (900, 3)])
def test_a_logit_scale_rises_from_1_over_its_warmup(steps, scale):
    assert Surrogate(logit_scale=3.0, warmup=8).after(steps).logit_scale == pytest.approx(scale)
    assert Surrogate(logit_scale=3.0).after(steps).logit_scale == 3


def test_a_logit_scale_is_a_lower_lead_and_temperature():
    lower = Margin(lead=0.1 + 0.9 / 3, temperature=0.25 / 3)
    loss, gradient = jax.value_and_grad(
        lambda f: measure_features(lower, QUERY[1], f, TOKENS).loss
    )(FEATURES)
    found = read_fully(Surrogate(logit_scale=3.0, safe_margin=0.1))
    assert_trees_close((found.solver_measures.loss, found.gradient), (loss, gradient), atol=1e-3)


def test_softening_spreads_the_gradient_of_a_losing_token_only():
    target, rivals = np.float32([-5, 3.5]), np.float32([[3, 2, 1]] * 2)
    hard, soft = (Surrogate(softening=s).losses(Margin(), target, rivals)[1][1] for s in (0.0, 1.0))
    assert soft[0, 2] / soft[0, 0] == pytest.approx(np.exp(-2 / (0.25 * 9)), rel=1e-4)
    np.testing.assert_allclose(soft[1], hard[1])


def test_normalization_weights_only_tokens_with_a_gradient():
    weights = Surrogate(normalization=1.0).weights(jax.numpy.float32([1, 3, 0, np.nan]))
    np.testing.assert_allclose(weights, [1.5, 0.5, 1, 1])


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
