"""Gathers a file's records into documents."""

import datetime
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sentspace_jax.corpus.settings import parse_date
from sentspace_jax.errors import InputError
from sentspace_jax.runtime.limits import MAX_DOCUMENT_CHARACTERS
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.reading.columns import SENTENCES, Column, Record
from sentspace_jax.text.reading.corpora import TOO_LARGE
from sentspace_jax.text.reading.formats import read_records
from sentspace_jax.text.reading.source import TextFile


class Document(NamedTuple):
    """Paragraphs that stay together in one part of the corpus. No sentence spans two."""

    line: int
    paragraphs: list[str]
    date: datetime.date | None = None
    fault: str | None = None  # why it cannot be used; `line` is then where the fault is


def read_documents(source: PathLike, date_column: str = "date") -> Iterator[Document]:
    """Yields a file's documents, malformed ones included."""
    file, is_empty = TextFile.of(source), True
    columns = SENTENCES.chosen(file.column), Column((date_column,), required=False)
    records = read_records(file, columns, held=False, blocks=True)
    # A record that is part of no document equals none of its neighbours.
    for _, run in itertools.groupby(records, lambda record: record.document or object()):
        if (document := _gather(run)).paragraphs or document.fault:
            is_empty = False
            yield document
    if is_empty:
        raise InputError(f"{file} holds no document: it is empty, or needs another --format")


def _gather(records: Iterable[Record]) -> Document:
    document, size = Document(0, []), 0
    for line, cells, fault, _, date in records:
        text, *dates = cells or [None]
        if not (fault or isinstance(text, str | None)):
            fault = f"the text must be a string, not a {type(text).__name__}"
        elif (size := size + len(str(text))) > MAX_DOCUMENT_CHARACTERS:
            fault = TOO_LARGE
        if fault:
            return Document(line, [], fault=fault)
        if not document.line:
            document = Document(line, [], parse_date(str(dates[0]) if dates else date or ""))
        parts = (" ".join(part.split()) for part in str(text or "").split("\n"))
        document.paragraphs.extend(filter(None, parts))
    return document
