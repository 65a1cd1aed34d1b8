"""Reading minimal pairs: BLiMP's JSON Lines, or two columns."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.files import PathLike
from sentspace_jax.text.reading import Line, iter_lines, source_name

_GOOD = "sentence_good", "good", "grammatical", "correct"
_BAD = "sentence_bad", "bad", "ungrammatical", "incorrect", "wrong"
_GROUP = "uid", "set"


class MinimalPair(NamedTuple):
    """Two sentences, of which a model should prefer the first."""

    good: str
    bad: str
    group: str = ""  # the set that it belongs to
    line: int | None = None


def read_pairs(source: PathLike) -> list[MinimalPair]:
    """The pairs of one file. Those that name no set take the file's name."""
    name, lines = source_name(source), list(iter_lines(source))
    stem = re.sub(r"(\.(jsonl?|csv|tsv|txt))?(\.(gz|bz2|xz))?$", "", Path(name).name, flags=re.I)
    read = _json_records if lines[0].text.lstrip().startswith("{") else _table_records
    pairs = []
    for number, record in read(lines, name):
        fields = {key.strip().lower(): value for key, value in record.items()}
        good, bad, group = (
            next((fields[key] for key in keys if key in fields), None)
            for keys in (_GOOD, _BAD, _GROUP)
        )
        if not (isinstance(good, str) and isinstance(bad, str) and good.strip() and bad.strip()):
            raise InputError(f"{name}, line {number}: a pair needs sentence_good and sentence_bad")
        pairs.append(MinimalPair(good, bad, stem if group in (None, "") else str(group), number))
    if not pairs:
        raise InputError(f"{name} has a header, but no pair")
    return pairs


_Records = Iterator[tuple[int, dict[str, object]]]


def _json_records(lines: Sequence[Line], name: str) -> _Records:
    for number, text in lines:
        try:
            record = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{name}, line {number}: not valid JSON: {error}") from error
        yield number, record if isinstance(record, dict) else {}


def _table_records(lines: Sequence[Line], name: str) -> _Records:
    delimiter = _delimiter(lines)
    first = [cell.strip().lower() for cell in _cells(lines[0].text, delimiter)]
    has_header = any(key in first for key in _GOOD) and any(key in first for key in _BAD)
    header = first if has_header else ["good", "bad"]
    for number, text in lines[has_header:]:
        cells = _cells(text, delimiter)
        if len(cells) != len(header):
            raise InputError(
                f"{name}, line {number}: expected {len(header)} columns and found {len(cells)}; "
                "put a tab between the good sentence and the bad one"
            )
        yield number, dict(zip(header, cells, strict=True))


def _delimiter(lines: Sequence[Line]) -> str:
    """A tab, or else whichever of semicolon and comma cuts most lines as it does the first."""
    if "\t" in lines[0].text:
        return "\t"

    def regular_lines(delimiter: str) -> int:
        widths = [len(_cells(line.text, delimiter)) for line in lines[:100]]
        return widths.count(widths[0]) if widths[0] > 1 else 0

    return max(";,", key=regular_lines)


def _cells(text: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([text], delimiter=delimiter, strict=True, skipinitialspace=True))
    except csv.Error:  # quotation marks that belong to the sentence
        return text.split(delimiter)
    return cells
