"""Formats that are laid out in lines: plain text, CoNLL-U, WikiExtractor, WikiText and talks."""

import html
import itertools
import re
from collections.abc import Callable, Iterable, Iterator

from sentspace_jax.text.reading import limits
from sentspace_jax.text.reading.columns import Record
from sentspace_jax.text.reading.content import RawLine

TOO_LARGE = (
    f"a document has over {limits.MAX_DOCUMENT_CHARACTERS:,} characters; split it, or see --format"
)
FORMATTING_TAGS = ("a", "b", "br", "em", "hl", "i", "span", "strong", "u")

_ENTITY = re.compile(r"&#?\w{1,9};")

# See universaldependencies.org/format.html. The id 3-4 is a token that spans two words, and the
# id 3.1 is a word that was left unsaid.
_CONLLU_WORD = re.compile(
    r"(?P<first>\d{1,9})(?:-(?P<last>\d{1,9})|(?P<unsaid>\.\d+))?"
    r"\t(?P<form>[^\t]*)(?:\t[^\t]*){7}\t(?P<notes>.*)"
)
_CONLLU_FIRST_WORD = re.compile(r"(?m)^1\t")
_CONLLU_TEXT = re.compile(r"(?m)^# ?text ?=(.*)")
_CONLLU_ID = re.compile(r"(?m)^# ?sent_id ?= *(\S+)")
_CONLLU_NEW_DOCUMENT = re.compile(r"(?m)^# newdoc")

_WIKIEXTRACTOR_MARKUP = re.compile(
    r'<a href="[^"<>]*">|</a>'  # links
    r"|<templatestyles [^<>]*>|^Section::::.*"  # what templates and headings leave behind
    # MediaWiki's switches. An article may also have a name such as __FILE__.
    r"|__(?:(?:NO|FORCE)?TOC|(?:NO)?INDEX|NOEDITSECTION|NOGALLERY|DISAMBIG|HIDDENCAT)__"
)
_WIKITEXT_JOINER = re.compile(" @([-,.])@ ")
_WIKITEXT_TITLE_ROW = re.compile(r" = .+ = \n")
_WIKITEXT_ROWS_JUDGED = 6

_ELEMENT_LINE = re.compile(r"<(?P<tag>\w++)[^<>]*+(?:>.*</(?P=tag)>|(?<=/)>)")
_DOCUMENT_TAG_LINE = re.compile(r"</?doc\b.*>")
_TALK_ID = re.compile(r"<talkid>\s*(\S+?)\s*</talkid>")
_UNCLOSED_DESCRIPTION = "this <description> is not closed; add </description> where it ends"
_TRANSCRIPT_TAG = re.compile("</?transcript>")


def unescape(text: str) -> str:
    """Replaces whole entities, such as `&amp;`, by their characters.

    These corpora also hold bare ampersands, and `html.unescape` alone would find `&not` in
    "Q&notes".
    """
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def join_lines(lines: Iterable[RawLine], is_last: Callable[[str], object]) -> Iterator[RawLine]:
    """Joins lines with LF into passages, and leaves out the passages that are blank.

    Args:
        lines: The lines of a file.
        is_last: Says whether a line is the last of its passage.

    Yields:
        Each passage, with the number of its first line. One with a fault has no text, and has the
        number of the faulty line.
    """
    lines = iter(lines)
    for first in lines:
        texts = []
        size = 0
        faulty = None
        for line in itertools.chain([first], lines):
            size += len(line.text) + 1
            if faulty is None:
                texts.append(line.text)
                if line.fault:
                    faulty = RawLine(line.number, "", line.fault)
                elif size > limits.MAX_DOCUMENT_CHARACTERS:
                    faulty = RawLine(first.number, "", TOO_LARGE)
            if is_last(line.text):
                break
        passage = faulty or RawLine(first.number, "\n".join(texts))
        if passage.fault or passage.text.strip():
            yield passage


def text_records(lines: Iterable[RawLine]) -> Iterator[Record]:
    """Yields each line as it stands."""
    for number, text, fault in lines:
        yield Record(number, [text if text.strip() else None], fault)


def block_records(lines: Iterable[RawLine]) -> Iterator[Record]:
    """Yields the lines up to each blank line, joined by spaces."""
    for number, text, fault in join_lines(lines, _is_blank):
        yield Record(number, [" ".join(text.split())], fault)


def conllu_records(lines: Iterable[RawLine]) -> Iterator[Record]:
    """Yields each sentence of CoNLL-U: its `# text`, or else its words."""
    document = None
    for number, sentence, fault in join_lines(lines, _is_blank):
        if _CONLLU_NEW_DOCUMENT.search(sentence):
            document = number
        text = ""
        if not fault:
            text, fault = _conllu_text(sentence)
        if text or fault:
            found_id = _CONLLU_ID.search(sentence)
            yield Record(number, [text], fault, document, key=found_id[1] if found_id else None)


def _conllu_text(sentence: str) -> tuple[str, str | None]:
    """Returns the text of one sentence of CoNLL-U, and its fault if it has one."""
    stated = _CONLLU_TEXT.findall(sentence)
    if len(stated) > 1 or len(_CONLLU_FIRST_WORD.findall(sentence)) > 1:
        return "", "a blank line must follow each sentence"
    if stated and stated[0].strip():
        return stated[0].strip(), None

    parts: list[str] = []
    last_covered = 0
    for line in sentence.split("\n"):
        if _is_blank(line) or line.startswith("#"):
            continue
        word = _CONLLU_WORD.fullmatch(line)
        if word is None:
            return "", "a word of CoNLL-U has an id and nine more cells, with tabs between"
        if word["unsaid"]:
            continue
        if int(word["first"]) <= last_covered:
            continue  # a part of the token before it
        last_covered = int(word["last"] or word["first"])
        parts.append(word["form"] if "SpaceAfter=No" in word["notes"] else word["form"] + " ")
    return "".join(parts).strip(), None


def wikiextractor_records(lines: Iterable[RawLine]) -> Iterator[Record]:
    """Yields the paragraphs of each <doc>, without its title, links or markers of sections."""
    document = 0
    title = ""
    for number, line, fault in lines:
        line = line.strip().removesuffix("</doc>")
        text = _WIKIEXTRACTOR_MARKUP.sub("", unescape(line)).strip()
        is_title = number == document + 1 and text == title
        if line.startswith("<doc "):
            document = number
            title = text.partition(' title="')[2].removesuffix('">')
        elif text and not is_title:
            yield Record(number, [text], fault, document)


def wikitext_records(lines: Iterable[RawLine]) -> Iterator[Record]:
    """Yields the paragraphs of each article, without headings, and with marks like `@-@` undone."""
    document = 0
    for number, line, fault in lines:
        text = line.strip()
        if text.startswith("= ") and text.endswith(" ="):
            is_title = not text.startswith("= =")
            if is_title:
                document = number
        elif text or fault:
            yield Record(number, [_WIKITEXT_JOINER.sub(r"\1", text)], fault, document)


def unwrap_wikitext(records: Iterator[Record]) -> Iterator[Record]:
    """Reads a table as WikiText if each row holds a line of it, as on the Hugging Face Hub.

    Such a table begins with a title, and each line in it has its spaces and its line end. Any
    other records are returned as they are.
    """
    start = list(itertools.islice(records, _WIKITEXT_ROWS_JUDGED))
    records = itertools.chain(start, records)
    texts = [text for text in map(_first_cell, start) if not _is_blank(text)]
    are_lines = len(texts) > 1 and all(text[0] == " " and text.endswith(" \n") for text in texts)
    if are_lines and _WIKITEXT_TITLE_ROW.fullmatch(texts[0]):
        lines = (RawLine(record.line, _first_cell(record), record.fault) for record in records)
        return wikitext_records(lines)
    return records


def talk_records(lines: Iterable[RawLine]) -> Iterator[Record]:
    """Yields the spoken lines of IWSLT's `train.tags`, between the elements that describe talks."""
    document = 0
    key = None
    open_description = None  # its line: this is the one element that may run over several
    for number, line, fault in lines:
        text = _TRANSCRIPT_TAG.sub("", line).strip()
        starts_description = text.startswith("<description>")
        if open_description and (starts_description or _describes_talk(text)):
            yield Record(open_description, (), _UNCLOSED_DESCRIPTION, document)
            open_description = None
        if open_description or starts_description:
            open_description = None if "</description>" in line else open_description or number
            document = number
        elif _describes_talk(text):
            found_id = _TALK_ID.fullmatch(text)
            key = f"talk {found_id[1]}" if found_id else key
            document = number
        elif text or _is_blank(line):  # a blank line keeps its place among parallel lines
            yield Record(number, [unescape(text).strip() or None], fault, document, key=key)
    if open_description:
        yield Record(open_description, (), _UNCLOSED_DESCRIPTION, document)


def _describes_talk(line: str) -> bool:
    element = _ELEMENT_LINE.fullmatch(line)
    if element is not None:
        return element["tag"] not in FORMATTING_TAGS
    return bool(_DOCUMENT_TAG_LINE.fullmatch(line))


def _first_cell(record: Record) -> str:
    return str(record.cells[0] or "") if record.cells else ""


def _is_blank(text: str) -> bool:
    return not text.strip()
