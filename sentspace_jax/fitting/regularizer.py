"""Fitting with a norm penalty and with noise, the regularisation that the paper proposes.

It runs for a fixed number of steps, ahead of the ordinary fit. That fit starts from its result,
so it has nothing left to do unless the sentence does not decode yet.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sentspace_jax.base import Array, Injection, LanguageModel, Model, Objective, PyTree, Tokens
from sentspace_jax.conditioning import full_precision
from sentspace_jax.fitting.evaluation import Shortlist, choose_shortlist, evaluate
from sentspace_jax.fitting.preconditioner import Preconditioner
from sentspace_jax.fitting.recipes import Recipe
from sentspace_jax.teacher_forcing import map_batches
from sentspace_jax.text.sentences import Sentence

_PEAK_RATE = 0.25
_STEPS_A_SHORTLIST = 4


def regularizing_evaluations(recipe: Recipe) -> int:
    """What `regularize` spends on a sentence."""
    return -(-recipe.regularizing_steps // _STEPS_A_SHORTLIST) * _STEPS_A_SHORTLIST


def regularize(
    model: LanguageModel,
    injection: Injection,
    preconditioner: Preconditioner,
    recipe: Recipe,
    sentences: Sequence[Sentence],
    start: Callable[[Sentence], np.ndarray],
    *,
    seed: int,
    batch_size: int | None,
) -> dict[int, np.ndarray]:
    """For each sentence's `row`, the vector that its start moves to."""
    strengths = np.float32(recipe.norm_penalty), np.float32(recipe.noise)
    shared = model.network, injection, preconditioner, recipe.objective, *strengths

    def start_and_seed(one: Sentence) -> tuple[np.ndarray, np.int32]:
        return start(one), np.int32(np.random.RandomState([seed, *one.ids.tolist()]).randint(2**31))

    found = map_batches(
        _descend,
        shared,
        model,
        sentences,
        start_and_seed,
        dim=injection.dim,
        batch_size=batch_size,
        steps=regularizing_evaluations(recipe),
        shortlist_size=min(recipe.shortlist, len(model.network.readout.bias)),
    )
    return {one.row: z for one, z in found}


@full_precision
def _descend(
    shared: tuple[Model, Injection, Preconditioner, Objective, Array, Array],
    row: tuple[tuple[Array, Array], Tokens],
    *,
    steps: int,
    shortlist_size: int,
) -> Array:
    """Adam in preconditioned coordinates, where both strengths mean the same on any model."""
    network, injection, preconditioner, objective, norm_penalty, noise = shared
    (start, seed), tokens = row
    precomputed, readout = network.precompute(tokens.inputs), network.readout
    unit = jnp.mean(preconditioner.scale**2)
    optimizer = optax.adam(optax.linear_schedule(_PEAK_RATE, 0.0, steps), b1=0.8, b2=0.9)

    def features_at(point: Array) -> Array:
        return network.features(precomputed, injection(start + preconditioner(point)))

    def loss(point: Array, key: Array, shortlist: Shortlist | None) -> Array:
        features = features_at(point + noise * jax.random.normal(key, point.shape))
        size = jnp.mean((start + preconditioner(point)) ** 2) / unit
        return evaluate(objective, readout, features, tokens, shortlist).loss + norm_penalty * size

    def some_steps(carry: PyTree, keys: Array) -> tuple[PyTree, None]:
        shortlist = None
        if shortlist_size:
            ids = choose_shortlist(
                readout, features_at(carry[0]), tokens, shortlist_size, with_targets=True
            )
            shortlist = Shortlist.of(readout, ids)

        def step(carry: PyTree, key: Array) -> tuple[PyTree, None]:
            point, state = carry
            move, state = optimizer.update(jax.grad(loss)(point, key, shortlist), state)
            return (point + move, state), None

        return jax.lax.scan(step, carry, keys)[0], None

    origin = jnp.zeros_like(start)
    keys = jax.random.split(jax.random.key(seed), (steps // _STEPS_A_SHORTLIST, _STEPS_A_SHORTLIST))
    (point, _), _ = jax.lax.scan(some_steps, (origin, optimizer.init(origin)), keys)
    z = start + preconditioner(point)
    # The ordinary fit then meets the same fault, and gives it a status.
    return jnp.where(jnp.isfinite(z).all(), z, start)
