"""Recognising a format by its content.

A format's reader drops tags, headings and keys, so taking a plain text for a format loses lines.
Each signature therefore asks for a structure that ordinary text cannot have, and never for one tag.
"""

import json
import re
from collections.abc import Callable

from sentspace_jax.text.reading.content import Content
from sentspace_jax.text.reading.json_records import parse_json

_LINES_JUDGED = 100

# What may stand before the first element of an XML or SGML file.
_PROLOGUE = r"(?:\s++|<\?xml[^>]*+>|<!DOCTYPE[^>]*+>|<!--.*?-->)*+"
_TEST_SET_START = re.compile(
    rf"(?is){_PROLOGUE}<(mteval|dataset|(src|ref|tst)set|doc)(\s[^<>]*+)?>\s*+<"
)
_SEGMENT_START = re.compile(r"(?i)<seg[\s>]")
_SEGMENT_LINE = re.compile(r"(?i)\s*+<seg\s+id\s*=[^<>]*+>.*</seg>\s*")
_GIGAWORD_START = re.compile(r"\s*+<DOC(\s[^<>]*+)?>\s*+<")
_ARTICLE_START = re.compile(r'\s*+<doc id="[^"\n]*+".* title="(?P<title>[^"\n]*+).*>[ \t]*\n')
_FIRST_ELEMENT_LINES = re.compile(r"(?:\s*+(?:<description>[^<]*+)?<[/\w].*+)++")
_TALK_ID = re.compile(r"<talkid>\s*\d+\s*</talkid>")
_TALK_ADDRESS = re.compile(r"<url>[^<\n]*\bted\.com/talks/")
_TALK_DETAIL = re.compile(r"<(url|keywords|speaker|talkid|title|description)>")
# An id and nine more cells, of which the sixth is the id of the word's head.
_CONLLU_WORD = re.compile(r"\d+([-.]\d+)?(\t[^\t]+){5}\t(\d+|_)(\t[^\t]+){3}")
_CONLLU_COMMENTS = re.compile(r"\A(?:(?:#.*+)?\n)*+")
_WIKITEXT_HEADING = re.compile(r" = [^=].* = ")
_WIKITEXT_SUBHEADING = re.compile(r"(?m)^ = = .+ = = $")
_WIKITEXT_MARK = re.compile(" @[-,.]@ ")
_JSON_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_JSON_START = re.compile(
    rf"\[\s*\{{\s*{_JSON_STRING}\s*:"  # an array of objects
    rf"|\[\s*{_JSON_STRING}\s*(,\s*{_JSON_STRING}\s*[,\]]|\]\s*\Z)"  # an array of strings
    rf"|\{{[ \t]*\n\s*{_JSON_STRING}\s*:"  # an indented object
    rf"|\{{\s*{_JSON_STRING}\s*:\s*(?:[\[{{\"]|-?\d|true|false|null)"  # an object on one line
)

# Files that hold text among markup that no reader here removes.
_UNREAD_FORMATS = {
    "RTF": re.compile(r"\s*+\{\\rtf\d"),
    "HTML": re.compile(
        r"(?is)(\s*+<\?xml[^>]*+>)?\s*+<!DOCTYPE html[^>]*+>\s*+<"
        rf"|{_PROLOGUE}<html[^<>]*+>\s*+<"
    ),
    "TMX": re.compile(rf"(?s){_PROLOGUE}<tmx[^<>]*+>\s*+<"),
    "XML": re.compile(r"\s*+<\?xml\s[^>]*\?>\s*+<"),
    "CoNLL of another kind": re.compile(r"\s*+(-DOCSTART-\s+(-X-|O)\s|# global\.columns ?= ?ID )"),
}


def find_format(content: Content) -> str | None:
    """Returns the format whose signature the file has, or None if it has none."""
    for name, has_signature in _SIGNATURES.items():
        if has_signature(content):
            return name
    return None


def find_unread_format(content: Content) -> str | None:
    """Returns the name of the file's format, if it is one that is known but cannot be read."""
    for name, signature in _UNREAD_FORMATS.items():
        if signature.match(content.head):
            return name
    return None


def has_segment(content: Content) -> bool:
    """Tells whether the start of the file holds a <seg>."""
    return bool(_SEGMENT_START.search(content.head))


def first_lines(content: Content) -> list[str]:
    """Returns the first lines of the file that are not blank."""
    lines = content.head.split("\n")
    if not content.is_all_in_head:
        lines.pop()  # the head may end within it
    return [line for line in lines if line.strip()][:_LINES_JUDGED]


def _is_wmt(content: Content) -> bool:
    """Segments inside a test set or a document, or else nothing but numbered segments."""
    if _TEST_SET_START.match(content.head):
        return has_segment(content)
    lines = first_lines(content)
    return bool(lines) and all(_SEGMENT_LINE.fullmatch(line) for line in lines)


def _is_gigaword(content: Content) -> bool:
    """Recognises Gigaword by a <DOC> that begins with an element and has a whole <TEXT>."""
    return bool(_GIGAWORD_START.match(content.head)) and "</TEXT>" in content.head


def _is_wikiextractor(content: Content) -> bool:
    """Recognises a line with an article's id and title, followed by that title or by its end."""
    start = _ARTICLE_START.match(content.head)
    if start is None:
        return False
    repeats_title = content.head.startswith(f"{start['title']}\n\n", start.end())
    return repeats_title or "\n</doc>" in content.head


def _is_talks(content: Content) -> bool:
    """Recognises talks by several elements, among them a talk's id, or its address and keywords."""
    elements = _FIRST_ELEMENT_LINES.match(content.head)
    if elements is None:
        return False
    details = set(_TALK_DETAIL.findall(elements[0]))
    if _TALK_ID.search(elements[0]):
        return len(details) > 1
    return "keywords" in details and bool(_TALK_ADDRESS.search(elements[0]))


def _is_conllu(content: Content) -> bool:
    """Recognises CoNLL-U by a first sentence of only comments and words, with a `_` value."""
    text = _CONLLU_COMMENTS.sub("", content.head, count=1)
    sentence = text.partition("\n\n")[0]
    words = [line for line in sentence.split("\n") if line.strip() and not line.startswith("#")]
    return bool(words) and all(map(_CONLLU_WORD.fullmatch, words)) and "\t_" in text


def _is_wikitext(content: Content) -> bool:
    """Tells whether every line has WikiText's spaces, and some have its headings or marks.

    A copy whose lines were stripped must begin with a title and have such a mark.
    """
    lines = first_lines(content)
    if not lines:
        return False
    has_mark = bool(_WIKITEXT_MARK.search(content.head))
    # Stripping the whole text takes the space from before its first line and after its last.
    if len(lines) > 2:
        lines = [f" {lines[0].lstrip()}", *lines[1:-1], f"{lines[-1].rstrip()} "]
    if all(line.startswith(" ") and line.endswith(" ") for line in lines):
        has_title = any(_WIKITEXT_HEADING.fullmatch(line) for line in lines)
        return has_mark or has_title or bool(_WIKITEXT_SUBHEADING.search(content.head))
    return has_mark and bool(_WIKITEXT_HEADING.fullmatch(f" {lines[0].strip()} "))


def _is_json(content: Content) -> bool:
    """Recognises one JSON value with no prose after it, or lines of which most are JSON objects."""
    lines = [line.lstrip() for line in first_lines(content)]
    objects = [line for line in lines if line.startswith("{") and parse_json(line)[0]]
    if 2 * len(objects) > len(lines):
        return True
    text = content.head.strip()
    if not _JSON_START.match(text):
        return False
    try:
        _, end = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError):
        # The value goes on past the head, or is damaged, which its reader will say. But a line
        # of prose may well begin as JSON does.
        return not content.is_all_in_head or text.endswith(("]", "}")) or text[1:2] == "\n"
    rest = text[end:].lstrip()
    return not rest or rest.startswith(("[", "{"))


_SIGNATURES: dict[str, Callable[[Content], bool]] = {
    "wmt": _is_wmt,
    "gigaword": _is_gigaword,
    "talks": _is_talks,
    "wikiextractor": _is_wikiextractor,
    "conllu": _is_conllu,
    "wikitext": _is_wikitext,
    "json": _is_json,
}
