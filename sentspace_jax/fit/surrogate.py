"""What a first-order solver is given in place of a margin's own gradient."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array, Objective


class Surrogate(NamedTuple):
    """Three changes to each token's loss. The defaults change nothing.

    With best the best rival's logit, k the `logit_scale` and m the `safe_margin`:

        target' = m + k (target - best - m)
        rivals' = k (rivals - best) / (1 + softening max(0, best - target))
        loss' = weight objective(target', rivals') / k^2,    weight ~ |w|^-normalization

    The scale asks for less lead beyond m, which leaves room for a long text. A token far behind
    has many rivals, and softening pushes them all down, not only the best. w [F] is the gradient
    of the token's lead with respect to the features: at a normalization of 2, a squared hinge is
    the squared distance to the decision boundary, a support vector machine's geometric margin.

    `first_weight` multiplies the weight of the token that directly follows the start token.
    """

    logit_scale: float = 1.0
    softening: float = 0.0
    normalization: float = 0.0
    safe_margin: float = 0.0
    first_weight: float = 1.0

    def losses(
        self, objective: Objective, target: Array, rivals: Array
    ) -> tuple[Array, tuple[Array, Array]]:
        """Unweighted losses [T], and their slopes along `target` [T] and `rivals` [T, M].

        The slopes take best and the softening as constants.
        """
        scale, best = self.logit_scale, rivals.max(axis=1)
        spread = 1 + self.softening * jax.nn.relu(best - target)
        losses, pullback = jax.vjp(
            objective,
            self.safe_margin + scale * (target - best - self.safe_margin),
            (rivals - best[:, None]) * (scale / spread[:, None]),
        )
        return losses / scale**2, pullback(jnp.ones_like(losses) / scale)

    def weights(self, sensitivity: Array) -> Array:
        """[T], from |w| [T]. Before `first_weight`, those with a gradient average 1."""
        counts = (sensitivity > 0) & jnp.isfinite(sensitivity)
        weights = jnp.where(counts, sensitivity**-self.normalization, 0)
        weights = jnp.where(counts, weights * counts.sum() / weights.sum(), 1)
        return weights.at[0].multiply(self.first_weight)
