"""Records from JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence

from sentspace_jax.text.reading.columns import Column, Record, list_names
from sentspace_jax.text.reading.lines import RawLine
from sentspace_jax.text.reading.source import TextFile

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


def json_records(
    file: TextFile, lines: Iterable[RawLine], columns: Sequence[Column]
) -> Iterator[Record]:
    """One for each line that is not blank. A bare string stands for the first column."""
    for number, text, fault in lines:
        if fault:
            yield Record(number, (), fault)
        elif text.strip():
            yield _record(file, number, text, columns)


def first_object(lines: Iterable[RawLine]) -> dict[str, object] | None:
    """What the first line that is not blank holds, if that is a JSON object."""
    try:
        content = json.loads(next((line.text for line in lines if line.text.strip()), ""))
    except (ValueError, RecursionError):
        return None
    return content if isinstance(content, dict) else None


def _record(file: TextFile, number: int, text: str, columns: Sequence[Column]) -> Record:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        fault = f"not valid JSON ({getattr(error, 'msg', error)}); JSON Lines has an object a line"
        return Record(number, (), fault)
    if isinstance(content, str):
        content = {columns[0].names[0]: content}
    if not isinstance(content, dict):
        return Record(number, (), "not a JSON object; JSON Lines has an object a line")
    keys, values, cells = list(content), list(content.values()), []
    for column in columns:
        place = column.place(keys, f"{file}, line {number}")
        if place is None and column.required:
            advice = f"; name the key with {column.flag}" * bool(column.flag)
            fault = f"no key {column.names[0]!r} among {list_names(keys) or 'none'}{advice}"
            return Record(number, (), fault)
        cells.append(None if place is None else values[place])
    if any(isinstance(cell, str) and _NOT_TEXT.search(cell) for cell in cells):
        return Record(number, (), "the text holds a NUL or an unpaired surrogate")
    return Record(number, cells)
