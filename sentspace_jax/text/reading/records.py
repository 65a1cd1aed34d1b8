"""Choosing a file's format, and from its records to sentences."""

import logging
import re
from collections.abc import Iterator, Sequence

from sentspace_jax.errors import InputError, check_choice
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.reading.columns import Column, Record, list_names
from sentspace_jax.text.reading.headers import has_plain_header
from sentspace_jax.text.reading.json_lines import first_object, json_records
from sentspace_jax.text.reading.lines import (
    Line,
    RawLine,
    checked,
    iter_raw_lines,
    look_ahead,
    not_empty,
)
from sentspace_jax.text.reading.source import FORMATS, TextFile
from sentspace_jax.text.reading.tables import table_records

logger = logging.getLogger(__name__)

_JSON_ARRAY = re.compile(r'\s*\[\s*\{\s*"')


def read_sentences(source: PathLike) -> list[str]:
    """The sentences of a file, as the commands read them. A `TextFile` can name its column."""
    return [line.text for line in iter_sentences(source)]


def iter_sentences(source: PathLike, *, count_blanks: bool = False) -> Iterator[Line]:
    """Streams the lines of a text file, or one column of a table or of JSON Lines.

    Blank ones are left out: a record's with a notice, and a text's too if `count_blanks`.
    """
    file = TextFile.of(source)
    kind, entries = read_entries(file)
    return not_empty(file, without_blanks(file, entries, kind, count_blanks))


def read_entries(file: TextFile) -> tuple[str, Iterator[Line]]:
    """The file's format, and each line's or record's text, even if that is blank."""
    kind, records = read_cells(file, [Column.of_sentences(file)])
    return kind, (text_of(file, record.line, record.cells[0]) for record in records)


def read_cells(file: TextFile, columns: Sequence[Column]) -> tuple[str, Iterator[Record]]:
    """The file's format, and all its records. A line of plain text is one cell."""
    check_choice("format", file.format, FORMATS)
    head, lines = look_ahead(iter_raw_lines(file))
    kind = choose_format(file, head, columns[0])
    if kind == "text":
        return kind, (Record(line.number, (line.text,)) for line in checked(file, lines))
    return kind, _whole(file, read_records(file, kind, lines, columns, blanks=True))


def iter_records(source: PathLike, columns: Sequence[Column]) -> Iterator[Record]:
    """Streams several columns of a table or of JSON Lines. The first malformed row stops it."""
    file = TextFile.of(source)
    check_choice("format", file.format, [kind for kind in FORMATS if kind != "text"])
    head, lines = look_ahead(iter_raw_lines(file))
    return _whole(file, read_records(file, _record_format(file, head), lines, columns))


def read_records(
    file: TextFile,
    kind: str,
    lines: Iterator[RawLine],
    columns: Sequence[Column],
    *,
    blanks: bool = False,
) -> Iterator[Record]:
    """Malformed rows included, and with `blanks` a table's blank ones."""
    if kind == "jsonl":
        return json_records(file, lines, columns)
    return table_records(file, lines, columns, blanks=blanks)


def choose_format(file: TextFile, head: Sequence[RawLine], column: Column | None = None) -> str:
    """By what the user said, then by the file's name, and only then by its first lines."""
    tabular = file.options.keys() & {"column", "delimiter", "quoting"}
    if file.format == "text" and tabular:
        raise InputError(f"--format text reads whole lines, so it takes no --{min(tabular)}")
    if file.format != "auto":
        return file.format
    if tabular or file.named_format not in (None, "text"):
        return _record_format(file, head)
    column, first = column or Column.of_sentences(file), first_object(head)
    if first and column.matches(list(first)):
        kind = "jsonl"
    elif has_plain_header(head, [column]):
        kind = "csv"
    elif first and file.named_format is None:
        raise InputError(
            f"{file} looks like JSON Lines with the keys {list_names(first)}: "
            "give --column, or --format text for whole lines"
        )
    elif file.named_format is None and _JSON_ARRAY.match("".join(one.text for one in head[:9])):
        raise InputError(
            f"{file} looks like one JSON array: save an object a line, "
            "or give --format text for whole lines"
        )
    else:
        return "text"
    seen = "JSON Lines" if kind == "jsonl" else "a table"
    logger.warning(f"{file}: reading it as {seen}; --format text reads whole lines")
    return kind


def _record_format(file: TextFile, head: Sequence[RawLine]) -> str:
    if file.format != "auto":
        return file.format
    return "jsonl" if file.named_format == "jsonl" or first_object(head) else "csv"


def _whole(file: TextFile, records: Iterator[Record]) -> Iterator[Record]:
    for record in records:
        if record.fault:
            raise InputError(f"{file}, line {record.line}: {record.fault}")
        yield record


def text_of(
    file: TextFile, line: int, cell: object, name: str = "text", forms: str = "a string"
) -> Line:
    """Refuses a cell that is no string. A null is an empty one."""
    if not isinstance(cell, str | None):
        raise InputError(f"{file}, line {line}: the {name} must be {forms}, not {cell!r:.40}")
    return Line(line, cell or "")


def without_blanks(
    file: TextFile, entries: Iterator[Line], kind: str, notice: bool
) -> Iterator[Line]:
    """Blank cells get a notice, and blank lines of plain text too if `notice`."""
    blanks, first_blank, before_last_text = 0, 0, None
    for entry in entries:
        if not isinstance(entry.text, str) or entry.text.strip():
            before_last_text = blanks
            yield entry
        else:
            blanks, first_blank = blanks + 1, first_blank or entry.number
    if before_last_text is None:
        return
    # Blank lines at the end of a text shift no result.
    count, what = (before_last_text * notice, "lines") if kind == "text" else (blanks, "cells")
    if count:
        logger.warning(
            f"{file}: passed over {count:,} blank {what}, the first on line {first_blank:,}"
        )
