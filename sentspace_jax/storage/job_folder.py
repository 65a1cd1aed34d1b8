"""The folder of a resumable job, which records the job's identity and keeps its finished parts.

Encoding, sweeps, capacity runs, the study, corpus preparation and training all resume this way.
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
    """A folder in which one job keeps its work, so that the job can resume after being killed.

    A job's identity is everything that decides its results, as flat JSON values. A later run
    compares its own identity with the recorded one to tell whether the work is its own.

    Attributes:
        path: The folder.
        record_name: The name of the file in the folder that holds the identity.
        section: The key under which that file holds the identity, or None for the top level.
    """

    path: Path
    record_name: str = "job.json"
    section: str | None = None

    @contextlib.contextmanager
    def locked(self, *, remove_if_emptied: bool = False) -> Iterator["JobFolder"]:
        """Creates the folder, and keeps other runs out of it for the length of the block.

        The operating system releases the lock of a run that is killed.

        Args:
            remove_if_emptied: Whether to clean up if the block has removed the record. The lock's
                file is then removed too, and so is the folder if nothing else is in it.

        Raises:
            InputError: If another run is using the folder, or the folder cannot be written.
        """
        import filelock  # imported here because it takes 0.1 s, which would slow down `--help`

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
        now = _inode(path)
        if now is None or before not in (None, now):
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
        """Removes the lock's file, releases the lock, and removes the folder if it is empty.

        It never removes a lock file that another run has locked.
        """
        # These steps wait for the release, as NFS keeps a removed file under another name while
        # it is open.
        steps = [self.path.rmdir]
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
        """Returns the identity that was last recorded, or None if the folder has no record."""
        path = self.path / self.record_name
        if not path.exists():
            return None
        content = records.read_record(path)
        if self.section is None:
            return content
        return records.validated(content.get(self.section), dict, f"{path}: {self.section}")

    def record(self, identity: Mapping[str, Any], **more: Any) -> None:
        """Records the identity of the job that now owns the folder, with `more` keys beside it."""
        content = {self.section: identity} if self.section else identity
        records.write_record(self.path / self.record_name, {**content, **more})

    def saved(self, name: str, load: Callable[[Path], Any] = records.read_record) -> Any:
        """Loads the finished part in the file `name`. A missing or damaged file gives None."""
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
        """Returns a finished part of the job, after computing and saving it if necessary.

        Args:
            name: The name of the part's file. If it is the `records.digest` of what decides the
                part, several jobs can share the part, and it outlives other changes to its job.
            compute: Computes the part.
            load: Reads the part from a path, and raises `InputError` if the file is damaged.
            save: Writes the part to a path. It must do so atomically.
        """
        found = self.saved(name, load)
        if found is None:
            found = compute()
            save(self.path / name, found)
        return found


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None
