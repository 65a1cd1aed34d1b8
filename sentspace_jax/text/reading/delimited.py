"""CSV and TSV: choosing the dialect in which the `csv` module reads them."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any

from sentspace_jax.runtime.limits import MAX_LINE_CHARACTERS
from sentspace_jax.text.reading import tables
from sentspace_jax.text.reading.columns import Columns, Record, list_names
from sentspace_jax.text.reading.content import Content

_DELIMITERS, _ONE_COLUMN = "\t;,|", "\0"  # no line holds the last
_STRAY_CR = "a CR stands inside a row; remove it, or quote its cell"
_QUOTING: Any = csv.QUOTE_NONE, csv.QUOTE_MINIMAL
_QUOTED_LINE = re.compile(r'(?m)^"(?=.*(,|""))([^"\n]|"")*+"$')


def is_table(content: Content, columns: Columns) -> bool:
    """For a file that may be mere text. Refuses a table that does not name the columns."""
    for delimiter in _DELIMITERS:
        rows = _sample(content.head, delimiter, quoted=delimiter != "\t")
        at = rows.index(start := tables.find_start(rows, columns))
        below, is_prose = rows[at + 1 :], start.is_spaced and delimiter != "\t"
        if not below or at > tables.TITLE_ROWS or (is_prose and not start.names(columns)):
            continue
        is_alone = delimiter == "," and all(len(row.cells) == 1 for row in rows) and not at
        is_quoted = is_alone and _QUOTED_LINE.search(content.head)
        is_wide = len(start.cells) == len(below[0].cells) > 1 and not is_prose
        if start.names(columns) and (is_quoted or is_wide):
            return True
        wide = [row.cells for row in below if len(row.cells) >= len(start.cells)]
        groups = start.cells, *zip(*wide, strict=False)
        has_labels = any(all(map(tables.LABEL.fullmatch, cells)) for cells in groups)
        is_regular = start.filled > 1 and len(wide) > 0.9 * len(below) and len(below) >= at
        is_no_prose = has_labels or start.could_be_names or delimiter == "\t"
        if (is_quoted and has_labels) or (is_regular and is_no_prose):
            advice = "give --column a name or a number, or --format text for whole lines"
            raise content.error(f"looks like a table ({list_names(start.cells)}): {advice}")
    return False


def delimited_records(content: Content, columns: Columns, kind: str) -> Iterator[Record]:
    """One for each row under any header. A quoted cell may span lines, and its breaks are LF."""
    file, needed = content.file, sum(one.required for one in columns)
    candidates = (file.delimiter or ("\t" if kind == "tsv" else _DELIMITERS)) + _ONE_COLUMN
    samples = {one: _sample(content.head, one, file.quoting is not False) for one in candidates}

    def fitness(delimiter: str) -> tuple[bool, bool, bool, int]:
        """Best if it parts a header; then any table; just the columns needed; the most rows."""
        start = tables.find_start(rows := samples[delimiter], columns)
        wide, is_named = [row for row in rows if len(row.cells) > 1], start.names(columns)
        is_packed = wide and not wide[0].is_spaced and wide[0] in rows[: tables.TITLE_ROWS + 1]
        is_table = is_packed or tables.is_regular(rows) or (wide and needed > 1)
        if not (len(start.cells) > 1 if is_named else is_table):
            return False, False, False, delimiter == _ONE_COLUMN
        widths = [len(row.cells) for row in wide]
        return is_named, True, 1 < needed == widths[0], widths.count(widths[0])

    start = tables.find_start(samples[delimiter := max(samples, key=fitness)], columns)
    if skipped := 0 if start == samples[delimiter][0] or file.header is False else start.line - 1:
        content.notice(f"the table begins on line {start.line}; what is above is left out")
    head = content.head.split("\n", skipped)[-1]
    quoted = _is_quoted(content, delimiter, head) if file.quoting is None else file.quoting

    def lines() -> Iterator[str]:
        for number, text, fault in itertools.islice(content.lines(is_table=True), skipped, None):
            if fault:
                raise content.error(fault, number)
            yield text + "\n"

    spaced = start.is_spaced and delimiter != "\t"
    dialect: Any = {"quoting": _QUOTING[quoted], "skipinitialspace": spaced}
    reader = csv.reader(lines(), delimiter=delimiter, strict=True, **dialect)
    return tables.table_records(content, _rows(reader, skipped + 1, content), columns, delimiter)


def _sample(head: str, delimiter: str, quoted: bool) -> list[tables.Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    reader = csv.reader(io.StringIO(head), delimiter=delimiter, quoting=_QUOTING[quoted])
    return tables.sample(_rows(reader))


def _rows(reader: Any, first: int = 1, content: Content | None = None) -> Iterator[tables.Row]:
    """A malformed row ends them, and given the whole `content`, refuses it."""
    line = first
    try:
        for cells in reader:
            yield tables.Row(line, tuple(cell.replace("\r", "\n") for cell in cells))
            line = first + reader.line_num
    except csv.Error as error:
        fault = f"a quoted cell is broken ({error}); if the marks are text, give --no-quoting"
        if content:
            raise content.error(_STRAY_CR if "new-line" in str(error) else fault, line) from error


def _is_quoted(content: Content, delimiter: str, head: str) -> bool:
    """CSV always is. With tabs or one column, some programs quote and others never do."""
    if delimiter not in ("\t", _ONE_COLUMN):
        return True
    # The head may end inside a cell.
    cell = re.compile(rf'(?<![^\n{delimiter}])"((?:[^"]|"")*+)(?:"(?![^\n{delimiter}])|\Z)')
    quoted, stray = "\0".join(cell.findall(head)), '"' in (bare := cell.sub("", head))
    if not stray and (delimiter != "\t" or head.startswith('"') or '""' in quoted):
        return True
    holds_without = tables.is_regular(_sample(head, delimiter, quoted=False), ragged=True)
    had_to_be = delimiter != "\t" and "," not in bare and _QUOTED_LINE.search(head)
    if had_to_be or ("\n" in quoted and stray != holds_without):
        advice = "give --quoting if they enclose cells, or --no-quoting if they belong to the texts"
        raise content.error(f"has quotation marks that can be read in two ways: {advice}")
    if quoted and (stray or not re.search("[\t\n]", quoted)):
        done = "kept; --quoting removes them" if stray else "removed; --no-quoting keeps them"
        content.notice(f"quotation marks around cells are {done}")
    return not stray
