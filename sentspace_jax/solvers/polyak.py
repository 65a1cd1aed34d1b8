"""Polyak's step size, with momentum."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
from flax import struct

from sentspace_jax.base import Array, SolverState
from sentspace_jax.runtime.aliases import added_field, stored_as

# For annealing, so many iterations count as one rise of the loss.
_ITERATIONS_A_RISE = 8


@stored_as(initial_boost="boldness")
class Polyak(struct.PyTreeNode):
    """Momentum with Polyak's step size, which needs no rate because the least loss is zero.

    With loss f, gradient g [Z], u = g / |g| and boost b, after n iterations in r of which f rose:

        a = 1 / (1 + annealing (r + n / 8))
        v <- v + forgetting (Z u^2 - v)
        length = (1 + 3 b) min(a^1/4 share f / |g|, a longest_step)
        m <- (1 - b / 2) (1 - a^1/2 (1 - momentum)) m - length u / sqrt(v)
        x <- x + m

    The step size is from Polyak 1969, "Minimization of unsmooth functionals", and v is RMSProp's.

    Attributes:
      share: of the step that would bring a linear loss to zero.
      longest_step: a bound on the step's length, before momentum.
      momentum: the share of the last move that is repeated.
      forgetting: how fast each coordinate's scale follows its recent gradients.
      initial_boost: the first b. It halves on a plateau, whenever the loss falls by less than a
        quarter, so only an easy fit keeps its long steps.
      annealing: how fast a fit that stalls turns to short steps and high momentum; 0 for never.
    """

    share: float = 0.5
    longest_step: float = 3.0
    momentum: float = 0.8
    forgetting: float = 0.1
    if TYPE_CHECKING:
        initial_boost: float = 0.0
    else:
        boldness: float = 0.0
    annealing: float = added_field(0.0)

    def init(self, point: Array) -> SolverState:
        pace = jnp.array([self.initial_boost, jnp.inf, 0], jnp.float32)
        return SolverState.at(point, (jnp.zeros_like(point), jnp.ones_like(point), pace))

    def step(self, state: SolverState, value: Array, gradient: Array) -> SolverState:
        move, power, (boost, last_value, rises) = state.memory
        boost = jnp.where(value < 0.75 * last_value, boost, boost / 2)
        rises += value > last_value
        heat = 1 / (1 + self.annealing * (rises + state.iterations / _ITERATIONS_A_RISE))
        norm = jnp.linalg.norm(gradient)
        unit = gradient / norm
        power += self.forgetting * (unit.size * unit**2 - power)
        length = jnp.minimum(heat**0.25 * self.share * value / norm, heat * self.longest_step)
        momentum = (1 - boost / 2) * (1 - jnp.sqrt(heat) * (1 - self.momentum))
        move = momentum * move - (1 + 3 * boost) * length * unit / jnp.sqrt(power + 1e-6)
        pace = jnp.array([boost, value, rises], jnp.float32)
        return state.advance(value, gradient, move, (move, power, pace))
