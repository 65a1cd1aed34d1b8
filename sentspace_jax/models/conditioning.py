"""The predictions of a frozen model that is conditioned on a vector.

Each function is pure and handles one sentence, so it can be passed to `jit`, `vmap` and `grad`.
Matrix products run at the highest precision on every platform. The shape letters are those of
`base.py`: T positions, V tokens in the vocabulary, and Z numbers in a vector.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array, Injection, Model, PyTree, StepFunction, Tokens
from sentspace_jax.jax_utils.loops import map_in_chunks
from sentspace_jax.jax_utils.precision import full_precision


@full_precision
def logits(network: Model, injection: Injection, z: Array, inputs: Array) -> Array:
    """Computes the logits of the next token at every position, by teacher forcing.

    Args:
        network: The frozen network, such as `space.model.network`.
        injection: The map from a vector to the network's offset, such as `space.injection`.
        z: The vector [Z].
        inputs: The token ids [T] that the network reads, beginning with the start token.

    Returns:
        The logits [T, V]. Row t predicts the token that follows `inputs[t]`.
    """
    return network.readout(network.features(network.precompute(inputs), injection(z)))


@full_precision
def reduce_logits(
    function: Callable[[Array, Array], PyTree],
    network: Model,
    injection: Injection,
    z: Array,
    tokens: Tokens,
) -> PyTree:
    """Computes `function(logits [T, V], targets [T])` without holding all logits of a long text.

    The function must treat each position by itself, and return arrays [T, ...]. The other arguments
    are those of `token_log_probs`.
    """
    features = network.features(network.precompute(tokens.inputs), injection(z))
    return map_in_chunks(
        lambda features, targets: function(network.readout(features), targets),
        features,
        tokens.targets,
    )


def token_log_probs(network: Model, injection: Injection, z: Array, tokens: Tokens) -> Array:
    """Computes log p(x_t | x_<t, z) for each token x_t of one sentence.

    Args:
        network: The frozen network, such as `space.model.network`.
        injection: The map from a vector to the network's offset, such as `space.injection`.
        z: The vector [Z].
        tokens: One sentence laid out for teacher forcing, with inputs and targets [T].

    Returns:
        The natural logarithm [T] of each target's probability. It is 0 at the positions of a prompt
        and of padding.
    """

    def of_targets(logits: Array, targets: Array) -> Array:
        return jnp.take_along_axis(jax.nn.log_softmax(logits), targets[:, None], axis=1)[:, 0]

    return jnp.where(tokens.mask, reduce_logits(of_targets, network, injection, z, tokens), 0)


def log_prob(network: Model, injection: Injection, z: Array, tokens: Tokens) -> Array:
    """Computes the log-probability of one sentence, given a vector.

    This is the paper's Eq. 6: log p(x | z) = sum_t log p(x_t | x_<t, z). The sum includes the end
    token if `tokens` has one, and leaves out any prompt.

    Args:
        network: The frozen network, such as `space.model.network`.
        injection: The map from a vector to the network's offset, such as `space.injection`.
        z: The vector [Z].
        tokens: One sentence laid out for teacher forcing, with inputs and targets [T].

    Returns:
        The natural logarithm of the probability, as a scalar.
    """
    return token_log_probs(network, injection, z, tokens).sum()


@full_precision
def step_function(network: Model, injection: Injection, z: Array) -> StepFunction:
    """Returns a function that advances the model by one token, for use in a decoder.

    Args:
        network: The frozen network, such as `space.model.network`.
        injection: The map from a vector to the network's offset, such as `space.injection`.
        z: The vector [Z].

    Returns:
        A function from a state and a scalar token id to the next state and the logits [V] of the
        next token. Begin with
        `network.initial_state(positions)` and the tokenizer's `start_id`, where `positions` is the
        most steps that will be taken.
    """
    offset = injection(z)

    @full_precision
    def step(state: PyTree, token: Array) -> tuple[PyTree, Array]:
        state, features = network.step(state, token, offset)
        return state, network.readout.of_few(features)

    return step
