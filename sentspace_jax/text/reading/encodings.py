"""Choosing the encoding of a file that does not come with one."""

import codecs
import re
from typing import Any, BinaryIO, NamedTuple

from sentspace_jax.text.reading.upgrades import import_upgraded

SAMPLE_BYTES = 200_000  # as many as chardet examines
_CONTEXT_BYTES = 200

# Each further candidate is one more wrong answer for a short file. Windows-1257 is left out,
# since it would turn "naïve" into "naļve".
_LATIN = ("cp1250", "cp1252", "cp1254")
_CANDIDATES = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *_LATIN,
    *("cp1251", "cp1253", "cp1255", "cp1256", "cp874", "koi8-r"),
    *("gb18030", "big5hkscs", "cp932", "cp949", "euc_jis_2004"),
)

# With fewer bytes beyond ASCII than this, chardet can prefer another code page for Windows-1252,
# though not by more than this factor in confidence.
_TELLING_BYTE_COUNT = 3
_TELLING_LEAD = 3
_ASCII_BYTES = bytes(range(128))

# UTF-8 that no Latin code page forms by chance, such as "Ã¼" for "ü".
_UTF_8_AMONG_LATIN = re.compile(
    rb"(?<![A-Z\xc0-\xde])[\xc2\xc3][\x80-\xbf]"  # but "IRMÃ" may stand before a quotation mark
    rb"|[\xc2-\xc5][\x80-\xbf][a-z]|[a-z][\xc4\xc5][\x80-\xbf]"  # a letter within a word
    rb"|\xe2[\x80\x82][\x80-\xbf]|\xf0\x9f[\x80-\xbf]{2}"  # punctuation, the euro sign or an emoji
    rb"|(?:[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}){3}"  # a word of another script
)
# UTF-8 that they do form by chance: "CAFÉ" or "groß" before a quotation mark.
_UTF_8_BY_CHANCE = re.compile(rb"(?:[A-Z][\xc6-\xde]|\xdf)[\x80-\xbf]")
_CUT_LETTER = b"\xc3"  # the first half of an accented letter in UTF-8
_CHARACTERS_BEYOND_CHANCE = 10
_BEYOND_ASCII = re.compile("[^\0-\x7f]")


class Detection(NamedTuple):
    """What a sample of a file's bytes holds.

    Attributes:
        encoding: The name of a Python codec.
        binary_type: The MIME type, if the bytes seem to be no text at all.
        rival: Another codec that reads the sample differently, and may as well be the right one.
    """

    encoding: str
    binary_type: str | None = None
    rival: str | None = None


def detect_encoding(sample: bytes) -> Detection:
    """Asks chardet what `sample` holds."""
    chardet = import_upgraded("chardet", 7)
    answers = chardet.detect_all(
        _telling_lines(sample), ignore_threshold=True, include_encodings=_CANDIDATES
    )
    encoding = answers[0]["encoding"]
    if encoding is None:
        return Detection("utf-8", binary_type=answers[0]["mime_type"])
    if sample.isascii() and b"\0" not in sample:
        return Detection("utf-8")
    return Detection(encoding, rival=_find_rival(sample, answers))


def is_damaged_utf_8(stream: BinaryIO, detected: str) -> bool:
    """Tells whether any part of a file that chardet took for a code page was meant as UTF-8.

    One damaged byte is enough to mislead chardet, and its answer then garbles all the rest.

    Args:
        stream: The file's bytes.
        detected: chardet's answer.
    """
    name = codecs.lookup(detected).name
    if name.startswith("utf"):
        return False
    is_latin = name in _LATIN
    stream.seek(0)
    for block in iter(lambda: stream.read(SAMPLE_BYTES), b""):
        lines = [line for line in block.splitlines() if not line.isascii()]
        if is_latin and any(map(_UTF_8_AMONG_LATIN.search, lines)):
            return True
        if lines and _has_more_utf_8_than_chance(lines):
            return True
    return False


def _find_rival(sample: bytes, answers: list[dict[str, Any]]) -> str | None:
    """Returns a codec that chardet cannot tell from the first of its `answers`, or None."""
    confidences = {
        codecs.lookup(answer["encoding"]).name: answer["confidence"] for answer in answers
    }
    best = next(iter(confidences))
    if best == "koi8-r":
        return "cp1251"  # whose capitals are the small letters of KOI8-R
    beyond_ascii = sample.translate(None, delete=_ASCII_BYTES)
    if len(beyond_ascii) >= _TELLING_BYTE_COUNT:
        return None
    is_close = _TELLING_LEAD * confidences.get("cp1252", 0) > confidences[best]
    differs = sample.decode(best, "replace") != sample.decode("cp1252", "replace")
    return "cp1252" if is_close and differs else None


def _telling_lines(sample: bytes) -> bytes:
    """Keeps the sample's first few lines, and after them only those that go beyond ASCII.

    Many English lines would drown out a Russian one, while a few help to place a lone accent.
    """
    if b"\0" in sample or sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return sample  # its lines do not end in single bytes
    start = sample[: sample.rfind(b"\n", 0, _CONTEXT_BYTES) + 1] or sample.partition(b"\n")[0]
    rest = sample.removeprefix(start).splitlines()
    return b"\n".join([start, *(line for line in rest if not line.isascii())])


def _has_more_utf_8_than_chance(lines: list[bytes]) -> bool:
    """Tells whether the lines beyond ASCII hold more UTF-8 than a code page forms by chance."""
    if all(line.removesuffix(_CUT_LETTER).isascii() for line in lines):
        return True
    character_count = 0
    stray_count = 0
    whole_line_count = 0
    for line in lines:
        line = _UTF_8_BY_CHANCE.sub(b"\xff", line)
        text = line.decode("utf-8", errors="ignore")
        characters = len(_BEYOND_ASCII.findall(text))
        strays = len(line) - len(text.encode())
        if not strays and characters >= _CHARACTERS_BEYOND_CHANCE:
            return True
        character_count += characters
        stray_count += strays
        whole_line_count += not strays
    # Whole lines of UTF-8 among others come from joining files in two encodings.
    return character_count >= stray_count or 10 * whole_line_count >= len(lines)
