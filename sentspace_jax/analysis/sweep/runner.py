"""Running a grid: resumable, and shared among hosts."""

import contextlib
import hashlib
import json
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax

from sentspace_jax.analysis.sweep.chunks import FORMAT_VERSION, ChunkStore, Row
from sentspace_jax.analysis.sweep.grid import Chunk, Grid, describe_grid, plan_chunks
from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.models.injection import check_dim
from sentspace_jax.models.loading import load_model
from sentspace_jax.runtime import hosts
from sentspace_jax.runtime.plan import mesh_for_weights
from sentspace_jax.runtime.progress import progress_bar
from sentspace_jax.storage.files import PathLike, check_writable, remove_temporaries, write_rows
from sentspace_jax.storage.job_folder import JobFolder
from sentspace_jax.storage.records import (
    check_format_version,
    describe_changes,
    read_json,
    write_json,
)
from sentspace_jax.text.reading import iter_lines
from sentspace_jax.text.sentences import Sentence, length_cap

logger = logging.getLogger(__name__)

RECORD, ROWS = "sweep.json", "rows.jsonl"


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
    output = Path(output)
    folder = output / "chunks" if store is None else Path(store)
    models, chunks, description = _prepare(grid, plan)
    hosts.check_same_on_all("sweeps", hashlib.sha256(repr(description).encode()).digest())
    leader = jax.process_index() == 0
    with contextlib.ExitStack() as stack:
        if leader:
            stack.enter_context(JobFolder(output).locked())
            check_writable(output / ROWS)
            _record(output, description)
        folder.mkdir(parents=True, exist_ok=True)
        check_writable(folder / "chunk")
        finished = ChunkStore(folder, plan)
        own = chunks[hosts.own_share()]
        pending = [chunk for chunk in own if not finished.is_done(chunk)]
        total, left = (sum(len(chunk.trials) for chunk in part) for part in (own, pending))
        with progress_bar(
            "sweep", unit="fits", shown=progress and leader, total=total, done=total - left
        ) as bar:
            for chunk in pending:
                if store is None:  # in a shared store they may be another sweep's
                    remove_temporaries(*finished.paths(chunk))
                finished.run(chunk, models[chunk.model], grid.max_tokens)
                bar.update(len(chunk.trials))
        hosts.wait_for_all()
        rows = sorted((row for chunk in chunks for row in finished.rows(chunk)), key=_order(grid))
        if leader:
            write_rows(output / ROWS, rows)
            _write_record(output, description)
    return rows


def read_rows(output: PathLike) -> list[Row]:
    """The rows of a finished sweep's folder."""
    folder = Path(output)
    if not (folder / ROWS).is_file():
        raise InputError(f"{folder} holds no finished sweep: it has no {ROWS}")
    _read_record(folder)
    rows = []
    for line in iter_lines(folder / ROWS):
        try:
            rows.append(json.loads(line.text))
        except ValueError as error:
            raise InputError(
                f"{folder / ROWS}, line {line.number} is damaged: run the sweep again to rewrite it"
            ) from error
    return rows


def _prepare(
    grid: Grid, plan: Mapping[str, Any] | None
) -> tuple[dict[str, LanguageModel], list[Chunk], dict[str, Any]]:
    """Loads and checks everything, so that a fault in the last model costs no work."""
    models: dict[str, LanguageModel] = {}
    chunks: list[Chunk] = []
    drawn: dict[str, list[Sentence]] = {}
    for name, given in grid.models.items():
        model = models[name] = load_model(given, shard_over=mesh_for_weights(plan))
        length_cap(model, grid.max_tokens)
        for dim in grid.dims_of(name):
            if dim is not None:
                check_dim(model.network.offset_dim, dim)
        datasets = {
            key: one.sentences(model, grid.max_tokens) for key, one in grid.datasets.items()
        }
        chunks += plan_chunks(grid, name, model, datasets)
        drawn = drawn or datasets
    return models, chunks, describe_grid(grid, models, drawn)


def _read_record(output: Path) -> dict[str, Any]:
    record = read_json(output / RECORD)
    check_format_version(output / RECORD, record.get("format_version"), FORMAT_VERSION)
    return record


def _write_record(output: Path, description: dict[str, Any]) -> None:
    write_json(output / RECORD, {"format_version": FORMAT_VERSION, "grid": description})


def _record(output: Path, description: dict[str, Any]) -> None:
    """Names what changed. The record describes the rows on disk until they are replaced."""
    if not (output / RECORD).exists():
        if (output / ROWS).exists():
            raise InputError(f"{output} holds a {ROWS} that no sweep wrote; choose another output")
        _write_record(output, description)
    elif changes := describe_changes(_read_record(output).get("grid", {}), description):
        logger.warning(
            f"the sweep has changed, so what depends on this is computed anew: {changes}"
        )


def _order(grid: Grid) -> Callable[[Row], list[int]]:
    places = {
        column: {name: place for place, name in enumerate(getattr(grid, f"{column}s"))}
        for column in ("model", "dataset", "recipe")
    }
    columns = "model", "dim", "dataset", "recipe", "beam", "sentence", "init", "projection"
    return lambda row: [
        places[column][row[column]] if column in places else row[column] or 0 for column in columns
    ]
