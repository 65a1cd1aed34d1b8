"""A sweep's output folder, and which of the work in it a new run can keep.

The folder holds the settings in sweep.json, the finished fits in chunks/, and, once all the fits
are done, one row for each run in rows.jsonl.
"""

import collections
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from sentspace_jax.analysis.sweep import migration
from sentspace_jax.analysis.sweep.chunks import RUN_COLUMNS, Chunk, Row, Run
from sentspace_jax.analysis.sweep.grid import GridDescription
from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike, expand_home
from sentspace_jax.storage.recipe_record import RecipeRecord
from sentspace_jax.storage.records import (
    NewerFormatError,
    parse_json,
    read_record,
    validated,
    write_record,
)
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.storage.version import VERSION

RECORD = "sweep.json"
ROWS = "rows.jsonl"
CHUNKS = "chunks"
SUMMARY = "summary.csv"
LENGTHS = "lengths.csv"
DIMENSIONS = "effective_dimension.csv"
FIGURE = "recoverability.png"
REPORT = SUMMARY, LENGTHS, DIMENSIONS, FIGURE
_FORMAT_VERSION = 2


class SweepRecord(msgspec.Struct):
    """The content of sweep.json. A file of format 1 has only the `grid`.

    Attributes:
        grid: The settings, as `describe_grid` gives them.
        release: The version of the library that last worked on the sweep.
        recipes: Every resolved recipe that the sweep has used, by its id.
        fittings: For each `Chunk.fitting`, the ids of its recipes. The last is that of `release`.
        overwriting: Whether any rows and report in the folder belong to another sweep. They stay
            until this sweep has finished.
    """

    grid: dict[str, Any]
    release: str = "0.1.0"
    recipes: dict[str, RecipeRecord] = {}
    fittings: dict[str, list[str]] = {}
    overwriting: bool = False

    def recipes_of(self, fitting: str) -> list[RecipeRecord]:
        """Returns the recipes of one `Chunk.fitting`, the oldest first."""
        recipe_ids = self.fittings.get(fitting, [])
        return [self.recipes[recipe_id] for recipe_id in recipe_ids if recipe_id in self.recipes]

    def add(self, fitting: str, recipe: RecipeRecord) -> None:
        """Records a recipe as the newest of that `Chunk.fitting`."""
        others = [other for other in self.fittings.get(fitting, []) if other != recipe.id]
        self.fittings[fitting] = [*others, recipe.id]
        self.recipes[recipe.id] = recipe

    def write(self, folder: Path) -> None:
        """Writes sweep.json in the folder."""
        write_record(folder / RECORD, msgspec.to_builtins(self), _FORMAT_VERSION)


class Takeover(NamedTuple):
    """What a run finds in its output folder, and what it keeps of that.

    Attributes:
        is_same_job: Whether the folder holds this sweep, or a part of its grid.
        differences: If the folder holds another sweep, how that sweep differs, in words.
        record: What the run is to write in sweep.json.
        rows: The finished rows that the run keeps.
        chunks: The run's chunks. Those that an earlier release fitted carry that release's recipe
            and key.
    """

    is_same_job: bool
    differences: str
    record: SweepRecord
    rows: dict[Run, Row]
    chunks: list[Chunk]


def take_over(folder: Path, store: Path, grid: GridDescription, chunks: list[Chunk]) -> Takeover:
    """Compares a run with the work that is already on disk, and changes no file.

    A sweep that only adds settings to the folder's grid is the same job. It keeps every finished
    row and chunk, even those that an earlier release fitted by a recipe that was tuned differently.

    Args:
        folder: The sweep's output folder, which need not exist.
        store: The folder of finished chunks.
        grid: The description of the run's grid.
        chunks: All the chunks of that grid.
    """
    by_fitting: dict[str, list[Chunk]] = collections.defaultdict(list)
    for chunk in chunks:
        by_fitting[chunk.fitting].append(chunk)
    old_chunks = migration.OldChunks(store, chunks)
    record = SweepRecord(grid.settings, VERSION, overwriting=True)
    is_same_job = False
    differences = ""
    rows: dict[Run, Row] = {}
    before = _read_sweep_record(folder)
    if before is not None:
        names = {}
        if not before.fittings:
            names = migration.new_names(before.grid, grid.settings)
            before = _migrated(before, names, by_fitting, old_chunks)
        changes = [*grid.losses(before.grid), *_retuning(before, by_fitting)]
        is_same_job = not changes
        differences = "; ".join(dict.fromkeys(changes))
        if is_same_job:
            record.recipes = before.recipes
            record.fittings = before.fittings
            record.overwriting = before.overwriting
            rows = {} if before.overwriting else _finished_rows(folder, names)
    for fitting, (first, *_) in by_fitting.items():
        record.add(fitting, first.record)
    stored = [
        _as_stored(chunk, record.recipes_of(chunk.fitting), store, old_chunks) for chunk in chunks
    ]
    return Takeover(is_same_job, differences, record, rows, stored)


def _migrated(
    before: SweepRecord,
    names: Mapping[str, str],
    by_fitting: Mapping[str, Sequence[Chunk]],
    old_chunks: migration.OldChunks,
) -> SweepRecord:
    """Completes a record of format 1 with the recipes that its chunks' files show."""
    record = SweepRecord(migration.migrated_grid(before.grid, names))
    texts = {
        key.removeprefix("recipe "): text
        for key, text in record.grid.items()
        if key.startswith("recipe ")
    }
    for fitting, chunks in by_fitting.items():
        recipe = old_chunks.recipe_of(chunks, texts)
        if recipe is not None:
            record.add(fitting, recipe)
    return record


def _retuning(before: SweepRecord, by_fitting: Mapping[str, Sequence[Chunk]]) -> Iterator[str]:
    """Describes each recipe whose text now resolves to other settings, unless by an upgrade."""
    for fitting, (first, *_) in by_fitting.items():
        for last in before.recipes_of(fitting)[-1:]:
            compare = last.changes if before.release == VERSION else last.chosen_changes
            changes = compare(first.record)
            if changes:
                yield f"in recipe {first.recipe_name}, {changes}"


def _as_stored(
    chunk: Chunk, recipes: Sequence[RecipeRecord], store: Path, old_chunks: migration.OldChunks
) -> Chunk:
    """Gives a chunk the newest of these recipes under which the store holds it, if there is one."""
    for recipe in reversed(recipes):
        key = chunk.key_under(recipe.id)
        found = key if (store / f"{key}.npz").exists() else old_chunks.key(chunk, recipe)
        # A damaged file is fitted again by the current recipe, so it must not keep an older key.
        if found is not None and (recipe == chunk.record or _is_whole(store / f"{found}.npz")):
            return chunk._replace(record=recipe, key=found)
    return chunk


def _is_whole(vector_file: Path) -> bool:
    try:
        Vectors.load(vector_file)
    except InputError:
        return False
    return True


def _finished_rows(folder: Path, names: Mapping[str, str]) -> dict[Run, Row]:
    """Reads the folder's rows by their runs. A damaged file gives none: the chunks restore them."""
    with contextlib.suppress(InputError, KeyError):
        rows = read_rows(folder)
        for row in rows:
            for column in ("model", "dataset"):
                row[column] = names.get(row[column], row[column])
        return {tuple(row[column] for column in RUN_COLUMNS): row for row in rows}
    return {}


def _read_sweep_record(folder: Path) -> SweepRecord | None:
    """Reads the folder's sweep.json, or returns None if it is missing or is no sweep's record."""
    try:
        content = read_record(folder / RECORD, _FORMAT_VERSION)
        return validated(content, SweepRecord, folder / RECORD)
    except NewerFormatError:
        raise
    except (InputError, OSError):
        return None


def read_rows(output: PathLike) -> list[Row]:
    """Reads the rows of a finished sweep.

    Args:
        output: The folder that `run_sweep` wrote.

    Returns:
        One dictionary for each run, as `run_sweep` returned them.

    Raises:
        InputError: If the folder holds no finished sweep, or its files are damaged or of a newer
            format.
    """
    path = expand_home(output) / ROWS
    if not path.is_file():
        raise InputError(f"{output} holds no finished sweep: it has no {ROWS}")
    read_record(path.with_name(RECORD), _FORMAT_VERSION)  # refuses a newer format
    rows = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            if line.strip():
                rows.append(parse_json(line, path))
        except InputError as error:
            advice = "run the sweep again to rewrite it"
            raise InputError(f"{path}, line {number} is damaged: {advice}") from error
    return rows
