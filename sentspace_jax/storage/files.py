"""Writes files in such a way that a failure never damages what was there before.

A file is written under a temporary name beside its target, and is renamed once it is complete.
"""

import contextlib
import glob
import json
import math
import os
import secrets
import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from sentspace_jax.errors import InputError

_Value = TypeVar("_Value")

PathLike = str | os.PathLike[str]

MODEL_FILES = ("config.json", "model.safetensors", "tokenizer.model")
_TEMPORARY = ".sentspace-tmp"


def as_paths(files: PathLike | Sequence[PathLike]) -> list[PathLike]:
    """Returns a list of paths, given either one path or several."""
    return [files] if isinstance(files, str | os.PathLike) else list(files)


def expand_home(path: PathLike) -> Path:
    """Expands a leading ~ in a path.

    If no such home folder exists, the ~ stays, as in a shell. `Path.expanduser` would raise an
    error.
    """
    return Path(os.path.expanduser(path))  # noqa: PTH111


def is_stream(path: Path) -> bool:
    """Tests whether the path is a terminal, a pipe or the like, which cannot be replaced."""
    return path.is_char_device() or path.is_fifo() or bool(_own_descriptor(path))


def is_open_as(path: PathLike, descriptor: int) -> bool:
    """Tests whether the path names the file behind one of this process's descriptors."""
    try:
        return os.path.samestat(Path(path).stat(), os.fstat(descriptor))
    except OSError:
        return False


def _own_descriptor(path: Path) -> int | None:
    """Returns 1 or 2 if the path is this process's standard output or error, and otherwise None."""
    return next((descriptor for descriptor in (1, 2) if is_open_as(path, descriptor)), None)


def _temporary_beside(path: Path) -> Path:
    return path.with_name(f"{_temporary_prefix(path)}.{secrets.token_hex(4)}{_TEMPORARY}")


def _temporary_prefix(path: Path) -> str:
    return f".{path.name[:40]}.{zlib.crc32(os.fsencode(path.name)):08x}"


def remove_temporaries(*paths: Path) -> None:
    """Removes the temporary files that killed runs left for these files, or in these folders.

    The caller must hold a lock, or the files could belong to a run that is still writing them.
    """
    for path in map(Path.resolve, paths):
        folder, prefix = (path, ".") if path.is_dir() else (path.parent, _temporary_prefix(path))
        for temporary in folder.glob(f"{glob.escape(prefix)}*{_TEMPORARY}"):
            with contextlib.suppress(OSError):
                temporary.unlink()


def without_absolute_paths(named: Mapping[str, _Value]) -> dict[str, _Value]:
    """Cuts each name that is an absolute path down to its last parts, since results show it.

    As many parts are kept as it takes to tell the names apart.
    """

    def last_parts(name: str, count: int) -> str:
        path = Path(name)
        return "/".join(path.parts[1:][-count:]) if path.is_absolute() else name

    most_parts = max([1, *(len(Path(name).parts) for name in named)])
    for count in range(1, most_parts + 1):
        short = {last_parts(name, count): value for name, value in named.items()}
        if len(short) == len(named):
            return short
    raise InputError(f"two of these are the same path: {', '.join(named)}")


def check_writable(path: PathLike) -> None:
    """Refuses an output that cannot be written, so that no work is spent on it."""
    if is_stream(Path(path)):
        return
    target = Path(path).resolve()
    if target.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {Path(path).parent} does not exist")
    probe = _temporary_beside(target)
    try:
        probe.touch()
        probe.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Yields a binary file that replaces `path` only once it is complete and on disk.

    If the block raises an error, `path` stays as it was. A stream, such as a pipe, is written
    directly.
    """
    if is_stream(Path(path)):
        # Renaming over /dev/stdout or a pipe would replace it rather than write to it.
        descriptor = _own_descriptor(Path(path))
        with os.fdopen(os.dup(descriptor), "wb") if descriptor else Path(path).open("wb") as stream:
            yield stream
        return
    check_writable(path)
    target = Path(path).resolve()
    temporary = _temporary_beside(target)
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        if error.filename and Path(error.filename) != temporary:  # the block used another file
            raise
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


def write_rows(path: PathLike, rows: Iterable[Mapping[str, Any]]) -> None:
    """Writes rows as JSON Lines, atomically. A value that is NaN or infinite becomes null.

    The file is ASCII, so that no reader finds a Unicode line break inside a row.
    """
    with atomic_write(path) as file:
        for row in rows:
            cleaned = {
                key: None if isinstance(value, float) and not math.isfinite(value) else value
                for key, value in row.items()
            }
            file.write(json.dumps(cleaned).encode() + b"\n")
