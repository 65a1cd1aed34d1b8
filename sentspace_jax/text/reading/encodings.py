"""Choosing the encoding of a file that does not come with one."""

import codecs
import re
from typing import NamedTuple

from sentspace_jax.runtime.upgrades import import_upgraded

SAMPLE_BYTES = 200_000  # as many as chardet examines

# Each further candidate is one more wrong answer for a Western file with a single accent, such as
# "naïve". So the rarer encodings compete only for a sample with some bytes to judge them by.
_CANDIDATES = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("gb18030", "big5hkscs", "cp932", "cp949"),
)
_RARER_CANDIDATES = ("cp1257", "cp874", "euc_jis_2004", "koi8-r")
_BYTES_FOR_RARER = 12
_BEYOND_ASCII = re.compile("[^\0-\x7f]")


class Detection(NamedTuple):
    """What a sample of a file's bytes holds.

    Attributes:
        encoding: The name of a Python codec.
        binary_type: The MIME type, if the bytes seem to be no text at all.
    """

    encoding: str
    binary_type: str | None = None


def detect_encoding(sample: bytes) -> Detection:
    """Asks chardet what `sample` holds."""
    chardet = import_upgraded("chardet", 7)
    is_rich = len(sample.translate(None, bytes(range(128)))) >= _BYTES_FOR_RARER
    candidates = _CANDIDATES + _RARER_CANDIDATES if is_rich else _CANDIDATES
    found = chardet.detect(_without_ascii_lines(sample), include_encodings=candidates)
    encoding = found["encoding"]
    if encoding is None:
        return Detection("utf-8", binary_type=found["mime_type"])
    if not encoding.lower().startswith("utf") and _is_meant_as_utf_8(sample):
        # chardet takes UTF-8 with one damaged byte for a code page, which garbles all the rest.
        # As UTF-8, the file is refused at the line that holds the damage.
        return Detection("utf-8")
    return Detection(encoding)


def _without_ascii_lines(sample: bytes) -> bytes:
    """Leaves out the lines that read the same in every code page, since they drown out the rest.

    The first line stays, for a file's magic number or an XML declaration.
    """
    if b"\0" in sample or sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return sample  # its lines do not end in single bytes
    first, _, rest = sample.partition(b"\n")
    return b"\n".join([first, *(line for line in rest.splitlines() if not line.isascii())])


def _is_meant_as_utf_8(sample: bytes) -> bool:
    """Whether the sample holds more UTF-8 than the bytes of a code page would form by chance.

    That is as many characters beyond ASCII as stray bytes, or a tenth of the lines beyond ASCII
    without any stray byte, as where files in two encodings were joined. ASCII passes too.
    """
    lines = [line for line in sample.splitlines() if not line.isascii()]
    texts = [line.decode("utf-8", errors="ignore") for line in lines]
    stray_counts = [len(line) - len(text.encode()) for line, text in zip(lines, texts, strict=True)]
    character_count = sum(len(_BEYOND_ASCII.findall(text)) for text in texts)
    return character_count >= sum(stray_counts) or 10 * stray_counts.count(0) >= len(lines)
