"""Running a grid in chunks, which are saved as they finish and shared among hosts."""

import contextlib
import functools
import itertools
import json
import logging
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from sentspace_jax import metrics
from sentspace_jax.analysis.sweep.grid import Grid, describe_grid, identify
from sentspace_jax.base import LanguageModel
from sentspace_jax.decoding.verdict import Decoded, gives_text
from sentspace_jax.errors import InputError
from sentspace_jax.fitting.former import announce, former_recipe
from sentspace_jax.fitting.job import Job
from sentspace_jax.fitting.recipes import Recipe
from sentspace_jax.models.injection import check_dim
from sentspace_jax.models.loading import load_model
from sentspace_jax.runtime import hosts
from sentspace_jax.runtime.progress import progress_bar
from sentspace_jax.space import SentenceSpace
from sentspace_jax.storage.files import PathLike, check_writable, remove_temporaries, write_rows
from sentspace_jax.storage.job_folder import JobFolder
from sentspace_jax.storage.records import digest, read_record, write_record
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.reading import TextFile, iter_sentences
from sentspace_jax.text.sentences import Sentence, length_cap

logger = logging.getLogger(__name__)

RECORD, ROWS = "sweep.json", "rows.jsonl"
# The columns that identify a run, in the order that rows are sorted by.
_RUN = "model", "dim", "dataset", "recipe", "beam", "sentence", "init", "projection"

Row = dict[str, Any]
Advance = Callable[[int], object]  # moves the progress bar by so many fits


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
    key: str  # a digest of all that decides the fits; names and decoding widths do not

    def file(self, beam: int | None = None) -> str:
        """The name of its vectors, or of their measures at one width."""
        return f"{self.key}.npz" if beam is None else f"{self.key}-beam{beam}.json"

    def saved_measures(self, store: JobFolder, beam: int) -> list[Row] | None:
        """One for each trial, or None unless they are all there."""
        found = (store.saved(self.file(beam)) or {}).get("measures")
        return found if isinstance(found, list) and len(found) == len(self.trials) else None


@hosts.together()
def run_sweep(
    grid: Grid,
    output: PathLike,
    *,
    store: PathLike | None = None,
    plan: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> list[Row]:
    """Runs what is not done yet, writes `rows.jsonl` in the folder `output`, and returns the rows.

    The same call after a kill resumes, and ends with the same rows. After a change to the grid,
    its text or its models, it names the change and computes what that affects.

    Args:
      grid: what to run.
      output: a folder. With several hosts it must be on a shared file system.
      store: the folder of finished chunks, by default `output/chunks`. Sweeps that share one
        reuse each other's fits.
      plan: settings of each space's `Plan` to override. They may change when a sweep resumes.
      progress: whether to show a progress bar.
    """
    # Everything is loaded and checked first, so that a fault in the last model costs no work.
    models = {name: load_model(given, plan=plan) for name, given in grid.models.items()}
    drawn = {name: _draw_sentences(grid, model) for name, model in models.items()}
    folder = JobFolder(Path(output), RECORD, section="grid")
    finished = JobFolder(folder.path / "chunks" if store is None else Path(store))
    chunks = _cut(grid, models, drawn, finished)
    description = describe_grid(grid, models, next(iter(drawn.values())))
    hosts.check_same_on_all("sweeps", description)

    leader = jax.process_index() == 0
    with folder.locked() if leader else contextlib.nullcontext():
        if leader:
            _begin(folder, description)
        finished.path.mkdir(parents=True, exist_ok=True)
        check_writable(finished.path / "chunk")
        # Consecutive chunks mostly share a space, and so its preconditioner.
        space_of = functools.lru_cache(maxsize=1)(functools.partial(SentenceSpace, plan=plan))
        for chunk, advance in _unfinished(chunks[hosts.own_share()], finished, progress and leader):
            if store is None:  # in a shared store they may be another sweep's
                names = map(chunk.file, [None, *chunk.beams])
                remove_temporaries(*map(finished.path.joinpath, names))
            seed = chunk.projection or 0
            space = space_of(models[chunk.model], dim=chunk.dim, projection_seed=seed)
            _run_chunk(chunk, space, grid.max_tokens, finished, advance)
        hosts.wait_for_all()
        rows = [row for chunk in chunks for row in _rows(chunk, finished)]
        rows.sort(key=functools.partial(_place, grid))
        if leader:
            write_rows(folder.path / ROWS, rows)
            folder.record(description)
    return rows


def read_rows(output: PathLike) -> list[Row]:
    """The rows of a finished sweep's folder."""
    if not (path := Path(output, ROWS)).is_file():
        raise InputError(f"{output} holds no finished sweep: it has no {ROWS}")
    read_record(path.with_name(RECORD))  # refuses a newer format
    rows = []
    for line in iter_sentences(TextFile(path, format="text", encoding="utf-8"), held=False):
        try:
            rows.append(json.loads(line.text))
        except ValueError as error:
            advice = "run the sweep again to rewrite it"
            raise InputError(f"{path}, line {line.number} is damaged: {advice}") from error
    return rows


def _draw_sentences(grid: Grid, model: LanguageModel) -> dict[str, list[Sentence]]:
    cap = length_cap(model, grid.max_tokens)
    return {name: dataset.sentences(model, cap) for name, dataset in grid.datasets.items()}


def _cut(
    grid: Grid,
    models: Mapping[str, LanguageModel],
    drawn: Mapping[str, Mapping[str, list[Sentence]]],
    store: JobFolder,
) -> list[Chunk]:
    """All chunks. Once the store holds any under a former recipe, all take it, to compare alike."""
    now, then = (
        [one for name in models for one in _chunks(grid, name, models[name], drawn[name], former)]
        for former in (False, True)
    )
    changed = {chunk.file() for chunk in then} - {chunk.file() for chunk in now}
    if not any((store.path / name).exists() for name in changed):
        return now
    announce(store.path)
    return then


def _chunks(
    grid: Grid,
    name: str,
    model: LanguageModel,
    datasets: Mapping[str, list[Sentence]],
    former: bool,
) -> Iterator[Chunk]:
    """One model's. The cut depends on the grid alone, so every host and run agrees on it."""
    trials = [
        Trial(dataset, sentence, grid.seed + init)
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
            if former:
                chosen = re.findall(r":(\w+)=", grid.recipes[recipe_name])
                recipe = former_recipe(recipe, model.network, chosen=chosen)
            shared = identify(model), int(dim), seed, recipe.describe(dim), int(grid.max_tokens)
            for part, of_trials in zip(parts, digests, strict=True):
                key = digest([shared, of_trials])
                yield Chunk(name, int(dim), seed, recipe_name, recipe, beams, part, key)


def _begin(folder: JobFolder, description: Mapping[str, Any]) -> None:
    """Names what changed. The record describes the rows on disk until they are replaced."""
    output = folder.path
    check_writable(output / ROWS)
    if folder.identity() is None:
        if (output / ROWS).exists():
            raise InputError(f"{output} holds a {ROWS} that no sweep wrote; choose another output")
        folder.record(description)
    elif changes := folder.changes(description):
        logger.warning(
            f"the sweep has changed, so what depends on this is computed anew: {changes}"
        )


def _unfinished(
    chunks: Sequence[Chunk], store: JobFolder, progress: bool
) -> Iterator[tuple[Chunk, Advance]]:
    """Under a progress bar, those with widths still to be measured, and with only those widths."""
    pending = []
    for chunk in chunks:
        if beams := [beam for beam in chunk.beams if not chunk.saved_measures(store, beam)]:
            pending.append(chunk._replace(beams=beams))
    total, left = (sum(len(chunk.trials) for chunk in part) for part in (chunks, pending))
    with progress_bar("sweep", unit="fits", shown=progress, total=total, done=total - left) as bar:
        for chunk in pending:
            bar.set_postfix_str(f"dim {chunk.dim}", refresh=False)
            yield chunk, bar.update
            left -= len(chunk.trials)
            bar.update(total - left - bar.n)  # for fits that were saved, or had no need of a search


def _run_chunk(
    chunk: Chunk, space: SentenceSpace, max_tokens: int, store: JobFolder, advance: Advance
) -> None:
    """A chunk is fitted whole, so a second try repeats the first."""
    fit = functools.partial(_fit, chunk, space, max_tokens, advance)
    vectors = store.part(chunk.file(), fit, Vectors.load, lambda path, found: found.save(path))
    for beam in chunk.beams:
        found = space.search(vectors, beam=beam)
        measures = [
            _measure(trial.sentence, found[row]) | _fit_measures(vectors, row)
            for row, trial in enumerate(chunk.trials)
        ]
        write_record(store.path / chunk.file(beam), {"measures": measures})


def _fit(chunk: Chunk, space: SentenceSpace, max_tokens: int, advance: Advance) -> Vectors:
    _, sentences, seeds = zip(*chunk.trials, strict=True)
    job = Job(space.engine(chunk.recipe, max_tokens), np.array(seeds), on_visit=advance)
    return job.encode_alone(sentences)


def _measure(sentence: Sentence, decoded: Decoded) -> Row:
    match = metrics.match(sentence.ids, decoded.ids)
    count = len(sentence.ids)
    agreeing, prefix = (round(share * count / 100) for share in match[:2])
    return {
        "tokens": count,
        "recovered": gives_text(decoded, sentence.text),
        **match._asdict(),
        "tokens_after_error": max(0, count - prefix - 1),
        "right_after_error": agreeing - prefix,
    }


def _fit_measures(vectors: Vectors, row: int) -> Row:
    margin, loss = float(vectors.margin[row]), float(vectors.loss[row])
    return {
        "fit_beam": vectors.beam,
        "fit_status": str(vectors.status[row]),
        "margin": margin if math.isfinite(margin) else None,
        "loss": loss if math.isfinite(loss) else None,
        "evaluations": int(vectors.evaluations[row]),
    }


def _rows(chunk: Chunk, store: JobFolder) -> Iterator[Row]:
    for beam in chunk.beams:
        if not (measures := chunk.saved_measures(store, beam)):
            path = store.path / chunk.file(beam)
            raise InputError(f"{path} is missing: all hosts must share that folder")
        for (dataset, sentence, init), measured in zip(chunk.trials, measures, strict=True):
            setting = chunk.model, chunk.dim, dataset, chunk.recipe_name, int(beam)
            run = *setting, sentence.row, init, chunk.projection
            yield dict(zip(_RUN, run, strict=True)) | measured


def _place(grid: Grid, row: Row) -> list[int]:
    """Sorts names as the grid lists them, and numbers by size."""
    names = {"model": [*grid.models], "dataset": [*grid.datasets], "recipe": [*grid.recipes]}
    return [names[key].index(row[key]) if key in names else row[key] or 0 for key in _RUN]
