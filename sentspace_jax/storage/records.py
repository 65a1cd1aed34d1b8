"""Reads and writes records, which are JSON objects with a format version and checked fields.

Configurations and the identities of jobs are stored as records.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.storage.files import PathLike, atomic_write
from sentspace_jax.storage.lfs import refuse_lfs_pointer

_Schema = TypeVar("_Schema")
_MOST_BYTES = 1 << 28


class NewerFormatError(InputError):
    """A later release wrote the file, so it is not damaged and must not be replaced."""


def read_json(path: PathLike) -> dict[str, Any]:
    """Reads a JSON object from a file, and refuses a file that holds anything else."""
    size = Path(path).stat().st_size
    if size > _MOST_BYTES:
        raise InputError(f"{path} is damaged: at {size:,} bytes it is too large for its kind")
    return parse_json(refuse_lfs_pointer(Path(path)).read_bytes(), path)


def parse_json(text: str | bytes, source: object) -> dict[str, Any]:
    """Parses a JSON object. A refusal names the `source`.

    It uses Python's parser, because msgspec's cannot read the NaN that Python writes.
    """
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid JSON: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"{source} must hold a JSON object")
    return content


def write_json(path: PathLike, content: Mapping[str, Any]) -> None:
    """Writes a JSON object atomically."""
    with atomic_write(path) as file:
        file.write(json.dumps(content, indent=2).encode() + b"\n")


def read_record(path: PathLike, newest: int = 1) -> dict[str, Any]:
    """Reads the content that `write_record` wrote. Refuses a format version above `newest`."""
    content = read_json(path)
    check_format_version(path, content.pop("format_version", None), newest)
    return content


def write_record(path: PathLike, content: Mapping[str, Any], version: int = 1) -> None:
    """Writes a JSON object with its format version."""
    write_json(path, {"format_version": version, **content})


def check_format_version(source: object, found: Any, newest: int = 1) -> None:
    """Refuses a file that a later release wrote."""
    check_integer(f"{source}: format_version", found, 1)
    if found > newest:
        raise NewerFormatError(
            f"{source} has format version {found}, and this release reads up to {newest}: "
            "upgrade sentspace_jax"
        )


def validated(content: object, schema: type[_Schema], source: object) -> _Schema:
    """Converts JSON values to a `schema` that msgspec knows. A refusal names the faulty field."""
    try:
        return msgspec.convert(content, schema)
    except msgspec.ValidationError as error:
        raise InputError(f"{source} is not valid: {error}") from error


def digest(content: object, digits: int = 24) -> str:
    """Returns the first hexadecimal digits of the SHA-256 of some JSON values.

    Stored files hold such digests and are named by them, so this function must never change.
    """
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:digits]


def describe_changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """Describes each setting that differs between two mappings, or returns "" if none does."""
    return "; ".join(
        f"{name} was {before.get(name)} and is now {now.get(name)}"
        for name in {**before, **now}
        if before.get(name) != now.get(name)
    )
