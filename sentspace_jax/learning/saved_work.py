"""The files of a job of `learn`: its unfinished work, and the vector file that it ends with."""

import json
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sentspace_jax.base import PyTree
from sentspace_jax.errors import InputError
from sentspace_jax.learning.trainer import State
from sentspace_jax.storage.arrays import read_archive
from sentspace_jax.storage.files import is_stream, remove_temporaries
from sentspace_jax.storage.job_record import BEST_VECTOR, JobRecord, resumable_work
from sentspace_jax.storage.outputs import OVERWRITE_ADVICE, check_still_free
from sentspace_jax.storage.records import describe_changes, parse_json
from sentspace_jax.storage.snapshot import Snapshot
from sentspace_jax.storage.vector_file import is_vector_file, z_checksum
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.storage.version import VERSION

logger = logging.getLogger(__name__)

# The array of a finished file that says which job wrote it.
_NOTE = "learning_job"


class SavedWork:
    """The snapshot of a job, in the file `path`. If that is None, nothing is saved.

    Attributes:
        best_path: The vector file beside it that holds the best vector so far, or None.
    """

    def __init__(self, path: Path | None) -> None:
        self.best_path = None if path is None else path.with_name(BEST_VECTOR)
        self._snapshot = None if path is None else Snapshot(path)
        self._content: dict[str, PyTree] = {}

    @property
    def is_due(self) -> bool:
        """Whether it is time to save again."""
        return self._snapshot is not None and self._snapshot.is_due

    def answers(self, blank: np.ndarray, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """Returns the imitated answers, of the shape of `blank`. They are computed only once."""
        answers = self._restored("answers", blank)
        self._content["answers"] = compute() if answers is None else answers
        if answers is None and self._snapshot is not None:
            self._snapshot.save(np.zeros(0, np.float32), self._content)
        return self._content["answers"]

    def restore(self, fresh: State) -> State:
        """Returns the saved state of the trainer, or else the `fresh` one."""
        return self._restored("trainer", fresh) or fresh

    def save(self, state: State, best: Vectors) -> None:
        """Saves the trainer's state, and beside it the best vector as an ordinary vector file."""
        if self.best_path is not None and self._snapshot is not None:
            self._content["trainer"] = state
            self._snapshot.save(state.best, self._content)
            best.write(self.best_path)

    def _restored(self, name: str, fresh: PyTree) -> PyTree | None:
        found = None if self._snapshot is None else self._snapshot.restore({name: fresh})
        return None if found is None else found[name]


def run_resumably(
    run: Callable[[SavedWork], Vectors],
    identity: Mapping[str, Any],
    output: Path | None,
    overwrite: bool,
) -> Vectors:
    """Runs a job and writes its vector, unless the output shows that this very job has ended.

    Args:
        run: Does the job, going on from the work that it is given.
        identity: Everything that decides the vector.
        output: The checked name of the vector file, or None to save nothing.
        overwrite: Whether the job may replace a file, or the unfinished work of another job.

    Raises:
        InputError: If another file, or another job's work, is in the way.
    """
    if output is None or is_stream(output):
        vectors = run(SavedWork(None))
        if output is not None:
            vectors.write(output)
        return vectors
    record = JobRecord(release=VERSION, settings=dict(identity), recipe=None)
    with resumable_work(Path(f"{output}.partial"), record, overwrite) as work:
        remove_temporaries(output)
        if output.exists() and not overwrite:
            vectors = _finished(output, identity)
            logger.info(f"{output} already holds the vector of this job")
            return vectors
        vectors = run(SavedWork(work.rows))
        check_still_free(output, overwrite)
        vectors.write(output, **{_NOTE: json.dumps(_note(identity, vectors))})
    return vectors


def check_may_be_finished(output: Path) -> None:
    """Refuses an existing file that `learn` did not write. It needs no model."""
    if not is_vector_file(output) or not read_archive(output, [_NOTE]):
        raise InputError(f"{output} already exists; {OVERWRITE_ADVICE}")


def _finished(output: Path, identity: Mapping[str, Any]) -> Vectors:
    check_may_be_finished(output)
    vectors = Vectors.load(output)
    note = parse_json(str(read_archive(output, [_NOTE])[_NOTE]), f"{output}: {_NOTE}")
    changes = describe_changes(note, _note(identity, vectors))
    if changes:
        raise InputError(
            f"{output} already exists, from another job ({changes}); {OVERWRITE_ADVICE}"
        )
    return vectors


def _note(identity: Mapping[str, Any], vectors: Vectors) -> dict[str, Any]:
    return {**identity, "z_checksum": z_checksum(vectors.z)}
