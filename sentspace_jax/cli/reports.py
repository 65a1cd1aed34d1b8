"""Results files, and the closing count on standard error."""

import collections
import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sentspace_jax.files import atomic_write
from sentspace_jax.status import Status
from sentspace_jax.text.reading import Line

_LINES_NAMED = 5


def write_rows(path: str, rows: Iterable[Mapping[str, Any]]) -> None:
    """Writes JSON Lines in ASCII, so that no reader finds a line break inside a row."""
    with atomic_write(path) as file:
        for row in rows:
            cleaned = {
                key: None if isinstance(value, float) and not math.isfinite(value) else value
                for key, value in row.items()
            }
            file.write(json.dumps(cleaned).encode() + b"\n")


def print_count(recovered: int, total: int) -> None:
    """The line that every command about recovery ends with."""
    print(f"recovered {recovered} of {total}; {total - recovered} not recovered", file=sys.stderr)


def report_statuses(lines: Sequence[Line], statuses: Iterable[str], strict: bool) -> int:
    """Says how many were recovered and why the rest were not. Returns the exit status."""
    groups = collections.defaultdict(list)
    for line, status in zip(lines, statuses, strict=True):
        groups[Status(status)].append(line.number)
    print_count(len(groups.pop(Status.RECOVERED, [])), len(lines))
    for status, numbers in groups.items():
        places = [f"line {number}" if number else "--text" for number in numbers[:_LINES_NAMED]]
        places += ["..."] * (len(numbers) > _LINES_NAMED)
        print(f"  {len(numbers)} {status} ({', '.join(places)}): {status.message}", file=sys.stderr)
    return int(strict and bool(groups))
