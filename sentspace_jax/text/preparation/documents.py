"""Streams documents out of plain text, JSON Lines, Gigaword's SGML and IWSLT's XML."""

import datetime
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from html.parser import HTMLParser
from typing import NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.files import PathLike
from sentspace_jax.text.preparation.settings import PreparationSettings, parse_date
from sentspace_jax.text.reading import Line, iter_raw_lines, line_fault, source_name

MAX_DOCUMENT_CHARACTERS = 10_000_000
_DETECTION_CHARACTERS = 1_000_000
_TOO_LARGE = f"a document has over {MAX_DOCUMENT_CHARACTERS:,} characters"


class Document(NamedTuple):
    """Paragraphs that stay together in one part of the corpus. No sentence spans two."""

    line: int
    paragraphs: list[str]
    date: datetime.date | None = None
    fault: str | None = None  # why it cannot be used; `line` is then where the fault is


def read_documents(source: PathLike, settings: PreparationSettings) -> Iterator[Document]:
    """Yields a file's documents, malformed ones included."""
    lines = iter_raw_lines(source)
    kind = settings.format
    if kind == "auto":
        head = _head(lines)
        kind, lines = _detect(head), itertools.chain(head, lines)
    if kind in ("gigaword", "iwslt"):
        documents = _from_markup(lines, _Gigaword() if kind == "gigaword" else _Iwslt())
    elif kind == "text":
        documents = _from_blocks(lines)
    else:
        documents = _from_lines(lines, settings if kind == "jsonl" else None)
    first = next(documents, None)
    if first is None:
        raise InputError(f"{source_name(source)} holds no document (read as {kind})")
    yield first
    yield from documents


def detect_format(source: PathLike) -> str:
    """What `format="auto"` takes a file for."""
    return _detect(_head(iter_raw_lines(source)))


def _head(lines: Iterator[Line]) -> list[Line]:
    head, size = [], 0
    for line in lines:
        head.append(line)
        size += len(line.text) + 1
        if size > _DETECTION_CHARACTERS:
            break
    return head


def _detect(head: list[Line]) -> str:
    text = "\n".join(line.text for line in head).strip()
    if text.startswith("<DOC"):
        return "gigaword"
    if re.match(r"<(\?xml|mteval|srcset|refset|tstset|doc )", text) and "<seg" in text:
        return "iwslt"
    # Also after a stray first line or in an array: an error beats training on JSON's syntax.
    if re.match(r'(.*\n)?\s*(\[\s*)?\{\s*"', text):
        return "jsonl"
    return "text" if re.search(r"\n[^\S\n]*\n", text) else "lines"


def _tidy(paragraph: str) -> str:
    return " ".join(paragraph.split())


def _from_blocks(lines: Iterable[Line]) -> Iterator[Document]:
    for blank, block in itertools.groupby(lines, lambda line: not line.text.strip()):
        if not blank:
            yield _from_block(block)


def _from_block(block: Iterator[Line]) -> Document:
    first = next(block)
    texts, size = [], 0
    for line in itertools.chain([first], block):
        if fault := line_fault(line.text):
            return Document(line.number, [], fault=fault)
        texts.append(line.text)
        size += len(line.text)
        if size > MAX_DOCUMENT_CHARACTERS:
            advice = "; if each line is one, give the format lines"
            return Document(first.number, [], fault=_TOO_LARGE + advice)
    return Document(first.number, [_tidy(" ".join(texts))])


def _from_lines(lines: Iterable[Line], fields: PreparationSettings | None) -> Iterator[Document]:
    for line in lines:
        if fault := line_fault(line.text):
            yield Document(line.number, [], fault=fault)
        elif line.text.strip():
            yield _from_json(line, fields) if fields else Document(line.number, [_tidy(line.text)])


def _from_json(line: Line, fields: PreparationSettings) -> Document:
    try:
        record = json.loads(line.text)
    except (ValueError, RecursionError) as error:
        return Document(line.number, [], fault=f"not valid JSON: {getattr(error, 'msg', error)}")
    text = record.get(fields.text_field) if isinstance(record, dict) else None
    if not isinstance(text, str):
        fault = f"no string under {fields.text_field!r}; name the key with text_field"
        return Document(line.number, [], fault=fault)
    if re.search("[\0\ud800-\udfff]", text):
        return Document(line.number, [], fault="the text holds a NUL or an unpaired surrogate")
    paragraphs = [_tidy(part) for part in text.split("\n") if part.strip()]
    return Document(line.number, paragraphs, parse_date(str(record.get(fields.date_field))))


class _Markup(HTMLParser):
    """Collects each <doc>'s paragraphs. Both corpora hold bare ampersands, so XML parsers fail."""

    paragraph_tag: str

    def __init__(self) -> None:
        super().__init__()
        self.finished: list[Document] = []
        self._document: Document | None = None
        self._wanted = True
        self._pieces: list[str] | None = None  # of the open paragraph
        self._size = 0

    def describe(self, attributes: dict[str, str | None]) -> tuple[bool, datetime.date | None]:
        """Whether a document is prose to keep, and its date."""
        return True, None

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
            self._wanted, date = self.describe(dict(attrs))
            self._document = Document(self.getpos()[0], [], date)
        elif tag == self.paragraph_tag:
            if self._document is None:
                self.fail(f"<{tag}> stands outside any document")
                return
            if self._pieces is not None:
                self.fail(f"<{tag}> opens inside another")
            self._pieces = []

    def handle_endtag(self, tag: str) -> None:
        if tag == "doc":
            if self._pieces is not None:
                self.fail(f"the document ends inside a <{self.paragraph_tag}>")
            self.finish()
        elif tag == self.paragraph_tag and self._document:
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


class _Gigaword(_Markup):
    paragraph_tag = "p"

    def describe(self, attributes: dict[str, str | None]) -> tuple[bool, datetime.date | None]:
        # Other types are lists, scores and notes to editors. An id is like AFP_ENG_20101105.0042.
        day = re.search(r"(\d{8})\.\d+$", attributes.get("id") or "")
        return attributes.get("type", "story") == "story", parse_date(day[1]) if day else None


class _Iwslt(_Markup):
    paragraph_tag = "seg"


def _from_markup(lines: Iterable[Line], parser: _Markup) -> Iterator[Document]:
    for line in lines:
        if fault := line_fault(line.text):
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
