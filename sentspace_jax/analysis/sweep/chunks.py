"""Cutting a grid into chunks: groups of fits that run together and are saved in one file."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sentspace_jax.analysis.sweep.grid import Grid, identify
from sentspace_jax.base import LanguageModel
from sentspace_jax.fit.recipe import Recipe
from sentspace_jax.models.injection import check_dim
from sentspace_jax.storage.job_folder import JobFolder
from sentspace_jax.storage.recipe_record import RecipeRecord
from sentspace_jax.storage.records import digest
from sentspace_jax.text.sentences import Sentence

RUN_COLUMNS = "model", "dim", "dataset", "recipe", "beam", "sentence", "init", "projection"
"""The columns that identify a run, in the order that rows are sorted by."""

Row = dict[str, Any]
Run = tuple[Any, ...]  # the values of the `RUN_COLUMNS`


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
    beams: Sequence[int]
    trials: list[Trial]
    max_tokens: int
    model_id: str  # the model's fingerprint and site
    trials_id: str  # a digest of the trials' tokens and seeds
    record: RecipeRecord  # of `recipe`, or of the one by which an earlier release fitted them
    key: str = ""  # what its files are named by: see `key_under`

    @property
    def fitting(self) -> str:
        """The name under which sweep.json lists this chunk's recipe."""
        return f"{self.recipe_name} on {self.model} at dim {self.dim}, beam {self.recipe.beam}"

    def key_under(self, recipe: object) -> str:
        """A digest of all that decides the fits, given the JSON value that stands for the recipe.

        Names and decoding widths do not enter it, so that sweeps can share their chunks.
        """
        setting = self.model_id, self.dim, self.projection, recipe, self.max_tokens
        return digest([setting, self.trials_id])

    def file(self, beam: int | None = None) -> str:
        """The name of its vectors, or of their measures at one width."""
        return f"{self.key}.npz" if beam is None else f"{self.key}-beam{beam}.json"

    def runs(self, beam: int) -> list[Run]:
        """The run of each trial at one width."""
        return [
            (
                *(self.model, self.dim, dataset, self.recipe_name, int(beam)),
                *(sentence.row, init, self.projection),
            )
            for dataset, sentence, init in self.trials
        ]

    def saved_measures(self, store: JobFolder, beam: int) -> list[Row] | None:
        """One row of measures for each trial, or None unless they are all there."""
        found = (store.saved(self.file(beam)) or {}).get("measures")
        return found if isinstance(found, list) and len(found) == len(self.trials) else None


def cut_into_chunks(
    grid: Grid, name: str, model: LanguageModel, datasets: Mapping[str, list[Sentence]]
) -> Iterator[Chunk]:
    """The chunks of one model. The cut depends on the grid alone, so all hosts agree on it."""
    trials = [
        Trial(dataset, sentence, int(grid.seed) + init)
        for dataset, sentences in datasets.items()
        for sentence in sentences
        for init in range(grid.inits)
    ]
    # Like lengths share a chunk, which then needs few batch shapes.
    trials.sort(key=lambda trial: len(trial.sentence.ids))
    count = math.ceil(len(trials) / grid.chunk_size)
    edges = [len(trials) * index // count for index in range(count + 1)]
    parts = [trials[start:end] for start, end in itertools.pairwise(edges)]
    digests = [digest([(one.sentence.ids.tolist(), one.init) for one in part]) for part in parts]
    own_dim = model.network.offset_dim
    for dim in dict.fromkeys(own_dim if dim is None else dim for dim in grid.dims_of(name)):
        check_dim(own_dim, dim)
        seeds = range(grid.seed, grid.seed + grid.projections) if dim < own_dim else [None]
        for (recipe_name, recipe, beams), seed in itertools.product(grid.fittings(model), seeds):
            record = recipe.record(dim)
            for part, trials_id in zip(parts, digests, strict=True):
                chunk = Chunk(
                    model=name,
                    dim=int(dim),
                    projection=seed,
                    recipe_name=recipe_name,
                    recipe=recipe,
                    beams=beams,
                    trials=part,
                    max_tokens=int(grid.max_tokens),
                    model_id=identify(model),
                    trials_id=trials_id,
                    record=record,
                )
                yield chunk._replace(key=chunk.key_under(record.id))
