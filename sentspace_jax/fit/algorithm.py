"""The parts of one sentence's fit: `init`, `step` and `verify`. Every loop runs these.

A fit is SEARCHING until its vector looks good enough or its solver stops. It is then a CANDIDATE,
which `verify` decodes, and either declares DONE or sends back to search.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array, ConstantOffset, Packable, PyTree, SolverState, Tokens
from sentspace_jax.decoding.beam import Hypotheses
from sentspace_jax.decoding.prompting import search_after
from sentspace_jax.decoding.verdict import is_recovered, padded_tokens
from sentspace_jax.fit.logit_bias import first_logit_bias, raised_logit_bias
from sentspace_jax.fit.objectives import Evaluation, evaluate
from sentspace_jax.fit.packing import Packing
from sentspace_jax.fit.preconditioner import precondition, pull_back
from sentspace_jax.fit.problem import Problem
from sentspace_jax.fit.readouts import Query, Reading
from sentspace_jax.fit.regularizer import STEPS_A_SHORTLIST, RegularizerState
from sentspace_jax.fit.surrogate import Surrogate
from sentspace_jax.jax_utils.precision import full_precision, matmul_precision
from sentspace_jax.jax_utils.trees import any_row, choose, only_if, take
from sentspace_jax.status import Status

DONE, SEARCHING, CANDIDATE = range(3)
# A candidate's decoding may run this far past the sentence's end before it counts as failed.
DECODING_SLACK = 8
# After a failed decoding, the loss must fall to this share before the next.
RETRY_SHARE = 0.9
CHANGED_BY_VERIFY = "phase", "status", "logit_bias", "retry_below"

_RUNNING = Status.RUNNING.code
_OVERFLOWING = 1e15  # from here on, a sum of squares may be infinite
_WITHIN_ROUNDING = 1 - 1e-6
# A transformer's first position has massive activations (Sun et al. 2024), so rounding moves its
# logits, and the next position's, far more than any others.
_START_POSITIONS = 2


class FitState(NamedTuple):
    """One sentence's. The solver moves a point u, and tries start + preconditioner(u)."""

    phase: Array
    status: Array  # a `Status.code`
    z: Array  # [Z]: the candidate, or else the best vector evaluated exactly
    evaluation: Evaluation  # of `z`
    start: Array  # [Z]
    solver: SolverState
    stalled: Array  # the solver gave up on an inexact evaluation, which is then repeated exactly
    readout: PyTree  # the readout policy's memory
    logit_bias: Array | None  # [V]
    regularizer: RegularizerState | None
    retry_below: Array  # the loss under which another decoding is worth its cost
    evaluations: Array
    exact_evaluations: Array


def init(problem: Problem, tokens: Tokens, z: Array, seed: Array) -> FitState:
    """The state at the start z [Z]. The `seed` decides any noise."""
    empty, regularizer = tokens.length == 0, problem.regularizer
    bias = None
    if problem.bias_step:
        vocab_size = len(problem.network.readout.bias)
        bias = first_logit_bias(
            tokens.without_prompt(), problem.end_ids, vocab_size, problem.bias_step
        )
    return FitState(
        phase=jnp.where(empty, DONE, SEARCHING).astype(jnp.int32),
        status=jnp.where(empty, Status.EMPTY.code, _RUNNING).astype(jnp.int32),
        z=z,
        evaluation=Evaluation(jnp.float32(jnp.nan), jnp.float32(jnp.nan)),
        start=z,
        solver=problem.solver.init(jnp.zeros_like(z)),
        stalled=jnp.bool_(False),
        readout=problem.policy.init(),
        logit_bias=bias,
        regularizer=None if regularizer is None else regularizer.init(z, tokens, seed),
        retry_below=jnp.float32(jnp.inf),
        evaluations=jnp.int32(0),
        exact_evaluations=jnp.int32(0),
    )


@full_precision
def precompute(problem: Problem, tokens: Tokens) -> PyTree:
    """The part of the forward pass that no z changes."""
    with jax.named_scope("precompute"):
        return problem.network.precompute(tokens.inputs)


@full_precision
def packed_precompute(problem: Problem, tokens: Tokens, packing: Packing) -> PyTree:
    """`precompute` for a batch, in its lanes."""
    with jax.named_scope("precompute"):
        lanes = packing.pack(tokens.inputs), packing.position
        return jax.vmap(cast(Packable, problem.network).packed_precompute)(*lanes)


def next_vector(problem: Problem, state: FitState) -> Array:
    """[Z]: the z that the next step evaluates, before any noise."""
    with matmul_precision(problem.precision):
        return _capped(problem, _uncapped(problem, state))


def _uncapped(problem: Problem, state: FitState) -> Array:
    return state.start + precondition(problem.preconditioner, state.solver.point)


def _capped(problem: Problem, z: Array) -> Array:
    """The nearest point of the ball |z| <= max_norm: z min(1, max_norm / |z|)."""
    if problem.max_norm is None:
        return z
    radius = _WITHIN_ROUNDING * problem.max_norm
    return z * (radius * jax.lax.rsqrt(jnp.maximum(z @ z, radius**2)))


def step(problem: Problem, tokens: Tokens, precomputed: PyTree, state: FitState) -> FitState:
    """One evaluation of the loss and its gradient, and one move. Only a SEARCHING fit changes.

    Only an exact evaluation can change `z`, its `evaluation`, the phase or the status.
    """
    with matmul_precision(problem.precision):
        z, noisy = propose(problem, state)
        seen = with_corruption(problem, tokens, state, precomputed)
        with jax.named_scope("forward"):
            features, pullback = forward_pass(problem, seen, noisy, tokens.length)
        reading = read_out(problem, tokens, state, features)
        with jax.named_scope("backward"):
            [gradient] = pullback(reading.cotangent)
        return _finish_step(problem, tokens, precomputed, state, z, reading, gradient)


def packed_step(
    problem: Problem, tokens: Tokens, precomputed: PyTree, state: FitState, packing: Packing
) -> FitState:
    """`step` under `vmap`, but the network runs on lanes, and `precomputed` lies in them.

    Attention would carry a NaN to a sentence's neighbours, so a fit that has one is kept out.
    """
    network, positions = cast(Packable, problem.network), tokens.targets.shape[1]

    def each(part: Callable[..., PyTree], *rows: PyTree) -> PyTree:
        return jax.vmap(functools.partial(part, problem))(*rows)

    def forward(z: Array) -> Array:
        offsets = each(_offset, z)
        lanes = seen, offsets[packing.row], packing.position
        return jax.vmap(network.packed_features)(*lanes)

    with matmul_precision(problem.precision):
        z, noisy = each(propose, state)
        seen = precomputed
        if _corrupts(problem):
            corrupted, due = each(_corrupted, tokens, state)
            anew = functools.partial(packed_precompute, problem, corrupted, packing)
            seen = jax.lax.cond(due.any(), anew, lambda: precomputed)
        with jax.named_scope("forward"):
            sound = (jnp.abs(noisy) < _OVERFLOWING).all(axis=1, keepdims=True)
            features, pullback = jax.vjp(forward, jnp.where(sound, noisy, 0))
        features = jnp.where(sound[..., None], packing.unpack(features, positions), jnp.nan)
        reading = each(read_out, tokens, state, features)
        with jax.named_scope("backward"):
            sound &= jnp.isfinite(reading.cotangent).all(axis=(1, 2))[:, None]
            [gradient] = pullback(packing.pack(jnp.where(sound[..., None], reading.cotangent, 0)))
            gradient = jnp.where(sound, gradient, jnp.nan)
        padded = packing.unpack(precomputed, positions)
        return each(_finish_step, tokens, padded, state, z, reading, gradient)


@jax.jit
@full_precision
def measure(problem: Problem, tokens: Tokens, precomputed: PyTree, z: Array) -> Evaluation:
    """The loss and margin of z [Z], over the whole vocabulary and at the highest precision."""
    features = problem.network.features(precomputed, problem.injection(z))
    return evaluate(problem.objective, problem.network.readout, features, tokens)


def decoding_limit(problem: Problem, tokens: Tokens, state: FitState) -> Array:
    """How far `verify` searches, with any prompt.

    A wide beam's last word needs the whole cap, where a longer hypothesis may still win. So does
    its every word on a text that has no end.
    """
    cap = problem.max_tokens + (0 if tokens.prompt_length is None else tokens.prompt_length)
    last_word = ((state.status != _RUNNING) | (not tokens.end)) & (problem.beam > 1)
    limit = jnp.where(last_word, cap, tokens.length + DECODING_SLACK)
    return jnp.where(state.phase == CANDIDATE, jnp.minimum(limit, cap), 0)


def verify(
    problem: Problem, tokens: Tokens, state: FitState, *, max_tokens: int
) -> tuple[FitState, Hypotheses]:
    """Decodes a CANDIDATE, which alone can make it RECOVERED. Also returns what it decodes to.

    `max_tokens` sizes the decoder's buffers, and is at least the `decoding_limit`.
    """
    with jax.named_scope("decode"):
        best, settled = search_after(
            problem.network,
            problem.injection,
            state.z,
            tokens,
            end_ids=problem.end_ids,
            width=problem.beam,
            max_tokens=max_tokens,
            limit=decoding_limit(problem, tokens, state),
        )
    found, running = take(best, 0), state.status == _RUNNING
    recovered = is_recovered(found, tokens, settled=settled, is_final=~running)
    status = jnp.where(recovered, Status.RECOVERED.code, state.status)
    done = state._replace(phase=jnp.int32(DONE), status=status)
    judged = choose(recovered | ~running, done, _ask_for_more(problem, tokens, state, found))
    return choose(state.phase == CANDIDATE, judged, state), found


def propose(problem: Problem, state: FitState) -> tuple[Array, Array]:
    """The next z, and where it is evaluated, which is with any noise."""
    z = next_vector(problem, state)
    if problem.regularizer is None or state.regularizer is None:
        return z, z
    noisy = problem.regularizer.perturb(state.regularizer, z, state.evaluations)
    return z, jnp.where(_regularizing(problem, state), noisy, z)


def with_corruption(
    problem: Problem, tokens: Tokens, state: FitState, precomputed: PyTree
) -> PyTree:
    """What the next evaluation reads: `precomputed`, or the same of corrupted inputs."""
    if not _corrupts(problem):
        return precomputed
    corrupted, due = _corrupted(problem, tokens, state)
    anew = functools.partial(precompute, problem, corrupted)
    return jax.lax.cond(any_row(due), anew, lambda: precomputed)


def _corrupts(problem: Problem) -> bool:
    return problem.regularizer is not None and bool(problem.regularizer.corruption)


def _corrupted(problem: Problem, tokens: Tokens, state: FitState) -> tuple[Tokens, Array]:
    """The next evaluation's tokens, and whether they may differ from the sentence's own."""
    assert problem.regularizer is not None and state.regularizer is not None
    due = _regularizing(problem, state) & (state.phase == SEARCHING)
    vocab_size = len(problem.network.readout.bias)
    inputs = problem.regularizer.corrupt(state.regularizer, tokens, state.evaluations, vocab_size)
    return tokens.replace(inputs=jnp.where(due, inputs, tokens.inputs)), due


def forward_pass(
    problem: Problem, precomputed: PyTree, z: Array, length: Array
) -> tuple[Array, Callable[[Array], tuple[Array]]]:
    """The features [T, F], and a function from their cotangent to the gradient of z."""
    network: Any = problem.network
    if not problem.skips_padding:
        return jax.vjp(lambda z: network.features(precomputed, problem.injection(z)), z)
    offset, to_z = jax.vjp(functools.partial(_offset, problem), z)
    features, to_offset = network.features_up_to(precomputed, offset, length)
    return features, lambda cotangent: to_z(to_offset(cotangent))


def _offset(problem: Problem, z: Array) -> Array:
    return cast(ConstantOffset, problem.injection(z)).value


def read_out(problem: Problem, tokens: Tokens, state: FitState, features: Array) -> Reading:
    """The loss and its cotangent, exact wherever they could end the fit."""
    regularizing, surrogate = _regularizing(problem, state), problem.surrogate
    if problem.regularizer is not None and surrogate is not None:
        # A penalty is weighed against the objective itself.
        surrogate = choose(regularizing, Surrogate(), surrogate)

    def decisive(rough: Reading) -> Array:
        could_end = _promising(problem, state, rough) | ~_within_limits(problem, state)
        due = state.evaluations % STEPS_A_SHORTLIST == 0
        return jnp.where(regularizing, due, could_end | state.stalled)

    readout = problem.network.readout
    query = Query(problem.objective, readout, features, tokens, state.logit_bias, surrogate)
    if problem.start_margin is not None:
        at_start = jnp.arange(len(features)) < _START_POSITIONS
        query = query._replace(extra_lead=problem.start_margin * at_start)
    with jax.named_scope("readout"):
        return problem.policy.read(query, state.readout, state.phase == SEARCHING, decisive)


def advance(
    problem: Problem, state: FitState, z: Array, reading: Reading, gradient: Array
) -> FitState:
    """The move that follows the evaluation of z, for a fit that is SEARCHING."""
    with jax.named_scope("solver"):
        moved = _solver_step(problem, state, z, reading, gradient)
        if problem.regularizer is not None and state.regularizer is not None:
            memory, start = problem.regularizer.update(state.regularizer, z, gradient)
            regularized = state._replace(regularizer=memory, start=start)
            moved = choose(_regularizing(problem, state), regularized, moved)
    return moved._replace(
        readout=reading.memory,
        evaluations=state.evaluations + 1,
        exact_evaluations=state.exact_evaluations + reading.exact,
    )


def _finish_step(
    problem: Problem,
    tokens: Tokens,
    precomputed: PyTree,
    state: FitState,
    z: Array,
    reading: Reading,
    gradient: Array,
) -> FitState:
    active, moved = state.phase == SEARCHING, advance(problem, state, z, reading, gradient)
    if problem.precision != "highest":
        moved = _measure_candidate(problem, tokens, precomputed, moved, active)
    return choose(active, moved, state)


def _solver_step(
    problem: Problem, state: FitState, z: Array, reading: Reading, gradient: Array
) -> FitState:
    [gradient] = jax.vjp(functools.partial(_capped, problem), _uncapped(problem, state))[1](
        gradient
    )
    gradient = pull_back(problem.preconditioner, gradient)
    stepped = problem.solver.step(state.solver, reading.biased.loss, gradient)
    promising, best = _promising(problem, state, reading), state.evaluation
    # A step past every token's lead leaves no gradient, but the decoder may still ask for more.
    status = jnp.where(promising, _RUNNING, stepped.status)
    status = jnp.where(_within_limits(problem, state), status, Status.STEP_LIMIT.code)
    stops = promising | (status != _RUNNING)
    better = promising | (reading.plain.loss < best.loss) | ~jnp.isfinite(best.loss)
    z, evaluation = choose(reading.exact & better, (z, reading.plain), (state.z, best))
    return state._replace(
        phase=jnp.where(reading.exact & stops, CANDIDATE, state.phase),
        status=jnp.where(reading.exact, status, state.status).astype(jnp.int32),
        z=z,
        evaluation=evaluation,
        solver=choose(stops, state.solver, stepped),
        stalled=stops & ~reading.exact,
    )


def _measure_candidate(
    problem: Problem, tokens: Tokens, precomputed: PyTree, state: FitState, active: Array
) -> FitState:
    """After a search at low precision, what is reported and trusted is measured again."""
    is_new = active & (state.phase == CANDIDATE)
    given = problem, tokens, precomputed, state.z
    evaluation = only_if(is_new, measure, *given, otherwise=state.evaluation)
    return remeasured(problem, state, evaluation, is_new)


def remeasured(
    problem: Problem, state: FitState, evaluation: Evaluation, is_new: Array
) -> FitState:
    """With the true `evaluation` of its z. A new candidate that falls short searches again."""
    falls_short = is_new & (state.status == _RUNNING) & (evaluation.margin < problem.safe_margin)
    return choose(falls_short, _retry_later(state), state)._replace(evaluation=evaluation)


def _ask_for_more(problem: Problem, tokens: Tokens, state: FitState, found: Hypotheses) -> FitState:
    if state.logit_bias is None:
        return _retry_later(state)
    end_id, tokens = problem.end_ids[0], tokens.without_prompt()
    wanted = jnp.where(tokens.mask, tokens.targets, end_id)
    winner = padded_tokens(found, len(wanted), end_id)
    bias = raised_logit_bias(state.logit_bias, wanted, winner, problem.end_ids, problem.bias_step)
    return state._replace(phase=jnp.int32(SEARCHING), logit_bias=bias)


def _retry_later(state: FitState) -> FitState:
    # The bar always falls, or a loss that rounding lowers could pass it again and again.
    below = RETRY_SHARE * jnp.minimum(state.evaluation.loss, state.retry_below)
    return state._replace(phase=jnp.int32(SEARCHING), retry_below=below)


def _promising(problem: Problem, state: FitState, reading: Reading) -> Array:
    margin = jnp.minimum(reading.plain.margin, reading.biased.margin)
    return (margin >= problem.safe_margin) & (reading.plain.loss < state.retry_below)


def _within_limits(problem: Problem, state: FitState) -> Array:
    spent = state.evaluations - _regularizing_steps(problem)
    return (state.solver.iterations < problem.steps) & (spent + 1 < problem.max_evaluations)


def _regularizing(problem: Problem, state: FitState) -> Array:
    return state.evaluations < _regularizing_steps(problem)


def _regularizing_steps(problem: Problem) -> int:
    return 0 if problem.regularizer is None else problem.regularizer.steps
