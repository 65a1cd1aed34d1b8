"""Reading pairs: two files whose lines or rows correspond, and minimal pairs."""

import logging
import re
from typing import NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.reading.columns import SENTENCES, Column
from sentspace_jax.text.reading.formats import read_records
from sentspace_jax.text.reading.source import TextFile
from sentspace_jax.text.reading.tables import LABEL
from sentspace_jax.text.reading.texts import Line, checked, line_of

logger = logging.getLogger(__name__)

_GOOD = "sentence_good", "good_sentence", "good", "acceptable", "grammatical", "correct"
_BAD = "sentence_bad", "bad_sentence", "bad", "unacceptable", "ungrammatical", "incorrect", "wrong"
_SET = "uid", "set"


def read_parallel(source: PathLike, target: PathLike) -> list[tuple[Line, Line]]:
    """A pair with a blank side is left out, with a warning."""
    files = TextFile.of(source), TextFile.of(target)
    if all(file.is_standard_input for file in files):
        raise InputError("only one of two parallel files can be standard input")
    left, right = map(_entries, files, ("", "ref"))
    # A spreadsheet may save blank rows below its last.
    length = max(at for one in (left, right) for at, line in enumerate(one, 1) if line.text.strip())
    if min(len(left), len(right)) < length:
        lengths = f"{files[0]} has {len(left):,} lines, and {files[1]} has {len(right):,}"
        raise InputError(f"parallel files must have equal lengths: {lengths}")
    pairs = list(zip(left, right, strict=False))
    if lone := [a for a, b in pairs if bool(a.text.strip()) != bool(b.text.strip())]:
        which = f"{len(lone):,} pairs of {files[0]} and {files[1]} that have a blank side"
        logger.warning(f"left out {which}, the first on line {lone[0].number:,}")
    return [(a, b) for a, b in pairs if a.text.strip() and b.text.strip()]


def _entries(file: TextFile, side: str) -> list[Line]:
    found = read_records(file, [SENTENCES.chosen(file.column)], side=side)
    records = list(checked(file, found, "keep"))
    while records[-1].cells[0] is None:  # a last blank line must not stand in for a lost one
        records.pop()
    return [line_of(file, record) for record in records]


class MinimalPair(NamedTuple):
    """Two sentences, of which a model should prefer the first."""

    good: str
    bad: str
    group: str = ""  # the set that it belongs to
    line: int | None = None


def read_pairs(
    source: PathLike, *, good_column: str | int | None = None, bad_column: str | int | None = None
) -> list[MinimalPair]:
    """The pairs of a table or of JSON. Those that name no set take the file's name."""
    stem, pairs = (file := TextFile.of(source)).stem, []
    columns = [Column(_GOOD, "--good-column").chosen(good_column)]
    columns += Column(_BAD, "--bad-column").chosen(bad_column), Column(_SET, required=False)
    for line, (good, bad, group), *_ in checked(file, read_records(file, columns), "keep"):
        if isinstance(good, str) and isinstance(bad, str) and good.strip() and bad.strip():
            pairs.append(MinimalPair(good, bad, stem if group in (None, "") else str(group), line))
        elif f"{good}{bad}".strip():
            raise InputError(f"{file}, line {line}: a pair needs a good sentence and a bad one")
    if _are_labels([pair.good for pair in pairs]) != _are_labels([pair.bad for pair in pairs]):
        raise InputError(f"{file} has a label and one sentence a row: put each pair in one row")
    return pairs


def _are_labels(cells: list[str]) -> tuple[bool, bool]:
    """Whether all are words or numbers; whether they are a few marks or phrases, as "not ok" is."""
    distinct, phrase = {*map(str.strip, cells)}, re.compile(r"(\S+ )?\S+(?<![.!?。])|\W").fullmatch
    return all(map(LABEL.fullmatch, distinct)), len(distinct) < 4 and all(map(phrase, distinct))
