"""Records from JSON, Parquet and workbooks, whose libraries find the cells."""

import itertools
import json
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from sentspace_jax.errors import needs_extra
from sentspace_jax.runtime.limits import MAX_HELD_ROWS, MAX_JSON_CHARACTERS
from sentspace_jax.text.reading.columns import Columns, Record, list_flags, list_names
from sentspace_jax.text.reading.content import Content, fault_of
from sentspace_jax.text.reading.tables import Row, find_start, sample, table_records

_BATCH_BYTES, _CELL_BYTES = 1 << 27, 16


def json_records(content: Content, columns: Columns) -> Iterator[Record]:
    """One for each line that is not blank, or for each item of an array, numbered from 1."""
    if not re.match(r"\s*(\[|\{\s*\n)", content.head):
        for number, text, fault in content.lines():
            if text.strip():
                item, fault = (None, fault) if fault else parse_json(text)
                yield Record(number, (), fault) if fault else _pick(content, number, item, columns)
        return
    text = content.text().read(MAX_JSON_CHARACTERS + 1).removeprefix("\ufeff")
    if len(text) > MAX_JSON_CHARACTERS or sum(map(text.count, "[{,")) > MAX_HELD_ROWS:
        most = f"{MAX_JSON_CHARACTERS:,} characters or {MAX_HELD_ROWS:,} parts"
        raise content.error(f"is one JSON value of over {most}: save it as JSON Lines")
    items, fault = parse_json(text)
    if fault:
        raise content.error(f"is {fault}")
    for number, item in enumerate(items if isinstance(items, list) else [items], 1):
        yield _pick(content, number, item, columns)


def parse_json(text: str) -> tuple[Any, str | None]:
    """Its value, or why it has none."""
    try:
        return json.loads(text), None
    except (ValueError, RecursionError) as error:
        cause = "nested too deeply" if isinstance(error, RecursionError) else str(error)
        cause = cause.replace("line 1 ", "")  # which is not the file's
        return None, f"not valid JSON ({cause}); mend it, or give --format text for whole lines"


def _pick(content: Content, number: int, item: Any, columns: Columns) -> Record:
    """By keys, or by paths such as translation.en. A bare string stands for the first column."""
    if not isinstance(item, dict | str):
        return Record(number, (), "not a JSON object or a string; give each text a key")
    item = {columns[0].names[0]: item} if isinstance(item, str) else item
    values, cells = _paths(item, max(one.names[0].count(".") for one in columns)), []
    for column in columns:
        place = column.find(tuple(values), f"{content.file}, line {number}")
        cell = None if place is None else list(values.values())[place]
        if column.required and (place is None or isinstance(cell, dict)):
            keys = [key for key, one in _paths(item, 2).items() if isinstance(one, str)] or item
            fault = f"no key {column.names[0]!r:.40} among {list_names(keys)}; with one object"
            return Record(number, (), f"{fault} for each text, give {list_flags(columns)}")
        cells.append("" if cell is None and column.required else cell)
    faults = (fault_of(cell) for cell in cells if isinstance(cell, str))
    return Record(number, cells, next(filter(None, faults), None))


def _paths(item: Any, depth: int) -> dict[str, Any]:
    found = {}
    for key, value in item.items() if isinstance(item, dict) else enumerate(item):
        found[str(key)] = value
        if depth and isinstance(value, dict | list) and len(str(key)) < 100:
            found |= {f"{key}.{path}": one for path, one in _paths(value, depth - 1).items()}
    return found


def parquet_records(content: Content, columns: Columns) -> Iterator[Record]:
    """One for each row, numbered from 1. Only the columns that are asked for are unpacked."""
    with needs_extra("parquet", f"reading {content.file}"):
        import pyarrow.parquet
    table = pyarrow.parquet.ParquetFile(content.stream)
    names, facts = tuple(table.schema_arrow.names), table.metadata
    first = columns[0] if columns[0].given or len(names) > 1 else columns[0].chosen(1)
    places = ((one, one.place(len(names))) for one in (first, *columns[1:]))
    columns = [one if at is None else one.chosen(names[at]) for one, at in places]
    outer = [*columns, *(one.chosen(one.names[0].split(".")[0]) for one in columns)]
    wanted = sorted({names[at] for one in outer for at in one.matches(names)} or names)
    groups = map(facts.row_group, range(facts.num_row_groups))
    parts = (group.column(at) for group in groups for at in range(group.num_columns))
    sizes = [max(part.total_uncompressed_size, part.num_values) for part in parts]
    content.check_size(sum(sizes), facts.num_rows)
    # One value may fill its whole part, and stand in every row.
    rows = min(32, max(_BATCH_BYTES, 32 * content.packed) // max([1, *sizes]) + 1)
    size, numbers = 0, itertools.count(1)
    for batch in table.iter_batches(rows, columns=wanted, use_threads=False):
        content.check_size(size := size + batch.nbytes)
        yield from (_pick(content, next(numbers), item, columns) for item in batch.to_pylist())


class _Formula(str):
    """Or an error, such as #N/A. A file need not hold a formula's value, nor a current one."""


def workbook_records(content: Content, columns: Columns) -> Iterator[Record]:
    """Of the --sheet, or else of the first that names the columns, or else of the first."""
    import openpyxl

    parts = zipfile.ZipFile(content.stream).infolist()
    if not any(re.fullmatch(r"xl/workbook\d*\.xml", part.filename) for part in parts):
        raise content.error("is a ZIP archive but no .xlsx workbook: unpack or export it")
    content.check_size(sum(part.file_size for part in parts))
    with warnings.catch_warnings(action="ignore"):  # about styles
        book = openpyxl.load_workbook(content.stream, read_only=True)
    starts = {one.title: find_start(sample(_rows(content, one)), columns) for one in book}
    name = content.file.sheet or max(starts, key=lambda one: starts[one].names(columns))
    if name not in starts:
        raise content.error(f"has no sheet {name!r}: --sheet takes {list_names(starts)}")
    if len(starts) > 1 and not content.file.sheet:
        content.notice(f"the sheet {name!r} is read; --sheet takes {list_names(starts)}")
    skipped = 0 if content.file.header is False else starts[name].line - 1
    rows = itertools.islice(_rows(content, book[name]), skipped, None)
    for line, cells, fault, *_ in table_records(content, rows, columns):
        if formulas := [cell for cell in cells if isinstance(cell, _Formula)]:
            fault = f"{formulas[0]!r:.40} is a formula or an error; paste it as text, or save CSV"
        yield Record(line, cells, fault or fault_of("".join(map(str, cells))))


def _rows(content: Content, sheet: Any) -> Iterator[Row]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # some programs state too few rows
    size = 0
    for line, row in enumerate(sheet.rows, 1):
        texts = ["" if one.value is None else unescape(str(one.value)) for one in row]
        content.check_size(size := size + _CELL_BYTES * (len(row) + 1) + sum(map(len, texts)))
        while texts and not texts[-1]:
            texts.pop()
        kinds = (_Formula if one.data_type in ("f", "e") else str for one in row)
        yield Row(line, tuple(next(kinds)(text) for text in texts) or ("", ""))
