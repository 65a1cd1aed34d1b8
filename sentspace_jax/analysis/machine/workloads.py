"""What the benchmark fits: the bundled model, and two larger shapes with random weights."""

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

# With the end token, 32 positions. Random weights recover nothing, so the work is fixed instead.
_TOKENS, _EVALUATIONS = 31, 20
_FEWEST_SENTENCES, _BATCHES_A_STREAM = 192, 2

RANDOM_NETWORKS: dict[str, Callable[[], Model]] = {
    "large-lstm": lambda: init_lstm(jax.random.key(0), vocab_size=20_000, units=1024, layers=2),
    "gpt2-shape": lambda: random_transformer(GPT2),
}
NAMES = (DEFAULT_MODEL, *RANDOM_NETWORKS)


class _Numerals:
    """A tokenizer whose texts are the ids themselves."""

    start_id, end_ids = 0, (0,)

    def encode(self, text: str) -> list[int]:
        return list(map(int, text.split()))

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(map(str, ids))


def make_workload(
    name: str, plan: Mapping[str, Any], texts: Sequence[str] = (), count: int | None = None
) -> tuple[SentenceSpace, Sequence[str], Recipe]:
    """The bundled model takes the `texts`, if there are any. By default, `count` fills the plan."""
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
    plan = space.plan
    return _BATCHES_A_STREAM * plan.streams * plan.row_shards * plan.fit_rows(_TOKENS + 1, math.inf)
