"""Writes rows of results as JSON, or as CSV or TSV tables.

No cell of such a table runs as a formula in a spreadsheet, pandas reads every row, and this
project's reader gives every text back exactly.
"""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sentspace_jax.storage.files import PathLike, atomic_write, write_rows

_DELIMITERS = {".csv": ",", ".tsv": "\t"}

_FORMULA_SIGNS = ("=", "+", "-", "@")
# A spreadsheet may pass over spaces and control characters before a formula, and may take the
# full-width signs for the plain ones. A text that only has apostrophes before all that is guarded
# too, or it could not be told from a guarded one. So is a text that is spelled as token ids are.
_IDS = r"\[[0-9]+(?:, [0-9]+)*\]\Z"
_NEEDS_GUARD = re.compile(rf"'*+(?:[\t\r]|[\s\0-\x1f\ufeff]*+[-=+@－＝＋＠]|{_IDS})")
_COLUMNS_OF_IDS = ("prompt", "ids")
_GUARD = "'"
_BYTE_ORDER_MARK = "\ufeff"

# Every table of texts that a command writes or prints has all the names of one of these sets.
_NAMES_OF_RESULTS = (
    {"decoded", "recovered"},  # recover, decode
    {"decoded", "log_prob"},  # decode under other prompts
    {"text", "log_prob"},  # score, generate
    {"token", "rival", "surprisal"},  # --tokens
    {"share", "text"},  # interpolate
    {"text", "steered"},  # steer
    {"query", "neighbour"},  # neighbours
    {"good_log_prob", "bad_log_prob"},  # agreement
    {"source", "translation", "line"},  # seq2seq
)


def write_results(
    path: PathLike, rows: Iterable[Mapping[str, Any]], columns: Sequence[str] = ()
) -> None:
    """Writes rows atomically, in the format that the file's suffix names.

    Args:
        path: The file. A `.csv` or `.tsv` gets a table and a `.json` gets one array. Any other
            name, such as `.jsonl` or that of a device, gets JSON Lines.
        rows: The rows. Their keys become a table's header.
        columns: The header of a table that has no rows.
    """
    suffix = Path(path).suffix.lower()
    if suffix in _DELIMITERS:
        rows = list(rows)
        header = list(dict.fromkeys(key for row in rows for key in row)) or columns
        cells = ([row.get(key) for key in header] for row in rows)
        write_table(path, header, cells, _DELIMITERS[suffix], holds_texts=True)
    elif suffix == ".json":
        _write_array(path, rows)
    else:
        write_rows(path, rows)


def write_table(
    path: PathLike,
    header: Iterable[object],
    rows: Iterable[Iterable[object]],
    delimiter: str = ",",
    float_format: str = "",
    *,
    holds_texts: bool = False,
) -> None:
    """Writes a table atomically, in UTF-8 and with LF after each row.

    Args:
        path: The file.
        header: The names of the columns.
        rows: The values of each row. A list or a dict becomes JSON. None, NaN and infinity become
            an empty cell.
        delimiter: The character between cells.
        float_format: How floats are written, as for `format`. By default they keep every digit.
        holds_texts: Whether this project's reader must give the cells back exactly. For some cells
            the reader must know that we wrote the table. If the columns' names do not show that,
            the whole header is quoted as a mark.
    """
    names = [_spell(name, float_format) for name in header]
    table = [[_spell(value, float_format) for value in row] for row in rows]
    # Many programs never quote TSV, and there a cell with tabs and line breaks would be several
    # rows. A quoted header shows that the quotation marks of this table enclose cells.
    is_ambiguous = any("\t" in cell and "\n" in cell for row in table for cell in row)
    every_cell = (cell for row in table for cell in row)
    is_changed = any(original_text(cell) != cell or "\r" in cell for cell in every_cell)
    needs_mark = holds_texts and is_changed and not _names_results(names)
    quotes_header = needs_mark or (delimiter == "\t" and is_ambiguous)
    lines = [join_cells(names, delimiter, quote_all=quotes_header)]
    lines += (join_cells(row, delimiter) for row in table)
    with atomic_write(path) as file:
        for line in lines:
            # A cell may hold a file's name, which need not be valid Unicode.
            file.write(line.encode(errors="backslashreplace") + b"\n")


def format_cell(value: object, spec: str = "") -> str:
    """Formats a value, with an apostrophe before a text that a spreadsheet might run.

    Args:
        value: A text or a number. A negative number needs no apostrophe.
        spec: The format specification, as the built-in `format` takes it.
    """
    cell = format(value, spec)
    return _GUARD + cell if isinstance(value, str) and _NEEDS_GUARD.match(value) else cell


def original_text(cell: str) -> str:
    """Returns the text of a cell, without the apostrophe that `format_cell` may have added."""
    return cell[1:] if cell.startswith(_GUARD) and _NEEDS_GUARD.match(cell) else cell


def original_value(column: str, cell: str) -> str | list[int]:
    """Returns what `write_table` was given for a cell of this column: a text or token ids."""
    is_ids = column in _COLUMNS_OF_IDS and re.match(_IDS, cell)
    return json.loads(cell) if is_ids else original_text(cell)


def has_our_header(rows: Sequence[tuple[Sequence[str], str]], delimiter: str) -> bool:
    """Tests whether a table has the header of a command's results, or the mark of `write_table`.

    The mark is a wholly quoted header above rows that are quoted only where they must be.

    Args:
        rows: The header and the first rows, each as its cells and as the file spells it.
        delimiter: The character between cells.
    """
    return _names_results(rows[0][0]) or all(
        spelling == join_cells(cells, delimiter, quote_all=index == 0) + "\n"
        for index, (cells, spelling) in enumerate(rows)
    )


def is_unguarded_formula(cell: str) -> bool:
    """Tests whether a cell begins like a formula and is not a number. We write no such cell."""
    if not cell.startswith(_FORMULA_SIGNS):
        return False
    try:
        float(cell)
    except ValueError:
        return True
    return False


def join_cells(cells: Sequence[str], delimiter: str, *, quote_all: bool = False) -> str:
    """Returns one row of a table, without its line end.

    Args:
        cells: The cells, which are quoted where they must be.
        delimiter: The character between them.
        quote_all: Whether to quote every cell.
    """
    quoting: Any = csv.QUOTE_MINIMAL
    if quote_all or _could_lose_spaces(cells, delimiter):
        quoting = csv.QUOTE_ALL
    line = io.StringIO()
    # Python 3.11 quotes only those line breaks that are in the terminator, so it holds both.
    csv.writer(line, delimiter=delimiter, lineterminator="\r\n", quoting=quoting).writerow(cells)
    return line.getvalue().removesuffix("\r\n")


def _names_results(header: Sequence[str]) -> bool:
    return any(names <= set(header) for names in _NAMES_OF_RESULTS)


def _could_lose_spaces(cells: Sequence[str], delimiter: str) -> bool:
    """Tests whether a reader could take the start of a cell for a part of the table's layout.

    pandas can lose a row that begins with a space, readers drop a byte-order mark at the start of a
    line, and a space after a comma looks like a sentence that the comma has cut.
    """
    exposed = cells if delimiter == "," else cells[:1]
    return any(cell[:1].isspace() or cell.startswith(_BYTE_ORDER_MARK) for cell in exposed)


def _spell(value: object, float_format: str) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return format(value, float_format) if math.isfinite(value) else ""
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False)
    return format_cell(value)


def _write_array(path: PathLike, rows: Iterable[Mapping[str, Any]]) -> None:
    """Writes one JSON array with a row on each line. JSON has no NaN or infinity: they are null."""
    with atomic_write(path) as file:
        file.write(b"[")
        for index, row in enumerate(rows):
            cleaned = {
                key: None if isinstance(value, float) and not math.isfinite(value) else value
                for key, value in row.items()
            }
            file.write((b",\n" if index else b"\n") + json.dumps(cleaned).encode())
        file.write(b"\n]\n")
