"""Prints results on standard output, writes them to --output, and counts them on standard error.

Texts come from users and models, so they are quoted or escaped wherever they could break a line or
a table, or send control codes to a terminal.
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
from sentspace_jax.text.display import counted, printable, shared_length
from sentspace_jax.text.reading import Line

if TYPE_CHECKING:
    from sentspace_jax.storage.vectors import Vectors

logger = logging.getLogger(__name__)

Row = dict[str, Any]

_LINES_NAMED = 5
_MOST_ALIGNED = 1000  # The most words and spaces that difflib is asked to align.


def as_rows(**columns: Iterable[object]) -> list[Row]:
    """Makes rows from named columns of equal length."""
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def save_rows(args: Namespace, rows: Iterable[Row], columns: Sequence[str] = ()) -> None:
    """Writes the rows to --output, if that flag was given.

    Call this before printing anything, because printing to a closed pipe ends the command.

    Args:
        args: The parsed flags.
        rows: The results.
        columns: The header of a table, for a command that may have no rows.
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
        subject = counted(
            quoted, "text is printed as a JSON string", "texts are printed as JSON strings"
        )
        logger.info(f"{subject}, to keep line breaks")


def as_line(text: str) -> str:
    """Returns the text itself, or the text as a JSON string if it holds a line break.

    A text that would be mistaken for such a JSON string is quoted too, so that a reader can always
    undo the quoting.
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
    """Prints a tab-separated table, with a header and one line for each row.

    Args:
        rows: The results.
        **formats: The columns to print, each with its format specification, such as ".3f".
    """
    print(*formats, sep="\t")
    for row in rows:
        cells = (
            "" if row[name] is None else printable(format_cell(row[name], spec))
            for name, spec in formats.items()
        )
        print(join_cells([cell.replace("\t", "\\t") for cell in cells], "\t"))
    sys.stdout.flush()


def report_count(recovered: Sequence[bool], strict: bool, *, for_style: bool = False) -> int:
    """Says how many texts were recovered, and returns the exit status that --strict asks for.

    Args:
        recovered: Whether each text was recovered.
        strict: Whether a text that was not recovered makes the command fail.
        for_style: Whether the texts share a vector that was fitted only to make them likelier.
    """
    count = sum(recovered)
    total = len(recovered)
    if for_style and not strict:
        remark = " word for word, which is not the aim of a shared fit on the likelihood"
    else:
        remark = f"; {total - count} not recovered"
    print(f"recovered {count} of {total}{remark}", file=sys.stderr)
    return int(strict and count < total)


def report_never_fitted(vectors: "Vectors", flag: str = "") -> int:
    """Names the texts that have no vector, and so were left out.

    Args:
        vectors: The vectors of the texts.
        flag: The flag that gave the texts, unless they are the command's INPUT.

    Returns:
        The exit status, which is 1 if any text has no vector.
    """
    missing = vectors.never_fitted
    places = collections.defaultdict(list)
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
    lines: Sequence[Line],
    statuses: Sequence[str],
    args: Namespace,
    unnumbered: str = "--text",
    *,
    for_style: bool = False,
) -> int:
    """Says how many texts were recovered, and why and on which lines the others were not.

    After a shared fit, it also says what that vector is for.

    Args:
        lines: The texts.
        statuses: How the fit of each text ended.
        args: The parsed flags.
        unnumbered: What to call a text that came from no file.
        for_style: Whether the texts share a vector that was fitted only to make them likelier.
            Unless --strict asks for exact texts, a fit that ended normally is then no failure.

    Returns:
        The exit status.
    """
    recovered = [status == Status.RECOVERED for status in statuses]
    exit_status = report_count(recovered, args.strict, for_style=for_style)
    expected = [Status.RECOVERED]
    if for_style and not args.strict:
        # The advice for these statuses would lead the user to make the vector memorise its texts.
        expected += [Status.STEP_LIMIT, Status.CONVERGED]
    failures = collections.defaultdict(list)
    for line, status in zip(lines, statuses, strict=True):
        if status not in expected:
            failures[Status(status)].append(f"line {line.number}" if line.number else unnumbered)
    ruling_out_split = ("split", "prompt", "prompt_column", "shared")
    could_split = (
        "split" in args
        and args.end is not False
        and not any(getattr(args, name, None) for name in ruling_out_split)
    )
    for status, places in failures.items():
        named = ", ".join(places[:_LINES_NAMED]) + (", ..." if len(places) > _LINES_NAMED else "")
        advice = ", or give --split" if could_split and status.shorter_text_helps else ""
        print(f"  {len(places)} {status} ({named}): {status.message}{advice}", file=sys.stderr)
    if getattr(args, "shared", False):
        aim = "makes these exact answers likelier" if for_style else "is for these exact answers"
        print(
            f"this vector {aim}; for one that should carry over to other prompts, "
            'use "sentspace learn"',
            file=sys.stderr,
        )
    return exit_status


def wants_colour() -> bool:
    """Tells whether standard output is a terminal whose user has not set NO_COLOR."""
    return sys.stdout.isatty() and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb"


def highlight_differences(wanted: str, found: str, *, colour: bool) -> tuple[str, str]:
    """Marks the words in which two texts differ.

    Args:
        wanted: The original text.
        found: The decoded text.
        colour: Whether to mark words with a terminal's colours, and not as [-lost-] and {+new+}.

    Returns:
        Both texts, marked and safe to print.
    """
    lost = "\x1b[4;31m%s\x1b[0m" if colour else "[-%s-]"
    new = "\x1b[4;32m%s\x1b[0m" if colour else "{+%s+}"
    before, after = (re.findall(r"\s+|\S+", printable(text)) for text in (wanted, found))
    left = right = ""
    for change, start, end, other_start, other_end in _changes(before, after):
        old = "".join(before[start:end])
        replacement = "".join(after[other_start:other_end])
        left += lost % old if old and change != "equal" else old
        right += new % replacement if replacement and change != "equal" else replacement
    return left, right


def _changes(before: list[str], after: list[str]) -> Sequence[tuple[str, int, int, int, int]]:
    """Aligns two lists of words, and returns the opcodes that difflib defines.

    difflib is too slow for a whole document. A long text therefore gets a single change, which
    covers everything between the common start and the common end.
    """
    if max(len(before), len(after)) <= _MOST_ALIGNED:
        return difflib.SequenceMatcher(str.isspace, before, after, autojunk=False).get_opcodes()
    start = shared_length(before, after)
    tail = shared_length(before[start:][::-1], after[start:][::-1])
    end = len(before) - tail
    other_end = len(after) - tail
    return [
        ("equal", 0, start, 0, start),
        ("replace", start, end, start, other_end),
        ("equal", end, len(before), other_end, len(after)),
    ]
