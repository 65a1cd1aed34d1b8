"""From a file's records to its texts."""

import logging
import reprlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.reading.columns import SENTENCES, Record
from sentspace_jax.text.reading.formats import read_records
from sentspace_jax.text.reading.source import TextFile

logger = logging.getLogger(__name__)


class Line(NamedTuple):
    """A text, and where it began in its file."""

    number: int  # from 1
    text: str


def read_sentences(source: PathLike) -> list[str]:
    """The sentences of a file, as the commands read them. A `TextFile` can name its column."""
    return [line.text for line in iter_sentences(source)]


def iter_sentences(source: PathLike, *, held: bool = True, blanks: str = "skip") -> Iterator[Line]:
    """Streams a file's texts. See `read_records` for `held`, and `checked` for `blanks`."""
    file = TextFile.of(source)
    records = read_records(file, [SENTENCES.chosen(file.column)], held=held)
    return (line_of(file, record) for record in checked(file, records, blanks))


def line_of(file: TextFile, record: Record, rule: str = "the text must be a string") -> Line:
    """Refuses a first cell that is no string."""
    if not isinstance(cell := record.cells[0], str | None):
        raise InputError(f"{file}, line {record.line}: {rule}, not {reprlib.repr(cell):.40}")
    return Line(record.line, cell or "")


def checked(file: TextFile, records: Iterable[Record], blanks: str) -> Iterator[Record]:
    """Stops at a malformed record, and refuses a file without any text.

    `blanks` says to "keep" blank texts, or to "skip" or "count" them. A notice counts skipped cells
    in either case. It never counts the lines at the end of a file, which shift no result.
    """
    skipped, counted, first, is_empty = 0, 0, 0, True
    for record in records:
        if record.fault:
            raise InputError(f"{file}, line {record.line}: {record.fault}")
        is_line = (cell := record.cells[0]) is None
        is_blank = is_line or (isinstance(cell, str) and not cell.strip())
        if blanks == "keep" or not is_blank:
            yield record
        elif blanks == "count" or not is_line:
            skipped, first = skipped + 1, first or record.line
        counted, is_empty = counted if is_line else skipped, is_empty and is_blank
    if is_empty:
        raise InputError(f"{file} holds no sentence: it is empty, or needs another --format")
    if counted:
        logger.warning(f"{file}: passed over {counted:,} blank texts, the first on line {first:,}")
