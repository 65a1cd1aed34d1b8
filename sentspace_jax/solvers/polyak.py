"""Polyak's step size, with momentum."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
from flax import struct

from sentspace_jax.base import Array, SolverState
from sentspace_jax.runtime.aliases import stored_as


@stored_as(initial_boost="boldness")
class Polyak(struct.PyTreeNode):
    """Momentum with Polyak's step size, which needs no rate because the least loss is zero.

    With loss f, gradient g [Z], u = g / |g| and boost b:

        v <- v + forgetting (Z u^2 - v)
        m <- (1 - b / 2) momentum m - (1 + 3 b) min(share f / |g|, longest_step) u / sqrt(v)
        x <- x + m

    The step size is from Polyak 1969, "Minimization of unsmooth functionals", and v is RMSProp's.

    Attributes:
      share: of the step that would bring a linear loss to zero.
      longest_step: a bound on the step's length, before momentum.
      momentum: the share of the last move that is repeated.
      forgetting: how fast each coordinate's scale follows its recent gradients.
      initial_boost: the first b. It halves on a plateau, whenever the loss falls by less than a
        quarter, so only an easy fit keeps its long steps.
    """

    share: float = 0.5
    longest_step: float = 3.0
    momentum: float = 0.8
    forgetting: float = 0.1
    if TYPE_CHECKING:
        initial_boost: float = 0.0
    else:
        boldness: float = 0.0

    def init(self, point: Array) -> SolverState:
        pace = jnp.float32(self.initial_boost), jnp.float32(jnp.inf)
        return SolverState.at(point, (jnp.zeros_like(point), jnp.ones_like(point), *pace))

    def step(self, state: SolverState, value: Array, gradient: Array) -> SolverState:
        move, power, boost, last_value = state.memory
        boost = jnp.where(value < 0.75 * last_value, boost, boost / 2)
        norm = jnp.linalg.norm(gradient)
        unit = gradient / norm
        power += self.forgetting * (unit.size * unit**2 - power)
        length = (1 + 3 * boost) * jnp.minimum(self.share * value / norm, self.longest_step)
        move = (1 - boost / 2) * self.momentum * move - length * unit / jnp.sqrt(power + 1e-6)
        return state.advance(value, gradient, move, (move, power, boost, value))
