"""One direction d that turns many sentences' vectors z into those of their rewrites y:

    d* = argmax_d sum_i sum_t w_it log p(y_it | y_i<t, z_i + d)

A mean difference also holds all else in which two groups differ. This d is told what to change:
w is 1 for a token that the sentence does not hold, and less for one that it does.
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
_STEPS, _PEAK_RATE = 24, 0.5
_KEPT_WEIGHT = 0.15
_FEW_ROWS = 4  # in a batch, since a step has few pairs of each length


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
    """d [Z], for the sentences' z [N, Z], by Adam on minibatches, in preconditioned coordinates."""
    model, plan, random = space.model, space.plan, np.random.RandomState(seed)
    lengths = [padded_length(len(ids) + 1, plan, model.network) for ids in rewrites]
    size, frozen = min(PAIRS_A_STEP, len(z)), (model.network, space.injection)
    epochs = -(-_STEPS * size // len(z))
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
        each = [found for _, found in map_batches(_gradient, frozen, groups, lay_out, plan)]
        shift, state = move(np.mean(each, axis=0), state)
        direction = direction + np.asarray(shift)
    return direction


@full_precision
def _gradient(
    network: Model, injection: Injection, z: Array, tokens: Tokens, weights: Array
) -> Array:
    return jax.grad(lambda z: -weights @ token_log_probs(network, injection, z, tokens))(z)
