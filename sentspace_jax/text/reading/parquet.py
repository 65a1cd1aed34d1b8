"""Records from Parquet files."""

from collections.abc import Iterator
from typing import Any

from sentspace_jax.errors import needs_extra
from sentspace_jax.text.reading.arrow import batch_records, choose_columns
from sentspace_jax.text.reading.columns import Columns, Record
from sentspace_jax.text.reading.content import Content

_BATCH_BYTES = 1 << 27
_MOST_ROWS_IN_BATCH = 32


def parquet_records(content: Content, columns: Columns) -> Iterator[Record]:
    """Yields a record for each row, numbered from 1. Only the wanted columns are unpacked."""
    with needs_extra("parquet", f"reading {content.file}"):
        import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(content.stream)
    columns, wanted = choose_columns(columns, tuple(table.schema_arrow.names))
    chunk_sizes = _chunk_sizes(table.metadata)
    content.check_size(sum(chunk_sizes), table.metadata.num_rows)

    # A value that fills its whole chunk can stand in every row, so a batch may unpack to as many
    # such chunks as it has rows.
    allowed_bytes = max(_BATCH_BYTES, _MOST_ROWS_IN_BATCH * content.packed_size)
    batch_rows = min(_MOST_ROWS_IN_BATCH, allowed_bytes // max([1, *chunk_sizes]) + 1)

    batches = table.iter_batches(batch_rows, columns=wanted, use_threads=False)
    yield from batch_records(content, batches, columns)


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
