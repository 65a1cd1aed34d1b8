"""Streams documents out of a file in any format."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from sentspace_jax.corpus.document import (
    MAX_DOCUMENT_CHARACTERS,
    TOO_LARGE,
    Document,
    tidy,
)
from sentspace_jax.corpus.markup import from_markup, markup_format
from sentspace_jax.corpus.settings import FORMATS, parse_date
from sentspace_jax.errors import InputError, check_choice
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.reading.columns import Column, Record
from sentspace_jax.text.reading.lines import RawLine, iter_raw_lines, look_ahead
from sentspace_jax.text.reading.records import choose_format, read_records
from sentspace_jax.text.reading.source import TextFile


def read_documents(source: PathLike, date_column: str = "date") -> Iterator[Document]:
    """Yields a file's documents, malformed ones included."""
    file = TextFile.of(source)
    check_choice("format", file.format, FORMATS)
    head, lines = look_ahead(iter_raw_lines(file))
    kind = _detect(file, head)
    if kind in ("gigaword", "iwslt"):
        documents = from_markup(lines, kind)
    elif kind == "blocks":
        documents = _from_blocks(lines)
    elif kind == "text":
        documents = _from_lines(lines)
    else:
        columns = Column.of_sentences(file), Column((date_column,), required=False)
        documents = map(_from_record, read_records(file, kind, lines, columns))
    first = next(documents, None)
    if first is None:
        raise InputError(f"{file} holds no document (read as {kind})")
    yield first
    yield from documents


def _detect(file: TextFile, head: Sequence[RawLine]) -> str:
    if file.format != "auto":
        return choose_format(file, head)
    text = "\n".join(line.text for line in head).strip()
    # Also after a stray first line or in an array: an error beats training on JSON's syntax.
    json_like = re.match(r'(.*\n)?\s*(\[\s*)?\{\s*"', text)
    kind = markup_format(head) or ("jsonl" if json_like else choose_format(file, head))
    return "blocks" if kind == "text" and re.search(r"\n[^\S\n]*\n", text) else kind


def _from_blocks(lines: Iterable[RawLine]) -> Iterator[Document]:
    for blank, block in itertools.groupby(lines, lambda line: not line.text.strip()):
        if not blank:
            yield _from_block(block)


def _from_block(block: Iterator[RawLine]) -> Document:
    first = next(block)
    texts, size = [], 0
    for line in itertools.chain([first], block):
        if line.fault:
            return Document(line.number, [], fault=line.fault)
        texts.append(line.text)
        size += len(line.text)
        if size > MAX_DOCUMENT_CHARACTERS:
            advice = "; if each line is one, give --format text"
            return Document(first.number, [], fault=TOO_LARGE + advice)
    return Document(first.number, [tidy(" ".join(texts))])


def _from_lines(lines: Iterable[RawLine]) -> Iterator[Document]:
    for number, text, fault in lines:
        if fault:
            yield Document(number, [], fault=fault)
        elif text.strip():
            yield Document(number, [tidy(text)])


def _from_record(record: Record) -> Document:
    if record.fault:
        return Document(record.line, [], fault=record.fault)
    text, date = record.cells
    if not isinstance(text, str):
        return Document(record.line, [], fault=f"the text must be a string, not {text!r:.40}")
    paragraphs = [tidy(part) for part in text.split("\n") if part.strip()]
    return Document(record.line, paragraphs, parse_date(str(date)))
