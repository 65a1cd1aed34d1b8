"""The pure fit: one sentence, from a start to a verdict, as one jittable function."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from sentspace_jax.base import Array, Injection, Model, PyTree, Tokens
from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.fit import algorithm as parts
from sentspace_jax.fit.algorithm import SEARCHING, FitState
from sentspace_jax.fit.objectives import Evaluation
from sentspace_jax.fit.preconditioner import Preconditioner
from sentspace_jax.fit.presets import make_recipe
from sentspace_jax.fit.problem import Problem, make_problem
from sentspace_jax.fit.recipe import Recipe
from sentspace_jax.fit.traits import traits_of
from sentspace_jax.jax_utils.precision import supported_precision
from sentspace_jax.jax_utils.trees import any_row
from sentspace_jax.limits import DEFAULT_MAX_TOKENS, MAX_HISTORY

# A line search takes about two evaluations a step.
_EVALUATIONS_A_LINE_SEARCH = 4


class FitResult(NamedTuple):
    """What `fit` returns."""

    z: Array  # [Z]: the vector that was recovered, or else the one with the least loss
    loss: Array  # the objective at z
    margin: Array  # the least lead of a target's logit over the best other, at z
    evaluations: Array
    status: Array  # a `Status.code`
    history: Evaluation | None  # `loss` and `margin` [H] at each evaluation, and then NaN


def fit(
    network: Model,
    injection: Injection,
    tokens: Tokens,
    z: ArrayLike,
    *,
    recipe: Recipe | str = "fast",
    preconditioner: Preconditioner | None = None,
    end_ids: Sequence[int] | Array | None = None,
    precision: str = "highest",
    seed: ArrayLike = 0,
    history: bool | int = False,
) -> FitResult:
    """Finds a vector under which a frozen model says one sentence. Ready for `jit` and `vmap`.

    It is the forward estimation of Subramani, Bowman and Cho 2019, "Can Unconditional Language
    Models Recover Arbitrary Sentences?" (https://arxiv.org/abs/1907.04944), for any objective:

        z* = argmin_z sum_t objective(logits(x_<t, z), x_t)

    The status is RECOVERED only if a beam search under z* gave the tokens back.

    Args:
      network: the frozen model.
      injection: how z reaches it.
      tokens: one sentence [T], with any prompt, as a row of `pad_tokens`.
      z: the start [Z], in plain coordinates like the result.
      recipe: a `Recipe`, "fast" or "paper". It is static.
      preconditioner: `space.preconditioner`, for a recipe that takes one. None is plain.
      end_ids: every id that ends a sentence; by default, the one that ends `tokens`.
      precision: of the search: "highest", "tensorfloat32" or "bfloat16". The loss, the margin
        and the verdict are always at "highest".
      seed: with the sentence, it decides the recipe's noise.
      history: how many evaluations to record, or True for one a step (four with a line search)
        or up to the recipe's cap on them. Each costs one more forward pass.
    """
    recipe, z = make_recipe(recipe, model=network), jnp.asarray(z, jnp.float32)
    tokens = jax.tree.map(jnp.asarray, tokens)
    positions = _check_shapes(network, injection, tokens, z)
    if end_ids is None and not tokens.end:
        raise InputError("these tokens have no end token, so fit needs end_ids")
    max_tokens = positions + parts.DECODING_SLACK
    if recipe.beam > 1:
        max_tokens = max(max_tokens, DEFAULT_MAX_TOKENS)
    max_tokens = min(max_tokens, (network.max_positions or max_tokens + 1) - 1)
    problem = make_problem(
        network,
        injection,
        recipe,
        preconditioner,
        end_ids=tokens.targets[tokens.length - 1, None] if end_ids is None else end_ids,
        max_tokens=max_tokens,
        precision=supported_precision(precision, jax.default_backend()),
    )
    seed = jnp.asarray(seed, jnp.uint32)
    return _fit(problem, tokens, z, seed, max_tokens, _history_length(recipe, history))


def run(
    problem: Problem,
    tokens: Tokens,
    precomputed: PyTree,
    state: FitState,
    *,
    max_tokens: int | None,
    history: Evaluation | None = None,
    may_step: Callable[[FitState], Array] = lambda _: jnp.bool_(True),
) -> tuple[FitState, Evaluation | None]:
    """Searches and verifies until the fit is DONE, or `may_step` no more.

    With `max_tokens` None nothing is decoded, and it stops at the first CANDIDATE. Under `vmap`
    the rows search until none is left searching, and are then decoded together.
    """

    def searching(carry: PyTree) -> Array:
        return (carry[0].phase == SEARCHING) & may_step(carry[0])

    def advance(carry: PyTree) -> PyTree:
        state, history = carry
        if history is not None:
            found = parts.measure(problem, tokens, precomputed, parts.next_vector(problem, state))
            place = jnp.where(searching(carry), state.evaluations, len(history.loss))
            history = jax.tree.map(
                lambda column, value: column.at[place].set(value, mode="drop"), history, found
            )
        return parts.step(problem, tokens, precomputed, state), history

    def search(carry: PyTree) -> PyTree:
        return jax.lax.while_loop(lambda carry: any_row(searching(carry)), advance, carry)

    if max_tokens is None:
        return search((state, history))

    def search_and_verify(carry: PyTree) -> PyTree:
        state, history = search(carry)
        return parts.verify(problem, tokens, state, max_tokens=max_tokens)[0], history

    return jax.lax.while_loop(
        lambda carry: any_row(searching(carry)), search_and_verify, (state, history)
    )


@functools.partial(jax.jit, static_argnums=(4, 5))
def _fit(
    problem: Problem, tokens: Tokens, z: Array, seed: Array, max_tokens: int, recorded: int
) -> FitResult:
    blank = jnp.full(recorded, jnp.nan, jnp.float32)
    state, history = run(
        problem,
        tokens,
        parts.precompute(problem, tokens),
        parts.init(problem, tokens, z, seed),
        max_tokens=max_tokens,
        history=Evaluation(blank, blank) if recorded else None,
    )
    return FitResult(state.z, *state.evaluation, state.evaluations, state.status, history)


def _check_shapes(network: Model, injection: Injection, tokens: Tokens, z: Array) -> int:
    if not isinstance(tokens, Tokens):
        raise InputError(f"tokens must be a row of pad_tokens, not {type(tokens).__name__}")
    if tokens.targets.ndim != 1:
        raise InputError(
            f"fit takes one sentence, and tokens has shape {list(tokens.targets.shape)}: "
            "use jax.vmap for a batch"
        )
    if z.shape != (injection.dim,):
        raise InputError(f"z must have shape [{injection.dim}], not {list(z.shape)}")
    positions, most = len(tokens.targets), network.max_positions
    if most is not None and positions > most:
        raise InputError(f"tokens has {positions} positions, and the model takes {most}")
    return positions


def _history_length(recipe: Recipe, history: bool | int) -> int:
    if history is True:
        searches = traits_of(recipe.objective, recipe.solver).needs_exact_loss
        most = (recipe.steps + 1) * (_EVALUATIONS_A_LINE_SEARCH if searches else 1)
        history = (recipe.evaluations or most) + recipe.regularizes * recipe.regularizing_steps
    check_integer("history", history or 0, 0, MAX_HISTORY)
    return int(history or 0)
