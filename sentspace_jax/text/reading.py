"""The one reader of users' text: a sentence a line, plain or compressed."""

import bz2
import codecs
import contextlib
import gzip
import io
import itertools
import lzma
import os
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.files import PathLike

STANDARD_INPUT = "-"
MAX_LINE_CHARACTERS = 1_000_000

_DECOMPRESSORS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
}
_UNDECODED = re.compile("[\udc80-\udcff]")


class Line(NamedTuple):
    """A sentence, and where it stood in its file."""

    number: int  # from 1
    text: str


def iter_lines(source: PathLike) -> Iterator[Line]:
    """Streams the lines that are not blank from a file, or from standard input for "-".

    Only LF, CRLF and CR end a line: Unicode's other separators are text. A source with no
    sentence at all is refused.
    """
    name = "standard input" if source == STANDARD_INPUT else os.fspath(source)
    found = False
    try:
        with _open_text(source) as stream:
            for number in itertools.count(1):
                raw = stream.readline(MAX_LINE_CHARACTERS + 1)
                if not raw:
                    break
                # Files joined with `cat` keep a byte-order mark at the start of each part.
                text = raw.removesuffix("\n").removeprefix("\ufeff")
                _check_line(text, name, number)
                if text.strip():
                    found = True
                    yield Line(number, text)
    except (EOFError, lzma.LZMAError, zlib.error, UnicodeError) as error:
        raise InputError(f"{name} is damaged: {error}") from error
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}") from error
    if not found:
        raise InputError(f"{name} is empty: it holds no sentence")


def read_sentences(source: PathLike) -> list[str]:
    """The sentences of a file, as the commands read them."""
    return [line.text for line in iter_lines(source)]


def _check_line(text: str, name: str, number: int) -> None:
    if "\0" in text:
        raise InputError(f"{name}, line {number}: holds a NUL byte, so this is not UTF-8 text")
    if not text.isascii() and (byte := _UNDECODED.search(text)):
        raise InputError(
            f"{name}, line {number}: byte 0x{ord(byte[0]) - 0xDC00:02X} is not UTF-8; "
            "save the file as UTF-8"
        )
    if len(text) > MAX_LINE_CHARACTERS:
        raise InputError(f"{name}, line {number}: over {MAX_LINE_CHARACTERS:,} characters long")


@contextlib.contextmanager
def _open_text(source: PathLike) -> Iterator[io.TextIOWrapper]:
    with contextlib.ExitStack() as stack:
        stream: Any = sys.stdin.buffer
        if source != STANDARD_INPUT:
            stream = stack.enter_context(Path(source).open("rb"))
        for magic, decompress in _DECOMPRESSORS.items():
            if re.match(magic, stream.peek(10)):
                stream = stack.enter_context(decompress(stream))
                break
        utf16 = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        # Escaping bad bytes, rather than raising, lets the error name their line.
        text = io.TextIOWrapper(stream, "utf-16" if utf16 else "utf-8", "surrogateescape")
        stack.callback(text.detach)
        yield text
