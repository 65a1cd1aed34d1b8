"""Gradient solvers without a line search: an iteration is one evaluation."""

import jax.numpy as jnp
import optax
from flax import struct

from sentspace_jax.base import Array, PyTree, SolverState
from sentspace_jax.status import Status


class Polyak(struct.PyTreeNode):
    """Momentum with Polyak's step size, which needs no rate because the least loss is zero.

    Attributes:
      share: of the step that would bring a linear loss to zero.
      longest_step: a bound on the step's length, before momentum.
      momentum: the share of the last move that is repeated.
      forgetting: how fast each coordinate's scale follows its recent gradients.
      boldness: at 1 the first steps are four times as long, with half the momentum. It halves
        whenever the loss falls by less than a quarter, so only an easy fit stays bold.
    """

    share: float = 0.5
    longest_step: float = 3.0
    momentum: float = 0.8
    forgetting: float = 0.1
    boldness: float = 0.0

    def init(self, point: Array) -> SolverState:
        pace = jnp.float32(self.boldness), jnp.float32(jnp.inf)
        return SolverState.at(point, (jnp.zeros_like(point), jnp.ones_like(point), *pace))

    def step(self, state: SolverState, value: Array, gradient: Array) -> SolverState:
        move, power, boldness, last_value = state.memory
        boldness = jnp.where(value < 0.75 * last_value, boldness, boldness / 2)
        norm = jnp.linalg.norm(gradient)
        unit = gradient / norm
        power += self.forgetting * (unit.size * unit**2 - power)
        length = (1 + 3 * boldness) * jnp.minimum(self.share * value / norm, self.longest_step)
        move = (1 - boldness / 2) * self.momentum * move - length * unit / jnp.sqrt(power + 1e-6)
        return _moved(state, value, gradient, move, (move, power, boldness, value))


class Adam(struct.PyTreeNode):
    """optax's Adam, as later papers use it."""

    learning_rate: float = 0.1
    b1: float = 0.9
    b2: float = 0.999
    weight_decay: float = 0.0  # as in AdamW, towards the start

    def init(self, point: Array) -> SolverState:
        return SolverState.at(point, self._optimizer().init(point))

    def step(self, state: SolverState, value: Array, gradient: Array) -> SolverState:
        update = self._optimizer().update(gradient, state.memory, state.point)
        return _moved(state, value, gradient, *update)

    def _optimizer(self) -> optax.GradientTransformation:
        return optax.adamw(self.learning_rate, self.b1, self.b2, weight_decay=self.weight_decay)


def _moved(
    state: SolverState, value: Array, gradient: Array, move: Array, memory: PyTree
) -> SolverState:
    norm = jnp.linalg.norm(gradient)
    status = jnp.select(
        [~jnp.isfinite(value + norm), norm == 0],
        [Status.NOT_FINITE.code, Status.CONVERGED.code],
        Status.RUNNING.code,
    ).astype(jnp.int32)
    point = jnp.where(status == Status.RUNNING.code, state.point + move, state.point)
    return SolverState(point, state.iterations + 1, status, memory)
