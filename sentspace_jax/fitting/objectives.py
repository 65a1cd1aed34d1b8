"""What a vector is fitted to minimise, and its value against every token or against some."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from sentspace_jax.base import Array, Objective, Readout, Tokens

# Finite, so that a row whose every entry is masked yields no NaN.
_MASKED = -1e30


class Likelihood(struct.PyTreeNode):
    """The paper's objective (its Eq. 6): the negative log-probability of each target.

    loss [T] = log(1 + sum(exp(rivals [T, M] - target [T])))
    """

    needs_all_logits = True

    def __call__(self, target: Array, rivals: Array) -> Array:
        # Unlike log-softmax, this form keeps its precision as the loss nears zero.
        return jax.nn.softplus(jax.nn.logsumexp(rivals, axis=-1) - target)


class Margin(struct.PyTreeNode):
    """The squared shortfall of each target's lead, so tokens that already win cost nothing.

        loss [T] = max(0, lead + temperature logsumexp(rivals [T, M] / temperature) - target)^2

    It is Crammer and Singer's (2001) multiclass hinge, squared, with a soft maximum.

    Attributes:
      lead: how far a target's logit should stand above its rivals.
      temperature: near 0 the lead is over the best rival; at 1, over all of them together.
    """

    lead: float = 1.0
    temperature: float = 0.25

    def __call__(self, target: Array, rivals: Array) -> Array:
        rival = self.temperature * jax.nn.logsumexp(rivals / self.temperature, axis=-1)
        return jax.nn.relu(self.lead + rival - target) ** 2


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
    logit_bias: Array | None = None,
) -> Evaluation:
    """Evaluates features [T, F] against every token, or only against `ids` [M].

    `logit_bias` [V] is added to the rivals' logits, and so counts in the loss and the margin.
    """
    target, rivals = split_logits(readout, features, tokens, ids, logit_bias)
    loss = jnp.sum(objective(target, rivals), where=tokens.mask)
    margin = jnp.min(target - rivals.max(axis=1), where=tokens.mask, initial=jnp.inf)
    return Evaluation(loss.astype(jnp.float32), margin.astype(jnp.float32))


def split_logits(
    readout: Readout, features: Array, tokens: Tokens, ids: Array | None, logit_bias: Array | None
) -> tuple[Array, Array]:
    """The targets' logits [T], and their rivals' [T, M] with the targets masked out."""
    target = (features * readout.weight[tokens.targets]).sum(axis=1) + readout.bias[tokens.targets]
    rows = readout if ids is None else Readout(readout.weight[ids], readout.bias[ids])
    rivals = rows(features)
    if logit_bias is not None:
        rivals += logit_bias if ids is None else logit_bias[ids]
    ids = jnp.arange(len(readout.bias)) if ids is None else ids
    return target, jnp.where(ids == tokens.targets[:, None], _MASKED, rivals)
