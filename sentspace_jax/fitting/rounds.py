"""A round: the few solver steps that a sentence takes on the device between two host visits."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from sentspace_jax.base import Array, Injection, Model, Objective, Solver, SolverState, Tokens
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
    check_below: Array  # the loss under which another try at decoding is worth its cost
    candidate: Array  # `z` awaits the decoder
    status: Array  # a `Status.code`


class _Reading(NamedTuple):
    """What one evaluation finds."""

    cotangent: Array  # [T, F]: the gradient of `guide.loss` with respect to the features
    guide: Evaluation  # with the handicaps: what the solver sees
    plain: Evaluation  # without them: what is reported
    shortlist: Array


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
        check_below=jnp.float32(jnp.inf),
        candidate=jnp.bool_(False),
        status=jnp.int32(Status.RUNNING.code),
    )


@full_precision
def run_round(problem: Problem, row: tuple[Fit, Tokens]) -> Fit:
    """Advances one sentence by `round_length` evaluations, or until it is a candidate or done.

    With a shortlist, only the round's last evaluation reads out the whole vocabulary. That one
    renews the shortlist, and it alone can change `z`, `evaluation`, `candidate` or `status`.
    """
    fit, tokens = row
    network, readout = problem.network, problem.network.readout
    precomputed = network.precompute(tokens.inputs)
    shortlist = Shortlist.of(readout, fit.shortlist) if problem.shortlist_size else None

    def features_at(point: Array, start: Array) -> tuple[Array, Array]:
        z = start + (problem.preconditioner(point) if problem.preconditioner else point)
        return network.features(precomputed, problem.injection(z)), z

    def read(features: Array, rows: Shortlist | None) -> _Reading:
        def loss(features: Array) -> tuple[Array, Evaluation]:
            guide = evaluate(problem.objective, readout, features, tokens, rows, fit.handicaps)
            return guide.loss, guide

        cotangent, guide = jax.grad(loss, has_aux=True)(features)
        plain = evaluate(problem.objective, readout, features, tokens, rows)
        return _Reading(cotangent, guide, plain, rows.ids if rows else fit.shortlist)

    def renew(features: Array) -> _Reading:
        ids = choose_shortlist(readout, features, tokens, problem.shortlist_size, fit.handicaps)
        # The compiler computes the full readout once for both.
        plain = evaluate(problem.objective, readout, features, tokens)
        return read(features, Shortlist.of(readout, ids))._replace(plain=plain)

    def reuse(features: Array) -> _Reading:
        return read(features, shortlist)

    def advance(carry: tuple[Fit, Array], last: Array) -> tuple[tuple[Fit, Array], None]:
        fit, waiting = carry
        features, pullback, z = jax.vjp(
            lambda point: features_at(point, fit.start), fit.solver.point, has_aux=True
        )
        exact = last if shortlist else jnp.bool_(True)
        reading = jax.lax.cond(last, renew, reuse, features) if shortlist else reuse(features)
        stepped = problem.solver.step(fit.solver, reading.guide.loss, *pullback(reading.cotangent))
        observed, now_waiting = _observe(problem, fit, z, reading, stepped, exact)
        active = (fit.status == Status.RUNNING.code) & ~fit.candidate & (exact | ~waiting)
        return choose(active, (observed, now_waiting), carry), None

    fit = fit._replace(status=jnp.where(tokens.length == 0, Status.EMPTY.code, fit.status))
    is_last = jnp.arange(problem.round_length) == problem.round_length - 1
    return jax.lax.scan(advance, (fit, jnp.bool_(False)), is_last)[0][0]


def _observe(
    problem: Problem, fit: Fit, z: Array, reading: _Reading, stepped: SolverState, exact: Array
) -> tuple[Fit, Array]:
    """Records an evaluation. Also says whether the point must wait for an exact one."""
    evaluation = reading.plain
    # A shortlist understates the loss, so it cannot be held against `check_below`.
    low_enough = jnp.where(exact, evaluation.loss < fit.check_below, fit.check_below == jnp.inf)
    margin = jnp.minimum(evaluation.margin, reading.guide.margin)
    promising = (margin >= problem.safe_margin) & low_enough
    within_limits = (fit.solver.iterations < problem.steps) & (
        fit.evaluations + 1 < problem.most_evaluations
    )
    status = jnp.where(within_limits, stepped.status, Status.STEP_LIMIT.code)
    stays = promising | (status != Status.RUNNING.code)
    improves = (evaluation.loss < fit.evaluation.loss) | ~jnp.isfinite(fit.evaluation.loss)
    z, evaluation = choose(exact & (promising | improves), (z, evaluation), (fit.z, fit.evaluation))
    fit = fit._replace(
        solver=choose(stays, fit.solver, stepped),
        shortlist=reading.shortlist,
        z=z,
        evaluation=evaluation,
        evaluations=fit.evaluations + 1,
        candidate=exact & promising,
        status=jnp.where(exact, status, fit.status),
    )
    return fit, stays
