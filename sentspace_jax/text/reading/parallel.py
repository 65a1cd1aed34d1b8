"""Reading two files whose lines, or rows, correspond."""

import logging

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.reading.lines import Line
from sentspace_jax.text.reading.records import read_entries
from sentspace_jax.text.reading.source import TextFile

logger = logging.getLogger(__name__)


def read_parallel(source: PathLike, target: PathLike) -> list[tuple[Line, Line]]:
    """A pair with a blank side is left out, with a warning."""
    files = TextFile.of(source), TextFile.of(target)
    if all(file.is_standard_input for file in files):
        raise InputError("only one of two parallel files can be standard input")
    left, right = map(_entries, files)
    # A spreadsheet may save blank rows below its last.
    length = max(_filled_length(left), _filled_length(right))
    left, right = left[:length], right[:length]
    if len(left) != len(right):
        raise InputError(
            f"parallel files must have equal lengths: {files[0]} has {len(left):,} lines, "
            f"and {files[1]} has {len(right):,}"
        )
    pairs = list(zip(left, right, strict=True))
    if lone := [one for one, other in pairs if _is_blank(one) != _is_blank(other)]:
        logger.warning(
            f"left out {len(lone):,} pairs of {files[0]} and {files[1]} that have a blank side, "
            f"the first on line {lone[0].number:,}"
        )
    return [pair for pair in pairs if not any(map(_is_blank, pair))]


def _entries(file: TextFile) -> list[Line]:
    kind, entries = read_entries(file)
    lines = list(entries)
    if not (length := _filled_length(lines)):
        raise InputError(f"{file} is empty: it holds no sentence")
    return lines[:length] if kind == "text" else lines


def _filled_length(lines: list[Line]) -> int:
    return max((count for count, line in enumerate(lines, 1) if not _is_blank(line)), default=0)


def _is_blank(line: Line) -> bool:
    return not line.text.strip()
