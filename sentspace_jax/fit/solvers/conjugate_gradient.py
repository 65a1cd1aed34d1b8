"""jaxopt's nonlinear conjugate gradients, run one evaluation at a time.

jaxopt's own line searches loop inside `update`, where under `vmap` every row waits for the
slowest and each trial costs several evaluations. Here the search runs outside, and jaxopt is
handed the step that it accepted.
"""

import functools
import warnings
from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import struct

from sentspace_jax.base import Array, SolverState
from sentspace_jax.fit.solvers import line_search
from sentspace_jax.jax_utils.trees import choose
from sentspace_jax.status import Status


class _Memory(NamedTuple):
    anchor: Array  # [Z]: the last accepted point
    cg: Any  # jaxopt's state there
    search: line_search.LineSearch
    started: Array
    steepest: Array  # the search under way follows the plain gradient


class ConjugateGradient(struct.PyTreeNode):
    """Polak-Ribière CG with a strong-Wolfe search, as in SciPy. An iteration is an accepted step.

        beta = max(0, g . (g - g_before) / |g_before|^2)
        d <- beta d - g

    See Nocedal and Wright, "Numerical Optimization", Eq. 5.44 and 5.45.

    Attributes:
      tolerance: it has converged once no entry of the gradient is larger than this.
    """

    tolerance: float = 1e-5

    needs_exact_loss = True

    def init(self, point: Array) -> SolverState:
        zero = jnp.zeros((), point.dtype)
        cg = _jaxopt_cg().init_state(point, zero, jnp.zeros_like(point))
        search = line_search.begin(zero, zero, zero)
        return SolverState.at(point, _Memory(point, cg, search, jnp.bool_(False), jnp.bool_(True)))

    def step(self, state: SolverState, value: Array, gradient: Array) -> SolverState:
        memory: _Memory = state.memory
        slope = gradient @ memory.cg.descent_direction
        search, accepted = line_search.observe(memory.search, value, slope)
        accepted &= memory.started

        # Before the start jaxopt's direction is zero, so this gives steepest descent there.
        cg = _update(memory.cg, state.point, value, gradient)
        steepest = ~memory.started | ~(gradient @ cg.descent_direction < 0)
        decrease = jnp.where(memory.started, memory.cg.value - value, jnp.inf)
        moved = _search_from(state.point, cg, steepest, decrease)
        retried = _search_from(memory.anchor, memory.cg, jnp.bool_(True), jnp.inf)
        continued = choose(search.failed, retried, memory._replace(search=search))

        arrived = accepted | ~memory.started
        finite = jnp.isfinite(value) & jnp.isfinite(gradient).all()
        status = jnp.select(
            [
                arrived & ~finite,
                arrived & (jnp.abs(gradient).max() <= self.tolerance),
                ~arrived & search.failed & memory.steepest,
            ],
            [Status.NOT_FINITE.code, Status.CONVERGED.code, Status.LINE_SEARCH_FAILED.code],
            Status.RUNNING.code,
        )
        memory = choose(arrived, moved, continued)
        point = memory.anchor + memory.search.step * memory.cg.descent_direction
        return SolverState(point, state.iterations + accepted, status.astype(jnp.int32), memory)


def _update(cg: Any, point: Array, value: Array, gradient: Array) -> Any:
    """jaxopt's update, in units of the last gradient.

    jaxopt raises beta's denominator to 1e-6, which turns small gradients into steepest descent.
    """
    largest = jnp.abs(cg.grad).max()
    unit = jnp.where(largest > 0, largest, 1)
    scaled = cg._replace(grad=cg.grad / unit, descent_direction=cg.descent_direction / unit)
    cg = _jaxopt_cg().update(point, scaled, value, gradient / unit).state
    return cg._replace(grad=gradient, descent_direction=unit * cg.descent_direction)


def _search_from(point: Array, cg: Any, steepest: Array, decrease: Array | float) -> _Memory:
    """Begins a search, first trying the step that would repeat the last decrease, as SciPy does."""
    direction = jnp.where(steepest, -cg.grad, cg.descent_direction)
    slope = cg.grad @ direction
    repeat = 2.02 * decrease / -slope
    unit = 1 / jnp.linalg.norm(direction)
    first_step = jnp.where((repeat > 0) & (repeat < jnp.inf), jnp.minimum(repeat, 10 * unit), unit)
    search = line_search.begin(cg.value, slope, first_step)
    return _Memory(
        point, cg._replace(descent_direction=direction), search, jnp.bool_(True), steepest
    )


class _AcceptedStep(NamedTuple):
    """What `NonlinearCG.update` reads from a finished line search."""

    params: Array
    value: Array
    grad: Array
    aux: None = None
    iter_num: int = 1
    num_fun_eval: int = 1
    num_grad_eval: int = 1


@functools.cache
def _jaxopt_cg() -> Any:
    """A `NonlinearCG` whose `init_state` and `update` take the value and gradient as arguments."""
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
