"""Recognising the stub that a clone without Git LFS leaves in place of a large file."""

from pathlib import Path

from sentspace_jax.errors import InputError

_POINTER = b"version https://git-lfs.github.com/spec/"


def refuse_lfs_pointer(path: Path) -> Path:
    """Returns the path, or refuses it if it names a Git LFS stub. Only a regular file is read."""
    if path.is_file():
        with path.open("rb") as file:
            check_not_pointer(file.read(len(_POINTER)), path)
    return path


def check_not_pointer(start: bytes, name: object) -> None:
    """Refuses the file `name` if its first bytes, `start`, are those of a Git LFS stub."""
    if start.startswith(_POINTER):
        raise InputError(f"{name} is a Git LFS pointer, not the file itself: run `git lfs pull`")
