"""Finding the wanted columns in a nested value, such as a JSON object or a row of Parquet.

A column may be a path, whose parts are keys and indices from 0: "translation.en" or
"messages.0.content". The part `*` stands for every item of a list, and gives a record for each.
"""

from collections.abc import Iterator
from typing import Any

from sentspace_jax.text.messages import holds_turns, is_turn
from sentspace_jax.text.reading.columns import (
    Column,
    Columns,
    Record,
    Unreadable,
    list_flags,
    list_names,
)
from sentspace_jax.text.reading.content import Content, find_fault

EVERY_ITEM = "*"

_LONGEST_KEY = 100  # every path below a key repeats it, so a huge key would fill the memory
_DEPTH_SUGGESTED = 4
_MISSING = object()  # unlike None, which JSON can hold


def item_records(content: Content, number: int, item: Any, columns: Columns) -> Iterator[Record]:
    """Yields the record of one item, or several records if the first column's path has a `*`.

    Args:
        content: The open file.
        number: The item's line, or its number in an array.
        item: An object, or a bare string, which stands for the first column.
        columns: The keys to read.
    """
    if isinstance(item, str):
        item = {columns[0].names[0]: item}
    if not isinstance(item, dict):
        yield Record(number, (), "not a JSON object or a string; give each text a key")
    elif EVERY_ITEM in columns[0].names[0].split("."):
        for row in _spread(item, [column.names[0].split(".") for column in columns]):
            yield _pick(content, number, row, columns)
    else:
        yield _pick(content, number, item, columns)


def values_by_path(item: Any, columns: Columns) -> dict[str, Any]:
    """Returns the values in `item` by their paths, as deep as the columns' paths reach."""
    return _flatten(item, max(column.names[0].count(".") for column in columns))


def values_at(item: Any, path: list[str]) -> list[Any]:
    """Returns the values that a path leads to, which are several if it has a `*`."""
    if item is _MISSING or not path:
        return [] if item is _MISSING else [item]
    if path[0] != EVERY_ITEM:
        return values_at(_child(item, path[0]), path[1:])
    children = item if isinstance(item, dict) else list_items(item)
    return [value for child in children.values() for value in values_at(child, path[1:])]


def strings_by_path(
    value: Any, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yields each string near the top of `value` with its path, which has a `*` for each list."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list) and len(path) <= _DEPTH_SUGGESTED:
        items = list_items(value)
        for key, inner in (value if isinstance(value, dict) else items).items():
            yield from strings_by_path(inner, (*path, EVERY_ITEM if items else str(key)))


def list_items(value: Any) -> dict[str, Any]:
    """Returns the items of a list by their indices, and nothing for any other value.

    An object whose keys are all numbers is a list too: pandas writes a column so.
    """
    if isinstance(value, list):
        return {str(index): item for index, item in enumerate(value)}
    if isinstance(value, dict) and all(str(key).isdecimal() for key in value):
        return value
    return {}


def _pick(content: Content, number: int, item: dict[str, Any], columns: Columns) -> Record:
    """Returns the record that holds each column's value in `item`."""
    by_path = values_by_path(item, columns)
    paths, values = tuple(by_path), list(by_path.values())
    columns = [columns[0].among(paths), *columns[1:]]
    cells = []
    for column in columns:
        index = column.find(paths, f"{content.file}, line {number}")
        value = None if index is None else values[index]
        if column.required and (index is None or (isinstance(value, dict) and not is_turn(value))):
            return Record(number, (), _describe_missing(column, item, columns))
        fault = find_fault(value) if isinstance(value, str) else None
        if column == columns[0] and _is_list_of_strings(value):
            path = f"{paths[index or 0]}.{EVERY_ITEM}"
            flag = column.flag or "--column"
            fault = f"the text must be a string; give {flag} {path!r} if each item is a text"
        if fault and not column.is_spare:
            return Record(number, (), fault)
        value = Unreadable(fault) if fault else column.repetition_in(paths) or value
        cells.append("" if value is None and column.required else value)
    return Record(number, cells, columns=columns)


def _is_list_of_strings(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, str) for item in value)


def _describe_missing(column: Column, item: dict[str, Any], columns: Columns) -> str:
    # With a `*` for each list, following one of these paths loses no item.
    # A list of messages is read as a whole.
    chats = {key: "" for key, value in item.items() if holds_turns(value)}
    paths = dict.fromkeys(".".join(path) for path, _ in strings_by_path(item | chats)) or item
    return f"no key {column.names[0]!r:.40} among {list_names(paths)}; give {list_flags(columns)}"


def _flatten(item: Any, depth: int) -> dict[str, Any]:
    """Returns the values in `item` by their keys, and by paths with up to `depth` more parts."""
    found = {}
    for key, value in item.items() if isinstance(item, dict) else enumerate(item):
        found[str(key)] = value
        if depth and isinstance(value, dict | list) and len(str(key)) < _LONGEST_KEY:
            for path, inner in _flatten(value, depth - 1).items():
                found[f"{key}.{path}"] = inner
    return found


def _spread(item: dict[str, Any], paths: list[list[str]]) -> Iterator[dict[str, Any]]:
    """Yields a flat row for each item that the `*`s of the first path stand for.

    The other paths take the same items at their own `*`s, so "text.*" pairs with "prompt.*". If a
    path leads nowhere, its row lacks it. If the first does, `item` is yielded, to be refused.
    """
    for indices in _choices(item, paths[0]):
        row = {}
        for path in paths:
            chosen = iter(indices)
            value: Any = item
            for part in path:
                value = _child(value, next(chosen, part) if part == EVERY_ITEM else part)
            if value is not _MISSING:
                row[".".join(path)] = value
        yield row if ".".join(paths[0]) in row else item


def _choices(value: Any, path: list[str]) -> Iterator[tuple[str, ...]]:
    """Yields each choice of indices for the `*`s in `path`."""
    if not path or value is _MISSING:
        yield ()
    elif path[0] != EVERY_ITEM:
        yield from _choices(_child(value, path[0]), path[1:])
    elif isinstance(value, dict | list):
        items = value if isinstance(value, dict) else list_items(value)
        for index, item in items.items():
            yield from ((index, *rest) for rest in _choices(item, path[1:]))
    else:
        yield ()


def _child(value: Any, part: str) -> Any:
    """Returns the value under one key, in any letter case, or at one index."""
    if isinstance(value, list):
        return value[int(part)] if part.isdecimal() and int(part) < len(value) else _MISSING
    if not isinstance(value, dict):
        return _MISSING
    if part in value:
        return value[part]
    keys = tuple(value)
    matches = Column((part,)).matches(keys)
    return value[keys[matches[0]]] if len(matches) == 1 else _MISSING
