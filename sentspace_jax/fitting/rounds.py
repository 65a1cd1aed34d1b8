"""A round: the few solver steps that a sentence takes on the device between two host visits."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from sentspace_jax.base import (
    Array,
    Injection,
    Model,
    Objective,
    PyTree,
    Solver,
    SolverState,
    Tokens,
    is_costly,
)
from sentspace_jax.conditioning import full_precision
from sentspace_jax.fitting.evaluation import Evaluation, Shortlist, choose_shortlist, evaluate
from sentspace_jax.fitting.preconditioner import Preconditioner
from sentspace_jax.status import Status
from sentspace_jax.trees import choose


class Problem(struct.PyTreeNode):
    """What all sentences of a job share."""

    network: Model
    injection: Injection
    preconditioner: Preconditioner | None
    objective: Objective
    solver: Solver
    steps: int
    safe_margin: float  # from which a vector is put to the decoder; infinite for no early stop
    round_length: int = struct.field(pytree_node=False)
    shortlist_size: int = struct.field(pytree_node=False)  # 0 for the whole vocabulary
    handicap: float = struct.field(pytree_node=False, default=0.0)  # the step; 0 for none
    most_evaluations: int = np.iinfo(np.int32).max


class Fit(NamedTuple):
    """One sentence's state. The solver moves a point u, and z = start + preconditioner(u)."""

    start: Array  # [Z]
    solver: SolverState
    shortlist: Array  # [M]
    handicaps: Array | None  # [V]
    z: Array  # [Z]: the candidate, or else the best vector evaluated exactly
    evaluation: Evaluation  # of `z`
    evaluations: Array
    renewals: Array  # those of them that read out the whole vocabulary
    check_below: Array  # the loss under which another try at decoding is worth its cost
    candidate: Array  # `z` awaits the decoder
    status: Array  # a `Status.code`


class _Reading(NamedTuple):
    """What one evaluation finds."""

    cotangent: Array  # [T, F]: the gradient of `guide.loss` with respect to the features
    guide: Evaluation  # with the handicaps: what the solver sees
    plain: Evaluation  # without them: what is reported
    shortlist: Any  # its ids


def new_fit(problem: Problem, start: Array) -> Fit:
    """The state before the first round."""
    bias = problem.network.readout.bias
    return Fit(
        start=start,
        solver=problem.solver.init(jnp.zeros_like(start)),
        shortlist=jax.lax.top_k(bias, problem.shortlist_size)[1],
        handicaps=jnp.zeros_like(bias) if problem.handicap else None,
        z=start,
        evaluation=Evaluation(jnp.float32(jnp.nan), jnp.float32(jnp.nan)),
        evaluations=jnp.int32(0),
        renewals=jnp.int32(0),
        check_below=jnp.float32(jnp.inf),
        candidate=jnp.bool_(False),
        status=jnp.int32(Status.RUNNING.code),
    )


@full_precision
def run_round(problem: Problem, row: tuple[Fit, Tokens, PyTree | None]) -> Fit:
    """Advances one sentence by some evaluations, or until it is a candidate or done.

    With a shortlist, few evaluations are exact, reading out the whole vocabulary. Those renew the
    shortlist, and they alone can change `z`, `evaluation`, `candidate` or `status`.

    A round has `round_length` evaluations, and the last is exact. For a costly model it has one,
    which is exact only for the sentences that need it, and the row brings what was precomputed.
    """
    fit, tokens, precomputed = row
    network, readout = problem.network, problem.network.readout
    if precomputed is None:
        precomputed = network.precompute(tokens.inputs)
    shortlist = Shortlist.of(readout, fit.shortlist) if problem.shortlist_size else None

    def features_at(point: Array, start: Array) -> tuple[Array, Array]:
        z = start + (problem.preconditioner(point) if problem.preconditioner else point)
        return network.features(precomputed, problem.injection(z)), z

    def read(fit: Fit, features: Array, last: Array) -> tuple[_Reading, Array]:
        given = features, tokens, fit.handicaps
        if shortlist is None:
            return _read(problem, *given, None)._replace(shortlist=fit.shortlist), jnp.bool_(True)
        if is_costly(network):
            return _read_as_needed(problem, fit, features, tokens, shortlist)
        exactly, roughly = (
            lambda: _renew(problem, *given),
            lambda: _read(problem, *given, shortlist),
        )
        return jax.lax.cond(last, exactly, roughly), last

    def advance(carry: tuple[Fit, Array], last: Array) -> tuple[tuple[Fit, Array], None]:
        current, waiting = carry
        features, pullback, z = jax.vjp(
            lambda point: features_at(point, current.start), current.solver.point, has_aux=True
        )
        reading, exact = read(fit, features, last)
        gradient = pullback(reading.cotangent)[0]
        stepped = problem.solver.step(current.solver, reading.guide.loss, gradient)
        observed, now_waiting = _observe(problem, current, z, reading, stepped, exact)
        active = (current.status == Status.RUNNING.code) & ~current.candidate & (exact | ~waiting)
        return choose(active, (observed, now_waiting), carry), None

    fit = fit._replace(status=jnp.where(tokens.length == 0, Status.EMPTY.code, fit.status))
    length = 1 if is_costly(network) else problem.round_length
    return jax.lax.scan(advance, (fit, jnp.bool_(False)), jnp.arange(length) == length - 1)[0][0]


def _read(
    problem: Problem,
    features: Array,
    tokens: Tokens,
    handicaps: Array | None,
    rows: Shortlist | None,
) -> _Reading:
    readout = problem.network.readout

    def loss(features: Array) -> tuple[Array, Evaluation]:
        guide = evaluate(problem.objective, readout, features, tokens, rows, handicaps)
        return guide.loss, guide

    cotangent, guide = jax.grad(loss, has_aux=True)(features)
    plain = evaluate(problem.objective, readout, features, tokens, rows)
    return _Reading(cotangent, guide, plain, rows and rows.ids)


def _renew(problem: Problem, features: Array, tokens: Tokens, handicaps: Array | None) -> _Reading:
    readout, size = problem.network.readout, problem.shortlist_size
    lasting = is_costly(problem.network)
    ids = choose_shortlist(readout, features, tokens, size, handicaps, with_targets=lasting)
    # The compiler computes the full readout once for both.
    plain = evaluate(problem.objective, readout, features, tokens)
    reading = _read(problem, features, tokens, handicaps, Shortlist.of(readout, ids))
    return reading._replace(plain=plain)


def _read_as_needed(
    problem: Problem, fit: Fit, features: Array, tokens: Tokens, shortlist: Shortlist
) -> tuple[_Reading, Array]:
    """Exact at the start, every `round_length` evaluations, and wherever the fit could end."""
    rough = _read(problem, features, tokens, fit.handicaps, shortlist)
    due = (fit.evaluations % problem.round_length == 0) | ~_within_limits(problem, fit)
    exact = (due | _promising(problem, fit, rough, jnp.bool_(False))) & (tokens.length > 0)
    return _renew_if(exact, rough, problem, features, tokens, fit.handicaps), exact


# One row at a time: under a plain vmap, every row would pay for the full readout.
@jax.custom_batching.sequential_vmap
def _renew_if(exact: Array, rough: _Reading, *given: Any) -> _Reading:
    return jax.lax.cond(exact, lambda: _renew(*given), lambda: rough)


def _promising(problem: Problem, fit: Fit, reading: _Reading, exact: Array) -> Array:
    # A shortlist understates the loss, so holding it against `check_below` raises false alarms.
    # They would stall a long round, and cost a costly model only a readout.
    trusted = exact | is_costly(problem.network)
    low_enough = jnp.where(
        trusted, reading.plain.loss < fit.check_below, fit.check_below == jnp.inf
    )
    margin = jnp.minimum(reading.plain.margin, reading.guide.margin)
    return (margin >= problem.safe_margin) & low_enough


def _within_limits(problem: Problem, fit: Fit) -> Array:
    steps_left = fit.solver.iterations < problem.steps
    return steps_left & (fit.evaluations + 1 < problem.most_evaluations)


def _observe(
    problem: Problem, fit: Fit, z: Array, reading: _Reading, stepped: SolverState, exact: Array
) -> tuple[Fit, Array]:
    """Records an evaluation. Also says whether the point must wait for an exact one."""
    evaluation, promising = reading.plain, _promising(problem, fit, reading, exact)
    status = jnp.where(_within_limits(problem, fit), stepped.status, Status.STEP_LIMIT.code)
    stays = promising | (status != Status.RUNNING.code)
    improves = (evaluation.loss < fit.evaluation.loss) | ~jnp.isfinite(fit.evaluation.loss)
    z, evaluation = choose(exact & (promising | improves), (z, evaluation), (fit.z, fit.evaluation))
    fit = fit._replace(
        solver=choose(stays, fit.solver, stepped),
        shortlist=reading.shortlist,
        z=z,
        evaluation=evaluation,
        evaluations=fit.evaluations + 1,
        renewals=fit.renewals + exact,
        candidate=exact & promising,
        status=jnp.where(exact, status, fit.status),
    )
    return fit, stays
