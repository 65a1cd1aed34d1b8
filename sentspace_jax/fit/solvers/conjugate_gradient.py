"""Nonlinear conjugate gradients from jaxopt, run one evaluation at a time.

The line searches of jaxopt loop inside its `update`. Under `vmap` every row would wait there for
the slowest, and each trial would cost several evaluations. So the line search of `line_search.py`
runs outside jaxopt, which is given the accepted step and computes only the next direction.
"""

import functools
import warnings
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct

from sentspace_jax.base import Array, SolverState
from sentspace_jax.fit.solvers import line_search
from sentspace_jax.jax_utils.trees import choose
from sentspace_jax.status import Status

# An iteration has one line search along its own direction, and at most one along the gradient.
_MOST_EVALUATIONS = 2 * line_search.MOST_TRIALS
_ZERO = np.int32(0)


class _Memory(NamedTuple):
    """What `ConjugateGradient` carries from one evaluation to the next.

    Attributes:
        anchor: The last accepted point [Z], from which the line search runs.
        cg: The state of jaxopt at the anchor, with its loss, its gradient and the direction.
        search: The line search that is under way.
        started: Whether the starting point has been evaluated.
        steepest: Whether the line search follows the plain negative gradient.
        iteration: The solver's count of iterations before the last evaluation.
        evaluations: The evaluations that were made at that count.
    """

    anchor: Array
    cg: Any
    search: line_search.LineSearch
    started: Array
    steepest: Array
    iteration: Array | np.int32 = _ZERO
    evaluations: Array | np.int32 = _ZERO


class ConjugateGradient(struct.PyTreeNode):
    """A solver that runs Polak-Ribière conjugate gradients, as SciPy's `fmin_cg` does.

    A strong-Wolfe line search finds a step along the direction d [Z]. With the gradient g at the
    new point and g_before at the last one, the next direction is:

        beta = max(0, g . (g - g_before) / |g_before|^2)
        d <- beta * d - g

    See Nocedal and Wright, "Numerical Optimization", Eq. 5.44 and 5.45. If d does not lead
    downhill, or its line search fails, the solver searches along -g instead. If that search fails
    too, the solver stops with the status `LINE_SEARCH_FAILED`.

    An iteration is an accepted step, and may take several evaluations. The line search compares
    losses, so this solver declares `needs_exact_loss`.

    Attributes:
        tolerance: The solver has converged once no entry of the gradient is larger than this in
            magnitude.
    """

    tolerance: float = 1e-5

    needs_exact_loss = True

    def init(self, point: Array) -> SolverState:
        """Returns the state of a solver that starts at `point` [Z]."""
        zero = jnp.zeros((), point.dtype)
        cg = _jaxopt_cg().init_state(point, zero, jnp.zeros_like(point))
        search = line_search.begin(zero, zero, zero)
        return SolverState.at(point, _Memory(point, cg, search, jnp.bool_(False), jnp.bool_(True)))

    def step(self, state: SolverState, value: Array, gradient: Array) -> SolverState:
        """Takes the loss and its gradient [Z] at `state.point`, and returns the next state."""
        memory: _Memory = state.memory
        slope = gradient @ memory.cg.descent_direction
        search, accepted = line_search.observe(memory.search, value, slope)
        accepted &= memory.started

        # The memory if this point is accepted. At the first evaluation jaxopt's direction is still
        # zero, so its update gives steepest descent.
        cg = _update(memory.cg, state.point, value, gradient)
        steepest = ~memory.started | ~(gradient @ cg.descent_direction < 0)
        decrease = jnp.where(memory.started, memory.cg.value - value, jnp.inf)
        moved = _search_from(state.point, cg, steepest, decrease)

        # The memory otherwise. The line search goes on, or if it has failed, starts again from the
        # anchor along the plain gradient.
        retried = _search_from(memory.anchor, memory.cg, jnp.bool_(True), jnp.inf)
        continued = choose(search.failed, retried, memory._replace(search=search))

        # XLA may compute `accepted` twice with different rounding. Where losses tie, one copy can
        # restart the line search while the other counts no iteration. This count rests on stored
        # integers alone, so it ends such a cycle.
        evaluations = 1 + jnp.where(state.iterations == memory.iteration, memory.evaluations, 0)
        is_stuck = evaluations > _MOST_EVALUATIONS + 1

        arrived = accepted | ~memory.started
        finite = jnp.isfinite(value) & jnp.isfinite(gradient).all()
        status = jnp.select(
            [
                arrived & ~finite,
                arrived & (jnp.abs(gradient).max() <= self.tolerance),
                (~arrived & search.failed & memory.steepest) | is_stuck,
            ],
            [Status.NOT_FINITE.code, Status.CONVERGED.code, Status.LINE_SEARCH_FAILED.code],
            Status.RUNNING.code,
        )
        memory = choose(arrived, moved, continued)
        memory = memory._replace(iteration=state.iterations, evaluations=evaluations)
        point = memory.anchor + memory.search.step * memory.cg.descent_direction
        return SolverState(point, state.iterations + accepted, status.astype(jnp.int32), memory)


def _update(cg: Any, point: Array, value: Array, gradient: Array) -> Any:
    """Returns jaxopt's state at a newly accepted point, with the next direction.

    jaxopt raises the denominator of beta to at least 1e-6, which would turn the method into
    steepest descent wherever gradients are small. So the gradients are passed in units of the last
    gradient's largest entry, which leaves the true beta unchanged.
    """
    largest = jnp.abs(cg.grad).max()
    unit = jnp.where(largest > 0, largest, 1)
    scaled = cg._replace(grad=cg.grad / unit, descent_direction=cg.descent_direction / unit)
    cg = _jaxopt_cg().update(point, scaled, value, gradient / unit).state
    return cg._replace(grad=gradient, descent_direction=unit * cg.descent_direction)


def _search_from(point: Array, cg: Any, steepest: Array, decrease: Array | float) -> _Memory:
    """Begins a line search whose first trial aims to repeat the last decrease, as in SciPy.

    Args:
        point: The point [Z] from which to search.
        cg: The state of jaxopt at that point.
        steepest: Whether to follow the negative gradient instead of the conjugate direction.
        decrease: How much the last iteration lowered the loss. If it is infinite, the first trial
            moves a distance of 1.
    """
    direction = jnp.where(steepest, -cg.grad, cg.descent_direction)
    slope = cg.grad @ direction
    # A quadratic with this slope falls by `decrease` at 2 * decrease / -slope (Nocedal and Wright,
    # Eq. 3.60). SciPy adds 1%.
    repeat = 2.02 * decrease / -slope
    unit = 1 / jnp.linalg.norm(direction)
    first_step = jnp.where((repeat > 0) & (repeat < jnp.inf), jnp.minimum(repeat, 10 * unit), unit)
    search = line_search.begin(cg.value, slope, first_step)
    return _Memory(
        point, cg._replace(descent_direction=direction), search, jnp.bool_(True), steepest
    )


class _AcceptedStep(NamedTuple):
    """The fields that `NonlinearCG.update` reads from a finished line search."""

    params: Array
    value: Array
    grad: Array
    aux: None = None
    iter_num: int = 1
    num_fun_eval: int = 1
    num_grad_eval: int = 1


@functools.cache
def _jaxopt_cg() -> Any:
    """Makes a `NonlinearCG` that is given each value and gradient, and evaluates nothing itself."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # jaxopt announces it is unmaintained
        import jaxopt

    def evaluated(point: Array, value: Array, gradient: Array) -> tuple[Array, Array]:
        return value, gradient

    class AlreadySearched(jaxopt.BacktrackingLineSearch):
        def run(self, step: Array, point: Array, *arguments: Any) -> tuple[Array, _AcceptedStep]:
            *_, (value, gradient), _ = arguments
            return step, _AcceptedStep(point, value, gradient)

    return jaxopt.NonlinearCG(
        fun=evaluated,
        value_and_grad=True,
        method="polak-ribiere",
        linesearch=AlreadySearched(evaluated, value_and_grad=True),
        implicit_diff=False,
        jit=False,
    )
