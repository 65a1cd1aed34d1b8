"""The regularisation stage, which runs before a fit's search and moves its start.

Many vectors say the same sentence, and the search stops at the first that it meets. A vector that
is short, or that still works under noise, is better for editing and for comparing sentences. With
the preconditioner P, this stage takes a fixed number of Adam steps on

    E[loss(z + noise P e)] + norm_penalty mean(z^2) / mean(P.scale^2),    where e ~ N(0, I)

Adam works in P's coordinates, so that both strengths mean the same on any model. A recipe's own
`penalty` is added here too.

At each step, each input token is also replaced by a random one with probability `corruption`, while
the targets stay. This is the word dropout of Bowman et al. 2016, "Generating Sentences from a
Continuous Space": z must then carry on with the sentence after a word has changed.

The search of `algorithm.py` then starts from the result. It usually finds that vector promising at
its first evaluation, and moves it only if the sentence does not decode yet.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct

from sentspace_jax.base import Array, PyTree, Tokens
from sentspace_jax.fit import algorithm
from sentspace_jax.fit.algorithm import SEARCHING, Evaluate, Evaluation, FitState, Request
from sentspace_jax.fit.preconditioner import precondition, pull_back
from sentspace_jax.fit.problem import Problem, Regularization
from sentspace_jax.jax_utils.precision import matmul_precision
from sentspace_jax.jax_utils.trees import any_row, choose

# Adam's learning rate falls linearly from this value to zero.
_PEAK_RATE = 0.25
# A stage with corruption has few steps. Its peak rate is raised until rate x steps is this.
_CORRUPTED_REACH = 16.0
# Noise soon outdates a shortlist, so one evaluation in this many is exact, and renews the list.
_STEPS_PER_SHORTLIST = 4


class RegularizerState(NamedTuple):
    """The regulariser's state for one sentence.

    Attributes:
        seed: The uint32 from which all of the sentence's noise is drawn.
        adam: The state of the optimiser.
    """

    seed: Array
    adam: PyTree


class Perturbation(struct.PyTreeNode):
    """The random changes under which one evaluation of the stage is made.

    Attributes:
        noise: What is added to z [Z].
        seed: The sentence's seed.
        step: The number of the evaluation, from 0.
        corruption: The probability that an input token is replaced.
        vocab_size: The number of tokens from which a replacement is drawn.
    """

    noise: Array
    seed: Array
    step: Array
    corruption: float = struct.field(pytree_node=False)
    vocab_size: int = struct.field(pytree_node=False)

    def apply(
        self, tokens: Tokens, precomputed: PyTree | None, z: Array
    ) -> tuple[Tokens, PyTree | None, Array]:
        """Perturbs the arguments of a forward pass. Corrupted tokens must be precomputed anew."""
        if not self.corruption:
            return tokens, precomputed, z + self.noise
        return tokens.replace(inputs=self.corrupt(tokens)), None, z + self.noise

    def corrupt(self, tokens: Tokens) -> Array:
        """Gives the inputs [T] with some replaced. The start token and any prompt always stay."""
        # The complement of the seed keeps these draws apart from those of the noise.
        key = jax.random.fold_in(jax.random.key(~self.seed), self.step)

        # Each position has its own key, so that the amount of padding changes no draw.
        def draw(position: Array) -> tuple[Array, Array]:
            choice_key, token_key = jax.random.split(jax.random.fold_in(key, position))
            token = jax.random.randint(token_key, (), 0, self.vocab_size, tokens.inputs.dtype)
            return jax.random.bernoulli(choice_key, self.corruption), token

        positions = jnp.arange(len(tokens.inputs))
        is_replaced, replacements = jax.vmap(draw)(positions)
        prompt_length = 0 if tokens.prompt_length is None else tokens.prompt_length
        return jnp.where(is_replaced & (positions > prompt_length), replacements, tokens.inputs)


def init(problem: Problem, tokens: Tokens, seed: Array) -> RegularizerState | None:
    """Makes the regulariser's first state, or gives None if the recipe has no such stage.

    The noise follows from `seed` and from a hash of the sentence's tokens. It therefore does not
    depend on the sentence's place in a batch, nor on its padding.
    """
    if problem.regularization is None:
        return None
    weights = jnp.cumprod(jnp.full(len(tokens.targets), 1_000_003, jnp.uint32))
    digest = jnp.sum((tokens.targets + 1).astype(jnp.uint32) * weights, where=tokens.mask)
    key = jax.random.fold_in(jax.random.key(seed), digest.astype(jnp.uint32))
    adam = _adam(problem.regularization).init(jnp.zeros(problem.injection.dim, jnp.float32))
    return RegularizerState(jax.random.bits(key, dtype=jnp.uint32), adam)


def run(
    problem: Problem,
    tokens: Tokens,
    fit: FitState,
    seed: Array,
    evaluate: Evaluate,
    *,
    may_step: Callable[[FitState], Array] | None = None,
) -> FitState:
    """Runs the whole stage, if the recipe has one, and returns the fit with its new start.

    The `seed` decides the noise. The other arguments are those of `algorithm.run`.
    """
    if problem.regularization is None:
        return fit

    def goes_on(states: tuple[FitState, PyTree]) -> Array:
        fit, _ = states
        is_allowed = True if may_step is None else may_step(fit)
        return any_row(is_pending(problem, fit) & is_allowed)

    def take_step(states: tuple[FitState, PyTree]) -> tuple[FitState, PyTree]:
        return step(problem, *states, evaluate)

    fit, _ = jax.lax.while_loop(goes_on, take_step, (fit, init(problem, tokens, seed)))
    return fit


def is_pending(problem: Problem, fit: FitState) -> Array:
    """Tells whether a fit has steps of this stage left, which must come before its search."""
    steps = 0 if problem.regularization is None else problem.regularization.steps
    return (fit.phase == SEARCHING) & (fit.evaluations < steps)


def step(
    problem: Problem, fit: FitState, state: RegularizerState, evaluate: Evaluate
) -> tuple[FitState, RegularizerState]:
    """Takes one Adam step of the stage. A fit that is not `is_pending` is returned unchanged.

    Args:
        problem: The frozen model and the settings of the fit, with a `regularization`.
        fit: The state of the fit. Its start moves, and its counts of evaluations rise.
        state: The state of the regulariser.
        evaluate: The function that the fit's search will use too.

    Returns:
        The two new states.
    """
    request = _perturbed_request(problem, fit, state)
    return _move_start(problem, fit, state, request.z, evaluate(request))


@jax.jit
def _perturbed_request(problem: Problem, fit: FitState, state: RegularizerState) -> Request:
    """Asks for an evaluation of the fit's start, under this step's noise and corruption."""
    settings = problem.regularization
    assert settings is not None
    key = jax.random.fold_in(jax.random.key(state.seed), fit.evaluations)
    draw = jax.random.normal(key, fit.start.shape).astype(fit.start.dtype)
    with matmul_precision(problem.precision):
        noise = settings.noise * precondition(settings.preconditioner, draw)
    vocab_size = len(problem.network.readout.bias)
    return algorithm.propose(problem, fit)._replace(
        is_active=is_pending(problem, fit),
        must_be_exact=fit.evaluations % _STEPS_PER_SHORTLIST == 0,
        retry_below=jnp.float32(-jnp.inf),  # nothing is promising, since the stage cannot end a fit
        perturbation=Perturbation(
            noise, state.seed, fit.evaluations, settings.corruption, vocab_size
        ),
    )


@jax.jit
def _move_start(
    problem: Problem, fit: FitState, state: RegularizerState, z: Array, evaluation: Evaluation
) -> tuple[FitState, RegularizerState]:
    """Adds the penalty's gradient to the loss's, and moves the start by one Adam step from z."""
    settings = problem.regularization
    assert settings is not None
    preconditioner = settings.preconditioner
    with matmul_precision(problem.precision):
        unit = 1.0 if preconditioner is None else jnp.mean(preconditioner.scale**2)
        norm_gradient = 2 * settings.norm_penalty * z / (len(z) * unit)
        gradient = algorithm.penalized_gradient(problem, evaluation, z) + norm_gradient
        gradient = pull_back(preconditioner, gradient)
        if settings.corruption:
            # The first gradients are huge, and Adam's memory of them would shrink all later steps.
            gradient /= jnp.linalg.norm(gradient) + 1e-12
        update, adam = _adam(settings).update(gradient, state.adam)
        start = z + precondition(preconditioner, update)
    moved = fit._replace(
        # A step that is not finite is dropped. The search then meets the fault, and reports it.
        start=jnp.where(jnp.isfinite(start).all(), start, z),
        evaluations=fit.evaluations + 1,
        exact_evaluations=fit.exact_evaluations + evaluation.is_exact,
        memory=evaluation.memory,
    )
    return choose(is_pending(problem, fit), (moved, state._replace(adam=adam)), (fit, state))


def _adam(settings: Regularization) -> optax.GradientTransformation:
    rate = _PEAK_RATE
    if settings.corruption:
        rate = max(rate, _CORRUPTED_REACH / settings.steps)
    return optax.adam(optax.linear_schedule(rate, 0.0, settings.steps), b1=0.8, b2=0.9)
