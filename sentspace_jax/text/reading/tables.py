"""From the rows of a table to its records."""

from collections.abc import Iterable, Iterator

from sentspace_jax.text.reading.columns import Record, fold_name, list_flags
from sentspace_jax.text.reading.content import Content
from sentspace_jax.text.reading.headers import Layout
from sentspace_jax.text.reading.rows import (
    Row,
    filled_cells,
    is_mostly_prose,
    is_number,
    is_sentence,
)

_REPEATED_HEADER = "this row repeats the header; remove it, or give --header to read it as data"


def table_records(
    content: Content, rows: Iterable[Row], layout: Layout, delimiter: str | None = None
) -> Iterator[Record]:
    """Yields a record for each row below any header.

    Args:
        content: The open file.
        rows: The rows of the table.
        layout: Where the wanted columns are.
        delimiter: What parts the cells, or None for a workbook, whose cells cannot be cut apart
            or run together.
    """
    header_line = 0 if layout.header is None else layout.header.line
    holds_prose = is_mostly_prose(filled_cells(layout.sample, layout.indices[0] or 0))
    may_be_cut = _may_cut_texts(content, layout, delimiter)
    names = () if layout.header is None else layout.header.cells
    columns = [column.named_in(names) for column in layout.columns]
    repetitions = [column.repetition_in(names) for column in columns]
    for row in rows:
        # An empty row of cells keeps its place among parallel rows, but an empty line has none.
        is_empty_line = delimiter and layout.width > 1 and len(row.cells) < 2 and not row.filled
        if row.line <= header_line or is_empty_line:
            continue
        fault = _find_width_fault(content, row, layout, delimiter)
        if _repeats_header(row, layout):
            if holds_prose:
                continue  # as where `cat` has joined two tables
            if content.file.header is None:
                fault = _REPEATED_HEADER  # in a table of words, "input,output" may be a row
        if may_be_cut and not fault:
            fault = _find_cut(row, layout, delimiter)
        cells = [
            None if index is None else repetition or row.cell(index)
            for index, repetition in zip(layout.indices, repetitions, strict=True)
        ]
        yield Record(row.line, cells, fault, columns=columns)


def _repeats_header(row: Row, layout: Layout) -> bool:
    header = layout.header
    if header is None or header.filled < 2 or len(row.cells) != len(header.cells):
        return False
    pairs = zip(row.cells, header.cells, strict=True)
    return all(
        len(cell) <= len(name) + 2 and fold_name(cell) == fold_name(name) for cell, name in pairs
    )


def _find_width_fault(
    content: Content, row: Row, layout: Layout, delimiter: str | None
) -> str | None:
    """Finds a row whose number of cells shows that a delimiter or a line break has cut a text."""
    count = len(row.cells)
    if count == layout.width or (delimiter is None and not layout.by_order):
        return None
    found = f"expected {layout.width} columns and found {count}"

    if any(cell.strip() for cell in row.cells[layout.width :]):
        if delimiter != "\t" or layout.header is not None or layout.by_order:
            return f"{found}; quote cells, or see {list_flags(layout.columns)}"
        if content.file.delimiter is None:
            # Some such files, as STS-B is, have notes after the last column of some rows.
            return f"{found}; give --delimiter tab if no text holds a tab"

    # A program may leave out the empty cells at a row's end, as after an id. But words there are
    # likelier the rest of a text that an unquoted line break has cut.
    lacks_text = count <= (layout.indices[0] or 0)
    if lacks_text and any(cell.strip() and not is_number(cell) for cell in row.cells):
        return f"{found}; quote a text that holds a line break, or fill the row with delimiters"
    return None


def _may_cut_texts(content: Content, layout: Layout, delimiter: str | None) -> bool:
    """Tells whether a leading space in the cell after the text would suggest that it was cut."""
    following = (layout.indices[0] or 0) + 1
    if delimiter not in (",", ";") or content.file.quoting or following in layout.indices:
        return False
    # A column of continuations has such a space in every row.
    cells = [row.cells[following] for row in layout.sample if len(row.cells) > following]
    return len(cells) < 3 or not all(cell.startswith(" ") for cell in cells)


def _find_cut(row: Row, layout: Layout, delimiter: str | None) -> str | None:
    """Finds a text that an unquoted comma has cut, as in "Yes, now." under "text,label"."""
    index = layout.indices[0] or 0
    text, following = row.cell(index), row.cell(index + 1)
    if not following.startswith(" ") or not following.strip() or not text[:1].strip():
        return None
    if is_sentence(text) or f"{text}{delimiter}{following}" not in row.source:
        return None
    return f"{following!r:.40} seems cut off a text; quote that, or give --quoting"
