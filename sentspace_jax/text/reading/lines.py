"""A file's lines, numbered and checked, in little memory."""

import hashlib
import itertools
import json
import logging
import lzma
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike
from sentspace_jax.storage.lfs import refuse_lfs_pointer
from sentspace_jax.text.reading.source import TextFile
from sentspace_jax.text.reading.streams import open_text

logger = logging.getLogger(__name__)

MAX_LINE_CHARACTERS = 1_000_000

_HEAD_CHARACTERS = 1_000_000
_UNDECODED = re.compile("[\udc80-\udcff]")
# Western text has few accented letters in a row, where other scripts have whole words.
_OTHER_SCRIPT = re.compile(rb"[\xc0-\xff]{5}|[\x80-\xff]{9}")
_REPEATS = re.compile(rb"(.)\1+")
# Windows-1252 can be valid UTF-8 by chance, as "ß…" is, but then spells a lone, rare character.
_LIKELY_UTF_8 = re.compile(
    "[\x80-\u017f\u2000-\u27bf\U00010000-\U0010ffff]|[^\0-\x7f\udc80-\udcff]{2}"
)


class Line(NamedTuple):
    """A text, and where it began in its file."""

    number: int  # from 1
    text: str


class RawLine(NamedTuple):
    """A line that may be blank, or no text at all."""

    number: int
    text: str
    fault: str | None


def iter_lines(source: PathLike) -> Iterator[Line]:
    """Streams the lines that are not blank, whatever the file's format."""
    file = TextFile.of(source)
    lines = checked(file, iter_raw_lines(file))
    return not_empty(file, (Line(number, text) for number, text, _ in lines if text.strip()))


def checked(file: TextFile, lines: Iterable[RawLine]) -> Iterator[RawLine]:
    """Stops at the first that has a fault."""
    for line in lines:
        if line.fault:
            raise InputError(f"{file}, line {line.number}: {line.fault}")
        yield line


def not_empty(file: TextFile, lines: Iterator[Line]) -> Iterator[Line]:
    """Refuses a file with no text at all."""
    if (first := next(lines, None)) is None:
        raise InputError(f"{file} is empty: it holds no sentence")
    yield first
    yield from lines


def look_ahead(lines: Iterator[RawLine]) -> tuple[list[RawLine], Iterator[RawLine]]:
    """The first lines, by which a file's layout is judged, and all lines again."""
    head, size = [], 0
    for line in lines:
        head.append(line)
        size += len(line.text) + 20  # so that very short lines are not too many
        if size > _HEAD_CHARACTERS:
            break
    return head, itertools.chain(head, lines)


def iter_raw_lines(file: TextFile) -> Iterator[RawLine]:
    """Streams every line. Only LF, CRLF and CR end one: Unicode's other separators are text."""
    try:
        if not file.is_standard_input:
            refuse_lfs_pointer(Path(file))
        with open_text(file) as (stream, certain):
            decoding = _Decoding(file, stream.encoding, certain)
            for number in itertools.count(1):
                raw = stream.readline(MAX_LINE_CHARACTERS + 1)
                if not raw:
                    return
                text = raw.removesuffix("\n")
                if len(text) > MAX_LINE_CHARACTERS:
                    yield RawLine(number, text, f"over {MAX_LINE_CHARACTERS:,} characters long")
                    while raw and not raw.endswith("\n"):
                        raw = stream.readline(MAX_LINE_CHARACTERS)
                elif "\0" in text:
                    yield RawLine(number, text, "holds a NUL byte, so this is not text")
                else:
                    yield RawLine(number, text, None) if text.isascii() else decoding(number, text)
    except (EOFError, lzma.LZMAError, zlib.error, UnicodeError) as error:
        raise InputError(f"{file} is damaged: {error}") from error
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror or error}") from error


class _Decoding:
    """Without a known encoding, the first line beyond ASCII decides for UTF-8 or Windows-1252."""

    def __init__(self, file: TextFile, encoding: str, certain: bool) -> None:
        self._file, self._encoding = file, encoding.upper()
        self._windows: bool | None = False if certain else None

    def __call__(self, number: int, text: str) -> RawLine:
        stray = _UNDECODED.search(text)
        if self._windows is None:
            self._windows = bool(stray) and _as_windows(text) is not None
            if self._windows:
                logger.warning(
                    f"{self._file} is not UTF-8 (line {number}): reading it as Windows-1252; "
                    "--encoding names another"
                )
        if self._windows:
            found = _as_windows(text)
            fault = "not in Windows-1252, as the lines before seemed to be; give the --encoding"
            return RawLine(number, text, fault) if found is None else RawLine(number, found, None)
        if stray:
            fault = f"byte 0x{ord(stray[0]) - 0xDC00:02X} is not {self._encoding}"
            return RawLine(number, text, f"{fault}; give the file's --encoding")
        # Files joined with `cat` keep a byte-order mark at the start of each part.
        return RawLine(number, text.removeprefix("\ufeff"), None)


def _as_windows(text: str) -> str | None:
    """None for what is more likely damaged UTF-8, or another script."""
    content, strays = text.encode("utf-8", "surrogateescape"), len(_UNDECODED.findall(text))
    if len(_LIKELY_UTF_8.findall(text)) > strays or _OTHER_SCRIPT.search(
        _REPEATS.sub(rb"\1", content)
    ):
        return None
    try:
        return content.decode("windows-1252")
    except UnicodeDecodeError:
        return None


def digest_files(sources: Sequence[PathLike]) -> str:
    """Identifies the files and how they are read, and refuses those that cannot be read twice."""
    digest = hashlib.sha256()
    for file in map(TextFile.of, sources):
        if file.is_standard_input or Path(file).is_fifo():
            raise InputError("this text is read twice, so it must be files rather than a pipe")
        if not any(line.text.strip() for line in iter_raw_lines(file)):
            raise InputError(f"{file} is empty: it holds no sentence")
        with Path(file).open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
        if file.options:
            digest.update(json.dumps(file.options, default=int).encode())
    return f"sha256:{digest.hexdigest()[:16]}"
