"""Cuts a sweep's grid into chunks, which are groups of fits that run and are saved together."""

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
from sentspace_jax.text.examples import Example

RUN_COLUMNS = "model", "dim", "dataset", "recipe", "beam", "sentence", "init", "projection"
"""The columns that identify a run, in the order that rows are sorted by."""

Row = dict[str, Any]
Run = tuple[Any, ...]  # the values of the `RUN_COLUMNS`


class Trial(NamedTuple):
    """One fit of a sweep: a sentence of a data set, and the seed of its random starting vector."""

    dataset: str
    sentence: Example
    init: int


class Chunk(NamedTuple):
    """Trials that have the same model, injection and recipe, and so can share batches.

    Attributes:
        model: The model's name in the grid.
        dim: The size of z.
        projection: The seed of the projection, or None if the injection has no matrix.
        recipe_name: The recipe's name in the grid.
        recipe: The recipe by which the trials are fitted.
        beams: The beam widths at which the fitted vectors are decoded.
        trials: The trials.
        max_tokens: The length cap for decoding.
        model_id: The model's fingerprint and site.
        trials_id: A digest of the trials' tokens and seeds.
        record: The record of `recipe`, or of the recipe by which an earlier release fitted the
            trials.
        key: The stem of the names of the chunk's files, from `key_under`.
    """

    model: str
    dim: int
    projection: int | None
    recipe_name: str
    recipe: Recipe
    beams: Sequence[int]
    trials: list[Trial]
    max_tokens: int
    model_id: str
    trials_id: str
    record: RecipeRecord
    key: str = ""

    @property
    def fitting(self) -> str:
        """The name under which sweep.json lists this chunk's recipe."""
        return f"{self.recipe_name} on {self.model} at dim {self.dim}, beam {self.recipe.beam}"

    def key_under(self, recipe: object) -> str:
        """Returns a digest of all that decides the fits, given a JSON value for the recipe.

        Names and decoding widths do not enter the digest, so that sweeps can share their chunks.
        """
        setting = self.model_id, self.dim, self.projection, recipe, self.max_tokens
        return digest([setting, self.trials_id])

    def file(self, beam: int | None = None) -> str:
        """Returns the name of the chunk's vector file, or of its measures at a given beam width."""
        return f"{self.key}.npz" if beam is None else f"{self.key}-beam{beam}.json"

    def runs(self, beam: int) -> list[Run]:
        """Returns the values of the `RUN_COLUMNS` for each trial, at one beam width."""
        return [
            (
                *(self.model, self.dim, dataset, self.recipe_name, int(beam)),
                *(sentence.text_index, init, self.projection),
            )
            for dataset, sentence, init in self.trials
        ]

    def saved_measures(self, store: JobFolder, beam: int) -> list[Row] | None:
        """Reads the measures of each trial at one width, or returns None unless all are saved."""
        found = (store.saved(self.file(beam)) or {}).get("measures")
        return found if isinstance(found, list) and len(found) == len(self.trials) else None


def cut_into_chunks(
    grid: Grid, name: str, model: LanguageModel, datasets: Mapping[str, list[Example]]
) -> Iterator[Chunk]:
    """Yields the chunks of one model of a grid.

    The cut does not depend on the machine, so all hosts agree on it.

    Args:
        grid: The sweep's grid.
        name: The model's name in the grid.
        model: The loaded model.
        datasets: The sentences that were drawn for this model, by the name of their data set.
    """
    trials = [
        Trial(dataset, sentence, int(grid.seed) + init)
        for dataset, sentences in datasets.items()
        for sentence in sentences
        for init in range(grid.inits)
    ]
    # Sentences of similar length share a chunk, which then needs few batch shapes.
    trials.sort(key=lambda trial: len(trial.sentence.ids))
    count = math.ceil(len(trials) / grid.chunk_size)
    edges = [len(trials) * index // count for index in range(count + 1)]
    parts = [trials[start:end] for start, end in itertools.pairwise(edges)]
    digests = [
        digest([(trial.sentence.ids.tolist(), trial.init) for trial in part]) for part in parts
    ]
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
