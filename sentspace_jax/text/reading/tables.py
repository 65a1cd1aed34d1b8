"""Records from CSV and TSV."""

import itertools
import logging
from collections.abc import Iterator, Sequence

from sentspace_jax.errors import InputError
from sentspace_jax.text.reading.columns import SENTENCES, Column, Record
from sentspace_jax.text.reading.dialects import MalformedRow, Row, choose_dialect
from sentspace_jax.text.reading.headers import Start, find_start
from sentspace_jax.text.reading.lines import MAX_LINE_CHARACTERS, RawLine, checked, look_ahead
from sentspace_jax.text.reading.source import TextFile

logger = logging.getLogger(__name__)


def table_records(
    file: TextFile, lines: Iterator[RawLine], columns: Sequence[Column], *, blanks: bool = False
) -> Iterator[Record]:
    """One for each row under the header, and with `blanks` also for one whose cells are all blank.

    Without a header, the columns go by their order.
    """
    head, lines = look_ahead(checked(file, lines))
    if not any(line.text.strip() for line in head):
        return
    start = find_start(file, head, columns)
    dialect = choose_dialect(file, start.delimiter, head[start.skipped :])
    if any(line.text.strip() for line in head[: start.skipped]):
        logger.warning(
            f"{file}: the table begins on line {start.skipped + 1}, and what is above is left out"
        )
    rows = dialect.rows(itertools.islice(lines, start.skipped, None), strict=True, blanks=blanks)
    try:
        yield from _records(file, rows, columns, start)
    except MalformedRow as error:
        line, cause = error.args
        fault = f"does not close properly ({cause!r})"
        if "field limit" in cause:
            fault = f"is over {MAX_LINE_CHARACTERS:,} characters long"
        raise InputError(
            f"{file}, line {line}: a quoted cell {fault}; "
            "if the marks belong to the text, give --no-quoting"
        ) from error


def _records(
    file: TextFile, rows: Iterator[Row], columns: Sequence[Column], start: Start
) -> Iterator[Record]:
    leading = []
    for first in rows:
        leading.append(first)
        if any(cell.strip() for cell in first.cells):
            break
    else:
        return
    width = len(first.cells)
    if start.has_header:
        places = [column.place(first.cells, f"{file}, line {first.line}") for column in columns]
        # Files joined with `cat` repeat their header.
        header = list(map(str.casefold, first.cells))
        rows = (row for row in rows if width == 1 or list(map(str.casefold, row.cells)) != header)
    else:
        number = columns[0].number
        places = [place if one.required else None for place, one in enumerate(columns)]
        places = [one.number - 1 if one.number else places[at] for at, one in enumerate(columns)]
        width = width if number else sum(column.required for column in columns)
        if number and SENTENCES.matches(first.cells):
            logger.info(f"{file}: taking line {first.line} for a header")
        else:
            rows = itertools.chain(leading, rows)
    may_cut_prose = start.delimiter in ",;"
    for line, cells in rows:
        padded = cells + [""] * (width + 1)
        if any(cell.strip() for cell in cells[width:]):
            fault = f"expected {width} columns and found {len(cells)}"
            yield Record(line, (), f"{fault}; quote any cell that holds the --delimiter")
        elif width == 1 or len(cells) > 1 or padded[0].strip():  # else it is only a blank line
            after = padded[(places[0] or 0) + 1]
            if may_cut_prose and after.startswith(" ") and after.strip():
                may_cut_prose = False
                logger.warning(
                    f"{file}, line {line}: {after!r:.40} is read as another column; "
                    "quote any cell that holds the --delimiter"
                )
            yield Record(line, [None if place is None else padded[place] for place in places])
