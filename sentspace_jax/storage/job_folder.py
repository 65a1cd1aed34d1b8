"""The one way to resume: a folder that knows its job, and keeps the parts that are finished.

Encoding, sweeps, capacity runs, the study, preparation and training all keep their work in one.
"""

import contextlib
import dataclasses
import functools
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
    def locked(self, *, remove_if_emptied: bool = False) -> Iterator["JobFolder"]:
        """Creates the folder and keeps other runs out of it. A killed run leaves no lock.

        With `remove_if_emptied`, a block that removes the record also ends the lock's file, and the
        folder if nothing else is in it.
        """
        import filelock  # 0.1 s, which `--help` need not pay

        path = self.path / LOCK
        lock = filelock.FileLock(path, timeout=0)

        def acquire() -> int | None:
            self.path.mkdir(parents=True, exist_ok=True)
            inode = _inode(path)
            lock.acquire()
            return inode

        try:
            try:
                before = acquire()
            except (FileExistsError, FileNotFoundError):  # a run that ended took the folder away
                before = acquire()
        except filelock.Timeout as error:
            raise InputError(f"another run is using {self.path}") from error
        except OSError as error:
            raise InputError(f"cannot write in {self.path}: {error.strerror}") from error
        # A run that was just ending may have removed the file, whose lock then keeps nobody out.
        if (now := _inode(path)) is None or before not in (None, now):
            lock.release()
            raise InputError(f"another run is using {self.path}")
        try:
            remove_temporaries(self.path)
            yield self
        finally:
            if remove_if_emptied and not (self.path / self.record_name).exists():
                self._remove(lock.release)
            else:
                lock.release()

    def _remove(self, release: Callable[[], None]) -> None:
        """Never takes away a lock file that another run has locked."""
        steps = [self.path.rmdir]  # only once it is released: NFS keeps an open file, renamed
        try:
            (self.path / LOCK).unlink(missing_ok=True)
        except OSError:  # Windows removes no open file, so there it is safe to do afterwards
            steps.insert(0, functools.partial((self.path / LOCK).unlink, missing_ok=True))
        finally:
            release()
        with contextlib.suppress(OSError):  # another run has begun here
            for step in steps:
                step()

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


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None
