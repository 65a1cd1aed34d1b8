"""The rows of a table, and what kind of thing a cell holds."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

ROWS_JUDGED = 100

_NUMBER = re.compile(r"(?i)[-+]?\d[\d.,]*+(e[-+]?\d+)?|true|false")
_STATEMENT_ENDS = (".", "!", "…", "。", "！", "।")
_QUESTION_ENDS = ("?", "？", "؟")
_CLOSING_MARKS = " \t\r\n\"'”’»)"
_LONGEST_NAME_WORDS = 3
_LONGEST_NAME_CHARACTERS = 80


class Row(NamedTuple):
    """A row of a table.

    Attributes:
        line: The line where it begins, from 1.
        cells: Its cells.
        source: The row as a delimited file spells it, with its quotation marks.
    """

    line: int
    cells: tuple[str, ...]
    source: str = ""

    @property
    def filled(self) -> int:
        """The number of cells that are not blank."""
        return sum(1 for cell in self.cells if cell.strip())

    @property
    def is_spaced(self) -> bool:
        """Whether a space follows each delimiter, as it follows a comma in prose."""
        return len(self.cells) > 1 and all(cell.startswith(" ") for cell in self.cells[1:])

    def cell(self, index: int) -> str:
        """Returns the cell at `index`, which is empty if the row ends before it."""
        return self.cells[index] if index < len(self.cells) else ""


def first_rows(rows: Iterable[Row]) -> list[Row]:
    """Returns those of the first `ROWS_JUDGED` rows that are not blank, to judge a table by."""
    return [row for row in itertools.islice(rows, ROWS_JUDGED) if row.filled]


def filled_cells(rows: Sequence[Row], index: int) -> list[str]:
    """Returns the cells of one column that are not blank."""
    return [row.cell(index) for row in rows if row.cell(index).strip()]


def is_number(cell: str) -> bool:
    """Tells whether a cell holds a number or a truth value."""
    return bool(_NUMBER.fullmatch(cell.strip()))


def is_question(cell: str) -> bool:
    """Tells whether a cell ends in a question mark."""
    return cell.rstrip(_CLOSING_MARKS).endswith(_QUESTION_ENDS)


def is_sentence(cell: str) -> bool:
    """Tells whether a cell ends as a statement or a question does."""
    return cell.rstrip(_CLOSING_MARKS).endswith(_STATEMENT_ENDS + _QUESTION_ENDS)


def is_prose(cell: str) -> bool:
    """Tells whether a cell holds a sentence, or at least three words."""
    return is_sentence(cell) or len(cell.split(maxsplit=2)) > 2


def could_be_name(cell: str) -> bool:
    """Tells whether a cell is short enough to name a column, and is no number or sentence."""
    is_short = len(cell) < _LONGEST_NAME_CHARACTERS and len(cell.split()) <= _LONGEST_NAME_WORDS
    return is_short and not is_number(cell) and not is_sentence(cell)


def is_mostly_prose(cells: Sequence[str]) -> bool:
    """Tells whether there are cells, and at least half of them are prose."""
    return bool(cells) and 2 * sum(map(is_prose, cells)) >= len(cells)
