"""A frozen model conditioned on a vector: pure functions to `jit`, `vmap` and `grad`."""

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array, Injection, Model, PyTree, StepFunction, Tokens
from sentspace_jax.jax_utils.precision import full_precision


@full_precision
def logits(network: Model, injection: Injection, z: Array, inputs: Array) -> Array:
    """Teacher-forced logits [T, V] for `inputs` [T], given z [Z]."""
    return network.readout(network.features(network.precompute(inputs), injection(z)))


def token_log_probs(network: Model, injection: Injection, z: Array, tokens: Tokens) -> Array:
    """[T]: each target's log-probability given z [Z], and 0 in the padding."""
    log_probs = jax.nn.log_softmax(logits(network, injection, z, tokens.inputs))
    chosen = jnp.take_along_axis(log_probs, tokens.targets[:, None], axis=1)[:, 0]
    return jnp.where(tokens.mask, chosen, 0)


def log_prob(network: Model, injection: Injection, z: Array, tokens: Tokens) -> Array:
    """The paper's Eq. 6 for z [Z], the end token included: sum_t log p(x_t | x_<t, z)."""
    return token_log_probs(network, injection, z, tokens).sum()


@full_precision
def step_function(network: Model, injection: Injection, z: Array) -> StepFunction:
    """The model under z [Z], as a decoder sees it."""
    offset = injection(z)

    @full_precision
    def step(state: PyTree, token: Array) -> tuple[PyTree, Array]:
        state, features = network.step(state, token, offset)
        return state, network.readout.of_few(features)

    return step
