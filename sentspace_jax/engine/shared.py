"""A shared fit: one vector for many texts x_i, each after its own prompt p_i.

    z* = argmin_z  sum_i sum_t objective(logits(p_i, x_i<t, z), x_it)

It is one fit of `fit/algorithm.py`, whose `evaluate` adds up the losses and gradients of all texts.
The host does that a batch at a time. So there may be any number of texts, and the size of a batch
does not change what is minimised.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from sentspace_jax.base import Array, PyTree, Tokens
from sentspace_jax.decoding.beam import Hypotheses
from sentspace_jax.engine.batching import by_length, map_batches, padded_length, plan_for_lengths
from sentspace_jax.engine.cache.programs import result_shapes
from sentspace_jax.engine.engine import Engine, final_statuses
from sentspace_jax.engine.footprint import count_bytes
from sentspace_jax.fit import algorithm, regularizer
from sentspace_jax.fit.algorithm import (
    DECODING_SLACK,
    DONE,
    SEARCHING,
    Evaluation,
    FitState,
    Request,
)
from sentspace_jax.fit.evaluation import evaluate_sentence
from sentspace_jax.fit.forward import measure, precompute
from sentspace_jax.fit.objectives import Measures
from sentspace_jax.fit.problem import Problem
from sentspace_jax.fit.regularizer import RegularizerState
from sentspace_jax.jax_utils.trees import take
from sentspace_jax.text.examples import Example
from sentspace_jax.text.padding import pad_examples


class Trial(NamedTuple):
    """A vector z [Z] that has been evaluated, with its loss, including any penalty, and margin."""

    z: Array
    measures: Measures


class SharedState(NamedTuple):
    """Everything that a shared fit needs to go on, as NumPy arrays that can be saved.

    Attributes:
        fit: The state of the fit. Its `memory` has a leading axis, with a row for each text.
        regularizer: The state of the regularisation stage, or None if there is no such stage.
        latest: The measures of the last evaluation, which are for showing progress.
        best: The vector to try if the fit is interrupted now. `fit.z` changes only at an exact
            evaluation, so this may be a later vector, whose approximate loss is lower.
    """

    fit: FitState
    regularizer: RegularizerState | None
    latest: Measures
    best: Trial


class SharedFit:
    """The fit of one vector to several texts.

    Args:
        engine: The model, the recipe and the plan.
        examples: The N texts with their prompts, of which there is at least one.

    Attributes:
        results: Empty until the fit has ended. It then holds `z` [Z], the number of `evaluations`,
            each text's `status`, `loss` and `margin` [N], and as `found` each text's last decoding.
    """

    def __init__(self, engine: Engine, examples: Sequence[Example]) -> None:
        self._lengths = [example.positions for example in examples]
        plan = plan_for_lengths(engine.plan, self._lengths, backward=True)
        engine = dataclasses.replace(engine, plan=plan)
        self._engine = engine
        self._examples = examples
        self._problem = engine.problem(examples)
        self._padded_lengths = [
            padded_length(length, engine.plan, engine.model.network) for length in self._lengths
        ]
        self._precomputed: dict[int, PyTree] = {}
        self.results: dict[str, Any] = {}

    def init(self, z: np.ndarray, seed: int) -> SharedState:
        """Makes the state of a fit that starts at z [Z]. The `seed` decides any noise."""
        first_text = take(self._pad([0], self._lengths[0]), 0)
        state = jax.device_get(_init(self._problem, first_text, z, np.uint32(seed)))
        memory = _stack([state.fit.memory] * len(self._examples))
        return state._replace(fit=state.fit._replace(memory=memory))

    @property
    def most_steps(self) -> int:
        """The most steps that the fit can take, with those of any regularisation stage."""
        recipe = self._engine.recipe
        return self._stage_steps + min(recipe.steps, recipe.evaluations or recipe.steps)

    def steps_taken(self, state: SharedState) -> int:
        """Counts the steps up to a state, as `most_steps` does."""
        in_stage = min(int(state.fit.evaluations), self._stage_steps)
        return in_stage + int(state.fit.solver.iterations)

    def run(self, state: SharedState) -> Iterator[SharedState]:
        """Runs the fit until it has its `results`, and yields each state that it could resume."""
        self._precompute()
        while not self.results:
            if state.fit.phase == SEARCHING:
                state = self._step(state)
            else:
                state = state._replace(fit=self._verify(state.fit))
            yield state

    @property
    def _stage_steps(self) -> int:
        stage = self._problem.regularization
        return 0 if stage is None else stage.steps

    def _precompute(self) -> None:
        """Keeps the part of each pass that z cannot change, if the plan and the memory allow it."""
        plan = self._engine.plan
        if not plan.keep_precomputed:
            return
        positions = self._padded_lengths[0]
        first_text = take(self._pad([0], positions), 0)
        position_bytes = count_bytes(result_shapes(precompute, self._problem, first_text))
        position_bytes //= positions
        if sum(self._padded_lengths) <= plan.streams * plan.table_rows(position_bytes):
            self._precomputed = dict(self._map(_precompute_text))

    def _step(self, state: SharedState) -> SharedState:
        """Takes one step of the regularisation stage while that lasts, and then of the search."""
        problem = self._problem
        evaluated = []

        def evaluate(request: Request) -> Evaluation:
            evaluation = self._evaluate(request)
            evaluated.append((_trial(problem, request.z, evaluation.measures), evaluation.is_exact))
            return evaluation

        stage = state.regularizer
        if stage is not None and regularizer.is_pending(problem, state.fit):
            fit, stage = regularizer.step(problem, state.fit, stage, evaluate)
            [(latest, _)] = evaluated
            best = latest  # The stage's losses are noisy, and it keeps its last vector too.
        else:
            fit = algorithm.step(problem, state.fit, evaluate)
            [(latest, is_exact)] = evaluated
            best = latest if latest.measures.loss < state.best.measures.loss else state.best
            if is_exact:
                best = _trial(problem, fit.z, fit.measures)
        return jax.device_get(SharedState(fit, stage, latest.measures, best))

    def _evaluate(self, request: Request) -> Evaluation:
        """Evaluates every text under the one vector, and adds up the results."""
        request = jax.device_get(request)
        # One text that looks promising cannot stop the search, so no text asks to be evaluated
        # exactly by itself. If all look promising, the algorithm asks for that in its next step.
        never_promising = cast(Array, np.float32(-np.inf))
        for_each_text = request._replace(memory=None, retry_below=never_promising)
        gradient = np.zeros(len(request.z))
        evaluations = {}
        for index, evaluation in self._map(_evaluate_text, for_each_text, rows=request.memory):
            gradient += evaluation.gradient
            evaluations[index] = evaluation._replace(gradient=None)
        by_text = _in_order(evaluations)
        return Evaluation(
            measures=_total(by_text.measures),
            solver_measures=_total(by_text.solver_measures),
            gradient=cast(Array, gradient.astype(np.float32)),
            is_exact=by_text.is_exact.all(),
            memory=by_text.memory,
        )

    def _verify(self, fit: FitState) -> FitState:
        """Measures and decodes every text. If any is sent back, the whole fit searches on."""
        measures = _in_order(dict(self._map(_measure_text, fit.z)))
        fit = jax.device_get(_with_true_measures(self._problem, fit, _total(measures)))
        if fit.phase == SEARCHING:
            return fit

        verified, decoded = self._decode(fit)
        if (verified["phase"] == SEARCHING).any():
            # The next candidate must meet the strictest demand that any text has made.
            logit_bias = verified["logit_bias"]
            return fit._replace(
                phase=cast(Array, np.int32(SEARCHING)),
                logit_bias=None if logit_bias is None else logit_bias.max(axis=0),
                retry_below=verified["retry_below"].min(),
            )

        tokenizer = self._engine.model.tokenizer
        statuses = final_statuses(verified["status"], decoded, self._examples, tokenizer)
        self.results = {
            "z": fit.z,
            "status": statuses,
            "evaluations": fit.evaluations,
            "found": decoded,
        }
        self.results |= measures._asdict()
        # The fit stays a CANDIDATE, so that a job which resumes from it finds these results again.
        return fit

    def _decode(self, fit: FitState) -> tuple[dict[str, Any], Hypotheses]:
        """Runs `_verify_text` on every text, and stacks the results."""
        engine = self._engine
        plan = engine.plan
        beam = engine.recipe.beam
        cap = engine.cap(self._examples)
        limit = cap if beam > 1 else max(self._lengths) + DECODING_SLACK
        max_tokens = plan.cache_length(limit, cap)

        def lay_out(indices: Sequence[int]) -> tuple[Tokens]:
            return (self._pad(indices, max_tokens + 1),)

        shortest_first = sorted(range(len(self._examples)), key=self._lengths.__getitem__)
        groups = [(shortest_first, plan.decode_rows(beam, max_tokens, len(self._examples)))]
        shared = self._problem, fit._replace(memory=None)
        results = map_batches(_verify_text, shared, groups, lay_out, plan, max_tokens=max_tokens)
        return _in_order(dict(results))

    def _pad(self, indices: Sequence[int], positions: int) -> Tokens:
        """Pads the chosen texts to [B, positions], each preceded by its prompt."""
        examples = [self._examples[index] for index in indices]
        return pad_examples(examples, self._engine.model.tokenizer, positions)

    def _map(
        self, function: Callable[..., PyTree], *shared: PyTree, rows: PyTree = None
    ) -> Iterator[tuple[int, PyTree]]:
        """Calls `function(problem, *shared, tokens, precomputed, row)` for each text, in batches.

        Args:
            function: A pure function of one text. Its `precomputed` is None if none is kept.
            *shared: The arguments that are the same for all texts.
            rows: Arrays with a leading axis N, of which each text gets its own row.

        Yields:
            The index of each text, and the function's result for it.
        """

        def lay_out(indices: Sequence[int]) -> tuple[PyTree, ...]:
            tokens = self._pad(indices, self._padded_lengths[indices[0]])
            precomputed = _stack([self._precomputed.get(index) for index in indices])
            return tokens, precomputed, take(rows, list(indices))

        plan = self._engine.plan
        groups = by_length(self._lengths, plan)
        return map_batches(function, (self._problem, *shared), groups, lay_out, plan)


_with_true_measures = jax.jit(algorithm.with_true_measures)


@jax.jit
def _init(problem: Problem, tokens: Tokens, z: Array, seed: Array) -> SharedState:
    fit = algorithm.init(problem, tokens, z)
    stage = regularizer.init(problem, tokens, seed)
    return SharedState(fit, stage, fit.measures, Trial(z, fit.measures))


@jax.jit
def _trial(problem: Problem, z: Array, measures: Measures) -> Trial:
    return Trial(z, measures._replace(loss=algorithm.penalized(problem, measures.loss, z)))


def _precompute_text(problem: Problem, tokens: Tokens, *_: None) -> PyTree:
    return precompute(problem, tokens)


def _evaluate_text(
    problem: Problem, request: Request, tokens: Tokens, precomputed: PyTree, memory: PyTree
) -> Evaluation:
    # The rows that only fill up a batch have no tokens.
    request = request._replace(memory=memory, is_active=tokens.length > 0)
    return evaluate_sentence(problem, tokens, precomputed, request)


def _measure_text(
    problem: Problem, z: Array, tokens: Tokens, precomputed: PyTree, _: None
) -> Measures:
    return measure(problem, tokens, precomputed, z)


def _verify_text(
    problem: Problem, fit: FitState, tokens: Tokens, *, max_tokens: int
) -> tuple[dict[str, Any], Hypotheses]:
    """Verifies the vector on one text. It gives the fields that may change, and the decoding."""
    # The rows that only fill up a batch have no tokens, and must not keep the decoder running.
    fit = fit._replace(phase=jnp.where(tokens.length > 0, fit.phase, DONE))
    verified, decoded = algorithm.verify(problem, tokens, fit, max_tokens=max_tokens)
    return {name: getattr(verified, name) for name in algorithm.CHANGED_BY_VERIFY}, decoded


def _total(by_text: Any) -> Measures:
    """Reduces the `Measures` of the texts [N] to those of the whole fit."""
    return Measures(by_text.loss.sum(), by_text.margin.min())


def _stack(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _in_order(by_index: dict[int, PyTree]) -> PyTree:
    """Stacks the texts' results in the order of the texts."""
    return _stack([by_index[index] for index in sorted(by_index)])
