"""What a caller wants of a file, and what it gets."""

import functools
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sentspace_jax.errors import InputError


class Column(NamedTuple):
    """A column, known by any of several names. Case and outer spaces do not count."""

    names: tuple[str, ...]
    flag: str | None = None  # by which a user chooses it
    required: bool = True
    given: bool = False  # the user chose it
    ranked: bool = True  # of several names the first wins; otherwise they are ambiguous

    def chosen(self, name: str | int | None) -> "Column":
        """The one that the user named instead, if any."""
        return self if name is None else self._replace(names=(str(name),), given=True)

    def place(self, width: int) -> int | None:
        """From 0, if the user gave a number from 1 to `width`. Any other number is a name."""
        name = self.names[0]
        is_place = self.given and name.isdecimal() and len(name) < 9 and 0 < int(name) <= width
        return int(name) - 1 if is_place else None

    @functools.lru_cache(256)  # noqa: B019 (JSON repeats its keys on every line)
    def matches(self, header: tuple[str, ...]) -> list[int]:
        """The places that have one of its names."""
        if self.given and self.names[0] in header:
            return [place for place, name in enumerate(header) if name == self.names[0]]
        folded = list(map(_fold, header))
        wanted = [name for name in map(_fold, self.names) if name in folded]
        wanted = wanted[:1] if self.ranked else wanted
        return [place for place, name in enumerate(folded) if name in wanted]

    def find(self, header: tuple[str, ...], where: object) -> int | None:
        """Its place by name. Refuses a header in which it could be either of two."""
        if len(places := self.matches(header)) > 1:
            both = " and ".join(f"{header[place]!r} (column {place + 1})" for place in places[:2])
            raise InputError(f"{where} has both {both}: choose one with {self.flag or '--column'}")
        return places[0] if places else None


Columns = Sequence[Column]
SENTENCES = Column(("text", "sentence", "texts", "sentences"), "--column", ranked=False)


class Record(NamedTuple):
    """A line, a row, a segment or a paragraph. Running text has one cell, None if it is blank."""

    line: int  # where it begins
    cells: Sequence[object]  # for each column asked for; None if an optional one is missing
    fault: str | None = None
    document: int | None = None  # the same for neighbours that belong together
    date: str | None = None  # of its document


def list_names(names: Iterable[str]) -> str:
    """For a message."""
    return textwrap.shorten(", ".join(repr(name[:30]) for name in names), 200) or "none"


def list_flags(columns: Columns) -> str:
    """For a message: how the required ones are chosen."""
    return " and ".join(one.flag or f"a column {one.names[0]}" for one in columns if one.required)


def _fold(name: str) -> str:
    return "_".join(name.strip(' "').casefold().split())
