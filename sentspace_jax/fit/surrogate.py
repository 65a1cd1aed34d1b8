"""The surrogate loss, which a first-order solver is given in place of a margin objective's own.

It reshapes each token's loss so that a fit needs far fewer evaluations. It changes only the path of
the search: the loss and the margin that are reported, and the verdict, never depend on it.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array, Objective


class Surrogate(NamedTuple):
    """Three changes to each token's loss. With the default values, nothing changes.

    Let best be the best rival's logit, k the `logit_scale` and m the `safe_margin`. Then

        target' = m + k (target - best - m)
        rivals' = k (rivals - best) / (1 + softening max(0, best - target))
        loss'   = weight objective(target', rivals') / k^2

    Each token's weight is proportional to |w|^-normalization, where w [F] is the gradient of the
    token's lead with respect to the features.

    Attributes:
        logit_scale: Above 1, the solver aims for a lead nearer to `safe_margin` than the objective
            asks for. Lead that is not needed uses up room in z, which a long text lacks.
        softening: Above 0, a token that is far behind pushes down many of its rivals at once, and
            not only the best, which the next would soon replace.
        normalization: Above 0, a token whose lead is hard to move counts more. At 2, a squared
            hinge is the squared distance to the decision boundary, which is the geometric margin of
            a support vector machine.
        safe_margin: The lead at which the fit may stop. The scaling leaves this lead as it is.
        first_weight: A further factor on the weight of the token that follows the start token.
        warmup: The number of first steps over which k rises from 1 to `logit_scale`, or None. A
            short text is done soonest if it aims at the whole lead, and ends before k has risen.
    """

    logit_scale: float = 1.0
    softening: float = 0.0
    normalization: float = 0.0
    safe_margin: float = 0.0
    first_weight: float = 1.0
    warmup: int | None = None

    def after(self, steps: Array) -> "Surrogate":
        """Returns the surrogate that applies once the solver has taken so many steps."""
        if self.warmup is None:
            return self
        scale: Any = 1 + (self.logit_scale - 1) * jnp.minimum(steps / self.warmup, 1)
        return self._replace(logit_scale=scale)

    def losses(
        self, objective: Objective, target: Array, rivals: Array
    ) -> tuple[Array, tuple[Array, Array]]:
        """Computes each position's surrogate loss, before its weight, and the slopes of that loss.

        Args:
            objective: A hinge on the differences of logits.
            target: The targets' logits [T].
            rivals: The rivals' logits [T, M].

        Returns:
            The losses [T], and their slopes with respect to `target` [T] and `rivals` [T, M]. The
            slopes treat best as a constant, and leave out the softening's divisor.
        """
        scale = self.logit_scale
        best = rivals.max(axis=1)
        spread = 1 + self.softening * jax.nn.relu(best - target)
        scaled_target = self.safe_margin + scale * (target - best - self.safe_margin)
        scaled_rivals = (rivals - best[:, None]) * (scale / spread[:, None])
        losses, pullback = jax.vjp(objective, scaled_target, scaled_rivals)
        return losses / scale**2, pullback(jnp.ones_like(losses) / scale)

    def weights(self, sensitivity: Array) -> Array:
        """Computes each position's weight [T] from its sensitivity |w| [T].

        Before `first_weight`, the weights of the positions that have a gradient average 1.
        """
        has_gradient = (sensitivity > 0) & jnp.isfinite(sensitivity)
        weights = jnp.where(has_gradient, sensitivity**-self.normalization, 0)
        weights = jnp.where(has_gradient, weights * has_gradient.sum() / weights.sum(), 1)
        return weights.at[0].multiply(self.first_weight)
