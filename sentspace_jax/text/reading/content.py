"""From a file to its lines: unpacked by xopen, decoded as chardet says, within the limits."""

import contextlib
import io
import logging
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sentspace_jax.errors import InputError, refusing_damage
from sentspace_jax.runtime import limits
from sentspace_jax.runtime.activity import activity
from sentspace_jax.runtime.upgrades import import_upgraded
from sentspace_jax.text.reading.source import TextFile

logger = logging.getLogger(__name__)

Lines = Iterator[tuple[int, str, str | None]]  # each one's number, its text and any fault

_HEAD, _BLOCK = 1_000_000, 1 << 16
# With more candidates, chardet takes some short Western files for other scripts.
_ENCODINGS = "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"
_SURROGATE = re.compile("[\ud800-\udfff]")


class Content:
    """An open file. One that is `held` in memory has tighter limits than one that is streamed."""

    def __init__(self, file: TextFile, stream: Any, packed: int, held: bool) -> None:
        self.file, self.stream, self.packed, self._held = file, stream, packed, held
        self._notices: dict[str, str | None] = {}  # None once it is logged
        self.start, size, lines, ascii_size = stream.peek(_BLOCK), 0, 0, 0
        while block := stream.read(_BLOCK):
            ascii_size += len(block) if ascii_size == size and block.isascii() else 0
            size, lines = size + len(block), lines + (block.count(b"\n") or block.count(b"\r"))
            self.check_size(size, lines)
        stream.seek(ascii_size if ascii_size < size else 0)  # ASCII would tell chardet nothing
        chardet = import_upgraded("chardet", 7)
        found = chardet.detect(stream.read(_HEAD), include_encodings=_ENCODINGS)
        self.binary_type = None if found["encoding"] else found["mime_type"]
        self.encoding = file.encoding or (found["encoding"] or "ascii").replace("ascii", "utf-8")
        # A byte that does not decode becomes a lone surrogate, so that its line can be named.
        self._text = io.TextIOWrapper(stream, self.encoding, "surrogateescape")
        self.head = self.text().read(_HEAD).removeprefix("\ufeff")  # its layout is judged by this

    def error(self, cause: str, line: int | None = None) -> InputError:
        """A refusal that names the file."""
        return InputError(f"{self.file}, line {line}: {cause}" if line else f"{self.file} {cause}")

    def notice(self, text: str, line: int | None = None) -> None:
        """Keeps it, once, for `warn`: a refusal before then is the only line that a user gets."""
        self._notices.setdefault(text, f"{self.file}{f', line {line}' if line else ''}: {text}")

    def warn(self) -> None:
        """Logs the notices that are new."""
        for message in filter(None, self._notices.values()):
            logger.warning(message)
        self._notices = dict.fromkeys(self._notices)

    def check_size(self, size: int, rows: int = 0) -> None:
        """Refuses a file that unpacks to these bytes and rows, if they are too many."""
        if size > max(limits.MAX_UNPACKED_MIB << 20, limits.MAX_PACKING_RATIO * self.packed):
            most = f"{limits.MAX_UNPACKED_MIB} MiB and {limits.MAX_PACKING_RATIO} times"
            raise self.error(f"unpacks to over {most} its size: save it as plain text or CSV")
        if self._held and (size > limits.MAX_HELD_GIB << 30 or rows > limits.MAX_HELD_ROWS):
            most = f"{limits.MAX_HELD_GIB} GiB or {limits.MAX_HELD_ROWS:,} rows"
            raise self.error(f"has over {most}, too much to hold in memory: split it")

    def text(self, newline: str | None = None) -> io.TextIOWrapper:
        """From its start. By default any line end becomes LF."""
        self._text.seek(0)
        self._text.reconfigure(newline=newline)
        return self._text

    def lines(self, *, is_table: bool = False) -> Lines:
        """LF ends a line, as for `wc`, unless CR mostly does. Unicode's other ends are text."""
        head, longest = self.text("").read(_HEAD), limits.MAX_LINE_CHARACTERS + 3
        head = re.sub('"[^"]*"', "-", head) if is_table else head  # its cells may hold line breaks
        by_cr = len(re.findall("\r[^\r\n]", head)) > head.count("\n")
        if by_cr and head.count("\n") > 1 and not is_table:
            raise self.error("ends lines with both CR and LF: save it with one kind")
        stream = self.text(None if by_cr else "\n")
        for number, raw in enumerate(iter(lambda: stream.readline(longest), ""), 1):
            # Files joined with `cat` keep a byte-order mark at the start of each part.
            text = raw.rstrip("\r\n").removeprefix("\ufeff")
            if "\r" in text and not is_table:
                self.notice("a CR inside a line is read as a space, here and below", number)
                text = text.lstrip("\r").replace("\r", " ")
            yield number, text, fault_of(text, self.encoding)
            while len(raw) == longest and not raw.endswith("\n"):
                raw = stream.readline(longest)


def fault_of(text: str, encoding: str | None = None) -> str | None:
    """Why a line or a cell is no text, if it is none."""
    if len(text) > limits.MAX_LINE_CHARACTERS:
        return f"over {limits.MAX_LINE_CHARACTERS:,} characters long; split it"
    if "\0" in text or ((found := not text.isascii() and _SURROGATE.search(text)) and not encoding):
        return "holds a NUL or a lone surrogate; remove it, or give the --encoding"
    return f"byte 0x{ord(found[0]) & 0xFF:02X} is not {encoding}; see --encoding" if found else None


@contextlib.contextmanager
def open_content(file: TextFile, held: bool) -> Iterator[Content]:
    """A pipe is first copied to a temporary file, as its start is read several times."""
    from xopen import xopen

    if file.is_standard_input and sys.stdin is None:
        raise InputError("standard input is closed")
    with contextlib.ExitStack() as stack, refusing_damage(file):
        raw: Any = file.is_standard_input and sys.stdin.buffer
        raw = raw or stack.enter_context(Path(file).open("rb"))
        if file.is_standard_input or not Path(file).is_file():
            pipe, raw, held = raw, stack.enter_context(tempfile.TemporaryFile()), True
            with activity("waiting for input"):
                while raw.tell() <= limits.MAX_HELD_GIB << 30 and (block := pipe.read1(_BLOCK)):
                    raw.write(block)
            raw.seek(0)
        # Without a name, xopen goes by the content. But a sentence may begin with BZh.
        stream: Any = os.fdopen(raw.fileno(), "rb", closefd=False)
        if not re.match(rb"BZh(?![1-9](1AY&SY|\x17rE8P))", stream.peek()):
            stream = stack.enter_context(xopen(stream, "rb", threads=0))
        yield Content(file, stream, os.fstat(raw.fileno()).st_size, held)
