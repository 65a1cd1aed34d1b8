"""The hand-written training pass against automatic differentiation of the plain model."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from sentspace_jax.base import Tokens
from sentspace_jax.training.data import Batch
from sentspace_jax.training.lstm_loss import LSTMLoss
from tests.helpers import assert_trees_close, random_lstm


def random_batch(lengths, positions):
    random = np.random.RandomState(0)
    inputs, targets = random.randint(11, size=(2, len(lengths), positions))
    tokens = Tokens(inputs, targets, np.array(lengths))
    return Batch(tokens, np.arange(len(lengths)), None)


def plain_loss(network, frozen, batch, keys, dropout):
    tokens = batch.tokens
    features = jax.vmap(network.features_with_dropout, (0, 0, None))(tokens.inputs, keys, dropout)
    log_probs = jax.nn.log_softmax(network.readout(features))
    chosen = jnp.take_along_axis(log_probs, tokens.targets[..., None], axis=-1)[..., 0]
    return -jnp.sum(chosen * tokens.mask)


def loss_and_gradient(loss, network, batch, dropout):
    keys = jax.random.split(jax.random.key(1), len(batch.sentence_ids)) if dropout else None
    # The factor shows whether the backward pass heeds its cotangent. It also keeps the sum of a
    # large batch small enough for an absolute tolerance.
    factor = 1.2 / len(batch.sentence_ids)
    scaled = jax.value_and_grad(lambda network: factor * loss(network, None, batch, keys, dropout))
    return jax.jit(scaled)(network)


@pytest.mark.parametrize(
    ("layers", "lengths", "positions", "dropout"),
    [
        (2, [16, 9, 1, 0], 16, 0.3),
        (1, [5], 8, 0.0),
        (3, [7, 2], 7, 0.0),
        (1, [24, 3, 11, 0] * 15, 24, 0.3),  # a full tile, a partial one, and one that is skipped
    ],
)
def test_the_loss_and_gradient_are_those_of_autodiff(layers, lengths, positions, dropout):
    arguments = random_lstm(layers=layers), random_batch(lengths, positions), dropout
    assert_trees_close(
        loss_and_gradient(LSTMLoss(), *arguments),
        loss_and_gradient(plain_loss, *arguments),
        atol=2e-5,
    )


@pytest.mark.parametrize("lengths", [[8], [16, 9, 3]])
def test_mixed_precision_only_rounds_and_keeps_gradients_in_float32(lengths):
    arguments = random_lstm(units=16), random_batch(lengths, 16), 0.2
    loss, gradient = loss_and_gradient(LSTMLoss(), *arguments)
    rounded_loss, rounded = loss_and_gradient(LSTMLoss(mixed_precision=True), *arguments)
    assert float(rounded_loss) == pytest.approx(float(loss), rel=0.01)
    assert all(leaf.dtype == jnp.float32 for leaf in jax.tree.leaves(rounded))
    exact, rounded = ravel_pytree(gradient)[0], ravel_pytree(rounded)[0]
    assert 1e-4 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.03
