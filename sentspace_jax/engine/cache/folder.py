"""The cache's folder, which is private to one user, bounded in size, and free of damaged entries.

JAX runs the machine code that it finds there. It also writes its entries in place, and never
replaces one. So a finished entry is *sealed*: it is made private, and its modification time is set
to a fixed date, which any later write undoes. An entry without the seal was cut short, changed,
or left by another version, and is removed.
"""

import contextlib
import os
import re
import shutil
import stat
import threading
import time
import zlib
from pathlib import Path

# The modification time that marks an entry as sealed: 1 January 2000.
_SEALED_AT = 946_684_800
_WRITABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH
# The names of entries. No other file is ever removed, in case the folder also has other uses.
_ENTRY = re.compile(
    r".+-[0-9a-f]{64}-(cache|atime)"  # JAX's
    r"|[0-9a-f]{24,64}(-program|-shapes|-preconditioner|\.safetensors)"
)
# XLA keeps a GPU's tuned kernels here, and writes each of them atomically.
_XLA_FOLDER = "xla_gpu_per_fusion_autotune_cache_dir"
# Every run lists the entries when it starts, so their number is bounded too. To that end, each
# entry counts as at least the limit on the size divided by this number.
_MOST_ENTRIES = 4096
# Pruning goes down to this share of the limit, so that the next entry does not call for it again.
_PRUNED_SHARE = 0.9


class NotPrivateError(OSError):
    """Another user could change what a folder holds."""


class CacheFolder:
    """A folder of cache entries, some written by JAX and some by this library.

    Opening it removes the entries that are not sealed, and prunes it to its limit.

    Args:
        path: The folder. It is made if it is missing.
        limit: The most bytes that its entries may take.

    Raises:
        NotPrivateError: If another user could change what the folder holds.
        OSError: If the folder cannot be made or tidied.
    """

    def __init__(self, path: Path, limit: int) -> None:
        self.path = _make_private_folder(path)
        self._limit = limit
        self._sizes: dict[Path, int] = {}
        self._lock = threading.Lock()
        if not _is_private_folder(self.path / _XLA_FOLDER):
            _remove(self.path / _XLA_FOLDER)
        for entry in self._entries():
            if not _is_sealed(entry):
                _remove(entry)
        self._prune()

    def read(self, name: str) -> bytes | None:
        """Returns the content of one of our own entries, or None if it is missing or damaged."""
        entry = self.path / name
        with contextlib.suppress(OSError, zlib.error):  # zlib's checksum finds flipped bits
            if _is_sealed(entry):
                content = zlib.decompress(entry.read_bytes())
                _mark_as_used(entry)
                return content
        return None

    def write(self, name: str, content: bytes) -> None:
        """Stores one of our own entries. A failure only makes the next run start more slowly."""
        entry = self.path / name
        with self._lock, contextlib.suppress(OSError):
            entry.write_bytes(zlib.compress(content, 1))
            self._seal(entry)

    def seal_new_entries(self) -> None:
        """Seals and counts what JAX has written since the last call."""
        with self._lock, contextlib.suppress(OSError):
            known = {entry.name for entry in self._sizes}
            for name in self._entry_names():
                if name not in known:
                    self._seal(self.path / name)

    def _seal(self, entry: Path) -> None:
        """Marks an entry as complete, counts its size, and prunes the folder if it is too large."""
        with contextlib.suppress(FileNotFoundError):  # it has been pruned meanwhile
            entry.chmod(0o600)
            _mark_as_used(entry)
            self._sizes[entry] = self._size(entry.stat())
        if sum(self._sizes.values()) > self._limit:
            self._prune()

    def _prune(self) -> None:
        """Measures the folder, and removes the least recently used entries if it is too large."""
        found = {}
        for entry in [*self._entries(), *(self.path / _XLA_FOLDER).glob("*.textproto")]:
            with contextlib.suppress(FileNotFoundError):
                found[entry] = entry.lstat()
        self._sizes = {entry: self._size(status) for entry, status in found.items()}
        total = sum(self._sizes.values())
        if total <= self._limit:
            return
        for entry in sorted(found, key=lambda entry: found[entry].st_atime_ns):
            if total <= _PRUNED_SHARE * self._limit:
                break
            _remove(entry)
            total -= self._sizes.pop(entry)

    def _entries(self) -> list[Path]:
        return [self.path / name for name in self._entry_names()]

    def _entry_names(self) -> list[str]:
        with os.scandir(self.path) as found:
            return [entry.name for entry in found if _ENTRY.fullmatch(entry.name)]

    def _size(self, status: os.stat_result) -> int:
        return max(status.st_size, self._limit // _MOST_ENTRIES)


def check_private(folder: Path) -> None:
    """Refuses a folder that another user owns, can write in, or could replace.

    Whoever can write in a parent can put another folder in its place, so the parents are checked
    too, both as they are named and after links are followed. A parent may belong to root. It may
    also be writable by all if it is sticky, as /tmp is, since only an entry's owner can then rename
    the entry.

    Raises:
        NotPrivateError: If the folder is not private. The message names the path at fault.
    """
    named = folder.absolute()
    real = folder.resolve()
    for path in dict.fromkeys([real, *real.parents, named, *named.parents]):
        if not os.path.lexists(path):
            continue
        status = path.lstat()
        is_parent = path not in (named, real)
        if not _is_mine(status) and not (is_parent and status.st_uid == 0):
            raise NotPrivateError(f"another user owns {path}")
        is_exempt = stat.S_ISLNK(status.st_mode) or (is_parent and status.st_mode & stat.S_ISVTX)
        if _others_can_write(status) and not is_exempt:
            raise NotPrivateError(f"other users can write in {path} (chmod go-w stops that)")


def _make_private_folder(folder: Path) -> Path:
    """Makes a folder that only its owner can enter, and returns its path without links."""
    check_private(folder)
    real = folder.resolve()
    for path in [*reversed(real.parents), real]:  # `parents=True` would ignore the mode
        if not path.is_dir():
            path.mkdir(mode=0o700, exist_ok=True)
    check_private(real)  # another user may have made it first
    real.chmod(0o700)
    return real


def _is_private_folder(path: Path) -> bool:
    with contextlib.suppress(FileNotFoundError):
        status = path.lstat()
        return stat.S_ISDIR(status.st_mode) and _is_mine(status)
    return False


def _is_sealed(entry: Path) -> bool:
    with contextlib.suppress(FileNotFoundError):
        status = entry.lstat()
        is_private = _is_mine(status) and not _others_can_write(status)
        return stat.S_ISREG(status.st_mode) and is_private and status.st_mtime == _SEALED_AT
    return False


def _mark_as_used(entry: Path) -> None:
    # When JAX reads an entry of its own, the file system notes the time.
    os.utime(entry, (time.time(), _SEALED_AT))


def _remove(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        if stat.S_ISDIR(path.lstat().st_mode):
            shutil.rmtree(path)
        else:
            path.unlink()


# Windows has neither user ids nor these mode bits. There a user's profile is private by default.
def _is_mine(status: os.stat_result) -> bool:
    return os.name == "nt" or status.st_uid == os.geteuid()


def _others_can_write(status: os.stat_result) -> bool:
    return os.name != "nt" and bool(status.st_mode & _WRITABLE_BY_OTHERS)
