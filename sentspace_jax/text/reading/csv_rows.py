"""Splitting lines into rows with the parser of Python's `csv` module."""

import csv
import importlib.util
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sentspace_jax.text.reading.content import BYTE_ORDER_MARK
from sentspace_jax.text.reading.limits import MAX_LINE_CHARACTERS
from sentspace_jax.text.reading.rows import Row

NO_DELIMITER = "\0"  # for a table of one column, since no line holds a NUL


class Dialect(NamedTuple):
    """How a table spells its cells.

    Attributes:
        delimiter: The character between cells.
        quoted: Whether quotation marks around a cell belong to the table.
        spaced: Whether the spaces after a delimiter belong to the table.
    """

    delimiter: str
    quoted: bool = True
    spaced: bool = False


class BrokenRowError(Exception):
    """A row cannot be split into cells. The message says why, and what to do."""

    def __init__(self, line: int, fault: str) -> None:
        super().__init__(fault)
        self.line = line


def _load_parser() -> Any:
    """Loads a copy of the module behind `csv`, with a limit on a cell's size of its own.

    The limit of `csv` is too low for a document, but it is shared with the rest of the process.
    """
    spec: Any = importlib.util.find_spec("_csv")
    parser = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(parser)
    parser.field_size_limit(MAX_LINE_CHARACTERS + 1)
    return parser


_PARSER = _load_parser()


def split_rows(
    lines: Iterable[str], dialect: Dialect, *, first_line: int = 1, strict: bool = True
) -> Iterator[Row]:
    """Yields the rows of a table.

    Args:
        lines: Its lines, with their line ends.
        dialect: How it spells its cells.
        first_line: The number of the first of `lines`.
        strict: Whether a broken row raises `BrokenRowError`. Otherwise the rows end there, which
            suits trying a dialect.
    """
    source: list[str] = []

    def remembered_lines() -> Iterator[str]:
        for line in lines:
            # Tables joined with `cat` keep a byte-order mark at the start of each part's first row.
            source.append(line if source else line.removeprefix(BYTE_ORDER_MARK))
            yield source[-1]

    reader = _PARSER.reader(
        remembered_lines(),
        delimiter=dialect.delimiter,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        skipinitialspace=dialect.spaced,
        strict=strict,
    )
    number = first_line
    try:
        for cells in reader:
            yield Row(number, tuple(cells), "".join(source))
            number += len(source)
            source.clear()
    except _PARSER.Error as error:
        if strict:
            raise BrokenRowError(number, _describe(str(error))) from error


def _describe(error: str) -> str:
    if "new-line" in error:
        return "a CR stands inside a row; remove it, or quote its cell"
    return f"a quoted cell is broken ({error}); if the marks are text, give --no-quoting"
