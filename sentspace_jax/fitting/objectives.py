"""What a vector is fitted to minimise."""

import jax
from flax import struct

from sentspace_jax.base import Array


class Likelihood(struct.PyTreeNode):
    """The paper's objective (its Eq. 6): the negative log-probability of each target.

    loss = log(1 + sum(exp(rivals - target)))
    """

    needs_all_logits = True

    def __call__(self, target: Array, rivals: Array) -> Array:
        # Unlike log-softmax, this form keeps its precision as the loss nears zero.
        return jax.nn.softplus(jax.nn.logsumexp(rivals, axis=-1) - target)


class Margin(struct.PyTreeNode):
    """The squared shortfall of each target's lead, so tokens that already win cost nothing.

        loss = max(0, lead + temperature logsumexp(rivals / temperature) - target)^2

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
