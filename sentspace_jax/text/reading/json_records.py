"""Records from JSON and JSON Lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

from sentspace_jax.errors import InputError
from sentspace_jax.text.messages import holds_turns, is_turn
from sentspace_jax.text.reading import limits
from sentspace_jax.text.reading.columns import Columns, Record, list_names, required
from sentspace_jax.text.reading.content import BYTE_ORDER_MARK, Content
from sentspace_jax.text.reading.nested import (
    EVERY_ITEM,
    item_records,
    strings_by_path,
    values_at,
    values_by_path,
)
from sentspace_jax.text.reading.rows import is_prose

_ARRAY_OR_INDENTED_OBJECT = re.compile(r"\s*+(\[|\{[ \t]*\n)")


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
        items = _read_items(content, columns)
        if len(items) == 1:
            _check_only_item(content, items[0], columns)
        for number, item in enumerate(items, 1):
            yield from item_records(content, number, item, columns)
        return
    has_one_line = content.is_all_in_head and "\n" not in content.head.strip()
    for number, text, fault in content.lines():
        if not text.strip():
            continue
        item = None
        if not fault:
            item, fault = parse_json(text)
        if fault:
            yield Record(number, (), fault)
            continue
        if has_one_line:
            _check_only_item(content, item, columns)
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
    _check_reads_every_key(content, wrapper, columns)
    keys = [
        key
        for key, value in wrapper.items()
        if isinstance(value, list) and any(_is_row(item, columns) for item in value)
    ]
    is_row_itself = _has_columns(wrapper, columns)
    if not keys or (is_row_itself and columns[0].given):
        return [wrapper]
    if len(keys) > 1 or is_row_itself:
        path = f"{keys[0]}.{EVERY_ITEM}.{columns[0].names[0]}"
        raise _several_places(content, keys, path, columns)
    others = {key: value for key, value in wrapper.items() if key != keys[0]}
    for parts, _ in strings_by_path(others):
        if EVERY_ITEM in parts and columns[0].matches(parts[-1:]):
            raise _several_places(content, [*keys, parts[0]], ".".join(parts), columns)
    return wrapper[keys[0]]


def _several_places(content: Content, keys: list[str], path: str, columns: Columns) -> InputError:
    return content.error(
        f"has texts in several places, with rows nested under {list_names(keys)}: "
        f"choose with {columns[0].flag or '--column'}, as in {path!r}"
    )


def _is_row(item: Any, columns: Columns) -> bool:
    """Tells whether an item has the wanted columns, or a fallback column for the first."""
    keys = tuple(map(str, item)) if isinstance(item, dict) else ()
    return _has_columns(item, [columns[0].among(keys), *columns[1:]])


def _has_columns(item: Any, columns: Columns) -> bool:
    if not isinstance(item, dict):
        return False
    keys = tuple(values_by_path(item, columns))
    return all(column.matches(keys) for column in required(columns))


def _check_only_item(content: Content, item: Any, columns: Columns) -> None:
    """Refuses a file whose only item would give one text, and has the real rows nested in it."""
    if not isinstance(item, dict):
        return
    if columns[0].given:
        _check_reads_every_index(content, item, columns)
    elif _has_columns(item, columns):
        for path, text in strings_by_path(item):
            is_read = any(column.matches(path[:1]) for column in columns)
            if len(path) < 2 or (is_read and not _holds_rows(item[path[0]], columns)):
                continue
            if columns[0].matches(path[-1:]) or (path[-1] == EVERY_ITEM and is_prose(text)):
                raise _several_places(content, [path[0]], ".".join(path), columns)


def _holds_rows(value: Any, columns: Columns) -> bool:
    """Tells whether a value is a list of objects that hold texts, and that are no messages."""
    is_list = isinstance(value, list) and not holds_turns(value)
    return is_list and any(_has_columns(item, columns) for item in value)


def _check_reads_every_index(content: Content, item: dict[str, Any], columns: Columns) -> None:
    """Refuses a path such as "data.0.text", which would read one of the file's rows alone."""
    parts = columns[0].names[0].split(".")
    for index, part in enumerate(parts):
        if part == EVERY_ITEM or len(parts) == 1:
            return
        if index == len(parts) - 1 and len(required(columns)) > 1:
            return  # the items of a list, as in "pair.0" and "pair.1", are the columns
        if part.isdecimal():
            rows = values_at(item, [*parts[:index], EVERY_ITEM])
            if not all(map(is_turn, rows)):
                _check_is_only_row(content, item, parts, index, columns)


def _check_reads_every_key(content: Content, wrapper: dict[str, Any], columns: Columns) -> None:
    """Refuses a path such as "a.text" in a file that also has "b.text", as if rows had names."""
    parts = columns[0].names[0].split(".")
    is_only_choice = not any(column.given for column in columns[1:])
    if is_only_choice and not any(part == EVERY_ITEM or part.isdecimal() for part in parts):
        for index in range(len(parts) - 1):
            _check_is_only_row(content, wrapper, parts, index, columns)


def _check_is_only_row(
    content: Content, item: dict[str, Any], parts: list[str], index: int, columns: Columns
) -> None:
    """Refuses a path that would lead to further values with a `*` as its part at `index`."""
    every = [*parts[:index], EVERY_ITEM, *parts[index + 1 :]]
    count = len(values_at(item, every))
    if count > 1:
        column = columns[0]
        where = f" nested under {'.'.join(parts[:index])!r}" if index else ""
        raise content.error(
            f"has {count:,} rows{where}, and {column.names[0]!r} is only one of them: "
            f"give {column.flag or '--column'} {'.'.join(every)!r}"
        )
