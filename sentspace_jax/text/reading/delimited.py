"""Records from CSV and TSV: choosing a table's dialect, and reading it in that dialect."""

import codecs
import io
import itertools
import re
from collections.abc import Iterator, Sequence

from sentspace_jax.storage.tables import (
    has_our_header,
    is_unguarded_formula,
    original_value,
)
from sentspace_jax.text.reading.columns import Columns, Record, required
from sentspace_jax.text.reading.content import Content
from sentspace_jax.text.reading.csv_rows import NO_DELIMITER, BrokenRowError, Dialect, split_rows
from sentspace_jax.text.reading.headers import Layout, find_layout, find_named_header, with_fallback
from sentspace_jax.text.reading.quoting import is_quoted
from sentspace_jax.text.reading.rows import Row, first_rows, is_number, is_sentence
from sentspace_jax.text.reading.tables import table_records

_DELIMITERS = "\t;,|"  # in the order in which they win a tie
_SEPARATOR_LINE = re.compile(r"(?i)sep=.\n")  # by which a file tells Excel its delimiter
_MARKDOWN_RULE = re.compile(r"[|: ]*+---[-: ]*+\|")  # the line below a table's header
_LINE_BREAK = re.compile(r"\r+\n|\r")


def has_table_signature(content: Content, columns: Columns) -> bool:
    """Tells whether a file without a table's suffix is surely a table.

    It is one if a header names the wanted columns among others, and the rows below it are all as
    wide as it is. Markdown is text, even if it begins with a table.
    """
    for delimiter in _DELIMITERS:
        # Tabs often part texts whose quotation marks are their own.
        for quoted in (True, False) if delimiter == "\t" else (True,):
            lines = io.StringIO(content.head)
            rows = first_rows(split_rows(lines, Dialect(delimiter, quoted), strict=False))
            if not content.is_all_in_head:
                rows = rows[:-1]  # the head may end within it
            header = find_named_header(rows, with_fallback(rows, columns))
            if header is None or header.filled < 2 or header.is_spaced:
                continue
            if any(_MARKDOWN_RULE.match(row.source) for row in rows):
                continue
            widths = [len(row.cells) for row in rows]
            if delimiter == "\t" and rows.index(header) == 1:
                del widths[0]  # one title needs no tabs after it
            if len(set(widths)) == 1 and header != rows[-1]:
                return True
    return False


def delimited_records(content: Content, columns: Columns, name: str) -> Iterator[Record]:
    """Yields a record for each row below any header.

    Args:
        content: The open file.
        columns: The wanted columns.
        name: "csv" or "tsv". Spreadsheets save any delimiter under either suffix, so it counts
            only where no header shows the delimiter.
    """
    dialect = _choose_dialect(content, columns, name)
    layout = find_layout(content, _sample(content, dialect), columns)
    is_ours = _is_our_table(content, dialect, layout)

    def restore(index: int | None, cell: object) -> object:
        if index is None or not isinstance(cell, str):
            return cell
        if is_ours and layout.header is not None:
            return original_value(layout.header.cell(index), cell)
        return _with_lf_breaks(cell)

    # Titles are not parsed, so a stray quotation mark in one does no harm.
    first_line = _first_line(content) if layout.header is None else layout.header.line
    rows = _rows(content, dialect, first_line, strict=True)
    try:
        for record in table_records(content, rows, layout, dialect.delimiter):
            yield record._replace(cells=list(map(restore, layout.indices, record.cells)))
    except BrokenRowError as error:
        raise content.error(str(error), error.line) from error


def _choose_dialect(content: Content, columns: Columns, name: str) -> Dialect:
    file = content.file
    candidates = file.delimiter or ("\t" if file.format == "tsv" else _DELIMITERS)
    samples = {
        delimiter: _sample(content, Dialect(delimiter, quoted=file.quoting is not False))
        for delimiter in candidates + NO_DELIMITER
    }
    headers: dict[str, Row | None] = dict.fromkeys(samples)
    if file.header is not False:
        for candidate, rows in samples.items():
            headers[candidate] = find_named_header(rows, with_fallback(rows, columns))

    delimiter = _delimiter_by_header(headers, samples[NO_DELIMITER])
    if delimiter is None and (file.delimiter or name == "tsv"):
        is_split = any(len(row.cells) > 1 for row in samples[candidates[0]])
        delimiter = candidates[0] if is_split or name == "tsv" else NO_DELIMITER
    if delimiter is None:
        delimiter = _delimiter_by_shape(samples, columns)
    if delimiter == NO_DELIMITER and name == "tsv":
        delimiter = "\t"  # the same column, but its marks are judged as those of TSV

    header = headers[delimiter]
    top = header or next(iter(samples[delimiter]), None)
    spaced = delimiter != "\t" and top is not None and top.is_spaced
    first_line = _first_line(content) if header is None else header.line
    return Dialect(delimiter, is_quoted(content, delimiter, first_line), spaced)


def _delimiter_by_header(headers: dict[str, Row | None], lines: Sequence[Row]) -> str | None:
    """Returns the delimiter under which a header names the columns, if there is one.

    Args:
        headers: The header that was found under each delimiter.
        lines: The table's first rows as one column.
    """
    widths = {delimiter: len(header.cells) for delimiter, header in headers.items() if header}
    if widths and max(widths.values()) > 1:
        return max(widths, key=widths.__getitem__)
    alone = headers[NO_DELIMITER]
    if alone is None:
        return None
    # Under some delimiter, a first line such as "Sentences" may prove to be a title.
    is_title = alone == lines[0] and not all(headers.values())
    return None if is_title else NO_DELIMITER


def _delimiter_by_shape(samples: dict[str, list[Row]], columns: Columns) -> str:
    """Returns the delimiter that gives the most rows of equal width, if any makes a table."""
    needs_several = len(required(columns)) > 1
    wants_first = not needs_several and (not columns[0].given or columns[0].position(1) == 0)
    best = NO_DELIMITER
    best_rank = (0.0, False)
    for delimiter, rows in samples.items():
        wide = [row for row in rows if len(row.cells) > 1]
        if not wide:
            continue
        equal_count = sum(len(row.cells) == len(wide[0].cells) for row in wide)
        is_prose = wide[0].is_spaced and delimiter != "\t"
        if is_prose and wants_first and all(map(_is_one_sentence, wide)):
            continue
        # Sentences have commas too, so those with spaces after them must be in every row.
        is_table = equal_count == len(rows) > 1 if is_prose else 2 * len(wide) > len(rows)
        rank = equal_count / len(rows), not is_prose
        if (is_table or needs_several) and rank > best_rank:
            best = delimiter
            best_rank = rank
    return best


def _is_one_sentence(row: Row) -> bool:
    """Tells whether a row is a sentence with a comma, like "Yes, I do." and unlike "1, Tea."."""
    first, last = row.cells[0], row.cells[-1]
    return is_sentence(last) and not is_sentence(first) and not is_number(first)


def _is_our_table(content: Content, dialect: Dialect, layout: Layout) -> bool:
    """Tells whether `storage.tables` wrote this table, as far as its header and layout show.

    Only then is an apostrophe before `=`, `+`, `-` or `@` taken for a guard against formulas, and
    a CR in a quoted cell for a part of its text.
    """
    if layout.header is None or layout.header.line != 1:
        return False
    first_line = content.start.partition(b"\n")[0]
    is_plain_utf_8 = codecs.lookup(content.encoding).name == "utf-8"
    if not is_plain_utf_8 or first_line.startswith(codecs.BOM_UTF8) or b"\r" in first_line:
        return False
    if dialect.delimiter not in (",", "\t", NO_DELIMITER) or dialect.spaced:
        return False
    delimiter = dialect.delimiter.replace(NO_DELIMITER, ",")
    spellings = [(row.cells, row.source) for row in (layout.header, *layout.sample)]
    if not has_our_header(spellings, delimiter):
        return False
    return not any(is_unguarded_formula(cell) for row in layout.sample for cell in row.cells)


def _with_lf_breaks(cell: str) -> str:
    return _LINE_BREAK.sub("\n", cell) if "\r" in cell else cell


def _sample(content: Content, dialect: Dialect) -> list[Row]:
    return first_rows(_rows(content, dialect, _first_line(content), strict=False))


def _rows(content: Content, dialect: Dialect, first_line: int, strict: bool) -> Iterator[Row]:
    lines = itertools.islice(content.table_lines(), first_line - 1, None)
    return split_rows(lines, dialect, first_line=first_line, strict=strict)


def _first_line(content: Content) -> int:
    return 2 if _SEPARATOR_LINE.match(content.head) else 1
