"""Telling from a table's first lines where it begins, its delimiter, and if it has a header."""

import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.text.reading.columns import SENTENCES, Column, list_names
from sentspace_jax.text.reading.dialects import (
    DELIMITERS,
    ONE_COLUMN,
    Dialect,
    Row,
    is_regular,
    is_spaced,
)
from sentspace_jax.text.reading.lines import RawLine
from sentspace_jax.text.reading.source import TextFile

logger = logging.getLogger(__name__)

MAX_HEADER_LINE = 50
_ROWS_JUDGED = 50
_TITLE_ROWS = 5
# Up to three words, which neither begin as a number nor end as a sentence.
_NAME = re.compile(r"\s*(?!\d)(\S+\s+){0,2}\S*(?<![.!?。])\s*")


class Start(NamedTuple):
    """Where a table begins."""

    skipped: int  # lines above it
    delimiter: str
    has_header: bool


def find_start(file: TextFile, head: Sequence[RawLine], columns: Sequence[Column]) -> Start:
    """Refuses a table in which the columns cannot be told."""
    return _find_header(file, head, columns) or _without_header(file, head, columns)


def has_plain_header(head: Sequence[RawLine], columns: Sequence[Column]) -> bool:
    """Whether a file that may be mere text is beyond doubt a table with these columns."""
    return any(
        len(row.cells) == len(below.cells) > 1 and not is_spaced(row) and _names_all(row, columns)
        for delimiter in DELIMITERS
        for row, below in itertools.pairwise(_sample(head, delimiter)[: _TITLE_ROWS + 2])
    )


def _delimiters(file: TextFile) -> str:
    return file.delimiter or ("\t" if file.format == "tsv" else DELIMITERS)


def _sample(lines: Sequence[RawLine], delimiter: str) -> list[Row]:
    return list(itertools.islice(Dialect(delimiter).rows(lines), _ROWS_JUDGED))


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row.cells)


def _names_all(row: Row, columns: Sequence[Column]) -> bool:
    return all(column.matches(row.cells) for column in columns if column.required)


def _could_be_names(cells: Sequence[str]) -> bool:
    return all(len(cell) < 80 and _NAME.fullmatch(cell.strip()) for cell in cells)


def _naming_rows(
    file: TextFile, lines: Sequence[RawLine], columns: Sequence[Column]
) -> Iterator[tuple[Row, str]]:
    """Each line that holds the columns' names, with its delimiter."""
    for line in lines:
        readings = (
            (row, delimiter)
            for delimiter in _delimiters(file)
            for spaced in (False, True)
            for row in Dialect(delimiter, spaced=spaced).rows([line])
            if _names_all(row, columns)
        )
        yield from itertools.islice(readings, 1)


def _find_header(
    file: TextFile, head: Sequence[RawLine], columns: Sequence[Column]
) -> Start | None:
    """The first line that names the columns, and is neither a title nor a row of data."""
    number = columns[0].number
    for row, delimiter in _naming_rows(file, head[: 1 if number else MAX_HEADER_LINE], columns):
        if number and number <= len(row.cells):  # a number is a name only where it is no place
            return None
        above, below = _sample(head[: row.line - 1], delimiter), head[row.line :]
        if not _is_title(file, row, below, columns) and (
            columns[0].given or not _is_data(row, above)
        ):
            return Start(row.line - 1, delimiter if len(row.cells) > 1 else ONE_COLUMN, True)
    return None


def _is_title(
    file: TextFile, row: Row, below: Sequence[RawLine], columns: Sequence[Column]
) -> bool:
    """Whether a likelier header stands under it."""
    near = list(itertools.islice((line for line in below if line.text.strip()), _TITLE_ROWS))
    alone = _filled(row) == 1 and bool(row.cells[0].strip())
    for other, _ in _naming_rows(file, near, columns):
        is_next, is_wider = other.line == near[0].number, alone and _filled(other) > 1
        if (is_next or is_wider) and _could_be_names(other.cells):
            return True
    if not alone or columns[0].given:
        return False
    for delimiter in _delimiters(file):
        rows = _sample(below, delimiter)
        wide = list(itertools.dropwhile(lambda row: _filled(row) < 2, rows))
        is_table = len(rows) - len(wide) < _TITLE_ROWS and is_regular(wide)
        if is_table and not is_spaced(wide[0]) and _could_be_names(wide[0].cells):
            return True
    return False


def _is_data(row: Row, above: Sequence[Row]) -> bool:
    """Whether rows like it stand above, so that it holds a column's name only by chance."""
    if not above or above[-1].line < row.line - 1 or _filled(above[-1]) < _filled(row):
        return False
    sentences = sum(one.cells[-1].rstrip().endswith(tuple(".!?。")) for one in above)
    return sentences > 1 or len(above) > _TITLE_ROWS or not _could_be_names(row.cells)


def _without_header(file: TextFile, head: Sequence[RawLine], columns: Sequence[Column]) -> Start:
    samples = {delimiter: _sample(head, delimiter) for delimiter in _delimiters(file)}
    column, needed = columns[0], sum(one.required for one in columns)

    def fitness(delimiter: str) -> tuple[bool, bool, int]:
        rows = samples[delimiter]
        wide = [row for row in rows if len(row.cells) > 1]
        if not wide:
            return False, False, 0
        packed = not is_spaced(wide[0]) and wide[0] in rows[: _TITLE_ROWS + 1]
        alike = sum(len(row.cells) == len(wide[0].cells) for row in wide)
        return packed or is_regular(rows) or needed > 1, 1 < needed == len(wide[0].cells), alike

    delimiter = max(samples, key=fitness)
    rows, is_table = samples[delimiter], fitness(delimiter)[0]
    if rows and any(one.given for one in columns[1:]):
        _check_numbered(file, rows[0], columns)
    if needed > 1 or not rows:
        if rows and len(rows[0].cells) >= needed and _could_be_names(rows[0].cells):
            wanted = list_names(one.names[0] for one in columns if one.required)
            logger.warning(f"{file}: taking line {rows[0].line} for data; a header names {wanted}")
        return Start(0, delimiter, False)
    widest = max(rows[: _TITLE_ROWS + 1], key=_filled) if is_table else rows[0]
    names = widest.cells if is_table else [delimiter.join(widest.cells)]
    has = f"line {widest.line} has {list_names(names)}"
    if column.number is None and (column.given or is_table):
        raise InputError(
            f"{file} has no column {column.names[0]!r} ({has}): "
            "give --column with a name or a number, or --format text for whole lines"
        )
    place = 1 if column.number is None else column.number
    if not 1 <= place <= len(names):
        raise InputError(f"{file} has no column {place}: {has}")
    # Only a title, with its one cell, is left out above the first row.
    titles = itertools.takewhile(lambda row: len(row.cells) == 1, rows)
    skipped = len(list(titles)) if place > 1 else 0
    skipped *= skipped <= min(_TITLE_ROWS, len(rows) - 1)
    first = rows[skipped]
    cells = first.cells if is_table else names
    if _could_be_names(cells) and len(cells) >= place and not SENTENCES.matches(cells):
        logger.warning(
            f"{file}: taking {cells[place - 1]!r:.40} on line {first.line} for a sentence; "
            "if it is a header, give it as --column"
        )
    return Start(first.line - 1 if skipped else 0, delimiter if is_table else ONE_COLUMN, False)


def _check_numbered(file: TextFile, first: Row, columns: Sequence[Column]) -> None:
    """Where no header names them all, columns that a user chose must be chosen by number."""
    unnumbered = [one for one in columns if not 1 <= (one.number or 0) <= len(first.cells)]
    if not unnumbered:
        return
    missing = [repr(one.names[0][:30]) for one in unnumbered if not one.matches(first.cells)]
    fault = f"has no column {' or '.join(missing)}" if missing else "is read by names or by numbers"
    raise InputError(
        f"{file} {fault} (line {first.line} has {list_names(first.cells)}): give "
        f"{' and '.join(str(one.flag) for one in columns)}, both as names or both as numbers"
    )
