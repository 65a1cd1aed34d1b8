"""The folder of an unfinished encoding, and the record that says which job it belongs to.

The folder holds the record in job.json and the work so far in rows.bin. A job that searches for one
vector also keeps the best so far in best.npz. The folder is removed once the vectors are saved.
"""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from sentspace_jax.errors import InputError
from sentspace_jax.storage.job_folder import JobFolder
from sentspace_jax.storage.outputs import OVERWRITE_ADVICE
from sentspace_jax.storage.recipe_record import RecipeRecord, is_recipe_key_of_0_1_0, read_recipe
from sentspace_jax.storage.records import describe_changes, read_record, validated, write_record
from sentspace_jax.storage.version import VERSION

logger = logging.getLogger(__name__)

BEST_VECTOR = "best.npz"
"""The name, in a job's folder, of an ordinary vector file that holds the best vector so far."""

_RECORD = "job.json"
_ROWS = "rows.bin"
_FORMAT_VERSION = 2


class JobRecord(msgspec.Struct, frozen=True, kw_only=True):
    """Everything that decides the results of an encoding.

    Attributes:
        release: The version of the library that last worked on the job.
        settings: The digests of the input and the model, the injection, the seed and the like.
        recipe: The recipe by which that release fits, or None for a job of `learn`.
        earlier_recipes: The recipes by which earlier releases fitted some of the finished rows.
        is_margin_chosen: Whether the user chose the recipe's margin, rather than leaving the
            release's default.
    """

    release: str
    settings: dict[str, Any]
    recipe: RecipeRecord | None
    earlier_recipes: list[RecipeRecord] = []
    is_margin_chosen: bool = False

    def changes(self, now: "JobRecord") -> str:
        """Describes how the job `now` differs from this job, or returns "" if it may resume it.

        Between two releases, only the settings that the user chose count, because an upgrade may
        retune the others.
        """
        if self.recipe is None or now.recipe is None:
            return describe_changes(self.settings, now.settings)
        if self.release == now.release:
            in_recipe = self.recipe.changes(now.recipe)
        else:
            in_recipe = self.recipe.chosen_changes(now.recipe)
            margins = ({"safe_margin": recipe.safe_margin} for recipe in (self.recipe, now.recipe))
            if now.is_margin_chosen and not in_recipe:
                in_recipe = describe_changes(*margins)
        return "; ".join(filter(None, [describe_changes(self.settings, now.settings), in_recipe]))


class Work(NamedTuple):
    """Where a running job saves its work, and the record under which it does so.

    Attributes:
        rows: The file for the journal of finished rows, or for a shared fit's snapshot.
        record: The job's record, including the recipes of any earlier releases that worked on it.
    """

    rows: Path
    record: JobRecord


@contextlib.contextmanager
def resumable_work(path: Path, job: JobRecord, overwrite: bool) -> Iterator[Work]:
    """Locks a folder for a job, and removes the folder once the block has saved the results.

    Args:
        path: The folder, which is created if necessary.
        job: The job that is to run. If the folder holds its work, the job resumes.
        overwrite: Whether to discard the work of another job. Otherwise such a folder is refused.

    Raises:
        KeyboardInterrupt: If the block does. A note on it then names any `BEST_VECTOR`.
    """
    rows = path / _ROWS
    best = path / BEST_VECTOR
    with JobFolder(path, _RECORD).locked(remove_if_emptied=True):
        if _has_content(rows):
            job = _take_over(path, job, overwrite)
        if not _has_content(rows):
            best.unlink(missing_ok=True)  # It can only be another job's.
        write_record(path / _RECORD, msgspec.to_builtins(job), _FORMAT_VERSION)
        rows.touch()
        try:
            yield Work(rows, job)
        except InputError:
            if not _has_content(rows):
                _remove(path)
            raise
        except KeyboardInterrupt as interrupt:
            if best.exists():
                interrupt.add_note(f"the best vector so far is in {best}")
            raise
        _remove(path)


def unfinished_job(path: Path) -> JobRecord | None:
    """Returns the record of the job whose work the folder holds, or None if it holds no work."""
    has_work = _has_content(path / _ROWS) and (path / _RECORD).exists()
    return _read(path / _RECORD) if has_work else None


def _take_over(path: Path, job: JobRecord, overwrite: bool) -> JobRecord:
    """Returns the record with which `job` continues in a folder that already holds work.

    Another job's work is discarded if `overwrite` is true, and is refused otherwise.
    """
    before = _read(path / _RECORD) if (path / _RECORD).exists() else None
    changes = f"it has no {_RECORD}" if before is None else before.changes(job)
    if before is None or changes:
        if not overwrite:
            raise InputError(f"cannot resume {path}: {changes}; {OVERWRITE_ADVICE}")
        (path / _ROWS).unlink()
        return job
    earlier = before.earlier_recipes
    if before.recipe and job.recipe and before.recipe.changes(job.recipe):
        earlier = [*earlier, before.recipe]
        logger.info(
            f"release {before.release} began {path}: its finished work is kept, and the rest is "
            f"fitted by the recipe of {VERSION}"
        )
    return msgspec.structs.replace(job, earlier_recipes=earlier)


def _read(path: Path) -> JobRecord:
    content = read_record(path, _FORMAT_VERSION)
    if "release" in content:
        return validated(content, JobRecord, path)
    # Format 1 is one flat object, of the recipe and the settings together.
    content.pop("static_fields", None)
    settings = {key: value for key, value in content.items() if not is_recipe_key_of_0_1_0(key)}
    return JobRecord(release="0.1.0", settings=settings, recipe=read_recipe(content, path))


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _remove(path: Path) -> None:
    """Removes the job's own files. The lock then takes the folder away, if it is empty."""
    with contextlib.suppress(OSError):
        for name in (BEST_VECTOR, _ROWS, _RECORD):
            (path / name).unlink(missing_ok=True)
