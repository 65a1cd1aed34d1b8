"""How long a text one vector holds, by our recipe and by published ones."""

import dataclasses
import functools
import itertools
import json
import logging
import math
import operator
import statistics
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from tabulate import tabulate

from sentspace_jax.analysis.capacity_folder import ROWS, Search, compare_with_folder
from sentspace_jax.analysis.operations import operations_for_prefix, operations_per_position
from sentspace_jax.analysis.sweep.grid import identify
from sentspace_jax.analysis.tokenwise import read_tokenwise
from sentspace_jax.base import Array, LanguageModel, Tokens
from sentspace_jax.errors import InputError, check_choice, check_seed
from sentspace_jax.fit.algorithm import CANDIDATE, FitState, init, precompute
from sentspace_jax.fit.presets import make_recipe
from sentspace_jax.fit.problem import Problem
from sentspace_jax.fit.pure import run
from sentspace_jax.fit.recipe import Recipe
from sentspace_jax.fit.solvers.optax_adapter import Adam
from sentspace_jax.fit.solvers.polyak import Polyak
from sentspace_jax.fit.starts import random_starts
from sentspace_jax.jax_utils.trees import take
from sentspace_jax.limits import MAX_STEPS
from sentspace_jax.space import SentenceSpace
from sentspace_jax.status import Status
from sentspace_jax.storage.files import PathLike, expand_home, write_rows
from sentspace_jax.storage.job_folder import JobFolder
from sentspace_jax.storage.model_paths import public_name
from sentspace_jax.storage.outputs import check_folder_output
from sentspace_jax.text.padding import pad_for
from sentspace_jax.text.sentences import Text, Texts, as_text, as_texts, length_cap, tokenize

__all__ = ["METHODS", "Capacity", "Method", "format_table", "measure_capacity", "run_capacity"]

logger = logging.getLogger(__name__)

# What a fit forgets when its text changes.
_OF_ONE_TEXT = "evaluation", "retry_below", "phase", "status"
_ENDING_SHARE = 0.15  # of the budget, kept for a grown text to learn to end
_HEADER = "Model", "Site", "dim", "Method", "Budget (TFLOP)", "Tokens", "Each text", "Bits a number"


class Method(NamedTuple):
    """A recipe for greedy decoding that stops early, and how it comes to its longest text."""

    name: str
    published: Recipe | None  # None for ours, which follows the model
    stride: int  # the most tokens added to a vector at a time; 0 starts anew at each length

    def recipe(self, model: LanguageModel) -> Recipe:
        """What it fits with."""
        return self.published or make_recipe("fast", steps=MAX_STEPS, model=model.network)

    @classmethod
    def parse(cls, text: str) -> "Method":
        """Reads NAME[@RATE], where the rate replaces a published recipe's."""
        name, at, rate = text.partition("@")
        check_choice("method", name, METHODS)
        _, recipe, stride = METHODS[name]
        if not at:
            return METHODS[name]
        try:
            number = float(rate)
        except ValueError:
            number = math.nan
        if not (recipe and isinstance(recipe.solver, Adam) and 0 < number < math.inf):
            raise InputError(f"only a published recipe takes a rate, a positive one: not {text!r}")
        solver = recipe.solver.replace(learning_rate=number)
        return cls(text, dataclasses.replace(recipe, solver=solver), stride)


def _published(solver: Adam, steps: int) -> Recipe:
    recipe = make_recipe("paper", beam=1, solver=solver, steps=steps, early_stop=True)
    # They stop as soon as every token wins; this much only keeps a tie from rounding away.
    return dataclasses.replace(recipe, safe_margin=0.01)


METHODS = {
    "fast": Method("fast", None, stride=16),
    # Subramani, Suresh and Peters 2022, with a third party's rate and steps.
    "subramani": Method("subramani", _published(Adam(1.0), steps=500), stride=0),
    # Kuratov et al. 2025.
    "kuratov": Method("kuratov", _published(Adam(0.01, 0.9, 0.9, 0.01), steps=5000), stride=0),
    # Tarasov et al. 2026, whose rates run from 0.1 to 0.5.
    "tarasov": Method("tarasov", _published(Adam(0.1, 0.9, 0.9, 0.01), MAX_STEPS), stride=1),
}


class Capacity(NamedTuple):
    """A lower bound: `z` decodes freely to the text's first `tokens` tokens, and then ends."""

    tokens: int
    whole: bool  # that is all of the text under the cap, so the vector may hold far more
    bits: float  # the plain model's code length, -sum_t log2 p(x_t | x_<t), without the end token
    z: np.ndarray | None  # [dim]; None if not one token was held
    operations: float  # spent on `z`
    search_operations: float  # and on all that was tried


def measure_capacity(
    space: SentenceSpace,
    text: Text,
    method: Method,
    *,
    budget: float,
    max_tokens: int | None = None,
    seed: int = 0,
) -> Capacity:
    """Searches for max {n: a z fitted in at most `budget` operations decodes to x_1..x_n}.

    What was spent on other vectors, such as a longer one that failed, does not count against it.
    """
    if not 0 < budget < math.inf:
        raise InputError(f"budget must be a positive number, not {budget}")
    [sentence] = tokenize(space.model, [as_text(text, "text")])
    ids = sentence.ids[: length_cap(space.model, max_tokens)]
    if not len(ids):
        raise InputError("capacity cannot be measured on an empty text")
    trials = _Trials(space, ids, method.recipe(space.model), seed)
    held = _grow(trials, method.stride, budget) if method.stride else _bisect(trials, budget)
    tokens, z, operations = held or (0, None, 0.0)
    log_probs = read_tokenwise(space, [sentence._replace(ids=ids[:tokens])])[0].log_prob
    bits = abs(float(log_probs[:-1].sum())) / math.log(2)
    return Capacity(tokens, tokens == len(ids), bits, z, operations, trials.spent)


class _Held(NamedTuple):
    tokens: int
    z: np.ndarray
    operations: float


class _Trials:
    """Fits the first tokens of one text, and counts the operations `spent` on that."""

    def __init__(self, space: SentenceSpace, ids: np.ndarray, recipe: Recipe, seed: int) -> None:
        self.longest, self.spent = len(ids), 0.0
        self._ids, self._tokenizer = ids, space.model.tokenizer
        self._problem = space.engine(recipe, len(ids)).problem()
        network = space.model.network
        self._costs = [operations_per_position(network, recipe, share) for share in (0, 1)]
        whole = take(pad_for(self._tokenizer, [ids]), 0)
        start = random_starts([ids], space.dim, seed)[0]
        self.first_fit = jax.jit(init)(self._problem, whole, start, np.uint32(seed))

    def fit(self, fit: FitState, count: int, *, until: float, ending: bool) -> FitState | None:
        """Goes on until `count` tokens win or, if `ending`, until decoding gives them and ends."""
        # Finer than the library's buckets: a long fit repays a compilation.
        positions = min(math.ceil((count + 1) / 16) * 16, self.longest + 1)
        batch = pad_for(self._tokenizer, [self._ids[:count]], positions)
        tokens = take(batch, 0).replace(length=np.int32(count + ending))
        first = fit._replace(**{name: getattr(self.first_fit, name) for name in _OF_ONE_TEXT})
        if isinstance(solver := self._problem.solver, Polyak) and solver.annealing:
            first = first._replace(solver=solver.restart(first.solver))
        prefix = operations_for_prefix(self._problem.network)
        costs = prefix + np.array(self._costs, float) * (count + ending)
        fit = _fit_within(self._problem, tokens, first, costs, until - self.spent, decode=ending)
        self.spent += float(_operations(jax.device_get(first), jax.device_get(fit), costs))
        if ending:
            return fit if fit.status == Status.RECOVERED.code else None
        return fit if fit.phase == CANDIDATE and fit.status == Status.RUNNING.code else None


def _operations(first: FitState, last: FitState, costs: Array | np.ndarray) -> Array:
    """Between two states. `costs` [2] are of an evaluation on a shortlist, and of an exact one."""
    exact = last.exact_evaluations - first.exact_evaluations
    return costs[0] * (last.evaluations - first.evaluations) + (costs[1] - costs[0]) * exact


@functools.partial(jax.jit, static_argnames="decode")
def _fit_within(
    problem: Problem, tokens: Tokens, first: FitState, costs: Array, budget: Array, *, decode: bool
) -> FitState:
    """The library's fit, for as long as one more exact evaluation would stay within `budget`."""

    def affordable(fit: FitState) -> Array:
        return _operations(first, fit, costs) + costs[1] <= budget

    # A decoding that is longer than the padded text has already failed.
    cap = len(tokens.targets) - 1 if decode else None
    precomputed = precompute(problem, tokens)
    return run(problem, tokens, precomputed, first, max_tokens=cap, may_step=affordable)[0]


def _grow(trials: _Trials, stride: int, budget: float) -> _Held | None:
    """Warm starts at n <- n + min(stride, n / 4). When a stride first fails, half of one is tried.

    A text that cannot end gives way to the one before, and then to ever shorter ones.
    """
    stages: list[tuple[int, FitState, float]] = []
    count, fit, cost = 0, trials.first_fit, 0.0
    while count < trials.longest:
        added = min(stride, max(1, count // 4), trials.longest - count)
        before, left = trials.spent, (1 - _ENDING_SHARE) * budget - cost
        grown = trials.fit(fit, count + added, until=before + left, ending=False)
        if halved := (not grown and added > 1):
            before, added = trials.spent, added // 2
            grown = trials.fit(fit, count + added, until=before + left, ending=False)
        if grown:
            count, fit, cost = count + added, grown, cost + trials.spent - before
            stages.append((count, fit, cost))
        if halved or not grown:
            break
    share = 1.0
    while stages:
        (count, fit, cost), before = stages.pop(), trials.spent
        if ended := trials.fit(fit, count, until=before + budget - cost, ending=True):
            return _Held(count, np.asarray(ended.z), cost + trials.spent - before)
        stages, share = [stage for stage in stages if stage[0] <= share * count], 0.75
    return None


def _bisect(trials: _Trials, budget: float) -> _Held | None:
    """New starts at n = 16, 32, ... until one fails, and then bisection to within 15%."""
    best, low, high = None, 0, math.inf
    while low < trials.longest and high > max(low + 1, 1.15 * low):
        doubled = min(2 * low or 16, trials.longest)
        count, before = doubled if high == math.inf else int(low + high) // 2, trials.spent
        if fit := trials.fit(trials.first_fit, count, until=before + budget, ending=True):
            best, low = _Held(count, np.asarray(fit.z), trials.spent - before), count
        else:
            high = count
    return best


def run_capacity(
    spaces: Sequence[SentenceSpace],
    methods: Sequence[Method],
    texts: Texts,
    output: PathLike,
    *,
    budget: float,
    max_tokens: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> list[dict[str, Any]]:
    """Measures capacity for each space, method and text, and writes the rows as `rows.jsonl`.

    The same call resumes, and one that only adds spaces, methods or texts measures those.

    Args:
      spaces: the models, sites and dims.
      methods: the ways to fit.
      texts: the texts, of which ever longer starts are tried.
      output: a folder, which also keeps each finished search with its vector and its recipe.
      budget: the operations that one vector may take.
      max_tokens: the longest start that is tried; by default 256, or what the model allows.
      seed: decides the starts.
      overwrite: whether the rows may replace another run's, or stand among other files.
    """
    check_seed("seed", seed)
    planned = list(itertools.product(spaces, methods, enumerate(as_texts(texts))))
    searches = [
        Search(
            model_id=identify(space.model),
            injection=space.described_injection,
            recipe=method.recipe(space.model).record(space.dim),
            is_tuned=method.published is None,
            stride=method.stride,
            text=text,
            options={
                "budget": budget,
                "max_tokens": length_cap(space.model, max_tokens),
                "seed": seed,
            },
        )
        for space, method, (_, text) in planned
    ]
    folder = JobFolder(expand_home(output))
    saved = [search.saved(folder) for search in searches]
    is_same_job, differences = compare_with_folder(folder.path, searches, saved)
    check_folder_output(
        output, [ROWS], overwrite=overwrite, is_same_job=is_same_job, differences=differences
    )
    rows = []
    with folder.locked():
        for (space, method, (index, text)), search, result in zip(
            planned, searches, saved, strict=True
        ):
            if result is None or search.retuning(result):
                result = search.save(folder, _timed_run(space, text, method, **search.options))
            model = {"model": public_name(space.model.name), "site": space.model.site}
            row = model | {"dim": space.dim, "method": method.name, "text": index}
            recipe = {"recipe_id": result["recipe_id"]} if "recipe_id" in result else {}
            rows.append(row | search.options | result["measures"] | recipe)
            logger.info(json.dumps(rows[-1]))
        write_rows(folder.path / ROWS, rows)
    return rows


def _timed_run(space: SentenceSpace, text: Text, method: Method, **options: Any) -> dict[str, Any]:
    start = time.perf_counter()
    measures = measure_capacity(space, text, method, **options)._asdict()
    z = measures.pop("z")
    measures["bits_per_number"] = measures["bits"] / space.dim
    measures["seconds"] = time.perf_counter() - start
    return {"measures": measures, "z": None if z is None else z.tolist()}


def format_table(rows: Sequence[dict[str, Any]]) -> str:
    """Markdown, with medians over the texts. A + marks a text that was held whole."""
    setting_of = operator.itemgetter("model", "site", "dim", "method", "budget")
    lines = []
    for (*setting, budget), group in itertools.groupby(rows, setting_of):
        runs = list(group)
        tokens = statistics.median(one["tokens"] for one in runs)
        each = ", ".join(f"{one['tokens']}{'+' * one['whole']}" for one in runs)
        bits = statistics.median(one["bits_per_number"] for one in runs)
        lines.append([*setting, f"{budget / 1e12:g}", f"{tokens:g}", each, f"{bits:.2f}"])
    return tabulate(lines, _HEADER, "github", stralign=None, disable_numparse=True)
