"""From a file to its lines: unpacked, decoded, and checked against the limits on size."""

import contextlib
import io
import logging
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from sentspace_jax.errors import InputError, refusing_damage
from sentspace_jax.process.activity import activity
from sentspace_jax.text.reading import encodings, limits
from sentspace_jax.text.reading.source import TextFile

logger = logging.getLogger(__name__)

HEAD_CHARACTERS = 1_000_000
BYTE_ORDER_MARK = "\ufeff"
ARROW_FILE_START = b"ARROW1\0\0"
ARROW_STARTS = (ARROW_FILE_START, b"\xff\xff\xff\xff")  # of its file format and its stream format

_BLOCK_BYTES = 1 << 16
_CONTEXT_BYTES = 4096  # a multiple of 4, so that a sample begins at a character of UTF-32
_BYTE_BEYOND_ASCII = re.compile(rb"[\x80-\xff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_BZIP2_START = re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P)")  # its first block, or its end if empty


class RawLine(NamedTuple):
    """A line of a file, before any format is applied to it.

    Attributes:
        number: Its number, from 1.
        text: Its characters.
        fault: Why it is no text, if it is none.
    """

    number: int
    text: str
    fault: str | None = None


class Content:
    """An open file, which can be read from its start any number of times.

    Attributes:
        file: The file and its options.
        stream: Its unpacked bytes.
        packed_size: Its size on disk, in bytes.
        start: Its first unpacked bytes.
        encoding: The encoding that the user gave, or else the one that was detected.
        binary_type: The MIME type, if the bytes seem to be no text.
        head: Its first `HEAD_CHARACTERS`, with LF for every line end. Its format is judged by them.
        is_all_in_head: Whether the head is the whole file.
    """

    def __init__(self, file: TextFile, stream: Any, packed_size: int, held: bool) -> None:
        self.file = file
        self.stream = stream
        self.packed_size = packed_size
        self.start: bytes = stream.peek(_BLOCK_BYTES)
        self._held = held
        self._notices: dict[str, str] = {}
        self._logged_count = 0

        ascii_size = self._measure()
        # ASCII says nothing about an encoding, so the sample begins shortly before the first byte
        # that does.
        stream.seek(max(0, ascii_size // _CONTEXT_BYTES - 1) * _CONTEXT_BYTES)
        detection = encodings.Detection("utf-8", "application/vnd.apache.arrow")
        if not self.start.startswith(ARROW_STARTS):  # much of such a file can look like text
            detection = encodings.detect_encoding(stream.read(encodings.SAMPLE_BYTES))
        self.encoding = file.encoding or self._trusted_encoding(detection)
        self.binary_type = detection.binary_type

        # A byte that does not decode becomes a lone surrogate, so that its line can be named.
        self._text = io.TextIOWrapper(stream, self.encoding, "surrogateescape")
        head = self.text().read(HEAD_CHARACTERS)
        self.head = head.removeprefix(BYTE_ORDER_MARK)
        self.is_all_in_head = len(head) < HEAD_CHARACTERS

    def error(self, cause: str, line: int | None = None) -> InputError:
        """Returns a refusal that names the file, and the line if there is one."""
        if line is None:
            return InputError(f"{self.file} {cause}")
        return InputError(f"{self.file}, line {line}: {cause}")

    def notice(self, text: str, line: int | None = None) -> None:
        """Keeps a notice for `log_notices`, unless it has been given before.

        It is not logged at once, so that a refusal is the only line that a user gets.
        """
        where = self.file if line is None else f"{self.file}, line {line}"
        self._notices.setdefault(text, f"{where}: {text}")

    def log_notices(self) -> None:
        """Logs the notices that have not been logged yet."""
        for message in list(self._notices.values())[self._logged_count :]:
            logger.warning(message)
        self._logged_count = len(self._notices)

    def check_size(self, size: int, rows: int = 0) -> None:
        """Refuses the file if it is too large.

        Args:
            size: The bytes that it has unpacked to so far.
            rows: The lines or rows that it has had so far.
        """
        most_unpacked = limits.MAX_PACKING_RATIO * self.packed_size
        if size > max(limits.MAX_UNPACKED_MIB << 20, most_unpacked):
            bound = f"{limits.MAX_UNPACKED_MIB} MiB and {limits.MAX_PACKING_RATIO} times"
            raise self.error(f"unpacks to over {bound} its size: save it as plain text or CSV")
        if self._held and (size > limits.MAX_HELD_GIB << 30 or rows > limits.MAX_HELD_ROWS):
            bound = f"{limits.MAX_HELD_GIB} GiB or {limits.MAX_HELD_ROWS:,} rows"
            raise self.error(f"has over {bound}, too much to hold in memory: split it")

    def text(self, newline: str | None = None) -> io.TextIOWrapper:
        """Returns the decoded file, from its start. `newline` means what it does to `open`."""
        self._text.seek(0)
        self._text.reconfigure(newline=newline)
        return self._text

    def lines(self) -> Iterator[RawLine]:
        """Yields the lines of a file that is no table, without their line ends.

        LF ends a line, as it does for `wc -l`, so that a stray CR cannot shift the lines of one of
        two parallel files. CR ends a line only in a file that has no other kind of line end.
        """
        head = self.text(newline="").read(HEAD_CHARACTERS)
        ends_with_cr = _has_cr_line_ends(head)
        if ends_with_cr and head.count("\n") > 1:
            raise self.error("ends lines with both CR and LF: save it with one kind")
        for number, line in self._split(ends_with_cr):
            # Files joined with `cat` keep a byte-order mark at the start of each part.
            text = line.rstrip("\r\n").removeprefix(BYTE_ORDER_MARK)
            if "\r" in text:
                self.notice("a CR inside a line is read as a space, here and below", number)
                text = text.lstrip("\r").replace("\r", " ")
            yield RawLine(number, text, find_fault(text, self.encoding))

    def table_lines(self) -> Iterator[str]:
        """Yields the lines of a table as they stand, since a quoted cell may hold their ends.

        A line that is no text refuses the whole table, since its row's end cannot be found.
        """
        head = self.text(newline="").read(HEAD_CHARACTERS)
        outside_quotes = re.sub('"[^"]*"', "-", head)
        for number, line in self._split(_has_cr_line_ends(outside_quotes)):
            fault = find_fault(line.rstrip("\r\n"), self.encoding)
            if fault:
                raise self.error(fault, number)
            yield line

    def _trusted_encoding(self, detection: encodings.Detection) -> str:
        """Returns the encoding to read the file in, when the user gave none.

        Raises:
            InputError: If the file reads as well in another encoding.
        """
        if encodings.is_damaged_utf_8(self.stream, detection.encoding):
            return "utf-8"  # so the file is refused at the line that holds the damage
        if detection.rival:
            raise self.error(
                f"is not UTF-8, and could be {detection.encoding} or another code page: "
                f"save it as UTF-8, or give its --encoding, such as {detection.rival}"
            )
        return detection.encoding

    def _split(self, ends_with_cr: bool) -> Iterator[tuple[int, str]]:
        """Yields numbered lines. Of one that is too long, only enough to show that is held."""
        stream = self.text(newline=None if ends_with_cr else "\n")
        longest = limits.MAX_LINE_CHARACTERS + len(f"{BYTE_ORDER_MARK}\r\n")
        for number, line in enumerate(iter(lambda: stream.readline(longest), ""), 1):
            yield number, line
            part = line
            while len(part) == longest and not part.endswith("\n"):
                part = stream.readline(longest)

    def _measure(self) -> int:
        """Checks the size of the whole file before anything parses it.

        Returns:
            The offset of the first byte beyond ASCII, or 0 if there is none.
        """
        size = 0
        line_count = 0
        ascii_size = None
        for block in iter(lambda: self.stream.read(_BLOCK_BYTES), b""):
            if ascii_size is None and not block.isascii():
                ascii_size = size + len(_BYTE_BEYOND_ASCII.split(block, maxsplit=1)[0])
            size += len(block)
            line_count += block.count(b"\n") or block.count(b"\r")
            self.check_size(size, line_count)
        return ascii_size or 0


def find_fault(text: str, encoding: str | None = None) -> str | None:
    """Says why a line or a cell is no text, or returns None if it is one.

    Args:
        text: The line or the cell.
        encoding: The encoding that a line was decoded from. A lone surrogate in it then stands for
            a byte that did not decode.
    """
    if len(text) > limits.MAX_LINE_CHARACTERS:
        return f"over {limits.MAX_LINE_CHARACTERS:,} characters long; split it"
    if "\0" in text:
        return "holds a NUL; remove it, or give the --encoding"
    surrogate = None if text.isascii() else _SURROGATE.search(text)
    if surrogate is None:
        return None
    if encoding is None:
        return "holds a lone surrogate, which is half of a character; remove it"
    byte = ord(surrogate[0]) & 0xFF
    return f"byte 0x{byte:02X} is not {encoding}; mend the line, or give the file's --encoding"


@contextlib.contextmanager
def open_content(file: TextFile, held: bool) -> Iterator[Content]:
    """Opens a file, and turns any error in reading it into a refusal.

    Args:
        file: The file and its options. A pipe is first copied to a temporary file, because the
            start of a file is read several times.
        held: Whether the caller holds all its records in memory, which has tighter limits.
    """
    with contextlib.ExitStack() as stack, refusing_damage(file):
        raw: BinaryIO
        if not file.is_standard_input:
            raw = stack.enter_context(Path(file).open("rb"))
        elif sys.stdin is None:
            raise InputError("standard input is closed")
        else:
            raw = sys.stdin.buffer

        is_pipe = file.is_standard_input or not Path(file).is_file()
        if is_pipe:
            copy = stack.enter_context(tempfile.TemporaryFile())
            _copy_pipe(raw, copy)
            raw = copy

        stream = stack.enter_context(_unpack(raw))
        yield Content(file, stream, os.fstat(raw.fileno()).st_size, held or is_pipe)


def _copy_pipe(pipe: Any, copy: BinaryIO) -> None:
    """Copies until the pipe ends, or until the copy is large enough to be refused."""
    with activity("waiting for input"):
        for block in iter(lambda: pipe.read1(_BLOCK_BYTES), b""):
            copy.write(block)
            if copy.tell() > limits.MAX_HELD_GIB << 30:
                break
    copy.seek(0)


def _unpack(raw: BinaryIO) -> Any:
    """Returns a stream of the file's bytes, unpacked if they are compressed."""
    from xopen import xopen

    # Given a stream without a name, xopen goes by the content, and so a wrong suffix does no harm.
    stream: Any = os.fdopen(raw.fileno(), "rb", closefd=False)
    start = stream.peek()
    if start.startswith(b"BZh") and not _BZIP2_START.match(start):
        return stream  # xopen would take these three letters for bzip2
    return xopen(stream, "rb", threads=0)


def _has_cr_line_ends(head: str) -> bool:
    """Tells whether more lines end in a CR alone, as on an old Mac, than in LF."""
    return len(re.findall("\r[^\r\n]", head)) > head.count("\n")
