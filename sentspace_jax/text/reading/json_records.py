"""Records from JSON and JSON Lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

from sentspace_jax.runtime import limits
from sentspace_jax.text.reading.columns import Columns, Record, list_names, required
from sentspace_jax.text.reading.content import BYTE_ORDER_MARK, Content
from sentspace_jax.text.reading.nested import EVERY_ITEM, item_records, list_items, values_by_path

_ARRAY_OR_INDENTED_OBJECT = re.compile(r"\s*+(\[|\{[ \t]*\n)")
_SPEAKER_KEYS = {"role", "from"}  # one of which each turn of a conversation has


def parse_json(text: str) -> tuple[Any, str | None]:
    """Returns the value of a JSON text and None, or else None and why it has no value."""
    try:
        return json.loads(text), None
    except RecursionError:
        cause = "nested too deeply"
    except ValueError as error:
        cause = str(error).replace("line 1 ", "")  # a line of JSON Lines is not the file's first
    return None, f"not valid JSON ({cause}); mend it, or give --format text for whole lines"


def json_records(content: Content, columns: Columns, name: str) -> Iterator[Record]:
    """Yields a record for each line of JSON Lines, or for each item of one JSON value.

    Args:
        content: The open file.
        columns: The keys to read.
        name: "json" or "jsonl". People give either name to either layout, so it decides only
            whether a file with a single line is one record, or may hold the records in it.
    """
    if _is_one_value(content, name):
        for number, item in enumerate(_read_items(content, columns), 1):
            yield from item_records(content, number, item, columns)
        return
    for number, text, fault in content.lines():
        if not text.strip():
            continue
        item = None
        if not fault:
            item, fault = parse_json(text)
        if fault:
            yield Record(number, (), fault)
        else:
            yield from item_records(content, number, item, columns)


def _is_one_value(content: Content, name: str) -> bool:
    if _ARRAY_OR_INDENTED_OBJECT.match(content.head):
        return True
    first_line, _, rest = content.head.strip().partition("\n")
    if name == "jsonl" or not first_line:
        return False
    if not rest:
        return True
    # A first line such as `{"data": [` opens a value that the later lines go on with.
    return first_line.rstrip().endswith(("[", "{", ","))


def _read_items(content: Content, columns: Columns) -> list[Any]:
    """Parses the whole file, and returns the items that are its rows."""
    text = content.text().read(limits.MAX_JSON_CHARACTERS + 1).removeprefix(BYTE_ORDER_MARK)
    # Each part becomes a Python object, which takes many times the memory of its characters.
    part_count = sum(text.count(mark) for mark in "[{,")
    if len(text) > limits.MAX_JSON_CHARACTERS or part_count > limits.MAX_HELD_ROWS:
        bound = f"{limits.MAX_JSON_CHARACTERS:,} characters or {limits.MAX_HELD_ROWS:,} parts"
        raise content.error(f"is one JSON value of over {bound}: save it as JSON Lines")
    value, fault = parse_json(text)
    if fault:
        raise content.error(f"is {fault}")
    if isinstance(value, dict):
        return _unwrap(content, value, columns)
    return value if isinstance(value, list) else [value]


def _unwrap(content: Content, wrapper: dict[str, Any], columns: Columns) -> list[Any]:
    """Returns the rows of a file that is one object: those nested in it, or else itself alone."""
    _check_reads_every_row(content, wrapper, columns)
    keys = [
        key
        for key, value in wrapper.items()
        if isinstance(value, list) and any(_has_columns(item, columns) for item in value)
    ]
    is_row_itself = _has_columns(wrapper, columns)
    if not keys or (is_row_itself and columns[0].given):
        return [wrapper]
    if len(keys) == 1 and not is_row_itself:
        return wrapper[keys[0]]
    path = f"{keys[0]}.{EVERY_ITEM}.{columns[0].names[0]}"
    raise content.error(
        f"has texts in several places, with rows nested under {list_names(keys)}: "
        f"choose with {columns[0].flag or '--column'}, as in {path!r}"
    )


def _has_columns(item: Any, columns: Columns) -> bool:
    if not isinstance(item, dict):
        return False
    keys = tuple(values_by_path(item, columns))
    return all(column.matches(keys) for column in required(columns))


def _check_reads_every_row(content: Content, wrapper: dict[str, Any], columns: Columns) -> None:
    """Refuses a path such as "data.0.text", which would read one of the file's rows alone."""
    column = columns[0]
    parts = column.names[0].split(".")
    index = next((index for index, part in enumerate(parts) if part.isdecimal()), 0)
    if index == 0:
        return
    outer, inner = parts[:index], parts[index + 1 :]
    if not inner and len(required(columns)) > 1:
        return  # the items of a list, as in "pair.0" and "pair.1", are the columns
    values = values_by_path(wrapper, columns)
    key = ".".join(outer)
    place = column.chosen(key).find(tuple(values), content.file)
    rows = [] if place is None else list(list_items(list(values.values())[place]).values())
    is_conversation = any(isinstance(row, dict) and row.keys() & _SPEAKER_KEYS for row in rows)
    if len(rows) > 1 and not is_conversation:
        path = ".".join([*outer, EVERY_ITEM, *inner])
        raise content.error(
            f"has {len(rows):,} rows nested under {key!r}, and {column.names[0]!r} is only one "
            f"of them: give {column.flag or '--column'} {path!r}"
        )
