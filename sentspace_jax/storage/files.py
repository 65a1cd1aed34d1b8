"""Writing files so that a failure never damages what was there."""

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
from typing import Any, BinaryIO

from sentspace_jax.errors import InputError

PathLike = str | os.PathLike[str]

MODEL_FILES = ("config.json", "model.safetensors", "tokenizer.model")
_TEMPORARY = ".sentspace-tmp"


def as_paths(files: PathLike | Sequence[PathLike]) -> list[PathLike]:
    """A list. A single path is one file, not a list of characters."""
    return [files] if isinstance(files, str | os.PathLike) else list(files)


def expand_home(path: PathLike) -> Path:
    """A leading ~ that names no home stays, as in a shell. `Path.expanduser` raises for it."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def is_stream(path: Path) -> bool:
    """Whether the path is a terminal, a pipe or the like, which cannot be replaced."""
    return path.is_char_device() or path.is_fifo() or bool(_own_descriptor(path))


def is_open_as(path: PathLike, descriptor: int) -> bool:
    """Whether the path names the file behind one of this process's descriptors."""
    try:
        return os.path.samestat(Path(path).stat(), os.fstat(descriptor))
    except OSError:
        return False


def _own_descriptor(path: Path) -> int | None:
    return next((descriptor for descriptor in (1, 2) if is_open_as(path, descriptor)), None)


def _temporary_beside(path: Path) -> Path:
    return path.with_name(f"{_temporary_prefix(path)}.{secrets.token_hex(4)}{_TEMPORARY}")


def _temporary_prefix(path: Path) -> str:
    return f".{path.name[:40]}.{zlib.crc32(os.fsencode(path.name)):08x}"


def remove_temporaries(*paths: Path) -> None:
    """Removes what killed runs left of writing these files, or in these folders, under a lock."""
    for path in map(Path.resolve, paths):
        folder, prefix = (path, ".") if path.is_dir() else (path.parent, _temporary_prefix(path))
        for temporary in folder.glob(f"{glob.escape(prefix)}*{_TEMPORARY}"):
            with contextlib.suppress(OSError):
                temporary.unlink()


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
    """Yields a file that replaces `path` only once it is whole and on disk."""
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
        if error.filename and Path(error.filename) != temporary:  # another file's, in the block
            raise
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


def write_rows(path: PathLike, rows: Iterable[Mapping[str, Any]]) -> None:
    """Writes JSON Lines in ASCII, so that no reader finds a line break inside a row."""
    with atomic_write(path) as file:
        for row in rows:
            cleaned = {
                key: None if isinstance(value, float) and not math.isfinite(value) else value
                for key, value in row.items()
            }
            file.write(json.dumps(cleaned).encode() + b"\n")
