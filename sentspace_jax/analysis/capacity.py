"""Capacity: how long a text one vector can hold, by this library's recipe and by published ones.

A vector *holds* a text if greedy decoding says exactly that text and then ends. The measurement
takes a long passage, and looks for the most tokens from its start that a vector can be fitted to
hold. Fitting for longer usually holds more, so methods are compared at an equal *budget* of
floating-point operations. `capacity_search.py` has the searches.
"""

import dataclasses
import itertools
import json
import logging
import math
import operator
import statistics
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from tabulate import tabulate

from sentspace_jax.analysis.capacity_folder import ROWS, Search, compare_with_folder
from sentspace_jax.analysis.capacity_search import Trials, bisect, grow
from sentspace_jax.analysis.sweep.grid import identify
from sentspace_jax.analysis.tokenwise import read_tokenwise
from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError, check_choice, check_seed
from sentspace_jax.fit.presets import make_recipe
from sentspace_jax.fit.recipe import Recipe
from sentspace_jax.fit.solvers.optax_adapter import Adam
from sentspace_jax.limits import MAX_STEPS
from sentspace_jax.space import SentenceSpace
from sentspace_jax.storage.files import PathLike, expand_home, write_rows
from sentspace_jax.storage.job_folder import JobFolder
from sentspace_jax.storage.model_paths import public_name
from sentspace_jax.storage.outputs import check_folder_output
from sentspace_jax.text.sentences import Text, Texts, as_text, as_texts, length_cap, tokenize

__all__ = ["METHODS", "Capacity", "Method", "format_table", "measure_capacity", "run_capacity"]

logger = logging.getLogger(__name__)

_HEADER = "Model", "Site", "dim", "Method", "Budget (TFLOP)", "Tokens", "Each text", "Bits a number"


class Method(NamedTuple):
    """A way to fit long texts: a recipe, and the search for the longest text that it can hold.

    Attributes:
        name: The name under which its results are reported.
        published: The recipe, which must decode greedily and stop early. None stands for this
            library's "fast", whose settings depend on the model.
        stride: The most tokens that are added at a time to a vector that holds a shorter text. With
            0, each length is fitted from a new start.
    """

    name: str
    published: Recipe | None
    stride: int

    def recipe(self, model: LanguageModel) -> Recipe:
        """Gives the recipe with which this method fits vectors on `model`."""
        return self.published or make_recipe("fast", steps=MAX_STEPS, model=model.network)

    @classmethod
    def parse(cls, text: str) -> "Method":
        """Finds a method by its name in `METHODS`.

        Args:
            text: A name, or a name and a learning rate, as in "kuratov@0.1". The rate replaces that
                of a published recipe.

        Raises:
            InputError: If the name is unknown, or the method cannot take that rate.
        """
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
    # These papers stop as soon as every token wins. This margin only guards against rounding.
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
    """The result of `measure_capacity`. It is a lower bound on what one vector can hold.

    Attributes:
        tokens: The number of tokens, from the text's start, that `z` says before it ends.
        whole: Whether that is all of the text that was tried. The vector may then hold far more.
        bits: The information in those tokens, which is their code length under the model without a
            vector: -sum_t log2 p(x_t | x_<t). The end token is not counted.
        z: The vector [dim], or None if not even one token was held.
        operations: The floating-point operations that went into `z`.
        search_operations: The operations of every fit that was tried, including those that failed.
    """

    tokens: int
    whole: bool
    bits: float
    z: np.ndarray | None
    operations: float
    search_operations: float


def measure_capacity(
    space: SentenceSpace,
    text: Text,
    method: Method,
    *,
    budget: float,
    max_tokens: int | None = None,
    seed: int = 0,
) -> Capacity:
    """Finds the most tokens from the start of a text that one vector can be fitted to say.

    Args:
        space: The model, the site and the size of the vector.
        text: A long text, as a string or as token ids.
        method: The way to fit, such as `METHODS["fast"]`.
        budget: The floating-point operations that may go into the vector, such as 40e12. What is
            spent on other vectors, such as a longer one that failed, does not count against it.
        max_tokens: The most tokens that are tried. The default is 256, or what the model allows.
        seed: The seed of the random start.

    Returns:
        The number of tokens that were held, with the vector and its cost.

    Raises:
        InputError: If the text is empty, or the budget is not a positive number.
    """
    if not 0 < budget < math.inf:
        raise InputError(f"budget must be a positive number, not {budget}")
    [sentence] = tokenize(space.model, [as_text(text, "text")])
    ids = sentence.ids[: length_cap(space.model, max_tokens)]
    if not len(ids):
        raise InputError("capacity cannot be measured on an empty text")
    trials = Trials(space, ids, method.recipe(space.model), seed)
    held = grow(trials, method.stride, budget) if method.stride else bisect(trials, budget)
    tokens, z, operations = held or (0, None, 0.0)
    log_probs = read_tokenwise(space, [sentence._replace(ids=ids[:tokens])])[0].log_prob
    bits = abs(float(log_probs[:-1].sum())) / math.log(2)
    return Capacity(tokens, tokens == len(ids), bits, z, operations, trials.spent)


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
    """Measures capacity for every combination of a space, a method and a text.

    The same call resumes after an interruption. A call that only adds spaces, methods or texts
    measures just the new combinations.

    Args:
        spaces: The models, each with its site and its size of vector.
        methods: The ways to fit.
        texts: The long texts.
        output: A folder. It gets `rows.jsonl`, and each finished search with its vector and recipe.
        budget: The floating-point operations that may go into one vector.
        max_tokens: The most tokens that are tried. The default is 256, or what the model allows.
        seed: The seed of the random starts.
        overwrite: Whether the rows may replace another run's, or be put among other files.

    Returns:
        The rows of `rows.jsonl`. Each has one combination's settings and its `Capacity`, but no z.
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
    """Formats the rows of `run_capacity` as a Markdown table, with medians over the texts.

    A + after a number of tokens marks a text that was held whole.
    """
    setting_of = operator.itemgetter("model", "site", "dim", "method", "budget")
    lines = []
    for (*setting, budget), group in itertools.groupby(rows, setting_of):
        runs = list(group)
        tokens = statistics.median(run["tokens"] for run in runs)
        each = ", ".join(f"{run['tokens']}{'+' if run['whole'] else ''}" for run in runs)
        bits = statistics.median(run["bits_per_number"] for run in runs)
        lines.append([*setting, f"{budget / 1e12:g}", f"{tokens:g}", each, f"{bits:.2f}"])
    return tabulate(lines, _HEADER, "github", stralign=None, disable_numparse=True)
