"""JSON files that say what something is: read with their version and their fields checked."""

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
    """Reads a JSON object, and names the file if it is anything else."""
    if (size := Path(path).stat().st_size) > _MOST_BYTES:
        raise InputError(f"{path} is damaged: at {size:,} bytes it is too large for its kind")
    return parse_json(refuse_lfs_pointer(Path(path)).read_bytes(), path)


def parse_json(text: str | bytes, source: object) -> dict[str, Any]:
    """A JSON object. Unlike msgspec's parser, Python's reads the NaN that it writes."""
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
    """What `write_record` was given. Refuses a format version past `newest`."""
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
    """JSON values as any type that msgspec knows. A refusal names the source and the field."""
    try:
        return msgspec.convert(content, schema)
    except msgspec.ValidationError as error:
        raise InputError(f"{source} is not valid: {error}") from error


def digest(content: object, digits: int = 24) -> str:
    """Names JSON values by their SHA-256. Files hold it, so it never changes."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:digits]


def describe_changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """Names each setting that differs. Empty if none does."""
    return "; ".join(
        f"{name} was {before.get(name)} and is now {now.get(name)}"
        for name in {**before, **now}
        if before.get(name) != now.get(name)
    )
