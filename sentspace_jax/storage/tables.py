"""Writing tables that pandas reads back whole, and in which a spreadsheet finds no formula."""

import csv
import io
import itertools
import json
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sentspace_jax.storage.files import PathLike, atomic_write, write_rows

logger = logging.getLogger(__name__)

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_OTHER_FORMATS = (
    *(".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".pq", ".feather", ".arrow", ".orc"),
    *(".npy", ".npz", ".pkl", ".pickle", ".h5", ".hdf5", ".db", ".sqlite", ".html", ".xml"),
    *(".gz", ".bz2", ".xz", ".lzma", ".zst", ".lz4", ".zip", ".7z", ".tar", ".tgz"),
)
_FORMULA_STARTS = "=", "+", "-", "@"


def write_results(
    path: PathLike, rows: Iterable[Mapping[str, Any]], columns: Sequence[str] = ()
) -> None:
    """Writes CSV or TSV if the name says so, and otherwise JSON Lines.

    A table's header is the rows' keys or, where there is no row, `columns`.
    """
    suffix = Path(path).suffix.lower()
    if suffix in _DELIMITERS:
        rows = list(rows)
        header = [*dict.fromkeys(key for row in rows for key in row)] or columns
        write_table(path, header, (map(row.get, header) for row in rows), _DELIMITERS[suffix])
        return
    write_rows(path, rows)
    if suffix in _OTHER_FORMATS:
        logger.warning(
            f"{path} holds plain JSON Lines, not {suffix}: for a table, name it .csv or .tsv"
        )


def write_table(
    path: PathLike,
    header: Iterable[object],
    rows: Iterable[Iterable[object]],
    delimiter: str = ",",
    float_format: str = "",
) -> None:
    """Writes UTF-8 atomically. A list becomes JSON, and a number that does not exist is empty."""

    def cell(value: object) -> str:
        if isinstance(value, float):
            return format(value, float_format) if math.isfinite(value) else ""
        if isinstance(value, list | tuple | dict):
            return json.dumps(value, ensure_ascii=False)
        return "" if value is None else format_cell(value)

    with atomic_write(path) as file:
        for row in itertools.chain([header], rows):
            line = join_cells([*map(cell, row)], delimiter) + "\n"
            file.write(line.encode(errors="backslashreplace"))  # a file's name may not be Unicode


def format_cell(value: object, spec: str = "") -> str:
    """`format`, with a ' before a text that a spreadsheet would run. A number gets none."""
    is_formula = isinstance(value, str) and value.startswith(_FORMULA_STARTS)
    return "'" * is_formula + format(value, spec)


def original_text(cell: str) -> str:
    """Without the ' that `format_cell` puts before a formula."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def join_cells(cells: Sequence[str], delimiter: str) -> str:
    """One row, quoted where it must be, without its line end."""
    # pandas looks for a blank line in a row that begins with a space, and can lose either.
    quoting: Any = csv.QUOTE_ALL if cells and cells[0][:1].isspace() else csv.QUOTE_MINIMAL
    line = io.StringIO()
    # Python 3.11 quotes only those line breaks that are in the terminator, so it holds both.
    csv.writer(line, delimiter=delimiter, lineterminator="\r\n", quoting=quoting).writerow(cells)
    return line.getvalue().removesuffix("\r\n")
