"""Cutting lines into cells, and telling from a table's first lines how to."""

import csv
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.text.reading.lines import MAX_LINE_CHARACTERS, RawLine
from sentspace_jax.text.reading.source import TextFile

logger = logging.getLogger(__name__)

DELIMITERS = "\t;,|"
ONE_COLUMN = "\0"  # a delimiter that no line holds


class Row(NamedTuple):
    """The cells of a record."""

    line: int
    cells: list[str]


class MalformedRow(Exception):
    """Its arguments are the line on which the row begins, and the cause."""


class Dialect(NamedTuple):
    """How a table is written."""

    delimiter: str
    quoting: bool = True
    spaced: bool = False  # a space follows each delimiter

    def rows(
        self, lines: Iterable[RawLine], *, strict: bool = False, blanks: bool = False
    ) -> Iterator[Row]:
        """A quoted cell may span lines. Blank rows are left out, unless `blanks`."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
        begins = 0

        def texts() -> Iterator[str]:
            nonlocal begins
            for line in lines:
                begins = begins or line.number
                yield line.text + "\n"

        try:
            for cells in csv.reader(
                texts(),
                delimiter=self.delimiter,
                quoting=csv.QUOTE_MINIMAL if self.quoting else csv.QUOTE_NONE,
                skipinitialspace=self.spaced,
                strict=strict,
            ):
                if blanks or any(cell.strip() for cell in cells):
                    yield Row(begins, cells)
                begins = 0
        except csv.Error as error:
            if strict:
                raise MalformedRow(begins, str(error)) from error


def choose_dialect(file: TextFile, delimiter: str, head: Sequence[RawLine]) -> Dialect:
    """For a table that begins with these lines."""
    quoting = _is_quoted(file, delimiter, head) if file.quoting is None else file.quoting
    first = next(Dialect(delimiter, quoting).rows(head), None)
    return Dialect(delimiter, quoting, delimiter != "\t" and bool(first and is_spaced(first)))


def is_spaced(row: Row) -> bool:
    """Whether a space follows each delimiter, as it follows a comma in prose."""
    return len(row.cells) > 1 and all(cell.startswith(" ") for cell in row.cells[1:])


def is_regular(rows: Sequence[Row]) -> bool:
    """Whether there are several rows, all with the same several cells."""
    return len(rows) > 1 and all(len(row.cells) == len(rows[0].cells) > 1 for row in rows)


def _is_quoted(file: TextFile, delimiter: str, head: Sequence[RawLine]) -> bool:
    """CSV always is. With tabs or one column, some programs quote and others never do."""
    if delimiter not in ("\t", ONE_COLUMN):
        return True
    text = "\n".join(line.text for line in head)
    # The head may end inside a cell.
    cell = re.compile(rf'(?<![^\n{delimiter}])"((?:[^"]|"")*+)(?:"(?![^\n{delimiter}])|\Z)')
    quoted = cell.findall(text)
    spanning = any("\n" in content for content in quoted)
    holds_without = spanning and is_regular(list(Dialect(delimiter, quoting=False).rows(head)))
    doubt = InputError(
        f"{file}: a quotation mark opens on one line and closes on a later one: "
        "give --quoting if that is one cell, or --no-quoting if they are several rows"
    )
    if '"' in cell.sub("", text):
        if spanning and not holds_without:
            raise doubt
        if quoted:
            logger.warning(f"{file}: keeping quotation marks around cells; --quoting removes them")
        return False
    if delimiter == ONE_COLUMN or text.startswith('"') or any('""' in one for one in quoted):
        return True
    if holds_without:
        raise doubt
    if quoted and not spanning and not any("\t" in content for content in quoted):
        logger.warning(f"{file}: taking off quotation marks around cells; --no-quoting keeps them")
    return True
