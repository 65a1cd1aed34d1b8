import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize

from sentspace_jax import InputError, Status
from sentspace_jax.fit.solvers.conjugate_gradient import ConjugateGradient
from sentspace_jax.fit.solvers.optax_adapter import Adam, OptaxSolver
from sentspace_jax.fit.solvers.polyak import LimitedMemoryDilation, Polyak, SpaceDilation
from sentspace_jax.jax_utils.trees import choose

CG = ConjugateGradient()


@functools.partial(jax.jit, static_argnames=("function", "budget"))
def minimize(solver, function, start, *arguments, budget=300):
    """Returns the lowest point seen, the status, and the value of every evaluation."""

    def advance(state, _):
        value, gradient = jax.value_and_grad(function)(state.point, *arguments)
        running = state.status == Status.RUNNING.code
        stepped = choose(running, solver.step(state, value, gradient), state)
        return stepped, (state.point, jnp.where(running, value, jnp.inf))

    state, (points, values) = jax.lax.scan(advance, solver.init(start), length=budget)
    return points[jnp.nanargmin(values)], state.status, values


def test_cg_backs_away_from_nan():
    run = jax.vmap(lambda start: minimize(CG, lambda z: (100 * z - jnp.log(z)).sum(), start))
    points, _, values = run(jnp.array([[1.0], [0.5]]))
    assert np.isnan(values).any()
    np.testing.assert_allclose(points, 0.01, rtol=1e-2)


@pytest.mark.parametrize(
    "solver", [CG, Polyak(), Polyak(annealing=0.3), Adam()], ids=lambda s: type(s).__name__
)
def test_rows_of_very_different_scales_all_converge(solver):
    def bowl(z, scale):
        return scale * ((z - 1) ** 2).sum()

    points, status, _ = jax.vmap(lambda scale: minimize(solver, bowl, jnp.array([-2.3]), scale))(
        jnp.array([0.01, 1, 1e7])
    )
    np.testing.assert_allclose(points, 1, atol=1e-3)
    if solver is CG:
        assert status.tolist() == [Status.CONVERGED.code] * 3


def test_cg_ends_even_if_its_line_search_is_restarted_for_ever():
    @jax.jit
    def step(state):
        state = CG.step(state, jnp.float32(1), jnp.ones(2))  # No step lowers this loss.
        search = state.memory.search._replace(trials=jnp.int32(0))
        return state._replace(memory=state.memory._replace(search=search))

    state = CG.init(jnp.zeros(2))
    statuses = []
    for _ in range(62):
        state = step(state)
        statuses.append(Status.from_code(state.status))
    assert statuses == ["running"] * 61 + ["line_search_failed"]


def test_annealing_settles_where_the_least_loss_is_not_zero():
    def raised(z):
        return 1 + jnp.abs(z - 1).sum()

    plain, annealed = (
        minimize(Polyak(momentum=0.0, annealing=one), raised, jnp.zeros(8))[2][-20:].mean() - 1
        for one in (0, 1)
    )
    assert annealed < plain / 2


@pytest.mark.parametrize("solver", [SpaceDilation(), LimitedMemoryDilation()])
def test_space_dilation_follows_a_narrow_valley_that_no_diagonal_fits(solver):
    turn = np.linalg.qr(np.random.RandomState(0).standard_normal((20, 20)))[0]

    def valley(z):
        return ((np.geomspace(1, 1e3, 20) * (turn @ (z - 1))) ** 2).sum()

    plain, dilated = (minimize(one, valley, jnp.zeros(20))[2].min() for one in (Polyak(), solver))
    assert dilated < plain / 100


def test_limited_memory_takes_the_steps_of_the_full_matrix_until_it_forgets():
    gradients = np.random.RandomState(0).standard_normal((66, 200)).astype(np.float32) + 0.2

    def moves(kind):
        solver = kind(momentum=0.0, longest_step=1e9, contraction=0.6)

        def step(state, gradient):
            state = solver.step(state, 1.0, gradient)
            return state, state.memory[0]

        return jax.lax.scan(step, solver.init(jnp.zeros(200)), gradients)[1]

    with jax.default_matmul_precision("highest"):
        errors = np.abs(moves(LimitedMemoryDilation) - moves(SpaceDilation)).max(axis=1)
    assert errors[:65].max() < 1e-6 < errors[65]


def test_limited_memory_keeps_its_stride_towards_a_distant_goal():
    solver = LimitedMemoryDilation(momentum=0.0, longest_step=2.0)
    gradient = jnp.arange(1.0, 9.0) / np.linalg.norm(np.arange(1.0, 9.0))

    def step(state, _):
        state = solver.step(state, 1e6, gradient)
        return state, -state.memory[0] @ gradient

    strides = jax.lax.scan(step, solver.init(jnp.zeros(8)), length=200)[1]
    assert strides.min() > 0 and np.median(strides) == pytest.approx(2, rel=0.05)


def test_limited_memory_regains_long_steps_after_annealing():
    def last_stride(solver):
        def step(state, gradient):
            state = solver.step(state, 1e6, gradient)
            return state, jnp.linalg.norm(state.memory[0])

        return jax.lax.scan(step, solver.init(jnp.zeros(50)), jnp.eye(50))[1][-1]

    settings = {"momentum": 0.0, "longest_step": 3.0, "annealing": 10.0, "forgetting": 0.0}
    assert last_stride(Polyak(**settings)) < 0.2
    assert last_stride(LimitedMemoryDilation(**settings)) > 2


def test_space_dilation_is_polyak_in_many_dimensions_and_a_restart_keeps_its_metric():
    def two_steps(solver, size):
        state = solver.init(jnp.zeros(size))
        for value in 1.0, 2.0:
            state = solver.step(state, value, jnp.arange(size) + value)
        return state

    np.testing.assert_array_equal(
        *(two_steps(one, 8193).point for one in (Polyak(), SpaceDilation()))
    )
    solver = SpaceDilation(annealing=1.0)
    before = two_steps(solver, 3)
    after = solver.restart(before)
    assert np.linalg.det(after.memory[1]) == pytest.approx(1, abs=1e-4)
    np.testing.assert_array_equal(after.memory[1], before.memory[1])
    assert (after.point == before.point).all() and after.iterations == 0 < before.iterations


@pytest.mark.parametrize(
    ("solver", "on_a_slope"),
    [(CG, Status.LINE_SEARCH_FAILED), (Adam(), Status.RUNNING), (Polyak(), Status.RUNNING)],
)
def test_each_bad_row_has_its_own_status_and_spares_its_neighbour(solver, on_a_slope):
    def mixture(z, weights):
        return weights @ jnp.array([((z - 1) ** 2).sum(), 1e4 + z.sum(), 1])

    run = jax.vmap(lambda weights: minimize(solver, mixture, jnp.zeros(2), weights))
    healthy, flat, sloped, broken = [1, 0, 0], [0, 0, 1], [0, 1, 0], [jnp.nan, 0, 0]
    points, status, _ = run(jnp.array([healthy, flat, sloped, broken]))
    assert list(map(Status.from_code, status[1:])) == [
        Status.CONVERGED,
        on_a_slope,
        Status.NOT_FINITE,
    ]
    np.testing.assert_array_equal(points[0], run(jnp.array([healthy] * 4, float))[0][0])


def test_cg_fails_when_the_gradient_points_uphill():
    def misleading(z):
        return (2 * jax.lax.stop_gradient(z**2) - z**2).sum()

    point, status, _ = minimize(CG, misleading, jnp.ones(2))
    assert status == Status.LINE_SEARCH_FAILED.code
    np.testing.assert_array_equal(point, 1)


def test_cg_needs_about_as_many_evaluations_as_scipys():
    curvatures = np.logspace(0, 3, 50, dtype=np.float32)

    def valley(z):
        return (curvatures * z**2).sum()

    theirs = []

    def counted(z):
        theirs.append(valley(z))
        return theirs[-1], 2 * curvatures * z

    scipy.optimize.minimize(counted, np.ones(50), jac=True, method="CG")
    ours = minimize(CG, valley, jnp.ones(50), budget=1000)[2]
    needed = [np.flatnonzero(np.array(values) < 1e-4)[0] for values in (ours, theirs)]
    assert needed[0] < 1.3 * needed[1]


def test_cg_solves_rosenbrock():
    point, _, _ = minimize(
        CG, lambda z: 100 * (z[1] - z[0] ** 2) ** 2 + (1 - z[0]) ** 2, jnp.array([-1.2, 1.0])
    )
    np.testing.assert_allclose(point, 1, atol=1e-2)


def test_cg_is_as_quick_on_small_gradients_which_jaxopt_clamps():
    curvatures = np.logspace(0, 3, 50, dtype=np.float32)

    def valley(z, scale):
        return scale * (curvatures * z**2).sum()

    def evaluations(scale):
        values = minimize(ConjugateGradient(0.0), valley, jnp.ones(50), scale, budget=1000)[2]
        return np.flatnonzero(values < 1e-4 * scale)[0]

    assert evaluations(2.0**-20) == pytest.approx(evaluations(1.0), rel=0.1)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.adamw(0.1),
        optax.chain(optax.clip_by_global_norm(1), optax.sgd(optax.linear_schedule(0.1, 0, 9))),
        optax.polyak_sgd(),
        optax.lbfgs(0.1, linesearch=None),
    ],
    ids=["adamw", "a chain with a schedule", "one that takes the loss", "lbfgs"],
)
def test_an_optax_optimiser_takes_the_steps_that_it_takes_alone(optimizer):
    def bowl(z):
        return ((z - jnp.array([1.0, -2.0])) ** 2).sum()

    def alone(carry, _):
        point, state = carry
        value, gradient = jax.value_and_grad(bowl)(point)
        update = optax.with_extra_args_support(optimizer).update
        move, state = update(gradient, state, point, value=value)
        return (point + move, state), value

    expected = jax.lax.scan(alone, (jnp.zeros(2), optimizer.init(jnp.zeros(2))), length=6)[1]
    values = minimize(OptaxSolver(optimizer), bowl, jnp.zeros(2), budget=6)[2]
    np.testing.assert_allclose(values, expected, rtol=1e-5)
    assert values[-1] < values[0]


def test_an_optax_line_search_is_refused_with_the_way_out():
    solver = OptaxSolver(optax.lbfgs())
    with pytest.raises(InputError, match="linesearch=None"):
        jax.eval_shape(lambda z: solver.step(solver.init(z), z[0], z), jnp.ones(2))
