"""The losses that a vector is fitted to minimise, and the measures of how well it fits.

At each position, the *target* is the sentence's own token, and its *rivals* are the other tokens.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from sentspace_jax.base import Array, Objective, Readout, Tokens
from sentspace_jax.fit.traits import is_tokenwise
from sentspace_jax.jax_utils.loops import map_in_chunks

# This stands for minus infinity. It is finite so that a wholly masked row gives no NaN.
_MASKED = -1e30


class Likelihood(struct.PyTreeNode):
    """The paper's objective (its Eq. 6): the negative log-probability of each target.

        loss = log(1 + sum_m exp(rival_m - target))

    It never reaches zero, so it keeps pulling on tokens that already win.
    """

    needs_all_logits = True
    tokenwise = True

    def __call__(self, target: Array, rivals: Array) -> Array:
        """Computes the losses [T] from the targets' logits [T] and the rivals' logits [T, M]."""
        # Unlike log-softmax, this form keeps its precision as the loss nears zero.
        return jax.nn.softplus(jax.nn.logsumexp(rivals, axis=-1) - target)


class Margin(struct.PyTreeNode):
    """The default objective: the square of the amount by which each target's lead falls short.

        loss = max(0, lead + temperature logsumexp(rivals / temperature) - target)^2

    This is the multiclass hinge of Crammer and Singer 2001, squared, and with a soft maximum over
    the rivals. A token that already wins by `lead` costs nothing, so all effort goes to the others.

    Attributes:
        lead: How far a target's logit should stand above its rivals.
        temperature: The softness of the maximum. Near 0, the lead is measured over the best rival.
            At 1, it is measured over all rivals together.
    """

    lead: float = 1.0
    temperature: float = 0.25

    takes_surrogate = True
    tokenwise = True

    def __call__(self, target: Array, rivals: Array) -> Array:
        """Computes the losses [T] from the targets' logits [T] and the rivals' logits [T, M]."""
        rival = self.temperature * jax.nn.logsumexp(rivals / self.temperature, axis=-1)
        return jax.nn.relu(self.lead + rival - target) ** 2


class Measures(NamedTuple):
    """How well a vector fits. The fields are scalars for a sentence, or [T] for its positions.

    Attributes:
        loss: The value of the objective.
        margin: The target's logit minus the best rival's. A sentence has the least of these.
    """

    loss: Array
    margin: Array

    @classmethod
    def of(cls, objective: Objective, target: Array, rivals: Array) -> "Measures":
        """Measures each position, from the targets' logits [T] and the rivals' logits [T, M]."""
        return cls(objective(target, rivals).reshape(len(target)), target - rivals.max(axis=1))

    def total(self, mask: Array) -> "Measures":
        """Reduces the measures of positions to those of the sentence, where `mask` [T] is true."""
        loss = jnp.sum(self.loss, where=mask)
        margin = jnp.min(self.margin, where=mask, initial=jnp.inf)
        return Measures(loss.astype(jnp.float32), margin.astype(jnp.float32))


def measure_features(
    objective: Objective, readout: Readout, features: Array, tokens: Tokens
) -> Measures:
    """Computes a sentence's loss and margin from its features [T, F], against every token."""

    def measure(features: Array, targets: Array) -> Measures:
        return Measures.of(objective, *split_logits(readout, features, targets))

    if not is_tokenwise(objective):
        return measure(features, tokens.targets).total(tokens.mask)
    return map_in_chunks(measure, features, tokens.targets).total(tokens.mask)


def split_logits(
    readout: Readout,
    features: Array,
    targets: Array,
    listed: tuple[Array, Readout] | None = None,
) -> tuple[Array, Array]:
    """Computes the logits of the targets and of their rivals, in the form that objectives take.

    Args:
        readout: The map from features to logits.
        features: The network's features [T, F].
        targets: The id [T] of the right token at each position.
        listed: The ids [M] of the rivals, with their rows of the readout. None means all tokens.

    Returns:
        The targets' logits [T], and the rivals' logits [T, M]. Where a target stands among its own
        rivals, that entry is hugely negative.
    """
    if listed is None:
        ids = jnp.arange(len(readout.bias))
        rivals = readout(features)
    else:
        ids, listed_rows = listed
        rivals = listed_rows.of_few(features)
    target = readout.of_targets(features, targets)
    return target, jnp.where(ids == targets[:, None], _MASKED, rivals)
