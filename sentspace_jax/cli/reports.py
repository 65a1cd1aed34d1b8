"""The closing count on standard error."""

import collections
import sys
from collections.abc import Iterable, Sequence

from sentspace_jax.status import Status
from sentspace_jax.text.reading import Line

_LINES_NAMED = 5


def print_count(recovered: int, total: int) -> None:
    """The line that every command about recovery ends with."""
    print(f"recovered {recovered} of {total}; {total - recovered} not recovered", file=sys.stderr)


def report_pieces(texts: int, vectors: int) -> None:
    """Says so if any text was split."""
    if vectors > texts:
        print(f"{vectors:,} vectors hold {texts:,} texts", file=sys.stderr)


def report_statuses(
    lines: Sequence[Line],
    statuses: Iterable[str],
    strict: bool,
    *,
    can_split: bool = False,
    unnumbered: str = "--text",
) -> int:
    """Says how many were recovered and why the rest were not. Returns the exit status."""
    groups = collections.defaultdict(list)
    for line, status in zip(lines, statuses, strict=True):
        groups[Status(status)].append(line.number)
    print_count(len(groups.pop(Status.RECOVERED, [])), len(lines))
    for status, numbers in groups.items():
        places = [f"line {number}" if number else unnumbered for number in numbers[:_LINES_NAMED]]
        places += ["..."] * (len(numbers) > _LINES_NAMED)
        advice = ", or give --split" * (can_split and status.shorter_text_helps)
        print(
            f"  {len(numbers)} {status} ({', '.join(places)}): {status.message}{advice}",
            file=sys.stderr,
        )
    return int(strict and bool(groups))
