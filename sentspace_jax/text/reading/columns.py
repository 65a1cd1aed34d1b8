"""The columns that a caller wants of a file, and the records in which it gets them."""

import dataclasses
import functools
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sentspace_jax.errors import InputError


class Column(NamedTuple):
    """A column of a table, or a key of JSON, that a caller wants.

    Attributes:
        names: The names that it may have. Letter case and outer spaces do not count.
        flag: The flag with which a user chooses another column in its place.
        required: Whether a file without it is refused.
        given: Whether the user chose it. Its one name may then also be a number or a path.
        ranked: Whether the earlier name wins where a file has two of the names. Otherwise such a
            file is refused.
        fallbacks: Sets of keys, for a file that has none of the names. If it has all keys of one
            set, the first of them is read instead.
        is_fallback: Whether this column is such a key.
        is_spare: Whether it may go unread, so that a fault in it makes its cell `Unreadable`, and
            does not refuse the record.
    """

    names: tuple[str, ...]
    flag: str | None = None
    required: bool = True
    given: bool = False
    ranked: bool = True
    fallbacks: tuple[tuple[str, ...], ...] = ()
    is_fallback: bool = False
    is_spare: bool = False

    def chosen(self, name: str | int | None) -> "Column":
        """Returns the column that the user named in place of this one, or this one for None."""
        return self if name is None else self._replace(names=(str(name),), given=True)

    def among(self, header: tuple[str, ...]) -> "Column":
        """Returns the fallback column that `header` has in place of this one, or else this one."""
        if self.given or not self.fallbacks or self.matches(header):
            return self
        for keys in self.fallbacks:
            if all(Column((key,)).matches(header) for key in keys):
                return Column(keys[:1], self.flag, is_fallback=True)
        return self

    def position(self, width: int) -> int | None:
        """Returns the column's index from 0, if the user gave a number from 1 to `width`.

        Any other number, such as 0 or 2024, is a name.
        """
        name = self.names[0]
        is_number = self.given and name.isdecimal() and len(name) < 9
        return int(name) - 1 if is_number and 1 <= int(name) <= width else None

    def named_in(self, header: tuple[str, ...]) -> "Column":
        """Returns the column under its name in `header`, if the user chose it by its number."""
        position = self.position(len(header))
        return self if position is None else self.chosen(header[position])

    def matches(self, header: tuple[str, ...]) -> tuple[int, ...]:
        """Returns the indices in `header` that have one of the column's names."""
        return _matches(self, header)

    def find(self, header: tuple[str, ...], where: object) -> int | None:
        """Returns the column's index in `header`, or None if it is not there.

        Args:
            header: The names of a table's columns, or the keys of a JSON object.
            where: What has this header, for the refusal of one that names the column twice.
        """
        indices = self.matches(header)
        if len(indices) > 1 and not self.is_spare:
            both = " and ".join(f"{header[index]!r} (column {index + 1})" for index in indices[:2])
            raise InputError(f"{where} has both {both}: choose one with {self.flag or '--column'}")
        return indices[0] if indices else None

    def repetition_in(self, header: tuple[str, ...]) -> "Unreadable | None":
        """Returns what stands for the cells of a spare column, if `header` names it twice."""
        if not self.is_spare or len(self.matches(header)) < 2:
            return None
        return Unreadable(f"two columns are called {self.names[0]!r}: rename or remove one")


@dataclasses.dataclass(frozen=True)
class Unreadable:
    """Takes the place of a spare column's cell that cannot be used, and says why."""

    fault: str


Columns = Sequence[Column]
SENTENCES = Column(("text", "sentence", "texts", "sentences"), "--column", ranked=False)


class Record(NamedTuple):
    """One line, row, segment or paragraph of a file.

    Attributes:
        line: The line where it begins, from 1. In a JSON array or in Parquet, the item's number.
        cells: Its value in each column that was asked for, and None in an optional column that
            the file lacks. A format without columns has one cell, which is None for a blank line.
        fault: Why the record cannot be used, if it cannot. Its cells then mean nothing.
        document: A number that is the same for neighbours that belong to one document.
        date: The date of its document, if the format gives one.
        segment: For a `<seg>`, the id of its document and its own id. A missing id is empty.
        key: The id of a sentence of CoNLL-U or of a line's talk, by which it may be paired.
        columns: The columns as they were found, with any fallback column first, and with the
            header's name for each that was chosen by its number. Formats without columns have none.
    """

    line: int
    cells: Sequence[object]
    fault: str | None = None
    document: int | None = None
    date: str | None = None
    segment: tuple[str, str] | None = None
    key: str | None = None
    columns: Columns = ()

    @property
    def fallback(self) -> str | None:
        """The key that was read in place of the first column, if one was."""
        return self.columns[0].names[0] if self.columns and self.columns[0].is_fallback else None


def required(columns: Columns) -> list[Column]:
    """Returns those of the columns that a file must have."""
    return [column for column in columns if column.required]


def list_names(names: Iterable[str]) -> str:
    """Quotes names for a message, and leaves out those that would make it too long."""
    return textwrap.shorten(", ".join(_quote(name) for name in names), 200) or "none"


def list_flags(columns: Columns) -> str:
    """Says, for a message, how a user chooses the required columns."""
    ways = (column.flag or f"a column {column.names[0]}" for column in required(columns))
    return " and ".join(ways)


def fold_name(name: str) -> str:
    """Returns the form in which names are compared: " Sentence Good" becomes "sentence_good"."""
    return "_".join(name.strip(' "').casefold().split())


def _quote(name: str) -> str:
    return repr(name if len(name) <= 40 else name[:37] + "...")


@functools.lru_cache(256)  # JSON Lines asks about the same keys on every line
def _matches(column: Column, header: tuple[str, ...]) -> tuple[int, ...]:
    if column.given and column.names[0] in header:
        # The exact spelling lets a user choose between "Text" and "text".
        return tuple(index for index, name in enumerate(header) if name == column.names[0])
    folded = [fold_name(name) for name in header]
    present = [name for name in map(fold_name, column.names) if name in folded]
    wanted = present[:1] if column.ranked else present
    return tuple(index for index, name in enumerate(folded) if name in wanted)
