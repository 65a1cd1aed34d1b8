"""Results on standard output and in --output, and closing counts on standard error.

No text can break a line or a table, or act on a terminal.
"""

import collections
import difflib
import json
import logging
import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from sentspace_jax.cli.command import still_free
from sentspace_jax.status import Status
from sentspace_jax.storage.tables import format_cell, join_cells, write_results
from sentspace_jax.text.display import printable, shared_length
from sentspace_jax.text.reading import Line

if TYPE_CHECKING:
    from sentspace_jax.storage.vectors import Vectors

logger = logging.getLogger(__name__)

Row = dict[str, Any]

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
        write_results(still_free(args, args.output), rows, columns)


def print_texts(texts: Sequence[str]) -> None:
    """Prints each text on one line, so that lines stay aligned with whatever they came from."""
    lines = [as_line(text) for text in texts]
    for line in lines:
        print(printable(line) if sys.stdout.isatty() else line)
    sys.stdout.flush()
    quoted = sum(line != text for line, text in zip(lines, texts, strict=True))
    if quoted:
        logger.info(f"{quoted} texts are printed as JSON strings, to keep their line breaks")


def as_line(text: str) -> str:
    """The text itself or, if it holds a line break, a JSON string of it.

    So that this can be undone, a text that would pass for such a string is quoted as well.
    """
    content = text
    while "\n" not in content and "\r" not in content:
        if not (content.startswith('"') and content.endswith('"')):
            return text
        try:
            content = json.loads(content)
        except ValueError:
            return text
    return json.dumps(text, ensure_ascii=False)


def print_table(rows: Iterable[Row], **formats: str) -> None:
    """Prints the columns that `formats` names, as TSV with one line for each row."""
    print(*formats, sep="\t")
    for row in rows:
        cells = (
            "" if row[name] is None else printable(format_cell(row[name], spec))
            for name, spec in formats.items()
        )
        print(join_cells([cell.replace("\t", "\\t") for cell in cells], "\t"))
    sys.stdout.flush()


def report_count(recovered: Sequence[bool], strict: bool) -> int:
    """Says how many were recovered. Returns the exit status."""
    count, total = sum(recovered), len(recovered)
    print(f"recovered {count} of {total}; {total - count} not recovered", file=sys.stderr)
    return int(strict and count < total)


def report_never_fitted(vectors: "Vectors", flag: str = "") -> int:
    """Names the texts that have no vector, and so were left out. Returns the exit status.

    Args:
      vectors: those of the texts.
      flag: the flag that gave the texts, unless they are the command's INPUT.
    """
    missing, places = vectors.never_fitted, collections.defaultdict(list)
    for number, span in enumerate(vectors.spans(), 1):
        if missing[span].any():
            line = vectors.line[span.start]
            status = Status(vectors.status[span][missing[span]][0])
            places[status].append(f"line {line}" if line else f"text {number}")
    for status, named in places.items():
        advice = ", or encode with --split" if status.shorter_text_helps else ""
        where = ", ".join(named) + (f" of {flag}" if flag else "")
        print(
            f"no vector was fitted for {where} ({status}): {status.message}{advice}",
            file=sys.stderr,
        )
    return int(bool(places))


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
