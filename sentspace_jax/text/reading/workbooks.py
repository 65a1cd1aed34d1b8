"""Records from .xlsx workbooks."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from sentspace_jax.errors import needs_extra
from sentspace_jax.text.reading.columns import Columns, Record, Unreadable, list_names
from sentspace_jax.text.reading.content import Content, find_fault
from sentspace_jax.text.reading.headers import find_layout, find_named_header
from sentspace_jax.text.reading.rows import Row, first_rows
from sentspace_jax.text.reading.tables import table_records

_WORKBOOK_PART = re.compile(r"xl/workbook\d*\.xml")
_CELL_BYTES = 16  # what a cell counts towards the limits, beside its text


class _Formula(str):
    """A cell that holds a formula, or an error such as #N/A.

    It is refused as a text, because a file need not hold a formula's value, nor a current one.
    """


def workbook_records(content: Content, columns: Columns) -> Iterator[Record]:
    """Yields a record for each row of one sheet."""
    book = _open_workbook(content)
    sheet = book[_choose_sheet(content, book, columns)]
    layout = find_layout(content, first_rows(_rows(content, sheet)), columns)
    for record in table_records(content, _rows(content, sheet), layout):
        yield _with_cell_faults(record)


def _open_workbook(content: Content) -> Any:
    parts = zipfile.ZipFile(content.stream).infolist()
    if not any(_WORKBOOK_PART.fullmatch(part.filename) for part in parts):
        raise content.error("is a ZIP archive but no .xlsx workbook: unpack or export it")
    content.check_size(sum(part.file_size for part in parts))
    with needs_extra("xlsx", f"reading {content.file}"):
        import openpyxl
    with warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles that it cannot read
        return openpyxl.load_workbook(content.stream, read_only=True)


def _choose_sheet(content: Content, book: Any, columns: Columns) -> str:
    """Returns the --sheet, or else the only one that names the columns or that holds anything."""
    titles = [sheet.title for sheet in book]
    if content.file.sheet is not None:
        if content.file.sheet not in titles:
            given = content.file.sheet
            raise content.error(f"has no sheet {given!r}: --sheet takes {list_names(titles)}")
        return content.file.sheet

    filled = [title for title in titles if any(row.filled for row in _rows(content, book[title]))]
    named = [
        title
        for title in filled
        if find_named_header(first_rows(_rows(content, book[title])), columns)
    ]
    candidates = named or filled or titles[:1]
    if len(candidates) > 1:
        raise content.error(f"has the sheets {list_names(candidates)}: choose one with --sheet")
    if len(filled) > 1:
        content.notice(f"the sheet {candidates[0]!r} is read; --sheet takes {list_names(filled)}")
    return candidates[0]


def _rows(content: Content, sheet: Any) -> Iterator[Row]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # some programs state too few rows
    size = 0
    for line, stored in enumerate(sheet.rows, 1):
        cells: list[str] = []
        for cell in stored:
            text = "" if cell.value is None else unescape(str(cell.value))
            cells.append(_Formula(text) if cell.data_type in ("f", "e") else text)
        size += _CELL_BYTES * (len(cells) + 1) + sum(map(len, cells))
        content.check_size(size)
        while cells and not cells[-1]:
            cells.pop()  # a cell that has only a colour or a border
        yield Row(line, tuple(cells))


def _with_cell_faults(record: Record) -> Record:
    """Gives a record the first fault in its cells, but for those of spare columns."""
    cells = []
    for column, cell in zip(record.columns, record.cells, strict=True):
        fault = find_fault(cell) if isinstance(cell, str) else None
        if isinstance(cell, _Formula):
            fault = f"{cell!r:.40} is a formula or an error; paste it as text, or save CSV"
        if fault and not column.is_spare:
            return record._replace(fault=record.fault or fault)
        cells.append(Unreadable(fault) if fault else cell)
    return record._replace(cells=cells)
