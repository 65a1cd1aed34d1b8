"""Runs a sweep chunk by chunk. Each chunk is saved as it finishes, and hosts share the chunks."""

import contextlib
import functools
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sentspace_jax import metrics
from sentspace_jax.analysis.sweep.chunks import RUN_COLUMNS, Chunk, Row, Run, cut_into_chunks
from sentspace_jax.analysis.sweep.folder import (
    CHUNKS,
    RECORD,
    REPORT,
    ROWS,
    SweepRecord,
    Takeover,
    take_over,
)
from sentspace_jax.analysis.sweep.grid import Grid, describe_grid
from sentspace_jax.base import LanguageModel, Tokenizer
from sentspace_jax.decoding.verdict import Decoded, gives_back
from sentspace_jax.engine.plan import check_settings
from sentspace_jax.errors import InputError
from sentspace_jax.jobs import hosts
from sentspace_jax.jobs.job import Job
from sentspace_jax.models.loading import at_middle_block, load_model
from sentspace_jax.process.progress import progress_bar
from sentspace_jax.space import SentenceSpace
from sentspace_jax.storage.files import (
    PathLike,
    check_writable,
    expand_home,
    remove_temporaries,
    write_rows,
)
from sentspace_jax.storage.job_folder import LOCK, JobFolder
from sentspace_jax.storage.outputs import check_folder_output
from sentspace_jax.storage.records import write_record
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.examples import Example
from sentspace_jax.text.sentences import length_cap

logger = logging.getLogger(__name__)

Advance = Callable[[int], object]  # moves the progress bar by so many fits


def run_sweep(
    grid: Grid,
    output: PathLike,
    *,
    store: PathLike | None = None,
    plan: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> list[Row]:
    """Fits and decodes every sentence under every setting of a grid, and saves the measures.

    If the process is killed, the same call resumes the sweep and ends with the same rows. A grid
    that only adds settings to the folder's sweep keeps the finished rows and computes the new ones.

    Args:
        grid: The settings and the sentences to run.
        output: The folder in which `rows.jsonl` is written. With several hosts, it must be on a
            shared file system.
        store: The folder of finished chunks of fits, by default `output/chunks`. Sweeps that have
            the same store reuse each other's fits.
        plan: Settings of each space's `Plan` to override. They may change when a sweep resumes.
        overwrite: Whether the sweep may replace another sweep, or write in a folder with other
            files.
        progress: Whether to show a progress bar.

    Returns:
        One dictionary for each run. The keys `model`, `dim`, `dataset`, `recipe`, `beam`,
        `sentence`, `init` and `projection` identify the run. Its measures include `recovered`,
        `exact_match`, `prefix_match` and `bleu`.

    Raises:
        InputError: If a model or a data set cannot be used, or if the folder holds other work and
            `overwrite` is false.
    """
    # Everything is loaded and checked first, so that a fault in the last model costs no work.
    check_settings({} if plan is None else plan)
    models = {name: _load(given, plan) for name, given in grid.models.items()}
    drawn = {name: _draw_sentences(grid, model) for name, model in models.items()}
    chunks = [
        chunk
        for name, model in models.items()
        for chunk in cut_into_chunks(grid, name, model, drawn[name])
    ]
    description = describe_grid(grid, models, drawn)
    hosts.check_same_on_all("sweeps", description.settings)
    folder = expand_home(output)
    finished = JobFolder(folder / CHUNKS if store is None else expand_home(store))
    inputs = [dataset.path for dataset in grid.datasets.values()]

    def check_output() -> Takeover:
        found = take_over(folder, finished.path, description, chunks)
        check_folder_output(
            output,
            [RECORD, ROWS, CHUNKS, *REPORT],
            overwrite=overwrite,
            is_same_job=found.is_same_job,
            inputs=inputs,
            differences=found.differences,
        )
        return found

    leader = jax.process_index() == 0
    with contextlib.ExitStack() as stack:
        if leader:
            if not (folder / LOCK).exists():
                check_output()  # so that no lock is left in a folder that is someone else's
            stack.enter_context(JobFolder(folder).locked())
        takeover = check_output()
        # Every host must have read the folder before the first one changes it.
        hosts.wait_for_all("the start of a sweep")
        if leader:
            check_writable(folder / ROWS)
            takeover.record.write(folder)
        if any(len(recipes) > 1 for recipes in takeover.record.fittings.values()):
            logger.info(
                f"an earlier release began {output}: its finished work is kept, and the rest is "
                "fitted by today's recipes; each new row's recipe_id says which"
            )
        hosts.wait_for_all("the sweep's written settings")
        finished.path.mkdir(parents=True, exist_ok=True)
        check_writable(finished.path / "chunk")
        # Consecutive chunks mostly share a space, and so its preconditioner.
        space_of = functools.lru_cache(maxsize=1)(functools.partial(SentenceSpace, plan=plan))
        own = takeover.chunks[hosts.own_share()]
        for chunk, advance in _unfinished(own, takeover.rows, finished, progress and leader):
            if store is None:  # in a shared store, temporary files may be another sweep's
                names = map(chunk.file, [None, *chunk.beams])
                remove_temporaries(*map(finished.path.joinpath, names))
            seed = chunk.projection or 0
            space = space_of(models[chunk.model], dim=chunk.dim, projection_seed=seed)
            _run_chunk(chunk, space, finished, advance)
        hosts.wait_for_all("the end of the sweep's fits")
        rows = [row for chunk in takeover.chunks for row in _rows(chunk, takeover.rows, finished)]
        rows.sort(key=functools.partial(_place, grid))
        if leader:
            _finish(folder, rows, takeover.record)
        # No host may return unless the rows have been written.
        hosts.wait_for_all("the sweep's written rows")
    return rows


def _load(given: PathLike | LanguageModel, plan: Mapping[str, Any] | None) -> LanguageModel:
    """Loads a model of the grid. A transformer that is given by its name gets the middle block."""
    model = load_model(given, plan=plan)
    return model if isinstance(given, LanguageModel) else at_middle_block(model)


def _draw_sentences(grid: Grid, model: LanguageModel) -> dict[str, list[Example]]:
    cap = length_cap(model, grid.max_tokens)
    return {name: dataset.sentences(model, cap) for name, dataset in grid.datasets.items()}


def _finish(folder: Path, rows: Sequence[Row], record: SweepRecord) -> None:
    """Writes the rows, and removes any report of a replaced sweep, which would pass for theirs."""
    write_rows(folder / ROWS, rows)
    if record.overwriting:
        for name in REPORT:
            (folder / name).unlink(missing_ok=True)
        record.overwriting = False
        record.write(folder)


def _unfinished(
    chunks: Sequence[Chunk], kept: Mapping[Run, Row], store: JobFolder, progress: bool
) -> Iterator[tuple[Chunk, Advance]]:
    """Yields the chunks that still have work, each with a function that moves the progress bar.

    A chunk that is yielded lists only the beam widths that have not been measured yet.
    """

    def is_done(chunk: Chunk, beam: int) -> bool:
        return kept.keys() >= set(chunk.runs(beam)) or bool(chunk.saved_measures(store, beam))

    pending = []
    for chunk in chunks:
        beams = [beam for beam in chunk.beams if not is_done(chunk, beam)]
        if beams:
            pending.append(chunk._replace(beams=beams))
    total = sum(len(chunk.trials) for chunk in chunks)
    left = sum(len(chunk.trials) for chunk in pending)
    with progress_bar("sweep", unit="fits", shown=progress, total=total, done=total - left) as bar:
        for chunk in pending:
            bar.set_postfix_str(f"dim {chunk.dim}", refresh=False)
            yield chunk, bar.update
            left -= len(chunk.trials)
            # Fits that were already saved, or needed no search, have not moved the bar.
            bar.update(total - left - bar.n)


def _run_chunk(chunk: Chunk, space: SentenceSpace, store: JobFolder, advance: Advance) -> None:
    """Fits a chunk unless its vectors are saved, and saves its measures at each beam width.

    An interrupted chunk is fitted again from its start, so it gives the same vectors.
    """
    fit = functools.partial(_fit, chunk, space, advance)
    vectors = store.part(chunk.file(), fit, Vectors.load, lambda path, found: found.write(path))
    for beam in chunk.beams:
        found = space.search(vectors, beam=beam)
        measures = [
            _measure(trial.sentence, found[row], space.model.tokenizer)
            | _fit_measures(vectors, row)
            for row, trial in enumerate(chunk.trials)
        ]
        write_record(store.path / chunk.file(beam), {"measures": measures})


def _fit(chunk: Chunk, space: SentenceSpace, advance: Advance) -> Vectors:
    _, sentences, seeds = zip(*chunk.trials, strict=True)
    job = Job(space.engine(chunk.recipe, chunk.max_tokens), np.array(seeds), on_progress=advance)
    return job.encode_alone(sentences)


def _measure(sentence: Example, decoded: Decoded, tokenizer: Tokenizer) -> Row:
    """Compares a decoded text with its reference, and returns the row's measures of recovery."""
    match = metrics.match(sentence.ids, decoded.ids)
    count = len(sentence.ids)
    agreeing, prefix = (round(share * count / 100) for share in match[:2])
    return {
        "tokens": count,
        "recovered": gives_back(decoded, sentence, tokenizer),
        **match._asdict(),
        "tokens_after_error": max(0, count - prefix - 1),
        "right_after_error": agreeing - prefix,
    }


def _fit_measures(vectors: Vectors, row: int) -> Row:
    """Returns what a row records of its fit. JSON has no infinity or NaN, so they become None."""
    margin = float(vectors.margin[row])
    loss = float(vectors.loss[row])
    return {
        "fit_beam": vectors.beam,
        "fit_status": str(vectors.status[row]),
        "margin": margin if math.isfinite(margin) else None,
        "loss": loss if math.isfinite(loss) else None,
        "evaluations": int(vectors.evaluations[row]),
    }


def _rows(chunk: Chunk, kept: Mapping[Run, Row], store: JobFolder) -> Iterator[Row]:
    """Yields a chunk's rows. A row that an earlier run finished stays as it was."""
    for beam in chunk.beams:
        runs = chunk.runs(beam)
        if kept.keys() >= set(runs):
            yield from (kept[run] for run in runs)
            continue
        measures = chunk.saved_measures(store, beam)
        if not measures:
            path = store.path / chunk.file(beam)
            raise InputError(f"{path} is missing: all hosts must share that folder")
        recipe = {"recipe_id": chunk.record.id}
        for run, measured in zip(runs, measures, strict=True):
            yield kept.get(run) or dict(zip(RUN_COLUMNS, run, strict=True)) | measured | recipe


def _place(grid: Grid, row: Row) -> list[int]:
    """Returns a row's sort key, which orders names as the grid lists them and numbers by size."""
    names = {"model": [*grid.models], "dataset": [*grid.datasets], "recipe": [*grid.recipes]}
    return [names[key].index(row[key]) if key in names else row[key] or 0 for key in RUN_COLUMNS]
