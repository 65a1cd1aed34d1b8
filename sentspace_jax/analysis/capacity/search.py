"""The longest start of one text that a method fits into one vector, within a budget."""

import functools
import math
from typing import NamedTuple

import jax
import numpy as np

from sentspace_jax.analysis.capacity.methods import Method
from sentspace_jax.analysis.operations import operations_for_prefix, operations_per_position
from sentspace_jax.base import Array, Tokens
from sentspace_jax.errors import InputError
from sentspace_jax.fitting.fit import run
from sentspace_jax.fitting.problem import Problem
from sentspace_jax.fitting.starts import random_starts
from sentspace_jax.fitting.step import CANDIDATE, FitState, init, precompute
from sentspace_jax.models.conditioning import token_log_probs
from sentspace_jax.runtime.batching import pad_tokens
from sentspace_jax.runtime.trees import take
from sentspace_jax.space import SentenceSpace
from sentspace_jax.status import Status
from sentspace_jax.text.sentences import length_cap, tokenize

# A growing vector keeps this share of the budget for learning to end where its text does.
# One that acts only at the start needs some 30 evaluations for that, and so keeps more.
_CLOSING_SHARE, _CLOSING_SHARE_AT_THE_START = 0.15, 0.4
# A search by new starts ends once its bounds lie this close together.
_RESOLUTION = 1.15
_FIRST_LENGTH = 16
_OF_ONE_TEXT = "evaluation", "retry_below", "phase", "status"


class Capacity(NamedTuple):
    """A lower bound: `z` decodes freely to the text's first `tokens` tokens, and then ends."""

    tokens: int
    whole: bool  # that is all of the text under the cap, so the vector may hold far more
    bits: float  # the plain model's code length for those tokens, without the end token
    z: np.ndarray | None  # None if not one token was held
    operations: float  # spent on `z`
    search_operations: float  # and on all that was tried


def measure_capacity(
    space: SentenceSpace,
    text: str,
    method: Method,
    *,
    budget: float,
    max_tokens: int | None = None,
    seed: int = 0,
) -> Capacity:
    """Searches with at most `budget` operations for one vector.

    What was spent on other vectors, such as a longer one that failed, does not count against it.
    """
    if not 0 < budget < math.inf:
        raise InputError(f"budget must be a positive number, not {budget}")
    ids = tokenize(space.model, [text])[0].ids[: length_cap(space.model, max_tokens)]
    if not len(ids):
        raise InputError("capacity cannot be measured on an empty text")
    trials = _Trials(space, ids, method, seed)
    closing = (
        _CLOSING_SHARE_AT_THE_START
        if getattr(space.model.network, "acts_at_start", False)
        else _CLOSING_SHARE
    )
    held = (
        _grow(trials, method.stride, budget, closing) if method.stride else _bisect(trials, budget)
    )
    tokens, z, operations = held or (0, None, 0.0)
    bits = _bits(space, ids[:tokens])
    return Capacity(tokens, tokens == len(ids), bits, z, operations, trials.spent)


class _Held(NamedTuple):
    tokens: int
    z: np.ndarray
    operations: float


class _Trials:
    """Fits starts of one text, and counts what that costs."""

    def __init__(self, space: SentenceSpace, ids: np.ndarray, method: Method, seed: int) -> None:
        self.longest, self.spent = len(ids), 0.0
        network, tokenizer = space.model.network, space.model.tokenizer
        recipe = method.recipe(space.model)
        self._ids, self._problem = ids, space.engine(recipe, len(ids)).problem()
        self._costs = [operations_per_position(network, recipe, share) for share in (0, 1)]
        self._specials = {"start_id": tokenizer.start_id, "end_id": tokenizer.end_ids[0]}
        whole = take(pad_tokens([ids], **self._specials), 0)
        start = random_starts([ids], space.dim, seed)[0]
        self.first_fit = jax.jit(init)(self._problem, whole, start, np.uint32(seed))

    def fit(self, fit: FitState, count: int, *, until: float, ending: bool) -> FitState | None:
        """Goes on until `count` tokens win or, if `ending`, until decoding gives them and ends."""
        # Finer than the library's buckets: a long fit repays a compilation.
        positions = min(-(-(count + 1) // 16) * 16, self.longest + 1)
        batch = pad_tokens([self._ids[:count]], positions=positions, **self._specials)
        tokens = take(batch, 0).replace(length=np.int32(count + ending))
        fit = fit._replace(**{name: getattr(self.first_fit, name) for name in _OF_ONE_TEXT})
        prefix = operations_for_prefix(self._problem.network)
        rough, exact = (prefix + cost * (count + ending) for cost in self._costs)
        costs = np.float32(rough), np.float32(exact), np.float32(until - self.spent)
        before, fit = fit, _fit_within(self._problem, tokens, fit, *costs, decode=ending)
        self.spent += rough * int(fit.evaluations - before.evaluations)
        self.spent += (exact - rough) * int(fit.exact_evaluations - before.exact_evaluations)
        if ending:
            return fit if fit.status == Status.RECOVERED.code else None
        return fit if fit.phase == CANDIDATE and fit.status == Status.RUNNING.code else None


@functools.partial(jax.jit, static_argnames="decode")
def _fit_within(
    problem: Problem,
    tokens: Tokens,
    first: FitState,
    rough: Array,
    exact: Array,
    budget: Array,
    *,
    decode: bool,
) -> FitState:
    """The library's fit, for as long as one more exact evaluation would stay within `budget`."""

    def affordable(fit: FitState) -> Array:
        spent = rough * (fit.evaluations - first.evaluations)
        spent += (exact - rough) * (fit.exact_evaluations - first.exact_evaluations)
        return spent + exact <= budget

    # A decoding that is longer than the padded text has already failed.
    cap = len(tokens.targets) - 1 if decode else None
    precomputed = precompute(problem, tokens)
    return run(problem, tokens, precomputed, first, max_tokens=cap, may_step=affordable)[0]


def _grow(
    trials: _Trials, stride: int, budget: float, closing: float = _CLOSING_SHARE
) -> _Held | None:
    stages: list[tuple[int, FitState, float]] = []
    count, fit = 0, trials.first_fit
    while count < trials.longest:
        count = min(count + min(stride, max(1, count // 4)), trials.longest)
        grown = trials.fit(fit, count, until=(1 - closing) * budget, ending=False)
        if grown is None:
            break
        stages.append((count, fit := grown, trials.spent))
    while stages:
        (count, fit, cost), before = stages.pop(), trials.spent
        if closed := trials.fit(fit, count, until=before + budget - cost, ending=True):
            return _Held(count, np.asarray(closed.z), cost + trials.spent - before)
        stages = [stage for stage in stages if stage[0] <= 0.75 * count]
    return None


def _bisect(trials: _Trials, budget: float) -> _Held | None:
    best, low, high = None, 0, math.inf
    while low < trials.longest and high > max(low + 1, _RESOLUTION * low):
        doubled = min(2 * low or _FIRST_LENGTH, trials.longest)
        count, before = doubled if high == math.inf else int(low + high) // 2, trials.spent
        if fit := trials.fit(trials.first_fit, count, until=before + budget, ending=True):
            best, low = _Held(count, np.asarray(fit.z), trials.spent - before), count
        else:
            high = count
    return best


def _bits(space: SentenceSpace, ids: np.ndarray) -> float:
    plain = space.without_prefix()
    tokenizer = plain.model.tokenizer
    batch = pad_tokens([ids], start_id=tokenizer.start_id, end_id=tokenizer.end_ids[0])
    log_probs = jax.jit(token_log_probs)(
        plain.model.network,
        plain.injection,
        np.zeros(plain.dim, np.float32),
        jax.tree.map(lambda leaf: leaf[0], batch),
    )
    return abs(float(log_probs[:-1].sum())) / math.log(2)
