"""What a sweep runs, and how its runs are cut into chunks that fit together."""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sentspace_jax.analysis.sweep.datasets import Dataset
from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError, check_integer, check_seed
from sentspace_jax.fitting.recipes import Recipe, parse_recipe
from sentspace_jax.runtime.limits import MAX_BEAM, MAX_TOKENS
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.sentences import Sentence


@dataclasses.dataclass(frozen=True, kw_only=True)
class Grid:
    """Every combination of these is one run for each sentence.

    Attributes:
      models: each name's model, as `load` takes it. For a site, give `load(..., site=).model`.
      datasets: each name's sentences.
      dims: the sizes of z; None is the model's own. A mapping gives each model its own list.
      recipes: each name's recipe, as `parse_recipe` reads it. One that stops early is fitted for
        each width in turn, or only for one that it names. Any other is fitted once and decoded at
        every width.
      beams: the widths.
      inits: random starts for each sentence.
      projections: random matrices, for each dim below the model's.
      seed: of the first start and the first projection; the others count up from it.
      max_tokens: the length cap, for choosing sentences and for decoding.
      chunk_size: the most fits that run, and are saved, together.
    """

    models: Mapping[str, PathLike | LanguageModel]
    datasets: Mapping[str, Dataset]
    dims: Sequence[int | None] | Mapping[str, Sequence[int | None]] = (None,)
    recipes: Mapping[str, str] = dataclasses.field(default_factory=lambda: {"fast": "fast"})
    beams: Sequence[int] = (5,)
    inits: int = 1
    projections: int = 1
    seed: int = 0
    max_tokens: int = 100
    chunk_size: int = 256

    def __post_init__(self) -> None:
        lists = {name: getattr(self, name) for name in ("models", "datasets", "recipes", "beams")}
        for name, values in (
            lists | {f"dims of {m}": self.dims_of(m) for m in self.models}
        ).items():
            if not values or len(set(values)) < len(values):
                raise InputError(f"{name} must hold at least one entry, and none twice")
        for beam in self.beams:
            check_integer("beam", beam, 1, MAX_BEAM)
        for name in ("inits", "projections", "chunk_size"):
            check_integer(name, getattr(self, name), 1)
        check_seed("seed", self.seed)
        check_seed("the last seed", self.seed + max(self.inits, self.projections) - 1)
        check_integer("max_tokens", self.max_tokens, 1, MAX_TOKENS)
        list(self.fittings())

    def dims_of(self, model: str) -> Sequence[int | None]:
        """The dims of one model."""
        return self.dims.get(model, ()) if isinstance(self.dims, Mapping) else self.dims

    def fittings(
        self, model: LanguageModel | None = None
    ) -> Iterator[tuple[str, Recipe, tuple[int, ...]]]:
        """Each recipe's name, a way to fit by it, and the widths that decode that fit."""
        for name, text in self.recipes.items():
            recipe = parse_recipe(text, model=model)
            if recipe.early_stop:
                for beam in dict.fromkeys(parse_recipe(text, beam=one).beam for one in self.beams):
                    yield name, parse_recipe(text, beam=beam, model=model), (beam,)
            else:
                yield name, recipe, tuple(self.beams)


class Trial(NamedTuple):
    """One sentence from one start."""

    dataset: str
    sentence: Sentence
    init: int  # the seed of the start


class Chunk(NamedTuple):
    """Trials that share a model, an injection and a recipe, and so can share batches."""

    model: str
    dim: int
    projection: int | None  # its seed; None where the injection has no matrix
    recipe_name: str
    recipe: Recipe
    beams: tuple[int, ...]
    trials: list[Trial]
    key: str  # a digest of all that decides the fits; names and decoding widths do not


def plan_chunks(
    grid: Grid, name: str, model: LanguageModel, datasets: Mapping[str, list[Sentence]]
) -> Iterator[Chunk]:
    """One model's chunks. The cut depends on the grid alone, so every host and run agrees on it."""
    trials = [
        Trial(dataset, sentence, grid.seed + init)
        for dataset, sentences in datasets.items()
        for sentence in sentences
        for init in range(grid.inits)
    ]
    # Like lengths share a chunk, which then needs few batch shapes.
    trials.sort(key=lambda trial: len(trial.sentence.ids))
    count = -(-len(trials) // grid.chunk_size)
    parts = [
        trials[len(trials) * i // count : len(trials) * (i + 1) // count] for i in range(count)
    ]
    digests = [_digest([(one.sentence.ids.tolist(), one.init) for one in part]) for part in parts]
    own_dim = model.network.offset_dim
    fittings = list(grid.fittings(model))
    for dim in dict.fromkeys(dim or own_dim for dim in grid.dims_of(name)):
        seeds = range(grid.seed, grid.seed + grid.projections) if dim < own_dim else [None]
        for (recipe_name, recipe, beams), seed in itertools.product(fittings, seeds):
            shared = identify(model), int(dim), seed, recipe.describe(dim), int(grid.max_tokens)
            for part, digest in zip(parts, digests, strict=True):
                key = _digest([shared, digest])
                yield Chunk(name, int(dim), seed, recipe_name, recipe, beams, part, key)


def identify(model: LanguageModel, digits: int | None = None) -> str:
    """The fingerprint, or its first digits, and any site."""
    return model.fingerprint[:digits] + (f" at {model.site}" if model.site else "")


def describe_grid(
    grid: Grid, models: Mapping[str, LanguageModel], sentences: Mapping[str, list[Sentence]]
) -> dict[str, Any]:
    """The grid as flat JSON values, so that a change between two runs can be named."""
    description: dict[str, Any] = {}
    for name, model in models.items():
        description[f"model {name}"] = identify(model, 12)
        description[f"dims of {name}"] = [dim and int(dim) for dim in grid.dims_of(name)]
    for name, drawn in sentences.items():
        digest = _digest([one.text for one in drawn])[:12]
        description[f"dataset {name}"] = f"{len(drawn)} sentences, sha256:{digest}"
    description |= {f"recipe {name}": text for name, text in grid.recipes.items()}
    description["beams"] = [int(beam) for beam in grid.beams]
    numbers = "inits", "projections", "seed", "max_tokens", "chunk_size"
    return description | {name: int(getattr(grid, name)) for name in numbers}


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:24]
