"""From a table's rows to records: where it begins, whether it has a header, and which cells."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from sentspace_jax.text.reading.columns import SENTENCES, Columns, Record, list_flags, list_names
from sentspace_jax.text.reading.content import Content

TITLE_ROWS, _ROWS_JUDGED = 5, 100
LABEL = re.compile(r"(?a)[\w.*+-]*(?<!\.)")  # a number, or a word such as True
_is_number = re.compile(r"-?\d[\d.]*").fullmatch
_is_no_name = re.compile(r"\s*+(\d|(?i:true|false)$|.{80}|(\S++\s++){3}\S)").match
_is_cut = re.compile(r"\S[^\0]*(?<![.!?。！？\"”])\0 +\S").match  # of two cells, joined by NUL
_is_heading = re.compile(r"(?i).*(sentence|\btext$|grammatical|acceptable)\b[\w ]{,20}").fullmatch
_is_sentence = re.compile(r"(?s).*[.!?。！？][\s\"'”»)]*+").fullmatch


class Row(NamedTuple):
    """The cells of a record."""

    line: int
    cells: tuple[str, ...]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def is_spaced(self) -> bool:
        """Whether a space follows each delimiter, as it follows a comma in prose."""
        return len(self.cells) > 1 and all(cell.startswith(" ") for cell in self.cells[1:])

    @property
    def could_be_names(self) -> bool:
        """Whether each cell has at most three words, and is no number, truth value or sentence."""
        return not any(_is_no_name(cell) or _is_sentence(cell) for cell in self.cells)

    def names(self, columns: Columns) -> bool:
        """Whether it names all that are required, apart from those chosen by their places."""
        named = [one for one in columns if one.required and one.place(len(self.cells)) is None]
        return bool(named) and all(one.matches(self.cells) for one in named)


def sample(rows: Iterable[Row]) -> list[Row]:
    """The first that are filled, by which a table is judged."""
    return [row for row in itertools.islice(rows, _ROWS_JUDGED) if row.filled] or [Row(1, ("",))]


def is_regular(rows: Sequence[Row], ragged: bool = False) -> bool:
    """Whether several rows have the same several cells. If `ragged`, up to half may have more."""
    widths = sorted(len(row.cells) for row in rows)
    return len(rows) > 1 and widths[0] == widths[(len(rows) - 1) // 2 if ragged else -1] > 1


def find_start(rows: Sequence[Row], columns: Columns) -> Row:
    """Of a `sample`, the header, or else the first row that is no title."""
    first = columns[0]
    for at, row in enumerate(rows[:1] if first.names[0].isdecimal() else rows):
        is_header = row.names(columns) and (first.given or not _is_data(row, rows[:at]))
        if is_header and not _is_title(row, rows[at + 1 :], columns):
            return row
    wide = next((row for row in rows[: TITLE_ROWS + 1] if len(row.cells) > 1), rows[0])
    return rows[0] if first.place(1) == 0 or sum(one.required for one in columns) > 1 else wide


def _is_data(row: Row, above: Sequence[Row]) -> bool:
    """Whether rows like it stand above, so that it holds a column's name only by chance."""
    if not above or above[-1].line < row.line - 1 or above[-1].filled < row.filled:
        return False
    sentences = sum(bool(_is_sentence(one.cells[-1])) for one in above)
    return sentences > 1 or len(above) > TITLE_ROWS or not row.could_be_names


def _is_title(row: Row, below: Sequence[Row], columns: Columns) -> bool:
    """Whether a likelier header stands under it."""
    is_exact = {*row.cells} & {*columns[0].names[:2]}  # as a program would write it
    for at, other in enumerate(below[:TITLE_ROWS]):
        is_next = at == 0 and (other.line > row.line + 1 or not is_exact)
        is_wider = row.filled == 1 < other.filled and bool(row.cells[0].strip())
        if other.could_be_names and other.names(columns) and (is_wider or is_next):
            return True
        if is_wider and other.could_be_names and not other.is_spaced:
            return is_regular(below[at:]) and not (columns[0].given or is_exact)
    return False


def table_records(
    content: Content, rows: Iterator[Row], columns: Columns, delimiter: str | None = None
) -> Iterator[Record]:
    """For the rows from a table's start. Only where a `delimiter` parts them can a text be cut."""
    first, *below = sample(head := list(itertools.islice(rows, _ROWS_JUDGED)))
    if not first.filled and any(row.filled for row in rows):
        raise content.error(f"begins with {_ROWS_JUDGED} blank rows: remove them")
    places, has_header = _place(content, [first, *below], columns)
    by_order, flags = not (has_header or columns[0].given), list_flags(columns)
    width = sum(one.required for one in columns) if by_order else len(first.cells)
    after, reach = (places[0] or 0) + 1, max(at or 0 for at in places) + 2
    spaced = [row.cells[after].startswith(" ") for row in below if len(row.cells) > after]
    may_cut = delimiter in (",", ";") and not content.file.quoting and after not in places
    may_cut &= len(spaced) < 3 or not all(spaced)  # a column of continuations has such spaces
    header = has_header and width > 1 and [*map(str.casefold, first.cells)]
    rest = (row for row in head if not has_header or row.line > first.line)
    for line, cells in itertools.chain(rest, rows):
        padded, fault = (*cells, *[""] * (reach - len(cells))), None
        is_blank_line = width > 1 and len(cells) < 2 and not padded[0].strip()
        if is_blank_line or (header and header == [*map(str.casefold, cells)]):  # `cat` repeats it
            continue
        is_longer = any(map(str.strip, cells[width:]))
        if is_longer and delimiter == "\t" and width > 2 and not (has_header or by_order):
            content.notice(f"cells past column {width} are left out")  # as STS-B's notes are
        elif is_longer and (delimiter or by_order):
            fault = f"expected {width} columns and found {len(cells)}; quote cells, or see {flags}"
        elif may_cut and _is_cut("\0".join(padded[after - 1 : after + 1])):
            fault = f"{padded[after]!r:.40} seems cut off a text; quote that, or give --quoting"
        yield Record(line, [None if at is None else padded[at] for at in places], fault)


def _place(
    content: Content, rows: Sequence[Row], columns: Columns
) -> tuple[list[int | None], bool]:
    """Each column's place, and whether the first row is a header. Without names, order decides."""
    (line, cells), has_header = rows[0], content.file.header
    places = [one.place(len(cells)) for one in columns]
    unplaced = [one for one in columns if one.required and one.place(len(cells)) is None]
    if rows[0].names(columns) and has_header is not False:
        has_header = True
    else:
        missing = list_names(one.names[0] for one in unplaced if not one.matches(cells))
        advice = f"(line {line} has {list_names(cells)}): choose with {list_flags(columns)}"
        or_lines = ", or give --format text for whole lines" if unplaced == [columns[0]] else ""
        refusal = content.error(f"has no column {missing} {advice}, by name or number{or_lines}")
        if any(one.given for one in unplaced) or len(unplaced) == 1 < len(cells):
            raise refusal
        places = [at if one in unplaced else places[at] for at, one in enumerate(columns)]
        if has_header is None:
            if (has_header := _is_header(rows, places)) is None:
                raise content.error(f"may have a header {advice}, --header or --no-header")
            if has_header or rows[0].could_be_names:
                taken = "a header" if has_header else "data"
                content.notice(f"line {line} is read as {taken}; see --header")
        if has_header and len(unplaced) > 1 and cells[0] != "0":
            raise refusal
    for at, one in enumerate(columns if has_header else ()):
        places[at] = one.find(cells, content.file) if places[at] is None else places[at]
    if len(columns) > 1 and columns[1].required and places[0] == places[1]:
        raise content.error(f"would give one column twice: choose two with {list_flags(columns)}")
    return places, has_header


def _is_header(rows: Sequence[Row], places: Sequence[int | None]) -> bool | None:
    """For a first row that does not name the columns at `places`. None where it is in doubt."""
    numbers = first if (first := rows[0].cells)[0] else first[1:]  # after pandas' index
    if SENTENCES.matches(first) or numbers == tuple(map(str, range(len(numbers) or 1))):
        return True
    is_possible = rows[0].could_be_names and len(rows) > 1
    judged = [*zip(*(row.cells for row in rows), strict=False)] if is_possible else []
    if any(name[:1].isalpha() and all(map(_is_number, rest)) for name, *rest in judged):
        return True
    for name, *rest in (cells for at, cells in enumerate(judged) if at in places):
        is_word = len(name.split()) == 1
        unlike = sum(bool(_is_sentence(one) or (is_word and " " in one)) for one in rest)
        if 2 * unlike >= len(rest) and (is_word or len(judged) > 1):
            return None
    return None if (is_possible or len(first) > 1) and all(map(_is_heading, first)) else False
