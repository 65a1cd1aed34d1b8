"""`ss.fit`: the fit of one sentence as a pure function, for a caller's own `jit` and `vmap`."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from sentspace_jax.base import Array, Injection, Model, PyTree, Tokens
from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.fit import algorithm, regularizer
from sentspace_jax.fit.algorithm import DECODING_SLACK, Evaluation, Request
from sentspace_jax.fit.evaluation import evaluate_sentence
from sentspace_jax.fit.forward import measure, precompute
from sentspace_jax.fit.objectives import Measures
from sentspace_jax.fit.penalty import PenaltyFunction
from sentspace_jax.fit.preconditioner import Preconditioner
from sentspace_jax.fit.presets import make_recipe
from sentspace_jax.fit.problem import Problem, make_problem
from sentspace_jax.fit.recipe import Recipe
from sentspace_jax.jax_utils.precision import supported_precision
from sentspace_jax.limits import DEFAULT_MAX_TOKENS, MAX_HISTORY

# A line search takes about two evaluations for each step, so a history has room for twice that.
_EVALUATIONS_PER_LINE_SEARCH = 4


class FitResult(NamedTuple):
    """The result of `fit` for one sentence.

    Attributes:
        z: The vector [Z] that was recovered, or else the best that the fit found.
        loss: The value of the objective at `z`, without any penalty.
        margin: The least amount by which a token's logit exceeds its best rival's, at `z`.
        evaluations: The number of forward and backward passes that the fit took.
        status: The `Status.code` that says how the fit ended. `Status.from_code` names it.
        history: If one was asked for, the `loss` [H] and `margin` [H] at each evaluation, over the
            whole vocabulary and without noise. Entries after the last evaluation are NaN.
    """

    z: Array
    loss: Array
    margin: Array
    evaluations: Array
    status: Array
    history: Measures | None


def fit(
    network: Model,
    injection: Injection,
    tokens: Tokens,
    z: ArrayLike,
    *,
    recipe: Recipe | str = "fast",
    penalty: PenaltyFunction | None = None,
    preconditioner: Preconditioner | None = None,
    activation_norms: ArrayLike | None = None,
    end_ids: Sequence[int] | Array | None = None,
    precision: str = "highest",
    seed: ArrayLike = 0,
    history: bool | int = False,
) -> FitResult:
    """Finds a vector under which a frozen model says one sentence.

    This is a pure function, so it works under `jax.jit` and `jax.vmap`. `SentenceSpace.encode` runs
    the same method on many texts, and is faster for that. `fit/algorithm.py` explains the method.

    Args:
        network: The frozen model, such as `space.model.network`.
        injection: The way in which z reaches the network, such as `space.injection`.
        tokens: One sentence [T] with any prompt, which is one row of the result of `pad_tokens`.
        z: The vector [Z] at which the search starts.
        recipe: A `Recipe`, or the name "fast" or "paper". It is static under `jit`.
        penalty: A function of z that is added to the loss, as `make_recipe` takes it. It may read
            traced values, such as a weight that differs over a batch.
        preconditioner: The coordinates that the solver works in, such as `space.preconditioner`,
            for a recipe that takes them. The start and the result are always plain vectors.
        activation_norms: The units [slices] of a vector's size, `space.activation_norms`, for a
            recipe that has a `max_size`.
        end_ids: The id of every token that ends a sentence. The default is the last of `tokens`.
        precision: The precision of the search's matrix products: "highest", "tensorfloat32" or
            "bfloat16". The result's loss, margin and status always come from "highest".
        seed: The seed of the recipe's noise and corruption, which also depend on the sentence.
        history: The number H of evaluations to record, or True for about as many as the recipe
            allows. Each recorded evaluation costs one more forward pass.

    Returns:
        The vector and its measures. The status is RECOVERED only if a beam search under the vector
        gave the tokens back.

    Raises:
        InputError: If a shape or a setting is wrong.
    """
    recipe = make_recipe(recipe, model=network, penalty=penalty)
    start = jnp.asarray(z, jnp.float32)
    tokens = jax.tree.map(jnp.asarray, tokens)
    _check_shapes(network, injection, tokens, start)
    if end_ids is None:
        if not tokens.end:
            raise InputError("these tokens have no end token, so fit needs end_ids")
        end_ids = tokens.targets[tokens.length - 1, None]

    max_tokens = len(tokens.targets) + DECODING_SLACK
    if recipe.beam > 1:
        # A longer hypothesis may win in a wide beam, so it gets the room that `decode` gives it.
        max_tokens = max(max_tokens, DEFAULT_MAX_TOKENS)
    if network.max_positions:
        max_tokens = min(max_tokens, network.max_positions - 1)

    problem = make_problem(
        network,
        injection,
        recipe,
        preconditioner,
        end_ids=end_ids,
        max_tokens=max_tokens,
        precision=supported_precision(precision, jax.local_devices()[0]),
        activation_norms=None if activation_norms is None else jnp.asarray(activation_norms),
    )
    seed = jnp.asarray(seed, jnp.uint32)
    return _fit(problem, tokens, start, seed, max_tokens, _history_length(recipe, history))


@functools.partial(jax.jit, static_argnames=("max_tokens", "history_length"))
def _fit(
    problem: Problem,
    tokens: Tokens,
    start: Array,
    seed: Array,
    max_tokens: int,
    history_length: int,
) -> FitResult:
    precomputed = precompute(problem, tokens)
    state = algorithm.init(problem, tokens, start)
    evaluate = functools.partial(evaluate_sentence, problem, tokens, precomputed)
    if history_length:
        blank = jnp.full(history_length, jnp.nan, jnp.float32)
        state = state._replace(
            memory=_Recording(Measures(blank, blank), jnp.int32(0), state.memory)
        )
        evaluate = functools.partial(_evaluate_and_record, problem, tokens, precomputed)

    state = regularizer.run(problem, tokens, state, seed, evaluate)
    state = algorithm.run(problem, tokens, precomputed, state, evaluate, max_tokens=max_tokens)
    return FitResult(
        z=state.z,
        loss=state.measures.loss,
        margin=state.measures.margin,
        evaluations=state.evaluations,
        status=state.status,
        history=state.memory.history if history_length else None,
    )


class _Recording(NamedTuple):
    """The memory of an `evaluate` that keeps a history."""

    history: Measures  # [H]
    recorded: Array  # the number of evaluations so far
    readout_memory: PyTree


def _evaluate_and_record(
    problem: Problem, tokens: Tokens, precomputed: PyTree, request: Request
) -> Evaluation:
    """Evaluates as usual, and appends the true measures of the vector to the history."""
    history, recorded, readout_memory = request.memory
    evaluation = evaluate_sentence(
        problem, tokens, precomputed, request._replace(memory=readout_memory)
    )
    history = jax.tree.map(
        lambda column, value: column.at[recorded].set(value, mode="drop"),
        history,
        measure(problem, tokens, precomputed, request.z),
    )
    return evaluation._replace(memory=_Recording(history, recorded + 1, evaluation.memory))


def _history_length(recipe: Recipe, history: bool | int) -> int:
    """Turns the `history` argument of `fit` into a number of evaluations."""
    length = history or 0
    if history is True:
        per_step = _EVALUATIONS_PER_LINE_SEARCH if recipe.traits.needs_exact_loss else 1
        length = recipe.evaluations or (recipe.steps + 1) * per_step
        if recipe.regularizes:
            length += recipe.regularizing_steps
    check_integer("history", length, 0, MAX_HISTORY)
    return int(length)


def _check_shapes(network: Model, injection: Injection, tokens: Tokens, z: Array) -> None:
    if not isinstance(tokens, Tokens):
        raise InputError(f"tokens must be a row of pad_tokens, not {type(tokens).__name__}")
    if tokens.targets.ndim != 1:
        raise InputError(
            f"fit takes one sentence, and tokens has shape {list(tokens.targets.shape)}: "
            "use jax.vmap for a batch"
        )
    if z.shape != (injection.dim,):
        raise InputError(f"z must have shape [{injection.dim}], not {list(z.shape)}")
    positions = len(tokens.targets)
    if network.max_positions is not None and positions > network.max_positions:
        raise InputError(
            f"tokens has {positions} positions, and the model takes {network.max_positions}"
        )
