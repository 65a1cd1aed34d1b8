"""The `evaluate` of `algorithm.step` for one sentence: forward pass, readout and backward pass."""

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array, PyTree, Tokens
from sentspace_jax.fit.algorithm import Evaluation, Request, is_promising
from sentspace_jax.fit.forward import ForwardPass, padded_pass
from sentspace_jax.fit.problem import Problem
from sentspace_jax.fit.readouts import Query, ReadoutResult
from sentspace_jax.jax_utils.precision import matmul_precision

# A transformer's first position has massive activations (Sun et al. 2024), so another tool's
# rounding moves the logits of this many positions far more than any others.
_START_POSITIONS = 2


def evaluate_sentence(
    problem: Problem,
    tokens: Tokens,
    precomputed: PyTree | None,
    request: Request,
    *,
    forward_pass: ForwardPass = padded_pass,
) -> Evaluation:
    """Computes one sentence's loss, margin and gradient at the vector that is requested.

    Args:
        problem: The frozen model and the settings of the fit.
        tokens: The sentence [T], with any prompt.
        precomputed: The part of the forward pass that z cannot change, or None to compute it now.
        request: The vector, and how exactly to evaluate it.
        forward_pass: The way in which the network is run.

    Returns:
        The answer to the request.
    """
    z = request.z
    if request.perturbation is not None:
        tokens, precomputed, z = request.perturbation.apply(tokens, precomputed, z)
        # The regulariser weighs its penalty against the objective itself.
        problem = problem.replace(surrogate=None)
    with matmul_precision(problem.precision):
        with jax.named_scope("forward"):
            features, pullback = forward_pass(problem, tokens, precomputed, z)
        with jax.named_scope("readout"):
            result = _read_out(problem, tokens, request, features)
        with jax.named_scope("backward"):
            [gradient] = pullback(result.gradient)
    return Evaluation(
        measures=result.measures,
        solver_measures=result.solver_measures,
        gradient=gradient,
        is_exact=result.is_exact,
        memory=result.memory,
    )


def _read_out(problem: Problem, tokens: Tokens, request: Request, features: Array) -> ReadoutResult:
    """Scores the features [T, F], over the whole vocabulary if the result could stop the search."""

    def needs_exact(approximate: ReadoutResult) -> Array:
        looks_promising = is_promising(
            problem, approximate.measures, approximate.solver_measures, request.retry_below
        )
        return request.must_be_exact | looks_promising

    extra_lead = None
    if problem.start_margin is not None:
        extra_lead = problem.start_margin * (jnp.arange(len(features)) < _START_POSITIONS)
    query = Query(
        objective=problem.objective,
        readout=problem.network.readout,
        features=features,
        tokens=tokens,
        logit_bias=request.logit_bias,
        surrogate=None if problem.surrogate is None else problem.surrogate.after(request.steps),
        extra_lead=extra_lead,
    )
    return problem.policy.read(query, request.memory, request.is_active, needs_exact)
