"""The segments of WMT and IWSLT files, and the paragraphs of Gigaword: SGML that is no XML."""

import re
from collections.abc import Iterator

from sentspace_jax.text.reading.columns import Record, list_names
from sentspace_jax.text.reading.content import Content
from sentspace_jax.text.reading.corpora import runs, unescape

# A tag that matters, its attributes, the text up to the next such, and any end of a segment.
_PART = r"(?i)<(/?(?:{0}))((?:[\s/][^<>]*+)?)>((?:[^<]++|<(?!/?(?:{0})[\s/>]))*+)(</{1}\s*>)?"
_INNER_MARKUP = re.compile(r"</?(a|b|br|em|hl|i|span|strong|u)(\s[^<>]*+)?/?>|<!\[CDATA\[|\]\]>")
_ATTRIBUTE = re.compile(r"""\b(\w++)\s*+=\s*+["']?((?<=")[^"]*|(?<=')[^']*|\S*)""")


def markup_records(content: Content, kind: str, default_side: str) -> Iterator[Record]:
    """Of each document one side: the first that fits --side, or else any `default_side`."""
    wanted = content.file.side or (default_side if f"<{default_side}" in content.head else "")
    chosen, left_out = dict[object, str](), dict[str, None]()
    parts = {*re.findall("[^:]+", wanted.lower())}
    for record, side, document in _segments(content, "p" if kind == "gigaword" else "seg"):
        # As in sacrebleu, the test suites among WMT's sources are no part of the test set.
        fits = parts <= {*side.lower().split(":")} and ("suite" in parts or ":suite" not in side)
        if not side or (fits and chosen.setdefault(document, side) == side):
            yield record
        else:
            left_out[side] = None
    if left_out and not chosen:
        raise content.error(f"has no side {wanted!r}: --side takes {list_names(left_out)}")
    if left_out:
        taken = f"{list_names(dict.fromkeys(chosen.values()))} is read, of {len(chosen):,} <doc>s"
        content.notice(f"only the side {taken}; --side also takes {list_names(left_out)}")


def _segments(content: Content, unit: str) -> Iterator[tuple[Record, str, object]]:
    """Each with its side, as in ref:en:A, and a name that its document has on every side."""
    parts = re.compile(_PART.format(f"doc|{unit}|(?:src|ref|hyp|tst)(?:set)?|supplemental", unit))
    doc, side, setid, count, opened = dict[str, str](), [""], "", 0, 0
    for line, run, fault in runs(content.lines(), re.compile("(?i)</doc>").search):
        if fault:
            yield Record(line, (), fault), "", None
        run, seen = re.sub(r"(?s)<!--.*?(-->|\Z)", lambda one: "\n" * one[0].count("\n"), run), 0
        for part in parts.finditer(run):
            line, seen = line + run.count("\n", seen, part.start()), part.start()
            given = {name.lower(): value for name, value in _ATTRIBUTE.findall(part[2])}
            tag, is_empty = part[1].lower(), part[2].endswith("/")
            if tag == f"/{unit}" or (tag == unit and not is_empty) != bool(part[4]):
                yield Record(line, (), f"a <{unit}> lacks its start or its end", count), "", None
            elif tag in ("doc", "/doc"):
                if opened and tag == "doc":
                    yield Record(opened, (), "this <doc> is not closed", count), "", None
                doc, count, opened = (given, count + 1, line) if tag == "doc" else ({}, count, 0)
            elif tag == unit and (unit == "seg" or doc.get("type", "story") == "story"):
                text = _INNER_MARKUP.sub("", part[3] if part[4] else "")
                cells = [re.sub(r"[ \t\n]{2,}|[\t\n]", " ", unescape(text)).strip()]
                day = re.search(r"(\d{8})\.\d+$", doc.get("id", ""))  # as in AFP_ENG_20101105.0042
                record = Record(line, cells, None, count if opened else None, day and day[1])
                names = *side, doc.get("sysid"), "suite" if "testsuite" in doc else ""
                yield record, ":".join(filter(None, names)), (setid, doc.get("docid", count))
            elif tag != unit and tag[0] != "/":
                keys = "lang", "srclang" if tag == "srcset" else "trglang", "translator", "system"
                side = [tag[:3], *(given.get(key, "") for key in (*keys, "refid", "sysid"))]
                setid = given.get("setid", "")
    if opened:
        yield Record(opened, (), "the file ends before this document does", count), "", None
