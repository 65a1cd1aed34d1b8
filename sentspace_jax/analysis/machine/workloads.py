"""The benchmark's workloads: the bundled model, and two larger networks with random weights."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from sentspace_jax.analysis.machine.sentences import made_up_sentences
from sentspace_jax.base import LanguageModel, Model
from sentspace_jax.fit.presets import make_recipe
from sentspace_jax.fit.recipe import Recipe
from sentspace_jax.limits import DEFAULT_MODEL
from sentspace_jax.models.capabilities import capabilities_of
from sentspace_jax.models.lstm import init_lstm
from sentspace_jax.models.transformer.synthetic import GPT2, random_transformer
from sentspace_jax.space import SentenceSpace, load

# Random weights recover nothing, so their work is fixed instead: texts of 32 positions, including
# the end token, and a set number of evaluations.
_TOKENS = 31
_EVALUATIONS = 20
_FEWEST_SENTENCES = 192
_BATCHES_A_STREAM = 2

RANDOM_NETWORKS: dict[str, Callable[[], Model]] = {
    "large-lstm": lambda: init_lstm(jax.random.key(0), vocab_size=20_000, units=1024, layers=2),
    "gpt2-shape": lambda: random_transformer(GPT2),
}
NAMES = (DEFAULT_MODEL, *RANDOM_NETWORKS)


class _Numerals:
    """A tokenizer whose texts are the ids themselves."""

    start_id = 0
    end_ids = (0,)

    def encode(self, text: str) -> list[int]:
        return list(map(int, text.split()))

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(map(str, ids))


def make_workload(
    name: str, plan: Mapping[str, Any], texts: Sequence[str] = (), count: int | None = None
) -> tuple[SentenceSpace, Sequence[str], Recipe]:
    """Builds the space, the texts and the recipe of one workload.

    Args:
        name: One of `NAMES`.
        plan: Settings of the plan to override.
        texts: The texts for the bundled model. If there are none, sentences are made up. The other
            networks always get random tokens.
        count: The number of texts. By default it is all of `texts`, or else enough to fill the
            plan's batches.
    """
    unsharded = {key: value for key, value in plan.items() if key != "shard_weights"}
    if name == DEFAULT_MODEL:
        space = load(name, plan=unsharded)
        texts = texts or made_up_sentences(count or max(_FEWEST_SENTENCES, _enough_to_fill(space)))
        return space, texts[:count], make_recipe(model=space.model)
    network = RANDOM_NETWORKS[name]()
    model = LanguageModel(network, _Numerals(), str, name, name)
    space = load(model, plan=plan if capabilities_of(network).can_shard else unsharded)
    shape = count or _enough_to_fill(space), _TOKENS
    ids = np.random.RandomState(0).randint(1, len(network.readout.bias), shape)
    texts = list(map(model.tokenizer.decode, ids.tolist()))
    recipe = make_recipe(model=model, early_stop=False)
    return space, texts, dataclasses.replace(recipe, evaluations=_EVALUATIONS)


def _enough_to_fill(space: SentenceSpace) -> int:
    """Returns the number of texts that fills two batches of each of the plan's streams."""
    plan = space.plan
    return _BATCHES_A_STREAM * plan.streams * plan.row_shards * plan.fit_rows(_TOKENS + 1, math.inf)
