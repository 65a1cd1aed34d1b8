"""What a caller wants of a table or of JSON Lines, and what it gets."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.text.reading.source import TextFile

_NAMES_SHOWN = 12


class Column(NamedTuple):
    """A column, known by any of several names. Case and outer spaces do not count."""

    names: tuple[str, ...]
    required: bool = True
    given: bool = False  # the user chose it
    ranked: bool = True  # of several names the first wins; otherwise they are ambiguous
    flag: str | None = None  # by which a user chooses it

    @classmethod
    def of_sentences(cls, file: TextFile) -> "Column":
        """The one that the user named, or else the one with an obvious name."""
        return (
            SENTENCES
            if file.column is None
            else cls((str(file.column),), given=True, flag="--column")
        )

    @property
    def number(self) -> int | None:
        """Its place in a table, from 1, if the user gave that."""
        name = self.names[0]
        return int(name) if self.given and name.isdecimal() and len(name) < 9 else None

    def matches(self, header: Sequence[str]) -> list[int]:
        """The places that have one of its names, best first."""
        if self.given and self.names[0] in header:
            return [place for place, name in enumerate(header) if name == self.names[0]]
        folded = list(map(_fold, header))
        found = [
            [place for place, name in enumerate(folded) if name == _fold(wanted)]
            for wanted in self.names
        ]
        found = [places for places in found if places]
        return [place for places in found[: 1 if self.ranked else None] for place in places]

    def place(self, header: Sequence[str], where: str) -> int | None:
        """Refuses a header in which it could be either of two."""
        places = self.matches(header)
        if len(places) > 1:
            both = " and ".join(f"{header[place]!r} (column {place + 1})" for place in places[:2])
            raise InputError(f"{where} has both {both}: choose one with {self.flag or '--column'}")
        return places[0] if places else None


SENTENCES = Column(("text", "sentence", "texts", "sentences"), ranked=False, flag="--column")


class Record(NamedTuple):
    """One row."""

    line: int  # where it begins
    cells: Sequence[object]  # one for each column asked for; None where it has none
    fault: str | None = None


def list_names(names: Iterable[str]) -> str:
    """For a message."""
    shown = [repr(name[:30]) for name in names]
    return ", ".join(shown[:_NAMES_SHOWN]) + ", ..." * (len(shown) > _NAMES_SHOWN)


def _fold(name: str) -> str:
    return "_".join(name.casefold().split())
