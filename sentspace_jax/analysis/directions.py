"""Fits one direction d that turns the vectors of many sentences into those of their rewrites.

With z_i the vector of sentence i, and y_i the tokens of its rewrite, the direction is

    d* = argmax_d sum_i sum_t w_it log p(y_it | y_i<t, z_i + d)

The difference between the mean vectors of two groups also holds everything else in which the groups
differ. The weights w tell this fit what to change: w is 1 for a token of the rewrite that the
sentence does not contain, and 0.15 for the other tokens and for the end token.
"""

from collections.abc import Sequence

import jax
import numpy as np
import optax

from sentspace_jax.base import Array, Injection, Model, PyTree, Tokens
from sentspace_jax.engine.batching import Space, map_batches, padded_length
from sentspace_jax.fit.preconditioner import Preconditioner, precondition, pull_back
from sentspace_jax.jax_utils.precision import full_precision
from sentspace_jax.models.conditioning import token_log_probs
from sentspace_jax.process.progress import progress_bar
from sentspace_jax.text.padding import TokenIds, pad_for

PAIRS_A_STEP = 24
_STEPS = 24
_PEAK_RATE = 0.5
_KEPT_WEIGHT = 0.15  # the weight w of a token that the rewrite keeps from its sentence
_FEW_ROWS = 4  # batches are small, because one step has few pairs of each length


def fit_direction(
    space: Space,
    preconditioner: Preconditioner,
    z: np.ndarray,
    sentences: Sequence[TokenIds],
    rewrites: Sequence[TokenIds],
    *,
    seed: int = 0,
    progress: bool = False,
) -> np.ndarray:
    """Fits the direction with Adam, on minibatches of pairs and in preconditioned coordinates.

    Args:
        space: The space that the vectors belong to.
        preconditioner: That space's preconditioner.
        z: The vectors of the sentences, of shape [N, dim].
        sentences: The token ids of the N sentences.
        rewrites: The token ids of each sentence's rewrite.
        seed: The seed of the order in which the pairs are used.
        progress: Whether to show a progress bar.

    Returns:
        The direction, of shape [dim].
    """
    model = space.model
    plan = space.plan
    random = np.random.RandomState(seed)
    lengths = [padded_length(len(ids) + 1, plan, model.network) for ids in rewrites]
    size = min(PAIRS_A_STEP, len(z))
    frozen = model.network, space.injection
    epochs = -(-_STEPS * size // len(z))  # rounded up
    order = np.concatenate([random.permutation(len(z)) for _ in range(epochs)])
    adam = optax.adam(optax.linear_schedule(_PEAK_RATE, 0.0, _STEPS), b1=0.8, b2=0.95)
    direction = np.zeros(z.shape[1], np.float32)
    state = adam.init(direction)

    @jax.jit
    def move(gradient: Array, state: PyTree) -> tuple[Array, PyTree]:
        update, state = adam.update(pull_back(preconditioner, gradient), state)
        return precondition(preconditioner, update), state

    def lay_out(rows: Sequence[int]) -> tuple[PyTree, ...]:
        tokens = pad_for(model.tokenizer, [rewrites[row] for row in rows], lengths[rows[0]])
        new = [~np.isin(tokens.targets[at], sentences[row]) for at, row in enumerate(rows)]
        is_new = np.array(new) & (tokens.targets != model.tokenizer.end_ids[0])
        return z[list(rows)] + direction, tokens, np.where(is_new, np.float32(1), _KEPT_WEIGHT)

    batches = order[: _STEPS * size].reshape(_STEPS, size).tolist()
    for batch in progress_bar("fitting a direction", batches, unit="steps", shown=progress):
        groups = [
            ([row for row in batch if lengths[row] == length], plan.fit_rows(length, _FEW_ROWS))
            for length in sorted(set(lengths))
        ]
        gradients = [found for _, found in map_batches(_gradient, frozen, groups, lay_out, plan)]
        shift, state = move(np.mean(gradients, axis=0), state)
        direction = direction + np.asarray(shift)
    return direction


@full_precision
def _gradient(
    network: Model, injection: Injection, z: Array, tokens: Tokens, weights: Array
) -> Array:
    """Returns the gradient [dim] of one rewrite's weighted negative log-probability under z."""
    return jax.grad(lambda z: -weights @ token_log_probs(network, injection, z, tokens))(z)
