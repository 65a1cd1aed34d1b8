"""Corpora that are laid out in lines: CoNLL-U, WikiExtractor, WikiText, TED talks, and blocks."""

import html
import itertools
import re
from collections.abc import Callable, Iterator

from sentspace_jax.runtime.limits import MAX_DOCUMENT_CHARACTERS
from sentspace_jax.text.reading.columns import Record
from sentspace_jax.text.reading.content import Lines

TOO_LARGE = f"a document has over {MAX_DOCUMENT_CHARACTERS:,} characters; split it, or see --format"
_WORD = re.compile(r"(\d{1,9})(?:-(\d{1,9})|(\.\d+))?\t([^\t]*)(?:\t[^\t]*){7}\t(.*)")
_WIKI_MARKUP = r'<a href="[^"<>]*">|</a>|<templatestyles [^<>]*>|__[A-Z]++__|</doc>|^Section::::.*'
_METADATA = re.compile(r"\s*+(<(\w++)[^<>]*+(>.*</\2>|(?<=/)>)|</?doc\b.*>)\s*+")


def unescape(text: str) -> str:
    """Only whole entities: these corpora leave & bare, and HTML finds &not in "Q&notes"."""
    return re.sub(r"&#?\w{1,9};", lambda entity: html.unescape(entity[0]), text)


def runs(lines: Lines, ends: Callable[[str], object] = lambda text: not text.strip()) -> Lines:
    """Joins lines up to each that `ends` a run. A run with a fault has that fault's number."""
    for first, text, fault in lines:
        texts, size = [text], len(text)
        while not (fault or ends(text)) and (line := next(lines, None)):
            (number, text, fault), size = line, size + len(line[1]) + 1
            first = number if fault else first
            fault = TOO_LARGE if size > MAX_DOCUMENT_CHARACTERS else fault
            texts.append(text)
        if fault or any(map(str.strip, texts)):
            yield first, "" if fault else "\n".join(texts), fault
        while fault and not ends(text) and (line := next(lines, None)):
            text = line[1]


def text(lines: Lines) -> Iterator[Record]:
    """Each line as it is."""
    return (Record(at, (line if line.strip() else None,), fault) for at, line, fault in lines)


def blocks(lines: Lines) -> Iterator[Record]:
    """Lines up to a blank line, joined by spaces."""
    return (Record(at, [" ".join(text.split())], fault) for at, text, fault in runs(lines))


def conllu(lines: Lines) -> Iterator[Record]:
    """Each sentence's `# text`, or else its words (universaldependencies.org/format.html)."""
    document = None
    for number, rows, fault in runs(lines):
        document = number if re.search("(?m)^# newdoc", rows) else document
        texts, covered = re.findall(r"(?m)^# ?text ?=(.*)", rows), 0
        fault = "a blank line must follow each sentence" if len(texts) > 1 else fault
        for row in [] if texts else re.findall(r"(?m)^[^#\s].*", rows):
            if not (word := _WORD.fullmatch(row)):
                fault = "a word of CoNLL-U has an id and nine more cells, with tabs between"
            elif int(word[1]) > covered and not word[3]:  # neither part of a token, nor elided
                covered = int(word[2] or word[1])
                texts.append(word[4] + " " * ("SpaceAfter=No" not in word[5]))
        if texts or fault:
            yield Record(number, ["".join(texts).strip()], fault, document)


def wikiextractor(lines: Lines) -> Iterator[Record]:
    """The paragraphs of each <doc>, without its title, links or markers of sections."""
    document, title = 0, ""
    for number, text, fault in lines:
        if (text := re.sub(_WIKI_MARKUP, "", unescape(text)).strip()).startswith("<doc "):
            document, title = number, text.partition(' title="')[2].removesuffix('">')
        elif text and (text, number) != (title, document + 1):
            yield Record(number, [text], fault, document)


def wikitext(lines: Lines) -> Iterator[Record]:
    """The paragraphs of each article, without headings. The @-@ in a word or number is undone."""
    document = 0
    for number, text, fault in lines:
        if (text := text.strip()).startswith("= ") and text.endswith(" ="):
            document = document if text.startswith("= =") else number
        elif text:
            yield Record(number, [re.sub(" @([-,.])@ ", r"\1", text)], fault, document)


def unwrap_wikitext(records: Iterator[Record]) -> Iterator[Record]:
    """The Hub keeps WikiText as a table with a line in each row. Other tables stay as they are."""
    records = itertools.chain(head := list(itertools.islice(records, 2)), records)
    if not any(re.fullmatch(r" = .+ = \n", str(one.cells[0])) for one in head if one.cells):
        return records
    return wikitext((line, str(fault or cells[0]), fault) for line, cells, fault, *_ in records)


def talks(lines: Lines) -> Iterator[Record]:
    """IWSLT's train.tags files: the spoken lines, between elements that describe each talk."""
    document, in_description = 0, False
    for number, line, fault in lines:
        in_description |= line.lstrip().startswith("<description>")
        if _METADATA.fullmatch(text := re.sub("</?transcript>", "", line)) or in_description:
            document, in_description = number, in_description and "</" not in line
        elif text == line or text.strip():
            yield Record(number, [unescape(text).strip() or None], fault, document)
