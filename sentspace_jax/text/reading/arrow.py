"""Records from Arrow files, and from the batches of rows in which Parquet is read too."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from sentspace_jax.errors import needs_extra
from sentspace_jax.text.reading.columns import Column, Columns, Record
from sentspace_jax.text.reading.content import ARROW_FILE_START, Content
from sentspace_jax.text.reading.nested import item_records

_ROWS_CONVERTED_AT_ONCE = 32


def arrow_records(content: Content, columns: Columns) -> Iterator[Record]:
    """Yields a record for each row, numbered from 1, in Arrow's stream format or file format."""
    with needs_extra("parquet", f"reading {content.file}"):
        import pyarrow.ipc

    content.stream.seek(0)
    if content.start.startswith(ARROW_FILE_START):
        reader = pyarrow.ipc.open_file(content.stream)
        batches: Iterable[Any] = map(reader.get_batch, range(reader.num_record_batches))
    else:
        batches = reader = pyarrow.ipc.open_stream(content.stream)
    columns, wanted = choose_columns(columns, tuple(reader.schema.names))
    yield from batch_records(content, (batch.select(wanted) for batch in batches), columns)


def choose_columns(columns: Columns, names: tuple[str, ...]) -> tuple[list[Column], list[str]]:
    """Finds the wanted columns among the `names` of a file's own.

    Returns:
        The wanted columns, with a name for each that was chosen by its number or is the file's only
        one; and the names of the file's columns that hold them. If the first wanted column is
        missing, those are all names, so that the refusal can list them.
    """
    named = [column.named_in(names) for column in columns]
    if len(names) == 1 and not named[0].given:
        named[0] = named[0].chosen(names[0])

    found = []
    for column in named:
        outermost = column.chosen(column.names[0].split(".")[0])
        found.append({*column.matches(names), *outermost.matches(names)})
    if named[0].among(names).is_fallback:
        keys = tuple(key for keys in named[0].fallbacks for key in keys)
        found[0] = set(Column(keys, ranked=False).matches(names))
    if not found[0]:
        return named, list(names)
    return named, [names[index] for index in sorted(set().union(*found))]


def batch_records(content: Content, batches: Iterable[Any], columns: Columns) -> Iterator[Record]:
    """Yields a record for each row of pyarrow's record batches, numbered from 1."""
    size = 0
    number = 0
    for batch in batches:
        batch.validate(full=True)  # pyarrow would follow the offsets of a damaged file
        size += batch.nbytes
        content.check_size(size, number + batch.num_rows)
        with_json = [field for field in batch.schema if "arrow.json" in str(field.type)]
        for start in range(0, batch.num_rows, _ROWS_CONVERTED_AT_ONCE):
            for item in batch.slice(start, _ROWS_CONVERTED_AT_ONCE).to_pylist():
                number += 1
                for field in with_json:
                    item[field.name] = _parse_json_values(item[field.name], field.type)
                yield from item_records(content, number, item, columns)


def _parse_json_values(value: Any, kind: Any) -> Any:
    """Parses the parts of a value that have Arrow's type for JSON.

    `datasets` gives that type to messages whose keys differ from one another.
    """
    if value is None:
        return None
    if getattr(kind, "extension_name", None) == "arrow.json":
        return json.loads(value)
    if isinstance(value, dict):
        return {key: _parse_json_values(item, kind[key].type) for key, item in value.items()}
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [_parse_json_values(item, kind.value_type) for item in value]
    return value
