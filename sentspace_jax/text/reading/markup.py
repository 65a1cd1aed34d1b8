"""The segments of WMT and IWSLT test sets, and the paragraphs of Gigaword.

Most of these files are SGML with bare ampersands and unquoted attributes, which an XML parser
refuses. So the few tags that matter are found by a pattern, and all others are passed over.
"""

import dataclasses
import re
from collections.abc import Iterator
from typing import NamedTuple

from sentspace_jax.text.reading.columns import Record, list_names
from sentspace_jax.text.reading.content import Content
from sentspace_jax.text.reading.corpora import FORMATTING_TAGS, join_lines, unescape

_SIDE_TAGS = ("src", "ref", "hyp", "tst", "srcset", "refset", "hypset", "tstset", "supplemental")
_TEST_SUITE = "suite"

_DOCUMENT_END = re.compile("(?i)</doc>")
# A match ends where text begins that follows a document or a segment, or stands before a segment.
_LOOSE_TEXT = re.compile(r"(?i)(\A|</doc>|</seg>)\s*+(?=[^<])|>\s*+(?=[^<>]++<seg[\s>])")
_COMMENT = re.compile(r"(?s)<!--.*?(-->|\Z)")
_ATTRIBUTE = re.compile(r"""\b(\w++)\s*+=\s*+["']?((?<=")[^"]*|(?<=')[^']*|[^\s/]*)""")
_FORMATTING = re.compile(rf"</?({'|'.join(FORMATTING_TAGS)})(\s[^<>]*+)?/?>|<!\[CDATA\[|\]\]>")
_LAYOUT_SPACE = re.compile(r"[ \t\n]{2,}|[\t\n]")
_DATE_IN_ID = re.compile(r"(\d{8})\.\d+$")  # as in AFP_ENG_20101105.0042


class _Tag(NamedTuple):
    """A tag that affects how the file is read, or else a fault in the markup.

    Attributes:
        line: The line where the tag begins.
        name: Its name in lower case, with the slash of an end tag.
        attributes: Its attributes, by their names in lower case.
        text: For a <seg> or a <p>, the text inside it.
        fault: What is wrong here, if anything is.
    """

    line: int
    name: str = ""
    attributes: dict[str, str] = {}  # noqa: RUF012 (it is never changed)
    text: str = ""
    fault: str | None = None


class _Element(NamedTuple):
    """A <seg> or a <p>, with the tags that were in force around it."""

    record: Record
    attributes: dict[str, str]
    document: dict[str, str]
    side: _Tag | None


@dataclasses.dataclass
class _SideChoice:
    """Chooses one side of each document, and remembers which sides were taken and which not."""

    wanted: str
    taken: dict[object, str] = dataclasses.field(default_factory=dict)
    left_out: dict[str, None] = dataclasses.field(default_factory=dict)  # an ordered set

    def takes(self, side: str, document: object) -> bool:
        """Tells whether `side` is the first side of `document` that has all the wanted parts."""
        wanted = set(self.wanted.lower().split(":")) - {""}
        parts = set(side.lower().split(":"))
        # As in sacrebleu, the test suites among WMT's sources are no part of the test set.
        fits = wanted <= parts and (_TEST_SUITE in wanted or _TEST_SUITE not in parts)
        if fits and self.taken.setdefault(document, side) == side:
            return True
        self.left_out[side] = None
        return False


def gigaword_records(content: Content) -> Iterator[Record]:
    """Yields each <P> of the documents that are stories, with the date in the document's id."""
    for element in _elements(content, "p"):
        if element.record.fault or element.document.get("type", "story") == "story":
            date = _DATE_IN_ID.search(element.document.get("id", ""))
            yield element.record._replace(date=date[1] if date else None)


def segment_records(content: Content, default_side: str) -> Iterator[Record]:
    """Yields each <seg> on one side of a test set.

    Args:
        content: The open file.
        default_side: The side to read if the file has it, unless the user chose another. Without
            either, each document gives its first side, which is its source if it has one.
    """
    has_default = f"<{default_side}" in content.head.lower()
    choice = _SideChoice(content.file.side or (default_side if has_default else ""))
    for element in _elements(content, "seg"):
        record, document = element.record, element.document
        side = _name_side(element)
        # SGML repeats a document for each side, so its copies are known by their ids.
        set_id = element.side.attributes.get("setid") if element.side else None
        identity = set_id, document.get("docid", record.document)
        if record.fault or not side or choice.takes(side, identity):
            document_id = document.get("docid", document.get("id", ""))
            yield record._replace(segment=(document_id, element.attributes.get("id", "")))

    others = list_names(choice.left_out)
    if choice.left_out and not choice.taken:
        raise content.error(f"has no side {choice.wanted!r}: --side takes {others}")
    if choice.left_out:
        sides = list_names(dict.fromkeys(choice.taken.values()))
        content.notice(
            f"only the side {sides} is read, of {len(choice.taken):,} <doc>s; "
            f"--side also takes {others}"
        )


def _name_side(element: _Element) -> str:
    """Names a segment's side by its tag, language and author, as in "ref:en:A"."""
    parts: list[str | None] = []
    if element.side is not None:
        tag = element.side
        set_language = "srclang" if tag.name == "srcset" else "trglang"
        keys = "lang", set_language, "translator", "system", "refid", "sysid"
        parts = [tag.name[:3], *(tag.attributes.get(key) for key in keys)]
    parts.append(element.document.get("sysid"))
    if "testsuite" in element.document:
        parts.append(_TEST_SUITE)
    return ":".join(part for part in parts if part)


def _elements(content: Content, name: str) -> Iterator[_Element]:
    """Yields each element called `name`, and an element with a fault for each broken structure."""
    document: _Tag | None = None
    document_count = 0
    side: _Tag | None = None

    def faulty(line: int, fault: str) -> _Element:
        number = document_count if document else None
        return _Element(Record(line, (), fault, number), {}, {}, None)

    for tag in _tags(content, name):
        if tag.fault:
            yield faulty(tag.line, tag.fault)
        elif tag.name == "doc":
            if document:
                yield faulty(document.line, "this <doc> is not closed")
            document = tag
            document_count += 1
        elif tag.name == "/doc":
            document = None
        elif tag.name in _SIDE_TAGS:
            side = tag
        elif tag.name == name:
            record = Record(tag.line, [tag.text], document=document_count if document else None)
            yield _Element(record, tag.attributes, document.attributes if document else {}, side)
    if document:
        yield faulty(document.line, "the file ends before this document does")


def _tags(content: Content, name: str) -> Iterator[_Tag]:
    """Yields the tags of documents and sides, and each element called `name` as one tag."""
    names = "|".join(["doc", name, *_SIDE_TAGS])
    pattern = re.compile(
        rf"(?i)<(?P<name>/?(?:{names}))(?P<attributes>(?:[\s/][^<>]*+)?)>"
        rf"(?P<text>(?:[^<]++|<(?!/?(?:{names})[\s/>]))*+)"  # all up to the next such tag
        rf"(?P<end></{name}\s*>)?"
    )
    for line, passage, fault in join_lines(content.lines(), _DOCUMENT_END.search):
        if fault:
            yield _Tag(line, fault=fault)
        # A comment leaves its line breaks behind, so that later lines keep their numbers.
        passage = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), passage)
        loose = _LOOSE_TEXT.search(passage)
        if loose:
            fault = (
                "text stands outside any element, or lacks its end tag; mend it, or see --format"
            )
            yield _Tag(line + passage.count("\n", 0, loose.end()), fault=fault)
        counted_to = 0
        for found in pattern.finditer(passage):
            line += passage.count("\n", counted_to, found.start())
            counted_to = found.start()
            yield _make_tag(found, line, name)


def _make_tag(found: re.Match[str], line: int, element_name: str) -> _Tag:
    name = found["name"].lower()
    needs_end = name == element_name and not found["attributes"].endswith("/")
    if name == f"/{element_name}" or needs_end != bool(found["end"]):
        return _Tag(line, fault=f"a <{element_name}> lacks its start or its end")
    attributes = {key.lower(): value for key, value in _ATTRIBUTE.findall(found["attributes"])}
    text = unescape(_FORMATTING.sub("", found["text"])) if needs_end else ""
    return _Tag(line, name, attributes, _LAYOUT_SPACE.sub(" ", text).strip())
