"""The one way to resume: a folder that knows its job, and keeps the parts that are finished.

Encoding, sweeps, capacity runs, the study, preparation and training all keep their work in one.
"""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from sentspace_jax.errors import InputError
from sentspace_jax.storage import records
from sentspace_jax.storage.files import remove_temporaries

logger = logging.getLogger(__name__)

LOCK = "lock"


@dataclasses.dataclass(frozen=True)
class JobFolder:
    """A job's *identity* is all that decides its results, as flat JSON values.

    Attributes:
      path: the folder.
      record_name: the file in it that holds the identity.
      section: the key under which that file holds it; None for the top level.
    """

    path: Path
    record_name: str = "job.json"
    section: str | None = None

    @contextlib.contextmanager
    def locked(self) -> Iterator["JobFolder"]:
        """Creates the folder and keeps other runs out of it. A killed run leaves no lock."""
        import filelock  # 0.1 s, which `--help` need not pay

        lock = filelock.FileLock(self.path / LOCK, timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout as error:
            raise InputError(f"another run is using {self.path}") from error
        except OSError as error:
            raise InputError(f"cannot write in {self.path}: {error.strerror}") from error
        try:
            remove_temporaries(self.path)
            yield self
        finally:
            lock.release()

    def identity(self) -> dict[str, Any] | None:
        """The one that was last recorded, if any."""
        if not (path := self.path / self.record_name).exists():
            return None
        content = records.read_record(path)
        if self.section is None:
            return content
        return records.validated(content.get(self.section), dict, f"{path}: {self.section}")

    def record(self, identity: Mapping[str, Any], **more: Any) -> None:
        """Says which job the folder now belongs to. With a `section`, `more` stands beside it."""
        content = {self.section: identity} if self.section else identity
        records.write_record(self.path / self.record_name, {**content, **more})

    def changes(self, identity: Mapping[str, Any]) -> str:
        """How this job differs from the recorded one, in words. Empty if it is the same."""
        return records.describe_changes(self.identity() or {}, identity)

    def check_resumable(self, identity: Mapping[str, Any]) -> None:
        """For a folder that holds work: refuses to mix that with another job's."""
        if changes := self.changes(identity):
            advice = "choose another output, or remove this one to start again"
            raise InputError(f"cannot resume {self.path}: {changes}; {advice}")

    def saved(self, name: str, load: Callable[[Path], Any] = records.read_record) -> Any:
        """The finished part of that name, or None if it is missing or damaged."""
        try:
            return load(self.path / name) if (self.path / name).exists() else None
        except records.NewerFormatError:
            raise
        except InputError as error:
            logger.warning(f"{error}; computing it again")
            return None

    def part(
        self,
        name: str,
        compute: Callable[[], Any],
        load: Callable[[Path], Any] = records.read_record,
        save: Callable[[Path, Any], None] = records.write_record,
    ) -> Any:
        """The `saved` part, or else what `compute` returns, which is first saved.

        `save` must be atomic. A part that is named by the `records.digest` of what decides it can
        be shared by jobs, and outlives changes to the rest of its own.
        """
        if (found := self.saved(name, load)) is None:
            save(self.path / name, found := compute())
        return found
