"""How each file of the evaluation data is made from the bytes of its sources."""

import gzip
import hashlib
import random
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from xml.etree import ElementTree

from sentspace_jax.errors import InputError

_PIECE = re.compile(r"\S.*?(?:[.!?][^\w\s]*(?= )|$)")
_MOST_PIECES = 8  # of one sentence, whose abbreviations and initials also end pieces
_PLAIN = str.maketrans("‘’“”‐−", "''\"\"--", "\u00ad\u200b\u200e\u200f\ufeff")


def _lines(source: bytes) -> list[str]:
    return [line.strip() for line in source.decode("utf-8-sig", "replace").splitlines()]


def _joined(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def shuffled(source: bytes) -> bytes:
    lines = _lines(source)
    random.Random(0).shuffle(lines)
    return _joined(lines)


def passages(source: bytes, *, ranges: Sequence[str]) -> bytes:
    """One line for each range FIRST-LAST of the source's lines, which count from 1."""
    lines, bounds = _lines(source), (map(int, one.split("-")) for one in ranges)
    return _joined(" ".join(lines[first - 1 : last]) for first, last in bounds)


def segments(source: bytes) -> bytes:
    """The text of IWSLT's XML, without the talks' titles and descriptions."""
    return _joined((one.text or "").strip() for one in ElementTree.fromstring(source).iter("seg"))


def unpacked(source: bytes) -> bytes:
    """Some copies of Multi30K end with a blank line, which ours lacks."""
    return gzip.decompress(source).rstrip(b"\n") + b"\n"


def _candidates(source: bytes) -> Iterator[str]:
    """Each stretch of a paragraph that some splitter could take for a sentence."""
    for paragraph in _lines(source):
        if not paragraph.isascii():
            paragraph = unicodedata.normalize("NFKC", paragraph).translate(_PLAIN)
        pieces = _PIECE.findall(" ".join(paragraph.split()))
        for start in range(len(pieces)):
            for end in range(start, min(start + _MOST_PIECES, len(pieces))):
                yield " ".join(pieces[start : end + 1])


def sentences(*sources: bytes, hashes: Sequence[str]) -> bytes:
    """The sentences whose SHA-256 begin with these 12 digits, in this order.

    The rules that split, chose and shuffled ours are not known, and this needs none of them.
    """
    found = dict.fromkeys(hashes, "")
    for source in sources:
        for text in _candidates(source):
            if (digits := hashlib.sha256(text.encode()).hexdigest()[:12]) in found:
                found[digits] = text
    if missing := sum(not text for text in found.values()):
        raise InputError(f"its sources lack {missing} of its {len(found)} sentences")
    return _joined(found[digits] for digits in hashes)
