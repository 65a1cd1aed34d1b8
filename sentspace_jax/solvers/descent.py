"""What solvers without a line search share: an iteration is one evaluation."""

import jax.numpy as jnp

from sentspace_jax.base import Array, PyTree, SolverState
from sentspace_jax.status import Status


def take_step(
    state: SolverState, value: Array, gradient: Array, move: Array, memory: PyTree
) -> SolverState:
    """Adds `move` to the point, unless the evaluation shows that the solver can do no more."""
    norm = jnp.linalg.norm(gradient)
    status = jnp.select(
        [~jnp.isfinite(value + norm), norm == 0],
        [Status.NOT_FINITE.code, Status.CONVERGED.code],
        Status.RUNNING.code,
    ).astype(jnp.int32)
    point = jnp.where(status == Status.RUNNING.code, state.point + move, state.point)
    return SolverState(point, state.iterations + 1, status, memory)
