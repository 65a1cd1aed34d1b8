"""Results on standard output and in --output, and closing counts on standard error.

No text can break a line or a table, or act on a terminal.
"""

import collections
import difflib
import logging
import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import Any

from sentspace_jax.status import Status
from sentspace_jax.storage.tables import format_cell, join_cells, write_results
from sentspace_jax.text.display import printable, shared_length
from sentspace_jax.text.reading import Line

logger = logging.getLogger(__name__)

Row = dict[str, Any]

_LINE_BREAK = re.compile(r"\r\n|[\r\n]")
_LINES_NAMED = 5
_MOST_ALIGNED = 1000  # words and spaces


def as_rows(**columns: Iterable[object]) -> list[Row]:
    """Rows from named columns of equal length."""
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def save_rows(args: Namespace, rows: Iterable[Row], columns: Sequence[str] = ()) -> None:
    """Writes them to --output, if it was given. Call it first: a closed pipe ends the printing.

    A command that may have no rows gives their `columns`, for the header of a table.
    """
    if args.output:
        write_results(args.output, rows, columns)


def print_texts(texts: Sequence[str]) -> None:
    """Prints each on one line, so that lines stay aligned with whatever the texts came from."""
    for text in texts:
        line = _LINE_BREAK.sub(" ", text)
        print(printable(line) if sys.stdout.isatty() else line)
    sys.stdout.flush()
    if broken := sum(bool(_LINE_BREAK.search(text)) for text in texts):
        logger.warning(f"printed line breaks as spaces in {broken} texts; --output keeps them")


def print_table(rows: Iterable[Row], **formats: str) -> None:
    """Prints the columns that `formats` names, as TSV with one line for each row."""
    print(*formats, sep="\t")
    for row in rows:
        cells = (printable(format_cell(row[name], spec)) for name, spec in formats.items())
        print(join_cells([cell.replace("\t", "\\t") for cell in cells], "\t"))
    sys.stdout.flush()


def report_count(recovered: Sequence[bool], strict: bool) -> int:
    """Says how many were recovered. Returns the exit status."""
    count, total = sum(recovered), len(recovered)
    print(f"recovered {count} of {total}; {total - count} not recovered", file=sys.stderr)
    return int(strict and count < total)


def report_statuses(
    lines: Sequence[Line], statuses: Sequence[str], args: Namespace, unnumbered: str = "--text"
) -> int:
    """`report_count`, and then why the rest were not recovered, and on which lines."""
    exit_status = report_count([status == Status.RECOVERED for status in statuses], args.strict)
    failures = collections.defaultdict(list)
    for line, status in zip(lines, statuses, strict=True):
        if status != Status.RECOVERED:
            failures[Status(status)].append(f"line {line.number}" if line.number else unnumbered)
    others = "split", "prompt", "prompt_column", "shared"
    could_split = "split" in args and args.end is not False and not any(map(vars(args).get, others))
    for status, places in failures.items():
        named = ", ".join(places[:_LINES_NAMED]) + (", ..." if len(places) > _LINES_NAMED else "")
        advice = ", or give --split" if could_split and status.shorter_text_helps else ""
        print(f"  {len(places)} {status} ({named}): {status.message}{advice}", file=sys.stderr)
    return exit_status


def wants_colour() -> bool:
    """Whether standard output is a terminal whose user has not set NO_COLOR."""
    return sys.stdout.isatty() and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb"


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
    start = shared_length(before, after)
    tail = shared_length(before[start:][::-1], after[start:][::-1])
    end, other_end = len(before) - tail, len(after) - tail
    return [
        ("equal", 0, start, 0, start),
        ("replace", start, end, start, other_end),
        ("equal", end, len(before), other_end, len(after)),
    ]
