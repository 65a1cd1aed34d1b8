"""Solvers that take Polyak's step size, with momentum, under a metric that they learn."""

import jax.numpy as jnp
from flax import struct

from sentspace_jax.base import Array, SolverState

# In annealing, this many iterations count as much as one rise of the loss.
_ITERATIONS_PER_RISE = 8
# The largest vector for which `SpaceDilation` keeps a full matrix. Each fit has its own matrix,
# which takes 256 MiB at this size. It is the width of a model of 70 billion weights.
_LARGEST_DILATED_DIM = 8192
# The gradients that `LimitedMemoryDilation` remembers. Twice as many save no steps on a long text.
_REMEMBERED_GRADIENTS = 64
# That solver stops shrinking a direction once its square has shrunk to this share, since the
# difference that gives it would soon be lost to rounding.
_LEAST_SQUARED_SCALE = 1e-4


class Polyak(struct.PyTreeNode):
    """A solver that takes Polyak's step size, with momentum and a scale for each coordinate.

    If the loss f were linear, a step of length f / |g| against its gradient g would bring it to
    zero. The least loss of a fit is known to be zero, so that length can replace a learning rate
    (Polyak 1969, "Minimization of unsmooth functionals"). Each coordinate is also divided by the
    running root mean square of its gradients, as in RMSProp.

    Let x [Z] be the point, and u = g / |g|. After n iterations, in r of which the loss rose, the
    next iteration is:

        heat = 1 / (1 + annealing * (r + n / 8))
        v <- v + forgetting * (Z * u^2 - v)
        length = min(heat^(1/4) * share * f / |g|, heat * longest_step)
        m <- (1 - heat^(1/2) * (1 - momentum)) * m - length * u / sqrt(v + 1e-6)
        x <- x + m

    The mean squares v [Z] start at 1, and the move m [Z] starts at 0.

    Attributes:
        share: The length of a step, as a multiple of the length that would bring a linear loss to
            zero. A value above 1 overshoots on purpose.
        longest_step: The bound on `length`. It guards against a huge step where the loss is flat.
        momentum: The share of the last move that is repeated, before any annealing.
        forgetting: The weight of the newest gradient in the mean squares. At 0 all coordinates keep
            the same scale.
        annealing: How quickly a fit that goes on for long, or whose loss keeps rising, turns to
            shorter steps and more momentum. At 0 it never does.
    """

    share: float = 0.5
    longest_step: float = 3.0
    momentum: float = 0.8
    forgetting: float = 0.1
    annealing: float = 0.0

    aims_at_zero = True

    def init(self, point: Array) -> SolverState:
        """Returns the state of a solver that starts at `point` [Z]."""
        # The memory holds the last move, the metric, and the last loss with the count of its rises.
        progress = jnp.array([jnp.inf, 0], jnp.float32)
        return SolverState.at(point, (jnp.zeros_like(point), self._first_metric(point), progress))

    def restart(self, state: SolverState) -> SolverState:
        """Returns a state from which to minimise a changed loss, starting at `state.point`.

        The momentum and the annealing start afresh, so steps are long again. The metric is kept,
        because it is likely to suit the new loss too.
        """
        fresh = self.init(state.point)
        move, _, progress = fresh.memory
        _, metric, _ = state.memory
        return fresh._replace(memory=(move, metric, progress))

    def step(self, state: SolverState, value: Array, gradient: Array) -> SolverState:
        """Takes the loss and its gradient [Z] at `state.point`, and returns the next state."""
        move, metric, (last_value, rises) = state.memory
        rises += value > last_value
        heat = 1 / (1 + self.annealing * (rises + state.iterations / _ITERATIONS_PER_RISE))
        metric, norm, direction = self._rescale(metric, gradient)
        longest = self._share_of_longest_step(heat, state.iterations) * self.longest_step
        length = jnp.minimum(heat**0.25 * self.share * value / norm, longest)
        momentum = 1 - jnp.sqrt(heat) * (1 - self.momentum)
        move = momentum * move - length * direction
        progress = jnp.array([value, rises], jnp.float32)
        return state.advance(value, gradient, move, (move, metric, progress))

    def _share_of_longest_step(self, heat: Array, iterations: Array) -> Array:
        return heat

    def _first_metric(self, point: Array) -> Array:
        return jnp.ones_like(point)

    def _rescale(self, power: Array, gradient: Array) -> tuple[Array, Array, Array]:
        """Updates the metric with a gradient, and applies the metric to that gradient.

        Args:
            power: The metric, which here is the mean squares v [Z].
            gradient: The gradient [Z].

        Returns:
            The next metric, the norm by which the loss is divided, and the direction [Z] uphill.
        """
        norm = jnp.linalg.norm(gradient)
        unit = gradient / norm
        power += self.forgetting * (unit.size * unit**2 - power)
        return power, norm, unit / jnp.sqrt(power + 1e-6)


class SpaceDilation(Polyak):
    """A `Polyak` solver that learns a full metric, for fits that are badly conditioned.

    A direction in which gradients keep pointing, back and forth, has high curvature and needs short
    steps. So each iteration shrinks the coordinates along the latest gradient. This is Shor's
    subgradient method with space dilation (1970).

    The coordinates are the columns of a matrix B [Z, Z], which starts as the identity and keeps a
    determinant of 1. With the gradient g, each iteration first computes:

        e = B^T g / |B^T g|
        B <- contraction^(-1/Z) * B (I - (1 - contraction) * e e^T)

    It then steps as `Polyak` does, with |B^T g| in place of |g| and B e in place of u / sqrt(v).
    Above 8,192 dimensions B would be too large, and the solver is exactly `Polyak`.

    Attributes:
        contraction: The factor, between 0 and 1, by which the gradient's direction shrinks beside
            all others. A smaller factor adapts faster. The other fields are those of `Polyak`, of
            which `forgetting` matters only above 8,192 dimensions.
    """

    contraction: float = 0.5

    def _first_metric(self, point: Array) -> Array:
        if len(point) > _LARGEST_DILATED_DIM:
            return super()._first_metric(point)
        return jnp.eye(len(point), dtype=point.dtype)

    def _rescale(self, basis: Array, gradient: Array) -> tuple[Array, Array, Array]:
        if basis.ndim == 1:  # the vector is too large for a full matrix
            return super()._rescale(basis, gradient)
        transformed = gradient @ basis
        # All directions grow by this factor, which keeps the determinant at 1.
        growth = self.contraction ** (-1 / len(basis))
        norm = jnp.linalg.norm(transformed)
        along = basis @ (transformed / norm)
        basis = growth * (basis - (1 - self.contraction) * jnp.outer(along, transformed / norm))
        # Both results are those of the new basis, in which this direction has shrunk.
        return basis, growth * self.contraction * norm, growth * self.contraction * along


class LimitedMemoryDilation(Polyak):
    """`SpaceDilation` with a memory of the last 64 gradients, in place of a full matrix.

    It is to `SpaceDilation` as L-BFGS is to BFGS. A step costs little more than one of `Polyak`,
    whatever the size of the vector.

    The metric is H = I - W^T W, where the rows of W [64, Z] start as zeros. H plays the part of
    B B^T in `SpaceDilation`, which is the H-form of Shor's method (Shor 1985, "Minimization methods
    for non-differentiable functions"). With the gradient g, each iteration first computes
    h = H g, and puts sqrt((1 - contraction^2) / g^T h) h in place of the oldest row of W. Dropping
    a row only adds to H, so H stays positive definite.

    It then steps as `Polyak` does, with d = h / |h| in place of u / sqrt(v), and g^T d in place of
    |g|. The metric so turns a step without shortening it, and a distant goal is still reached.

    The bound on a step's length anneals at first, and then recovers for a while. After n iterations
    it is

        longest_step * max(heat, min(n, 40) / 60 * min(1, 120 / n)^2)

    A long text is harmed only by long steps at its start. But where z hardly moves one token's
    logits, as at the first position of some models, a fit needs many long steps, and must then
    settle.

    Attributes:
        contraction: The factor, between 0 and 1, by which the gradient's direction shrinks. The
            other fields are those of `Polyak`, of which `forgetting` has no effect.
    """

    contraction: float = 0.6

    def _share_of_longest_step(self, heat: Array, iterations: Array) -> Array:
        rising = jnp.minimum(iterations, 40) / 60
        falling = (120 / jnp.maximum(iterations, 120)) ** 2
        return jnp.maximum(heat, rising * falling)

    def _first_metric(self, point: Array) -> Array:
        return jnp.zeros((_REMEMBERED_GRADIENTS, len(point)), point.dtype)

    def _rescale(self, rows: Array, gradient: Array) -> tuple[Array, Array, Array]:
        unit = gradient / jnp.linalg.norm(gradient)
        # Sums of products stay in float32 where a matrix product would follow the plan's precision.
        transformed = unit - (rows * (rows * unit).sum(axis=1, keepdims=True)).sum(axis=0)
        squared_scale = (unit * transformed).sum()
        can_shrink = squared_scale > _LEAST_SQUARED_SCALE
        weight = jnp.where(can_shrink, jnp.sqrt((1 - self.contraction**2) / squared_scale), 0)
        direction = transformed / jnp.linalg.norm(transformed)
        rows = jnp.concatenate([rows[1:], weight * transformed[None]])
        return rows, (gradient * direction).sum(), direction
