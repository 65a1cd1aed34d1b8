"""Finding a table's header, and the wanted columns under it.

Taking a row for a header or a title loses a text, and taking a header for a row invents one. So
either needs evidence, and a table that gives none is refused with the flags that decide.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.text.reading.columns import (
    SENTENCES,
    Columns,
    fold_name,
    list_flags,
    list_names,
    required,
)
from sentspace_jax.text.reading.content import Content
from sentspace_jax.text.reading.rows import (
    ROWS_JUDGED,
    Row,
    could_be_name,
    filled_cells,
    is_mostly_prose,
    is_number,
    is_prose,
    is_question,
    is_sentence,
)
from sentspace_jax.text.reading.spelled import opens_turns

_FEW_TITLES = 5
_YEAR = re.compile(r"\s*(19|20)\d\d\s*")  # the one kind of number that often names a column
_MISSING_VALUES = {"", "-", "na", "n/a", "nan", "nil", "none", "null", "missing", "unknown"}
_HEADING_WORD = re.compile(r"(?i)sentence|\btext\b|grammatical|acceptable")


class Layout(NamedTuple):
    """Where a table's texts are.

    Attributes:
        columns: The wanted columns.
        indices: The index of each in a row, or None for an optional one that the table lacks.
        header: The header, or None if the table has none. Any rows above it are titles.
        width: The number of cells that a row should have.
        by_order: Whether the columns are the first ones, since nothing names or numbers them.
        sample: The first rows of data.
    """

    columns: Columns
    indices: Sequence[int | None]
    header: Row | None
    width: int
    by_order: bool = False
    sample: Sequence[Row] = ()


def find_layout(content: Content, rows: Sequence[Row], columns: Columns) -> Layout:
    """Finds the header and the wanted columns of a table, or refuses it.

    Args:
        content: The open file, whose option `header` overrules the evidence.
        rows: The table's `first_rows`.
        columns: The wanted columns.
    """
    if not rows:
        raise content.error(
            f"holds no sentence: it is empty, or begins with {ROWS_JUDGED} blank rows"
        )
    said = content.file.header
    columns = columns if said is False else with_fallback(rows, columns)
    header = None if said is False else find_named_header(rows, columns)
    if header is None:
        layout = _layout_without_names(content, rows, columns)
    elif said is None and not columns[0].given and _may_be_data(header, rows, columns):
        raise _doubt(content, header, columns)
    else:
        layout = _layout_under(content, header, columns)

    if len(required(columns)) > 1 and layout.indices[0] == layout.indices[1]:
        raise content.error(f"would give one column twice: choose two with {list_flags(columns)}")
    header_line = 0 if layout.header is None else layout.header.line
    if header_line > rows[0].line:
        content.notice(f"the table begins on line {header_line}, below a title")
    return layout._replace(sample=[row for row in rows if row.line > header_line])


def with_fallback(rows: Sequence[Row], columns: Columns) -> Columns:
    """Returns the columns, with a fallback for the first if a header among the rows names one."""
    if not columns[0].fallbacks or find_named_header(rows, columns):
        return columns
    for index, row in enumerate(rows):
        changed = [columns[0].among(row.cells), *columns[1:]]
        if not changed[0].is_fallback:
            continue
        # A list of single words may well begin with "messages", so one name needs messages below.
        below = (cell for other in rows[index + 1 :] for cell in other.cells)
        is_header = row.filled > 1 or any(map(opens_turns, below))
        if is_header and find_named_header(rows, changed) == row:
            return changed
    return columns


def find_named_header(rows: Sequence[Row], columns: Columns) -> Row | None:
    """Returns the row that names the wanted columns and has at most titles above it, if any does.

    Args:
        rows: The table's `first_rows`.
        columns: The wanted columns.
    """
    if not rows:
        return None
    first = rows[0]
    first_names_them = _names_columns(first, columns)
    # A title may say "Sentences", but only a header spells a name just as a program would.
    if first_names_them and set(columns[0].names[:2]) & set(first.cells):
        return first

    for index in range(1, len(rows)):
        above = rows[:index]
        row = rows[index]
        below = rows[index + 1 :]
        if first_names_them and index > 1 and row.filled <= first.filled:
            continue  # it stands among the first row's data
        if _names_columns(row, columns) and _are_titles(above, row, below, columns):
            return row
    if first_names_them and _count_titles(rows) == 0:
        return first
    return None


def _names_columns(row: Row, columns: Columns) -> bool:
    """Tells whether a row names all required columns, apart from those chosen by number."""
    named = [column for column in required(columns) if column.position(len(row.cells)) is None]
    return bool(named) and all(column.matches(row.cells) for column in named)


def _may_be_data(row: Row, rows: Sequence[Row], columns: Columns) -> bool:
    """Tells whether a row may name the columns by chance, as "1,text" does above "2,word"."""
    below = [other for other in rows if other.line > row.line]
    if _begins_with_number(row, below):
        return True
    if _has_name_above_numbers(row, below) or is_mostly_prose(_texts(row, below, columns)):
        return False
    # Among single words, "text" may well be one more, so the cells beside it decide.
    named = {index for column in columns for index in column.matches(row.cells)}
    has_label = bool(_labels(row, below) - named)
    has_sentence = any(is_sentence(cell) and " " in cell.strip() for cell in row.cells)
    return has_sentence or _has_number_above_numbers(row, below) or has_label


def _texts(header: Row, rows: Sequence[Row], columns: Columns) -> list[str]:
    """Returns the cells that `rows` have in the first wanted column, if `header` is the header."""
    return filled_cells(rows, next(iter(columns[0].matches(header.cells)), 0))


def _are_titles(above: Sequence[Row], header: Row, below: Sequence[Row], columns: Columns) -> bool:
    """Tells whether the rows above a row that names the columns are titles, and not texts.

    If they are texts, that row is one too, and holds a word such as "sentence" by chance.
    """
    is_given = columns[0].given
    if not below or _begins_with_number(header, below):
        return False
    if not is_given and _may_be_data(header, below, columns):
        return False
    are_comments = all(row.cell(0).startswith("# ") for row in above)
    is_set_off = are_comments or _is_set_off(above[-1], header)
    has_numbers = _has_name_above_numbers(header, below)
    has_sentence = any(map(is_sentence, _texts(header, above, columns)))
    texts = _texts(header, below, columns)

    if all(row.filled < header.filled for row in above):
        is_table = 2 * sum(len(row.cells) > 1 for row in below) > len(below)
        has_sign = len(above) == 1 or is_set_off or has_numbers
        has_sign = has_sign or (is_mostly_prose(texts) and not has_sentence)
        return is_table and (is_given or (has_sign and not header.is_spaced))

    # The rows above are as full as the header, so their shape does not tell.
    if len(above) > _FEW_TITLES or not all(map(could_be_name, header.cells)):
        return False
    if is_given and is_set_off:
        return True
    if not is_mostly_prose(texts):
        return False
    is_named_twice = _names_columns(above[-1], columns)  # as by the title "Sentences" above "text"
    if len(header.cells) > 1 or is_given:
        return (is_set_off or is_given or has_numbers or is_named_twice) and not has_sentence
    is_unlike_texts = not has_sentence and 2 * sum(map(is_sentence, texts)) > len(texts)
    if len(above) == 1:
        return is_set_off or is_unlike_texts or is_named_twice
    # In one column, several lines may well be the first texts, so they need both signs.
    return are_comments or (is_set_off and is_unlike_texts)


def _count_titles(rows: Sequence[Row]) -> int:
    """Counts the titles above a header of several cells that does not name the wanted columns."""
    count = next((index for index, row in enumerate(rows) if row.filled > 1), 0)
    if not 0 < count <= _FEW_TITLES or not all(row.cell(0).strip() for row in rows[:count]):
        return 0
    header, below = rows[count], rows[count + 1 :]
    is_table = bool(below) and all(len(row.cells) > 1 for row in below)
    if not is_table or header.is_spaced or not all(map(could_be_name, header.cells)):
        return 0
    is_set_off = _is_set_off(rows[count - 1], header)
    is_above_prose = any(
        is_mostly_prose(filled_cells(below, index)) for index in range(1, len(header.cells))
    )
    return count if is_set_off or is_above_prose or _has_name_above_numbers(header, below) else 0


def _layout_under(content: Content, header: Row, columns: Columns) -> Layout:
    """Finds each column by its number, or else by its name in the header."""
    indices = []
    for column in columns:
        position = column.position(len(header.cells))
        indices.append(column.find(header.cells, content.file) if position is None else position)
    return Layout(columns, indices, header, len(header.cells))


def _layout_without_names(content: Content, rows: Sequence[Row], columns: Columns) -> Layout:
    """Finds the columns by their numbers or their order, where no header names them."""
    said = content.file.header
    title_count = 0 if said is False else _count_titles(rows)
    first, below = rows[title_count], rows[title_count + 1 :]
    width = len(first.cells)

    positions = [column.position(width) for column in columns]
    unplaced = [column for column in required(columns) if column.position(width) is None]
    if any(column.given for column in unplaced) or (len(unplaced) == 1 and width > 1):
        raise _no_such_column(content, rows, columns)
    indices = [
        index if column in unplaced else positions[index] for index, column in enumerate(columns)
    ]
    wanted = [index for index in indices if index is not None]

    has_header = _is_header(first, below, wanted, len(unplaced) > 1) if said is None else said
    if has_header is None or (title_count and not has_header):
        raise _doubt(content, first, columns, rows)
    if not has_header:
        by_order = not columns[0].given
        return Layout(
            columns, indices, None, len(required(columns)) if by_order else width, by_order
        )

    if len(unplaced) > 1 and not _is_numbered_by_pandas(first):
        raise _no_such_column(content, rows, columns)  # its names may be in another order
    if said is None:
        content.notice(f"line {first.line} is read as a header; see --no-header")
    for index, column in enumerate(columns):
        if indices[index] is None:
            indices[index] = column.find(first.cells, content.file)
    return Layout(columns, indices, first, width)


def _is_header(
    first: Row, below: Sequence[Row], wanted: Sequence[int], by_order: bool
) -> bool | None:
    """Tells whether a first row that names no wanted column is a header, or None if unsure.

    Args:
        first: The first row.
        below: The other rows of the sample.
        wanted: The indices of the wanted columns.
        by_order: Whether the caller takes several columns in order, as it does minimal pairs.
    """
    text = first.cell(wanted[0])
    texts_below = filled_cells(below, wanted[0])
    if _is_numbered_by_pandas(first) and not all(map(is_number, texts_below)):
        return True
    if _has_number_above_numbers(first, below) and len(first.cells) > 1:
        is_data = _begins_with_number(first, below) or _is_like(text, texts_below)
        return False if is_data and not _has_name_above_numbers(first, below) else None
    if SENTENCES.matches(first.cells) and could_be_name(text):
        return True
    if not below:
        return False
    if len(first.cells) == 1:
        return None  # a header can be any text, such as the question of a survey
    if _has_name_above_numbers(first, below):
        return True if _are_plain_names(first, below, wanted[0]) else None
    if _labels(first, below) and _is_like(text, texts_below):
        return False
    return False if by_order and _reads_as_pair(first) and _is_like(text, texts_below) else None


def _are_plain_names(row: Row, below: Sequence[Row], index: int) -> bool:
    """Tells whether a row has only names, like "id,review", with one word above prose at `index`.

    "1a,Hello" has not, since "1a" above numbers may be an id like them.
    """
    is_id = any(re.search(r"\d", cell) for cell in _cells_above_numbers(row, below))
    is_word = len(row.cell(index).split()) == 1 or _HEADING_WORD.search(row.cell(index))
    are_names = bool(is_word) and not is_id and all(map(could_be_name, row.cells))
    return are_names and is_mostly_prose(filled_cells(below, index))


def _is_numbered_by_pandas(row: Row) -> bool:
    """Tells whether a row is 0, 1, 2 and so on, after the empty name of any index."""
    names = row.cells if row.cell(0) else row.cells[1:]
    return bool(names) and names == tuple(str(index) for index in range(len(names)))


def _cells_above_numbers(row: Row, below: Sequence[Row]) -> list[str]:
    """Returns the cells of `row` that have only numbers below them."""
    data = [other for other in below if other.line > row.line and other.cells != row.cells]
    found = []
    for index, cell in enumerate(row.cells):
        column = filled_cells(data, index)
        if column and all(map(is_number, column)):
            found.append(cell)
    return found


def _has_name_above_numbers(row: Row, below: Sequence[Row]) -> bool:
    """Tells whether a row has a name above a column of numbers, which is a sign of a header."""
    cells = _cells_above_numbers(row, below)
    return any(not is_number(cell) and fold_name(cell) not in _MISSING_VALUES for cell in cells)


def _has_number_above_numbers(row: Row, below: Sequence[Row]) -> bool:
    """Tells whether a row has a number, other than a year, above numbers. That suggests data."""
    cells = _cells_above_numbers(row, below)
    return any(is_number(cell) and not _YEAR.fullmatch(cell) for cell in cells)


def _begins_with_number(row: Row, below: Sequence[Row]) -> bool:
    """Tells whether a row's first cell is a number above numbers.

    That is a strong sign of data: numbers may name a header's columns, but seldom its first.
    """
    return _has_number_above_numbers(row._replace(cells=row.cells[:1]), below)


def _labels(row: Row, below: Sequence[Row]) -> set[int]:
    """Returns the indices of the cells that come again in their columns. They are signs of data."""
    data = [other for other in below if other.cells != row.cells]
    return {index for index, cell in enumerate(row.cells) if cell in filled_cells(data, index)}


def _is_like(cell: str, texts: Sequence[str]) -> bool:
    """Tells whether a cell is like the texts below it, and not a name or question above them."""
    if not cell.strip():
        return True
    if is_question(cell) and 2 * sum(map(is_question, texts)) < len(texts):
        return False
    if not is_sentence(cell) and 2 * sum(map(is_sentence, texts)) > len(texts):
        return False
    return is_prose(cell) or not is_mostly_prose(texts)


def _reads_as_pair(row: Row) -> bool:
    """Tells whether a row holds sentences, and no headings such as "The acceptable one"."""
    if any(_HEADING_WORD.search(cell) and not is_sentence(cell) for cell in row.cells):
        return False
    return any(map(is_sentence, row.cells)) or all(map(is_prose, row.cells))


def _is_set_off(title: Row, header: Row) -> bool:
    """Tells whether a blank row stands between a title and a header."""
    last_line = title.line + title.source.rstrip("\r\n").count("\n")
    return header.line > last_line + 1


def _doubt(content: Content, row: Row, columns: Columns, rows: Sequence[Row] = ()) -> InputError:
    """Returns the refusal of a table whose first row may be a header or data."""
    advice = "give --header if it names the columns, or --no-header if it is data"
    below = [other for other in rows if other.line > row.line]
    later = next((other for other in below if _names_columns(other, columns)), None)
    if len(required(columns)) > 1 and not columns[0].given:
        advice = f"name its columns with {list_flags(columns)}, or give --no-header if it is data"
    elif later is not None:
        way = _way_to_header(later, rows, columns)
        advice = f"if line {later.line} is the header, {way}; or else {advice}"
    elif len(row.cells) == 1 and len(below) >= ROWS_JUDGED // 2:
        advice += f"; a table must begin within {ROWS_JUDGED} rows"
    return content.error(
        f"may have a header (line {row.line} has {list_names(row.cells)}): {advice}"
    )


def _way_to_header(header: Row, rows: Sequence[Row], columns: Columns) -> str:
    """Says how a user makes a later row that names the columns the header."""
    column = columns[0]
    matches = column.matches(header.cells)
    if matches and column.flag:
        name = header.cell(matches[0]).strip()
        if find_named_header(rows, [column.chosen(name), *columns[1:]]) == header:
            return f"give {column.flag} {name!r}"
    return f"remove the lines above line {header.line}"


def _no_such_column(content: Content, rows: Sequence[Row], columns: Columns) -> InputError:
    """Returns the refusal of a table in which the wanted columns were not found."""
    later = next((row for row in rows[1:] if _names_columns(row, columns)), None)
    shown = max(rows[: _FEW_TITLES + 1], key=lambda row: min(row.filled, 2))
    if shown == later:
        shown = rows[0]
    missing = [
        column.names[0]
        for column in required(columns)
        if column.position(len(rows[0].cells)) is None and not column.matches(rows[0].cells)
    ]
    advice = f"choose with {list_flags(columns)}, by name or number"
    if content.file.header is False:
        advice = f"under --no-header, choose with {list_flags(columns)} by number"
    elif later is not None:
        advice += f", or if line {later.line} is the header, {_way_to_header(later, rows, columns)}"
    elif len(required(columns)) == 1:
        advice += ", or give --format text for whole lines"
    names = list_names(missing or [columns[0].names[0]])
    return content.error(
        f"has no column {names} (line {shown.line} has {list_names(shown.cells)}): {advice}"
    )
