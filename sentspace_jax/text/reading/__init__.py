"""The one reader of users' files: bytes to lines, lines to records, records to sentences."""

from sentspace_jax.text.reading.lines import Line, digest_files, iter_lines
from sentspace_jax.text.reading.records import iter_records, iter_sentences, read_sentences
from sentspace_jax.text.reading.source import TextFile

__all__ = [
    "Line",
    "TextFile",
    "digest_files",
    "iter_lines",
    "iter_records",
    "iter_sentences",
    "read_sentences",
]
