"""Opening a file as text: compression, encoding, and the refusal of what is no text."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sentspace_jax.errors import InputError
from sentspace_jax.runtime.activity import activity
from sentspace_jax.text.reading.source import TextFile

_HEAD_BYTES = 4096
_DECOMPRESSORS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
}
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8": (codecs.BOM_UTF8,),
}
_NOT_TEXT = {
    b"PK\x03\x04": "a ZIP archive, as .xlsx, .docx and .npz files are: save it as text or CSV",
    b"%PDF-": "a PDF: save it as text",
    b"\x28\xb5\x2f\xfd": "compressed with zstd: unpack it, or use gzip, bzip2 or xz",
}
_CONTROLS = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f]")


@contextlib.contextmanager
def open_text(file: TextFile) -> Iterator[tuple[io.TextIOWrapper, bool]]:
    """Yields the text, and whether its encoding is certain. If not, it is read as UTF-8.

    A byte that does not decode becomes a lone surrogate, so that its line can be named.
    """
    with contextlib.ExitStack() as stack:
        stream: Any
        if not file.is_standard_input:
            stream = stack.enter_context(Path(file).open("rb"))
        elif sys.stdin is None:
            raise InputError("standard input is closed")
        else:
            stream = sys.stdin.buffer
        with activity("waiting for input"):
            head = stream.read(_HEAD_BYTES)
        for magic, decompress in _DECOMPRESSORS.items():
            if re.match(magic, head):
                stream = stack.enter_context(decompress(_rejoined(head, stream)))
                head = stream.read(_HEAD_BYTES)
                break
        encoding = file.encoding or _encoding(head)
        _refuse_binary(file, head, encoding or "utf-8")
        text = io.TextIOWrapper(_rejoined(head, stream), encoding or "utf-8", "surrogateescape")
        yield text, encoding is not None


def _encoding(head: bytes) -> str | None:
    for encoding, marks in _MARKS.items():
        if head.startswith(marks):
            return encoding
    # Without a mark, UTF-16 shows in the NUL beside each ASCII character.
    for encoding, high, low in (("utf-16-le", 1, 0), ("utf-16-be", 0, 1)):
        if head[high::2].count(0) > max(1, len(head) // 16, 8 * head[low::2].count(0)):
            return encoding
    return None


def _refuse_binary(file: TextFile, head: bytes, encoding: str) -> None:
    for magic, kind in _NOT_TEXT.items():
        if head.startswith(magic):
            raise InputError(f"{file} is not text but {kind}")
    text = head.decode(encoding, "replace")
    broken = "\0" in text or "\ufffd" in text[:-1]
    if broken and len(_CONTROLS.findall(text)) > max(8, len(text) // 20):
        raise InputError(f"{file} is a binary file, not text; if it is text, give its --encoding")


def _rejoined(head: bytes, rest: Any) -> io.BufferedReader:
    """A pipe cannot seek back, and `peek` returns only what has arrived so far."""
    return io.BufferedReader(_Rejoined(head, rest), 1 << 16)


class _Rejoined(io.RawIOBase):
    def __init__(self, head: bytes, rest: Any) -> None:
        self._head, self._rest = io.BytesIO(head), rest
        # After a terminal's end of input, another read would wait for a second one.
        self._ended = len(head) < _HEAD_BYTES

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._head.readinto(buffer) or (0 if self._ended else self._rest.readinto1(buffer))
