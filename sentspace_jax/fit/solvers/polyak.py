"""Polyak's step size, with momentum, under a diagonal metric or a full one."""

import jax.numpy as jnp
from flax import struct

from sentspace_jax.base import Array, SolverState

# For annealing, so many iterations count as one rise of the loss.
_ITERATIONS_A_RISE = 8
_MOST_DILATED = 2048


class Polyak(struct.PyTreeNode):
    """Momentum with Polyak's step size, which needs no rate because the least loss is zero.

    With loss f, gradient g [Z], and u = g / |g|, after n iterations in r of which f rose:

        a = 1 / (1 + annealing (r + n / 8))
        v <- v + forgetting (Z u^2 - v)
        length = min(a^1/4 share f / |g|, a longest_step)
        m <- (1 - a^1/2 (1 - momentum)) m - length u / sqrt(v)
        x <- x + m

    The step size is from Polyak 1969, "Minimization of unsmooth functionals", and v is RMSProp's.

    Attributes:
      share: of the step that would bring a linear loss to zero.
      longest_step: a bound on the step's length, before momentum.
      momentum: the share of the last move that is repeated.
      forgetting: how fast each coordinate's scale follows its recent gradients.
      annealing: how fast a fit that stalls turns to short steps and high momentum; 0 for never.
    """

    share: float = 0.5
    longest_step: float = 3.0
    momentum: float = 0.8
    forgetting: float = 0.1
    annealing: float = 0.0

    def init(self, point: Array) -> SolverState:
        pace = jnp.array([jnp.inf, 0], jnp.float32)  # the last loss, and how often it has risen
        return SolverState.at(point, (jnp.zeros_like(point), self._first_metric(point), pace))

    def restart(self, state: SolverState) -> SolverState:
        """For a changed loss: it takes long steps again, and keeps what it knows of the scales."""
        fresh = self.init(state.point)
        move, _, pace = fresh.memory
        return fresh._replace(memory=(move, state.memory[1], pace))

    def step(self, state: SolverState, value: Array, gradient: Array) -> SolverState:
        move, metric, (last_value, rises) = state.memory
        rises += value > last_value
        heat = 1 / (1 + self.annealing * (rises + state.iterations / _ITERATIONS_A_RISE))
        metric, norm, direction = self._rescale(metric, gradient)
        length = jnp.minimum(heat**0.25 * self.share * value / norm, heat * self.longest_step)
        momentum = 1 - jnp.sqrt(heat) * (1 - self.momentum)
        move = momentum * move - length * direction
        pace = jnp.array([value, rises], jnp.float32)
        return state.advance(value, gradient, move, (move, metric, pace))

    def _first_metric(self, point: Array) -> Array:
        return jnp.ones_like(point)

    def _rescale(self, power: Array, gradient: Array) -> tuple[Array, Array, Array]:
        """The next metric, the gradient's length, and the direction uphill."""
        norm = jnp.linalg.norm(gradient)
        unit = gradient / norm
        power += self.forgetting * (unit.size * unit**2 - power)
        return power, norm, unit / jnp.sqrt(power + 1e-6)


class SpaceDilation(Polyak):
    """`Polyak`, in coordinates that shrink along each gradient, in place of RMSProp's.

    A direction that keeps returning is one of high curvature, and steps along it grow short. With
    a matrix B [Z, Z] of determinant 1, which starts as the identity:

        e = B^T g / |B^T g|,    B <- contraction^(-1/Z) B (I - (1 - contraction) e e^T)

    `Polyak` then takes B^T g for g, and moves along B e. It is the subgradient method with space
    dilation of Shor (1970). Above 2,048 dimensions B would be too large, and it is plain `Polyak`.
    """

    contraction: float = 0.5

    def _first_metric(self, point: Array) -> Array:
        if len(point) > _MOST_DILATED:
            return super()._first_metric(point)
        return jnp.eye(len(point), dtype=point.dtype)

    def _rescale(self, basis: Array, gradient: Array) -> tuple[Array, Array, Array]:
        if basis.ndim == 1:
            return super()._rescale(basis, gradient)
        seen, growth = gradient @ basis, self.contraction ** (-1 / len(basis))
        norm = jnp.linalg.norm(seen)
        along = basis @ (seen / norm)
        basis = growth * (basis - (1 - self.contraction) * jnp.outer(along, seen / norm))
        return basis, growth * self.contraction * norm, growth * self.contraction * along
