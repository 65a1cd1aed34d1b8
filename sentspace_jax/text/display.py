"""Helpers for showing text: escaping control characters, comparing texts, and wording counts."""

import itertools
import operator
import re
from collections.abc import Sequence
from typing import Any

# Control codes, Unicode's line separators, direction overrides and unpaired surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Replaces with Python escapes the characters that could control or garble a terminal."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def shared_length(first: Sequence[Any], second: Sequence[Any]) -> int:
    """Returns the length of the longest prefix that two sequences have in common."""
    return sum(itertools.takewhile(bool, map(operator.eq, first, second)))


def counted(count: int, singular: str, plural: str | None = None) -> str:
    """Writes a number with the words that agree with it, as in "1 text" and "1,200 texts".

    Args:
        count: The number.
        singular: The words that follow a count of 1.
        plural: The words that follow any other count. By default they are `singular` with an "s".
    """
    words = singular if count == 1 else plural or f"{singular}s"
    return f"{count:,} {words}"


def in_bytes(count: float) -> str:
    """Spells an amount of memory, as in "16.1 GB" or "250 MB"."""
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"
