"""Showing text on a terminal without letting it act on the terminal."""

import contextlib
import difflib
import io
import itertools
import logging
import operator
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from sentspace_jax.text import reading
from sentspace_jax.text.display import printable

logger = logging.getLogger(__name__)

_LINE_BREAK = re.compile(r"\r\n|[\r\n]")
_MOST_ALIGNED = 1000  # words and spaces


def print_texts(texts: Sequence[str]) -> None:
    """Prints each on one line, so that lines stay aligned with whatever the texts came from."""
    for text in texts:
        print(verbatim(_LINE_BREAK.sub(" ", text)))
    sys.stdout.flush()
    if broken := sum(bool(_LINE_BREAK.search(text)) for text in texts):
        logger.warning(f"printed line breaks as spaces in {broken} texts; --output keeps them")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints tab-separated lines, which no cell can break."""
    for cells in itertools.chain([header], rows):
        print(*(printable(str(cell)).replace("\t", "\\t") for cell in cells), sep="\t")
    sys.stdout.flush()


def verbatim(text: str) -> str:
    """The text itself for a pipe or a file, and its printable form for a terminal."""
    return printable(text) if sys.stdout.isatty() else text


def wants_colour() -> bool:
    """Whether standard output is a terminal whose user has not set NO_COLOR."""
    return (
        sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    )


def highlight_differences(wanted: str, found: str, *, colour: bool) -> tuple[str, str]:
    """Both texts, printable, with the words that differ in colour or as [-lost-] and {+new+}."""
    lost, new = ("\x1b[4;31m%s\x1b[0m", "\x1b[4;32m%s\x1b[0m") if colour else ("[-%s-]", "{+%s+}")
    before, after = (re.findall(r"\s+|\S+", printable(text)) for text in (wanted, found))
    left = right = ""
    for change, start, end, other_start, other_end in _changes(before, after):
        old, replacement = "".join(before[start:end]), "".join(after[other_start:other_end])
        left += lost % old if old and change != "equal" else old
        right += new % replacement if replacement and change != "equal" else replacement
    return left, right


def _changes(before: list[str], after: list[str]) -> Sequence[tuple[str, int, int, int, int]]:
    """As difflib's opcodes. Its time grows too fast for a document, which gets one change."""
    if max(len(before), len(after)) <= _MOST_ALIGNED:
        return difflib.SequenceMatcher(str.isspace, before, after, autojunk=False).get_opcodes()
    start = _shared_length(before, after)
    tail = _shared_length(before[start:][::-1], after[start:][::-1])
    end, other_end = len(before) - tail, len(after) - tail
    return [
        ("equal", 0, start, 0, start),
        ("replace", start, end, start, other_end),
        ("equal", end, len(before), other_end, len(after)),
    ]


def _shared_length(one: list[str], other: list[str]) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, one, other)))


class _NoticeHandler(logging.Handler):
    """Writes above any progress bar."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        message = record.getMessage()
        if record.name.startswith(reading.__name__):  # some files are read several times
            if message in self._shown:
                return
            self._shown.add(message)
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + printable(message), file=sys.stderr)


class Expendable:
    """Standard error, whose closed pipe or full disk must not stop the work."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            discard(self._stream)
        return len(text)


def discard(stream: TextIO) -> None:
    """Sends a broken stream nowhere. Python flushes it once more at exit, and would fail again."""
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


@contextlib.contextmanager
def command_streams(level: int) -> Iterator[None]:
    """Makes results UTF-8 in any locale, and sends the library's notices to standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    library = logging.getLogger("sentspace_jax")
    handlers, propagate, old_level = library.handlers, library.propagate, library.level
    # absl, which orbax uses, gives the root logger a handler that would print each notice again.
    library.handlers, library.propagate = [_NoticeHandler()], False
    library.setLevel(level)
    try:
        yield
    finally:
        library.handlers, library.propagate = handlers, propagate
        library.setLevel(old_level)
