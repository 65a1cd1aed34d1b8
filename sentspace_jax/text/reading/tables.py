"""Records from CSV and TSV: finding the header and the delimiter, and then the columns."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.text.reading.columns import SENTENCES, Column, Record, list_names
from sentspace_jax.text.reading.dialects import (
    DELIMITERS,
    ONE_COLUMN,
    Dialect,
    MalformedRow,
    Row,
    choose_dialect,
    is_regular,
    is_spaced,
)
from sentspace_jax.text.reading.lines import RawLine, checked, look_ahead
from sentspace_jax.text.reading.source import TextFile

logger = logging.getLogger(__name__)

MAX_HEADER_LINE = 50
_ROWS_JUDGED = 50
_TITLE_ROWS = 5


class _Start(NamedTuple):
    """Where a table begins."""

    skipped: int  # lines above it
    delimiter: str
    has_header: bool


def table_records(
    file: TextFile, lines: Iterator[RawLine], columns: Sequence[Column]
) -> Iterator[Record]:
    """One for each row under the header. Without a header, the columns go by their order."""
    head, lines = look_ahead(checked(file, lines))
    if not any(line.text.strip() for line in head):
        return
    start = _find_header(file, head, columns) or _without_header(file, head, columns)
    dialect = choose_dialect(file, start.delimiter, head[start.skipped :])
    if any(line.text.strip() for line in head[: start.skipped]):
        logger.info(
            f"{file}: the header is on line {start.skipped + 1}, and what is above is left out"
        )
    rows = dialect.rows(itertools.islice(lines, start.skipped, None), strict=True)
    try:
        if first := next(rows, None):
            yield from _records(file, first, rows, columns, start.has_header)
    except MalformedRow as error:
        raise InputError(
            f"{file}, line {error.args[0]}: a quoted cell does not close properly "
            f"({error.args[1]!r}); if the marks belong to the text, give --no-quoting"
        ) from error


def has_plain_header(head: Sequence[RawLine], columns: Sequence[Column]) -> bool:
    """Whether a file that may be mere text is beyond doubt a table with these columns."""
    return any(
        is_regular(rows) and not is_spaced(rows[0]) and _names_all(rows[0], columns)
        for rows in (_sample(head, delimiter) for delimiter in DELIMITERS)
    )


def _records(
    file: TextFile, first: Row, rows: Iterator[Row], columns: Sequence[Column], has_header: bool
) -> Iterator[Record]:
    width = len(first.cells)
    if has_header:
        places = [column.place(first.cells, f"{file}, line {first.line}") for column in columns]
        # Files joined with `cat` repeat their header.
        rows = (row for row in rows if row.cells != first.cells or width == 1)
    else:
        number = columns[0].number
        places = [place if one.required else None for place, one in enumerate(columns)]
        places[0] = number - 1 if number else 0
        width = width if number else sum(column.required for column in columns)
        if number and SENTENCES.matches(first.cells):
            logger.info(f"{file}: taking line {first.line} for a header")
        else:
            rows = itertools.chain([first], rows)
    for line, cells in rows:
        if any(cell.strip() for cell in cells[width:]):
            fault = f"expected {width} columns and found {len(cells)}"
            yield Record(line, (), f"{fault}; quote any cell that holds the --delimiter")
        else:
            padded = cells + [""] * width
            yield Record(line, [None if place is None else padded[place] for place in places])


def _delimiters(file: TextFile) -> str:
    return file.delimiter or ("\t" if file.format == "tsv" else DELIMITERS)


def _sample(lines: Sequence[RawLine], delimiter: str) -> list[Row]:
    return list(itertools.islice(Dialect(delimiter).rows(lines), _ROWS_JUDGED))


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row.cells)


def _names_all(row: Row, columns: Sequence[Column]) -> bool:
    return all(column.matches(row.cells) for column in columns if column.required)


def _find_header(
    file: TextFile, head: Sequence[RawLine], columns: Sequence[Column]
) -> _Start | None:
    """The first line that names the columns, and is neither a title nor a row of data."""
    lines = head[:MAX_HEADER_LINE] if columns[0].number is None else []
    for (index, line), delimiter in itertools.product(enumerate(lines), _delimiters(file)):
        for dialect in (Dialect(delimiter), Dialect(delimiter, spaced=True)):
            row = next(dialect.rows([line]), None)
            if not (row and _names_all(row, columns)):
                continue
            if _filled(row) == 1 and _is_title(file, head[index + 1 :]):
                continue
            if columns[0].given or not _is_data(row, _sample(head[:index], delimiter)):
                return _Start(index, delimiter if len(row.cells) > 1 else ONE_COLUMN, True)
    return None


def _is_title(file: TextFile, below: Sequence[RawLine]) -> bool:
    """Whether a table of several columns stands under a line with one."""
    for delimiter in _delimiters(file):
        rows = _sample(below, delimiter)
        wide = list(itertools.dropwhile(lambda row: _filled(row) < 2, rows))
        if len(rows) - len(wide) < _TITLE_ROWS and is_regular(wide) and not is_spaced(wide[0]):
            return True
    return False


def _is_data(row: Row, above: Sequence[Row]) -> bool:
    """Whether rows like it stand above, so that it holds a column's name only by chance."""
    if not above or above[-1].line < row.line - 1:
        return False
    return _filled(above[-1]) >= _filled(row) if _filled(row) > 1 else len(above) > 1


def _without_header(file: TextFile, head: Sequence[RawLine], columns: Sequence[Column]) -> _Start:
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
    if needed > 1 or not rows:
        return _Start(0, delimiter, False)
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
    if len(names[place - 1].split()) == 1 and not SENTENCES.matches(names):
        logger.warning(
            f"{file}: taking {names[place - 1]!r:.40} on line {widest.line} for a sentence; "
            "if it is a header, give it as --column"
        )
    return _Start(widest.line - 1 if place > 1 else 0, delimiter if is_table else ONE_COLUMN, False)
