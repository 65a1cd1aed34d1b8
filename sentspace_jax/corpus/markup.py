"""Documents in Gigaword's SGML and IWSLT's XML."""

import datetime
import re
from collections.abc import Iterable, Iterator, Sequence
from html.parser import HTMLParser

from sentspace_jax.corpus.document import (
    MAX_DOCUMENT_CHARACTERS,
    TOO_LARGE,
    Document,
    tidy,
)
from sentspace_jax.corpus.settings import parse_date
from sentspace_jax.text.reading.lines import RawLine


def markup_format(head: Sequence[RawLine]) -> str | None:
    """Which of the two corpora a file that begins so belongs to."""
    text = "\n".join(line.text for line in head).strip()
    if text.startswith("<DOC"):
        return "gigaword"
    is_xml = re.match(r"<(\?xml|mteval|srcset|refset|tstset|doc )", text)
    return "iwslt" if is_xml and "<seg" in text else None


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
            elif paragraph := tidy("".join(self._pieces)):
                self._document.paragraphs.append(paragraph)
            self._pieces = None

    def handle_data(self, data: str) -> None:
        if self._pieces is not None:
            self._size += len(data)
            if self._size > MAX_DOCUMENT_CHARACTERS:
                self.fail(TOO_LARGE)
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


def from_markup(lines: Iterable[RawLine], kind: str) -> Iterator[Document]:
    """The documents of a "gigaword" or an "iwslt" file."""
    parser = _Gigaword() if kind == "gigaword" else _Iwslt()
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
