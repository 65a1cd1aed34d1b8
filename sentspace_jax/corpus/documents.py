"""Gathering a file's records into documents."""

import datetime
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sentspace_jax.corpus.settings import parse_date
from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.reading import limits
from sentspace_jax.text.reading.chats import ANSWERS
from sentspace_jax.text.reading.columns import Column, Record
from sentspace_jax.text.reading.corpora import TOO_LARGE
from sentspace_jax.text.reading.formats import read_records
from sentspace_jax.text.reading.source import TextFile
from sentspace_jax.text.reading.texts import answers_alone


class Document(NamedTuple):
    """Paragraphs that stay together in one part of a corpus.

    Attributes:
        line: The line where the document begins, or where its fault is.
        paragraphs: Its paragraphs, with single spaces between words. No sentence spans two.
        date: Its date, if the file gives one.
        fault: Why it cannot be used, if it cannot.
    """

    line: int
    paragraphs: list[str]
    date: datetime.date | None = None
    fault: str | None = None


def read_documents(source: PathLike, date_column: str = "date") -> Iterator[Document]:
    """Yields the documents of a file one by one. A malformed document is yielded with its fault.

    Args:
        source: The path of a file in any format, or a `TextFile` that also says how to read it.
        date_column: The column of a table that holds each document's date, if it has one.
    """
    file = TextFile.of(source)
    columns = ANSWERS.chosen(file.column), Column((date_column,), required=False)
    records = answers_alone(file, read_records(file, columns, held=False, blocks=True))
    is_empty = True
    for _, group in itertools.groupby(records, _document_key):
        document = _gather(group)
        if document.paragraphs or document.fault:
            is_empty = False
            yield document
    if is_empty:
        raise InputError(f"{file} holds no document: it is empty, or needs another --format")


def _document_key(record: Record) -> object:
    """Returns a key that the records of one document share. A lone record gets a unique key."""
    return record.document or object()


def _gather(records: Iterable[Record]) -> Document:
    """Joins records into one document, which takes the line and the date of the first record."""
    first = None
    paragraphs = []
    size = 0
    for record in records:
        if record.fault:
            return Document(record.line, [], fault=record.fault)
        text = "" if record.cells[0] is None else record.cells[0]
        if not isinstance(text, str):
            fault = f"the text must be a string, not a {type(text).__name__}"
            return Document(record.line, [], fault=fault)
        size += len(text)
        if size > limits.MAX_DOCUMENT_CHARACTERS:
            return Document(record.line, [], fault=TOO_LARGE)
        first = first or record
        paragraphs += [" ".join(line.split()) for line in text.split("\n") if line.strip()]
    assert first is not None  # a group is never empty
    return Document(first.line, paragraphs, _date_of(first))


def _date_of(record: Record) -> datetime.date | None:
    """Returns the date in a table's second cell, or else the one that the record's format gave."""
    stated = record.cells[1] if len(record.cells) > 1 else record.date
    return parse_date(str(stated or ""))
