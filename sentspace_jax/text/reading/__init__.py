"""The one reader of users' files: bytes to lines, lines to records, records to texts."""

from sentspace_jax.text.reading.source import TextFile
from sentspace_jax.text.reading.texts import Line, iter_sentences, read_sentences

__all__ = ["Line", "TextFile", "iter_sentences", "read_sentences"]
