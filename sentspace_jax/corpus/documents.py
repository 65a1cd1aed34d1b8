"""Streams documents out of text, tables, Gigaword's SGML and IWSLT's XML."""

import datetime
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from html.parser import HTMLParser
from typing import NamedTuple

from sentspace_jax.corpus.settings import FORMATS, parse_date
from sentspace_jax.errors import InputError, check_choice
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.reading.columns import Column, Record
from sentspace_jax.text.reading.lines import RawLine, iter_raw_lines, look_ahead
from sentspace_jax.text.reading.records import choose_format, read_records
from sentspace_jax.text.reading.source import TextFile

MAX_DOCUMENT_CHARACTERS = 10_000_000
_TOO_LARGE = f"a document has over {MAX_DOCUMENT_CHARACTERS:,} characters"


class Document(NamedTuple):
    """Paragraphs that stay together in one part of the corpus. No sentence spans two."""

    line: int
    paragraphs: list[str]
    date: datetime.date | None = None
    fault: str | None = None  # why it cannot be used; `line` is then where the fault is


def read_documents(source: PathLike, date_column: str = "date") -> Iterator[Document]:
    """Yields a file's documents, malformed ones included."""
    file = TextFile.of(source)
    check_choice("format", file.format, FORMATS)
    head, lines = look_ahead(iter_raw_lines(file))
    kind = _detect(file, head)
    if kind in ("gigaword", "iwslt"):
        documents = _from_markup(lines, kind)
    elif kind == "blocks":
        runs = itertools.groupby(lines, lambda line: not line.text.strip())
        documents = (_from_block(block) for blank, block in runs if not blank)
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


def markup_format(head: Sequence[RawLine]) -> str | None:
    """Which of the two corpora a file that begins so belongs to."""
    text = "\n".join(line.text for line in head).strip()
    if text.startswith("<DOC"):
        return "gigaword"
    is_xml = re.match(r"<(\?xml|mteval|srcset|refset|tstset|doc )", text)
    return "iwslt" if is_xml and "<seg" in text else None


def _tidy(paragraph: str) -> str:
    """With one space between words."""
    return " ".join(paragraph.split())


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
            return Document(first.number, [], fault=_TOO_LARGE + advice)
    return Document(first.number, [_tidy(" ".join(texts))])


def _from_lines(lines: Iterable[RawLine]) -> Iterator[Document]:
    for number, text, fault in lines:
        if fault:
            yield Document(number, [], fault=fault)
        elif text.strip():
            yield Document(number, [_tidy(text)])


def _from_record(record: Record) -> Document:
    if record.fault:
        return Document(record.line, [], fault=record.fault)
    text, date = record.cells
    if not isinstance(text, str):
        return Document(record.line, [], fault=f"the text must be a string, not {text!r:.40}")
    paragraphs = [_tidy(part) for part in text.split("\n") if part.strip()]
    return Document(record.line, paragraphs, parse_date(str(date)))


class _Markup(HTMLParser):
    """Collects each <doc>'s paragraphs. Both corpora hold bare ampersands, so XML parsers fail."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self._gigaword = kind == "gigaword"
        self._paragraph_tag = "p" if self._gigaword else "seg"
        self.finished: list[Document] = []
        self._document: Document | None = None
        self._wanted = True
        self._pieces: list[str] | None = None  # of the open paragraph
        self._size = 0

    def fail(self, fault: str, line: int | None = None) -> None:
        """Spoils the open document with its first fault, or reports one between documents."""
        spoiled = Document(line or self.getpos()[0], [], fault=fault)
        if self._document is None:
            self.finished.append(spoiled)
        elif not self._document.fault:
            self._document = spoiled

    def finish(self, fault: str | None = None) -> None:
        """Ends the open document, if there is one."""
        if self._document is None:
            return
        if fault:
            self.fail(fault, self._document.line)
        if self._wanted or self._document.fault:
            self.finished.append(self._document)
        self._document, self._pieces, self._size = None, None, 0

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "doc":
            self.finish("this document is not closed before the next begins")
            self._wanted, date = _story_and_date(dict(attrs)) if self._gigaword else (True, None)
            self._document = Document(self.getpos()[0], [], date)
        elif tag == self._paragraph_tag:
            if self._document is None:
                self.fail(f"<{tag}> stands outside any document")
                return
            if self._pieces is not None:
                self.fail(f"<{tag}> opens inside another")
            self._pieces = []

    def handle_endtag(self, tag: str) -> None:
        if tag == "doc":
            if self._pieces is not None:
                self.fail(f"the document ends inside a <{self._paragraph_tag}>")
            self.finish()
        elif tag == self._paragraph_tag and self._document:
            if self._pieces is None:
                self.fail(f"</{tag}> closes nothing")
            elif paragraph := _tidy("".join(self._pieces)):
                self._document.paragraphs.append(paragraph)
            self._pieces = None

    def handle_data(self, data: str) -> None:
        if self._pieces is not None:
            self._size += len(data)
            if self._size > MAX_DOCUMENT_CHARACTERS:
                self.fail(_TOO_LARGE)
            else:
                self._pieces.append(data)


def _story_and_date(attributes: dict[str, str | None]) -> tuple[bool, datetime.date | None]:
    # Gigaword's other types are lists, scores and notes. An id is like AFP_ENG_20101105.0042.
    day = re.search(r"(\d{8})\.\d+$", attributes.get("id") or "")
    return attributes.get("type", "story") == "story", parse_date(day[1]) if day else None


def _from_markup(lines: Iterable[RawLine], kind: str) -> Iterator[Document]:
    """The documents of a "gigaword" or an "iwslt" file."""
    parser = _Markup(kind)
    for line in lines:
        if fault := line.fault:
            parser.fail(fault, line.number)
        try:
            parser.feed("\n" if fault else line.text + "\n")
        except AssertionError:  # how the standard library refuses an unknown <![...]> section
            parser.fail("unreadable markup", line.number)
            parser.rawdata = "\n"
        if len(parser.rawdata) > MAX_DOCUMENT_CHARACTERS:
            parser.fail("a tag or comment is never closed")
            parser.rawdata = ""
        yield from parser.finished
        parser.finished.clear()
    parser.finish("the file ends before this document does")
    yield from parser.finished
