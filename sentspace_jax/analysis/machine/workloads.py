"""The benchmark's workloads: the bundled model, and larger networks with random weights."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from sentspace_jax.analysis.machine.sentences import made_up_sentences
from sentspace_jax.base import LanguageModel, Model
from sentspace_jax.fit.presets import make_recipe
from sentspace_jax.fit.recipe import Recipe
from sentspace_jax.jax_utils.devices import chosen_devices, weight_mesh
from sentspace_jax.limits import DEFAULT_MAX_TOKENS, DEFAULT_MODEL
from sentspace_jax.models.capabilities import capabilities_of
from sentspace_jax.models.lstm import init_lstm
from sentspace_jax.models.transformer.architecture import Architecture
from sentspace_jax.models.transformer.memory import choose_dtype
from sentspace_jax.models.transformer.synthetic import GPT2, LLAMA_8B, QWEN3_4B, random_transformer
from sentspace_jax.models.transformer.weights import abstract_transformer, sharded_shapes
from sentspace_jax.space import SentenceSpace, load

# Random weights recover nothing, so their work is fixed instead: texts of 32 positions, including
# the end token, and a set number of evaluations.
_TOKENS = 31
_EVALUATIONS = 20
_FEWEST_SENTENCES = 192
_BATCHES_A_STREAM = 2

RANDOM_NETWORKS: dict[str, Callable[[], Model]] = {
    "large-lstm": lambda: init_lstm(jax.random.key(0), vocab_size=20_000, units=1024, layers=2),
    "gpt2-shape": lambda: random_transformer(GPT2).at_site("block"),
}


class LargeJob(NamedTuple):
    """A job on a transformer of billions of weights, which are held in bfloat16.

    Attributes:
        architecture: The sizes of the model.
        site: The site, or None for the default.
        texts: The number of texts.
        tokens: The length of each text.
    """

    architecture: Architecture
    site: str | None
    texts: int
    tokens: int


LARGE_JOBS = {
    "llama-8b-sentence": LargeJob(LLAMA_8B, None, texts=1, tokens=15),
    "llama-8b-1500": LargeJob(LLAMA_8B, "prefix", texts=1, tokens=1500),
    "llama-8b-4096": LargeJob(LLAMA_8B, "prefix", texts=2, tokens=4096),
    "qwen3-4b": LargeJob(QWEN3_4B, None, texts=100, tokens=_TOKENS),
}
DEFAULT_NAMES = (DEFAULT_MODEL, *RANDOM_NETWORKS)
NAMES = (*DEFAULT_NAMES, *LARGE_JOBS)


class Workload(NamedTuple):
    """The arguments of the call to `encode` that the benchmark times."""

    space: SentenceSpace
    texts: Sequence[str]
    recipe: Recipe
    max_tokens: int = DEFAULT_MAX_TOKENS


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
) -> Workload:
    """Builds the space, the texts and the recipe of one workload.

    Args:
        name: One of `NAMES`.
        plan: Settings of the plan to override.
        texts: The texts for the bundled model. If there are none, sentences are made up. The other
            networks always get random tokens.
        count: The number of texts. By default it is all of `texts`, that of a large job, or else
            enough to fill the plan's batches.

    Raises:
        InputError: If a large job's weights do not fit in the memory of the device or of the host.
    """
    unsharded = {key: value for key, value in plan.items() if key != "shard_weights"}
    if name == DEFAULT_MODEL:
        space = load(name, plan=unsharded)
        texts = texts or made_up_sentences(count or max(_FEWEST_SENTENCES, _enough_to_fill(space)))
        return Workload(space, texts[:count], make_recipe(model=space.model))
    if name in RANDOM_NETWORKS:
        network = RANDOM_NETWORKS[name]()
        settings = plan if capabilities_of(network).can_shard else unsharded
        return random_workload(name, network, settings, count, _TOKENS)
    job = LARGE_JOBS[name]
    abstract = abstract_transformer(job.architecture)
    mesh = weight_mesh(chosen_devices(plan)) if plan.get("shard_weights") else None
    placed = sharded_shapes(abstract, mesh) if mesh else abstract
    dtype = choose_dtype(name, placed, True, {"weight_dtype": "bfloat16", **plan})
    on_host = {"weight_dtype": dtype, "devices": jax.local_devices(backend="cpu")[:1]}
    choose_dtype(f"{name}, which is checked on the CPU too,", abstract, True, on_host)
    network = random_transformer(job.architecture, dtype=dtype, mesh=mesh).at_site(job.site)
    return random_workload(name, network, plan, count or job.texts, job.tokens)


def random_workload(
    name: str, network: Model, plan: Mapping[str, Any], count: int | None, tokens: int
) -> Workload:
    """Builds a workload of random tokens, with a fixed number of evaluations for each text.

    Args:
        name: The name of the model.
        network: The network. Its weights may be mere shapes, if the workload is only compiled.
        plan: Settings of the plan to override.
        count: The number of texts, or None for enough to fill the plan's batches.
        tokens: The length of each text.
    """
    model = LanguageModel(network, _Numerals(), str, name, name)
    space = load(model, plan=plan)
    shape = count or _enough_to_fill(space), tokens
    vocab_size = len(jax.eval_shape(lambda network: network.readout.bias, network))
    ids = np.random.RandomState(0).randint(1, vocab_size, shape)
    texts = list(map(model.tokenizer.decode, ids.tolist()))
    recipe = make_recipe(model=model, early_stop=False, evaluations=_EVALUATIONS)
    return Workload(space, texts, recipe, max(tokens, DEFAULT_MAX_TOKENS))


def _enough_to_fill(space: SentenceSpace) -> int:
    """Returns the number of texts that fills two batches of each of the plan's streams."""
    plan = space.plan
    return _BATCHES_A_STREAM * plan.streams * plan.row_shards * plan.fit_rows(_TOKENS + 1, math.inf)
