"""The objective at a sentence's features, against every token or against some."""

from typing import NamedTuple

import jax.numpy as jnp

from sentspace_jax.base import Array, Objective, Readout, Tokens

# Finite, so that a row whose every entry is masked yields no NaN.
_MASKED = -1e30


class Evaluation(NamedTuple):
    """How well a vector fits its sentence."""

    loss: Array
    margin: Array  # the least, over positions, of the target's logit less the best other


def evaluate(
    objective: Objective,
    readout: Readout,
    features: Array,
    tokens: Tokens,
    ids: Array | None = None,
    rival_bias: Array | None = None,
) -> Evaluation:
    """Evaluates features [T, F] against every token, or only against `ids` [M].

    `rival_bias` [V] is added to the rivals' logits, and so counts in the loss and the margin.
    """
    target, rivals = split_logits(readout, features, tokens, ids, rival_bias)
    return Evaluation(
        loss=jnp.sum(objective(target, rivals), where=tokens.mask).astype(jnp.float32),
        margin=jnp.min(target - rivals.max(axis=1), where=tokens.mask, initial=jnp.inf).astype(
            jnp.float32
        ),
    )


def split_logits(
    readout: Readout, features: Array, tokens: Tokens, ids: Array | None, rival_bias: Array | None
) -> tuple[Array, Array]:
    """The targets' logits [T], and their rivals' [T, M] with the targets masked out."""
    target = (features * readout.weight[tokens.targets]).sum(axis=1) + readout.bias[tokens.targets]
    rows = readout if ids is None else Readout(readout.weight[ids], readout.bias[ids])
    rivals = rows(features)
    if rival_bias is not None:
        rivals += rival_bias if ids is None else rival_bias[ids]
    ids = jnp.arange(len(readout.bias)) if ids is None else ids
    return target, jnp.where(ids == tokens.targets[:, None], _MASKED, rivals)
