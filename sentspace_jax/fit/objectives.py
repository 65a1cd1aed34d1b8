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
    tokenwise = True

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

    takes_surrogate = True
    tokenwise = True

    def __call__(self, target: Array, rivals: Array) -> Array:
        rival = self.temperature * jax.nn.logsumexp(rivals / self.temperature, axis=-1)
        return jax.nn.relu(self.lead + rival - target) ** 2


class Evaluation(NamedTuple):
    """How well a vector fits its sentence, or each of its positions."""

    loss: Array
    margin: Array  # the least, over positions, of the target's logit less the best other

    @classmethod
    def of(cls, objective: Objective, target: Array, rivals: Array) -> "Evaluation":
        """Of each position [T], from `split_logits`."""
        return cls(objective(target, rivals).reshape(len(target)), target - rivals.max(axis=1))

    def total(self, mask: Array) -> "Evaluation":
        """Of the sentence, from that of each position."""
        loss = jnp.sum(self.loss, where=mask)
        margin = jnp.min(self.margin, where=mask, initial=jnp.inf)
        return Evaluation(loss.astype(jnp.float32), margin.astype(jnp.float32))


def evaluate(objective: Objective, readout: Readout, features: Array, tokens: Tokens) -> Evaluation:
    """Evaluates a sentence's features [T, F] against every token."""
    logits = split_logits(readout, features, tokens.targets)
    return Evaluation.of(objective, *logits).total(tokens.mask)


def split_logits(
    readout: Readout,
    features: Array,
    targets: Array,
    listed: tuple[Array, Readout] | None = None,
) -> tuple[Array, Array]:
    """The targets' logits [T], and their rivals' [T, M] with the targets masked out.

    The rivals are all tokens, or those `listed`: their ids [M], and their rows of the readout.
    """
    if listed is None:
        ids, rivals = jnp.arange(len(readout.bias)), readout(features)
    else:
        ids, rivals = listed[0], listed[1].of_few(features)
    target = readout.of_targets(features, targets)
    return target, jnp.where(ids == targets[:, None], _MASKED, rivals)
