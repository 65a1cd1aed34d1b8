"""Records from Parquet files."""

from collections.abc import Iterator
from typing import Any

from sentspace_jax.errors import needs_extra
from sentspace_jax.text.reading.columns import Column, Columns, Record
from sentspace_jax.text.reading.content import Content
from sentspace_jax.text.reading.nested import item_records

_BATCH_BYTES = 1 << 27
_MOST_ROWS_IN_BATCH = 32


def parquet_records(content: Content, columns: Columns) -> Iterator[Record]:
    """Yields a record for each row, numbered from 1. Only the wanted columns are unpacked."""
    with needs_extra("parquet", f"reading {content.file}"):
        import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(content.stream)
    names = tuple(table.schema_arrow.names)
    columns = _name_columns(columns, names)
    chunk_sizes = _chunk_sizes(table.metadata)
    content.check_size(sum(chunk_sizes), table.metadata.num_rows)

    # A value that fills its whole chunk can stand in every row, so a batch may unpack to as many
    # such chunks as it has rows.
    allowed_bytes = max(_BATCH_BYTES, _MOST_ROWS_IN_BATCH * content.packed_size)
    batch_rows = min(_MOST_ROWS_IN_BATCH, allowed_bytes // max([1, *chunk_sizes]) + 1)

    size = 0
    number = 0
    wanted = _stored_names(columns, names)
    for batch in table.iter_batches(batch_rows, columns=wanted, use_threads=False):
        size += batch.nbytes
        content.check_size(size)
        for item in batch.to_pylist():
            number += 1
            yield from item_records(content, number, item, columns)


def _name_columns(columns: Columns, names: tuple[str, ...]) -> list[Column]:
    """Gives its name to each column that was chosen by its number, or is the file's only one."""
    named = []
    for column in columns:
        position = column.position(len(names))
        named.append(column if position is None else column.chosen(names[position]))
    if len(names) == 1 and not named[0].given:
        named[0] = named[0].chosen(names[0])
    return named


def _stored_names(columns: Columns, names: tuple[str, ...]) -> list[str]:
    """Returns the file's columns that are wanted, or with which a wanted path begins.

    Without the first of `columns` it returns all, so that the refusal can list them.
    """
    found = []
    for column in columns:
        outermost = column.chosen(column.names[0].split(".")[0])
        found.append({*column.matches(names), *outermost.matches(names)})
    if not found[0]:
        return list(names)
    return [names[index] for index in sorted(set().union(*found))]


def _chunk_sizes(metadata: Any) -> list[int]:
    """Returns the unpacked size of each column in each group of rows, as the file states it."""
    sizes = []
    for group_index in range(metadata.num_row_groups):
        group = metadata.row_group(group_index)
        for column_index in range(group.num_columns):
            chunk = group.column(column_index)
            # A run of equal values is stored in a few bytes, so each counts as at least one.
            sizes.append(max(chunk.total_uncompressed_size, chunk.num_values))
    return sizes
