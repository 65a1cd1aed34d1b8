"""How each file of the evaluation data is made from the bytes of its sources."""

import gzip
import hashlib
import json
import random
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from xml.etree import ElementTree

from sentspace_jax.errors import InputError

# A piece is a stretch of text up to the next punctuation that could end a sentence.
_PIECE = re.compile(r"\S.*?(?:[.!?][^\w\s]*(?= )|$)")
_MOST_PIECES = 8  # in one sentence, since abbreviations and initials also end pieces
_PLAIN = str.maketrans("‘’“”‐−", "''\"\"--", "\u00ad\u200b\u200e\u200f\ufeff")


def _lines(source: bytes) -> list[str]:
    return [line.strip() for line in source.decode("utf-8-sig", "replace").splitlines()]


def _joined(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def shuffled(source: bytes) -> bytes:
    """Returns the source's lines, stripped and in a fixed random order."""
    lines = _lines(source)
    random.Random(0).shuffle(lines)
    return _joined(lines)


def passages(source: bytes, *, ranges: Sequence[str]) -> bytes:
    """Joins each range FIRST-LAST of the source's lines, counted from 1, into one line."""
    lines = _lines(source)
    bounds = (map(int, line_range.split("-")) for line_range in ranges)
    return _joined(" ".join(lines[first - 1 : last]) for first, last in bounds)


def segments(source: bytes) -> bytes:
    """Returns the sentences of IWSLT's XML, without the talks' titles and descriptions."""
    elements = ElementTree.fromstring(source).iter("seg")
    return _joined((element.text or "").strip() for element in elements)


def unpacked(source: bytes) -> bytes:
    """Decompresses a gzip file, and drops the blank line that ends some copies of Multi30K."""
    return gzip.decompress(source).rstrip(b"\n") + b"\n"


def requests(source: bytes) -> bytes:
    """Returns JSON Lines that hold each record's `model_output` under the key `prompt`."""
    records = map(json.loads, source.splitlines())
    return _joined(json.dumps({"prompt": record["model_output"].strip()}) for record in records)


def _candidates(source: bytes) -> Iterator[str]:
    """Yields each stretch of a paragraph that some sentence splitter could take for a sentence."""
    for paragraph in _lines(source):
        if not paragraph.isascii():
            paragraph = unicodedata.normalize("NFKC", paragraph).translate(_PLAIN)
        pieces = _PIECE.findall(" ".join(paragraph.split()))
        for start in range(len(pieces)):
            for end in range(start, min(start + _MOST_PIECES, len(pieces))):
                yield " ".join(pieces[start : end + 1])


def sentences(*sources: bytes, hashes: Sequence[str]) -> bytes:
    """Picks sentences out of the sources by their hashes.

    The rules by which the evaluation sentences were split, chosen and shuffled are not known. Their
    hashes identify them without those rules.

    Args:
        *sources: Text with one paragraph a line.
        hashes: The first 12 hexadecimal digits of each wanted sentence's SHA-256.

    Returns:
        One sentence a line, in the order of `hashes`.
    """
    found = dict.fromkeys(hashes, "")
    for source in sources:
        for text in _candidates(source):
            digits = hashlib.sha256(text.encode()).hexdigest()[:12]
            if digits in found:
                found[digits] = text
    missing = sum(not text for text in found.values())
    if missing:
        raise InputError(f"its sources lack {missing} of its {len(found)} sentences")
    return _joined(found[digits] for digits in hashes)
