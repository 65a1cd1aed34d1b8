"""From a file's records to its texts."""

import contextlib
import logging
import reprlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.messages import is_conversation
from sentspace_jax.text.reading import chats
from sentspace_jax.text.reading.columns import Record
from sentspace_jax.text.reading.formats import read_records
from sentspace_jax.text.reading.source import TextFile
from sentspace_jax.text.reading.spelled import parse_turns

logger = logging.getLogger(__name__)


class Line(NamedTuple):
    """A text, and the number from 1 of the line where it begins in its file."""

    number: int
    text: str


def read_sentences(source: PathLike) -> list[str]:
    """Reads the texts of a file as the commands do, and leaves out those that are blank.

    The format, the encoding and any compression are detected. Each line of plain text, or each row
    of a table, is one text, and a chat record gives its last answer. A text is never split into
    sentences; `prepare` does that.

    Args:
        source: The path of a file in any format, "-" for standard input, or a `TextFile` that also
            says how to read it.

    Returns:
        The texts, in the order of the file.

    Raises:
        InputError: If the file is empty or malformed, or if it can be read in two ways. The
            message then names the flag that decides between them.
    """
    return [line.text for line in iter_sentences(source)]


def iter_sentences(source: PathLike, *, held: bool = True, blanks: str = "skip") -> Iterator[Line]:
    """Yields the texts of a file one by one, with their line numbers.

    Args:
        source: The path of a file in any format, or a `TextFile` that also says how to read it.
        held: Whether the caller holds all texts in memory, which has tighter limits.
        blanks: What becomes of blank texts. See `checked`.
    """
    file = TextFile.of(source)
    records = read_records(file, [chats.ANSWERS.chosen(file.column)], held=held)
    return (line_of(file, record) for record in checked(file, answers_alone(file, records), blanks))


def answers_alone(file: TextFile, records: Iterable[Record]) -> Iterator[Record]:
    """Yields records whose first column is `chats.ANSWERS`, with the last answer for each chat."""
    is_noticed = False
    for record in records:
        cell = None if record.fault else record.cells[0]
        if cell is None or (isinstance(cell, str) and not record.fallback and file.column is None):
            yield record
            continue
        try:
            turns = parse_turns(cell)
            is_chat = is_conversation(turns) or record.fallback in chats.CONVERSATION_KEYS
            if is_chat:
                turns = chats.read_conversation(turns, record.fallback or "a conversation")
                _, cell = chats.cut_at_answer(turns).as_pair()
        except InputError as error:
            yield record._replace(fault=str(error))
            continue
        if (is_chat or record.fallback) and not is_noticed:
            logger.warning(f"{file}: only each record's last answer is read, without its prompt")
            is_noticed = True
        yield record._replace(cells=[cell, *record.cells[1:]])


@contextlib.contextmanager
def naming_line(file: TextFile, line: int) -> Iterator[None]:
    """Puts the file and the line before any refusal of one record."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{file}, line {line}: {error}") from error


def line_of(file: TextFile, record: Record) -> Line:
    """Returns the first cell of a record without a fault as a `Line`, if that cell is a string."""
    cell = record.cells[0]
    if not isinstance(cell, str | None):
        found = f"{reprlib.repr(cell):.40}"
        raise InputError(f"{file}, line {record.line}: the text must be a string, not {found}")
    return Line(record.line, cell or "")


def checked(file: TextFile, records: Iterable[Record], blanks: str) -> Iterator[Record]:
    """Yields the records of a file, and refuses a malformed record or a file without any text.

    Args:
        file: The records' file.
        records: What `read_records` yields.
        blanks: "keep" yields the records whose text is blank. "skip" leaves them out, with a
            notice that counts a table's blank cells. With "count", it counts blank lines too,
            apart from those at the file's end, which shift no result.
    """
    has_text = False
    skipped_count = 0
    reported_count = 0
    first_skipped = 0
    for record in records:
        if record.fault:
            raise InputError(f"{file}, line {record.line}: {record.fault}")
        cell = record.cells[0]
        is_blank_line = cell is None
        is_blank = is_blank_line or (isinstance(cell, str) and not cell.strip())
        if is_blank and record.fallback and not _is_empty_row(record):
            raise InputError(
                f"{file}, line {record.line}: {record.fallback} is empty: "
                "fill it in, or remove this record"
            )
        has_text = has_text or not is_blank

        if blanks == "keep" or not is_blank:
            yield record
        elif blanks == "count" or not is_blank_line:
            skipped_count += 1
            first_skipped = first_skipped or record.line
        if not is_blank_line:
            reported_count = skipped_count

    if not has_text:
        raise InputError(f"{file} holds no sentence: it is empty, or needs another --format")
    if reported_count:
        logger.warning(
            f"{file}: passed over {reported_count:,} blank texts, "
            f"the first on line {first_skipped:,}"
        )


def _is_empty_row(record: Record) -> bool:
    """Tells whether a record whose text is blank has nothing else, like a table's empty row."""
    others = [cell for cell in record.cells[1:] if cell is not None]
    return len(record.cells) == 1 or (bool(others) and not any(map(str.strip, map(str, others))))
