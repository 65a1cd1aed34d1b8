"""The one reader of users' text: a sentence a line, plain or compressed."""

import bz2
import codecs
import contextlib
import gzip
import hashlib
import io
import itertools
import lzma
import os
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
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
    found = False
    for line in iter_raw_lines(source):
        if fault := line_fault(line.text):
            raise InputError(f"{source_name(source)}, line {line.number}: {fault}")
        if line.text.strip():
            found = True
            yield line
    if not found:
        raise InputError(f"{source_name(source)} is empty: it holds no sentence")


def read_sentences(source: PathLike) -> list[str]:
    """The sentences of a file, as the commands read them."""
    return [line.text for line in iter_lines(source)]


def iter_raw_lines(source: PathLike) -> Iterator[Line]:
    """Streams every line, blank, cut short or not text. The caller asks `line_fault` of each."""
    name = source_name(source)
    try:
        with _open_text(source) as stream:
            for number in itertools.count(1):
                raw = stream.readline(MAX_LINE_CHARACTERS + 1)
                if not raw:
                    return
                # Files joined with `cat` keep a byte-order mark at the start of each part.
                text = raw.removesuffix("\n")
                cut = len(text) > MAX_LINE_CHARACTERS
                yield Line(number, text if cut else text.removeprefix("\ufeff"))
                while cut and raw and not raw.endswith("\n"):
                    raw = stream.readline(MAX_LINE_CHARACTERS)
    except (EOFError, lzma.LZMAError, zlib.error, UnicodeError) as error:
        raise InputError(f"{name} is damaged: {error}") from error
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}") from error


def line_fault(text: str) -> str | None:
    """Why a raw line is not text, or None."""
    if "\0" in text:
        return "holds a NUL byte, so this is not UTF-8 text"
    if not text.isascii() and (byte := _UNDECODED.search(text)):
        return f"byte 0x{ord(byte[0]) - 0xDC00:02X} is not UTF-8; save the file as UTF-8"
    if len(text) > MAX_LINE_CHARACTERS:
        return f"over {MAX_LINE_CHARACTERS:,} characters long"
    return None


def source_name(source: PathLike) -> str:
    """What messages call a source."""
    return "standard input" if source == STANDARD_INPUT else os.fspath(source)


def digest_files(files: Sequence[PathLike]) -> str:
    """Identifies the files' content, and refuses early those that cannot be read twice."""
    digest = hashlib.sha256()
    for file in files:
        if file == STANDARD_INPUT or Path(file).is_fifo():
            raise InputError("this text is read twice, so it must be files rather than a pipe")
        if not any(line.text.strip() for line in iter_raw_lines(file)):
            raise InputError(f"{file} is empty: it holds no sentence")
        with Path(file).open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return f"sha256:{digest.hexdigest()[:16]}"


@contextlib.contextmanager
def _open_text(source: PathLike) -> Iterator[io.TextIOWrapper]:
    with contextlib.ExitStack() as stack:
        stream: Any
        if source != STANDARD_INPUT:
            stream = stack.enter_context(Path(source).open("rb"))
        elif sys.stdin is None:
            raise InputError("standard input is closed")
        else:
            stream = sys.stdin.buffer
        for magic, decompress in _DECOMPRESSORS.items():
            if re.match(magic, stream.peek(10)):
                stream = stack.enter_context(decompress(stream))
                break
        utf16 = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        # Escaping bad bytes, rather than raising, lets the error name their line.
        text = io.TextIOWrapper(stream, "utf-16" if utf16 else "utf-8", "surrogateescape")
        stack.callback(text.detach)
        yield text
