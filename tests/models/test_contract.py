"""What fitting and decoding rely on, checked on every model."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.base import ConstantOffset
from sentspace_jax.models.injection import make_injection
from sentspace_jax.seq2seq.networks import InitialStateDecoder
from tests.helpers import PositionModel, assert_trees_close, random_lstm

INPUTS = np.array([1, 3, 0, 4, 4, 2], np.int32)
MODELS = {
    "one layer": lambda: random_lstm(layers=1),
    "three layers": lambda: random_lstm(layers=3),
    "no lstm": PositionModel,
    "offset as first state": lambda: InitialStateDecoder(random_lstm()),
}


@pytest.fixture(params=MODELS)
def network(request):
    return MODELS[request.param]()


@pytest.fixture(params=[0.5, 1, 3], ids=["projection", "identity", "attention"])
def injection(request, network):
    return make_injection(network.offset_dim, int(request.param * network.offset_dim))


@jax.jit
def stepwise_logits(network, injection, z, inputs):
    step = ss.step_function(network, injection, z)
    return jax.lax.scan(step, network.initial_state(len(inputs)), inputs)[1]


def test_steps_agree_with_teacher_forcing_and_z_reaches_the_first_token(network, injection):
    z = np.random.RandomState(0).standard_normal(injection.dim).astype(np.float32)
    forced = jax.jit(ss.logits)(network, injection, z, INPUTS)
    np.testing.assert_allclose(stepwise_logits(network, injection, z, INPUTS), forced, atol=1e-5)
    plain = jax.jit(ss.logits)(network, injection, 0 * z, INPUTS)
    assert np.abs(forced[0] - plain[0]).max() > 1e-2


@pytest.mark.parametrize("layers", [1, 3])
def test_skipping_padding_gives_the_features_and_the_gradient_of_autodiff(layers):
    network, random = random_lstm(layers=layers), np.random.RandomState(0)
    inputs, lengths = random.randint(11, size=(3, 40)), np.int32([0, 1, 19])
    offsets = random.standard_normal((3, network.offset_dim)).astype(np.float32)
    weights = random.standard_normal((40, 4)).astype(np.float32)

    def both(inputs, offset, length):
        given, mask = network.precompute(inputs), (jnp.arange(40) < length)[:, None]
        plain, autodiff = jax.vjp(lambda z: network.features(given, ConstantOffset(z)), offset)
        found, pullback = network.features_up_to(given, offset, length)
        return (
            (mask * plain, autodiff(mask * weights)[0]),
            (mask * found, pullback(mask * weights)),
            found,
        )

    expected, found, whole = jax.jit(jax.vmap(both))(inputs, offsets, lengths)
    assert_trees_close(found, expected, atol=1e-4)
    assert np.abs(expected[1][2]).max() > 0.1 and not whole[:, 19:].any()


@pytest.mark.parametrize("layers", [1, 3])
def test_skipping_padding_under_attention_gives_the_features_and_the_gradient_of_autodiff(layers):
    network, random = random_lstm(layers=layers), np.random.RandomState(0)
    injection = make_injection(network.offset_dim, 3 * network.offset_dim)
    inputs, lengths = random.randint(11, size=(3, 40)), np.int32([0, 1, 19])
    vectors = 0.5 * random.standard_normal((3, injection.dim)).astype(np.float32)
    weights = random.standard_normal((40, 4)).astype(np.float32)

    def both(inputs, z, length):
        given, mask = network.precompute(inputs), (jnp.arange(40) < length)[:, None]
        plain, autodiff = jax.vjp(lambda z: network.features(given, injection(z)), z)
        found, pullback = network.attended_features_up_to(given, injection, z, length)
        return (
            (mask * plain, autodiff(mask * weights)[0]),
            (mask * found, pullback(mask * weights)),
            found,
        )

    expected, found, whole = jax.jit(jax.vmap(both))(inputs, vectors, lengths)
    assert_trees_close(found, expected, atol=1e-4)
    assert np.abs(expected[1][2]).max() > 0.1 and not whole[:, 19:].any()


def test_no_position_sees_a_later_input():
    network = random_lstm()
    offset = make_injection(network.offset_dim)(jnp.ones(network.offset_dim))
    jacobian = jax.jit(jax.jacfwd(lambda projected: network.features(projected, offset)))(
        network.precompute(INPUTS)
    )
    reach = np.abs(jacobian).sum(axis=(1, 3)) > 0
    np.testing.assert_array_equal(reach, np.tri(len(INPUTS), dtype=bool))


def test_dropout_is_random_and_vanishes_at_rate_zero():
    network = random_lstm(units=16)
    run = jax.jit(
        lambda seed, rate: network.features_with_dropout(INPUTS, jax.random.key(seed), rate)
    )
    plain = ss.logits(network, make_injection(64), jnp.zeros(64), INPUTS)
    np.testing.assert_allclose(network.readout(run(0, 0.0)), plain, atol=1e-5)
    assert 0.3 < np.mean(run(0, 0.5) == 0) < 0.7
    assert not np.array_equal(run(0, 0.5), run(1, 0.5))
