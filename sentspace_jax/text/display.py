"""Showing text: keeping it from acting on what shows it, and finding where two texts part."""

import itertools
import operator
import re
from collections.abc import Sequence
from typing import Any

# Control codes, Unicode's line separators, direction overrides and unpaired surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spells out, as Python escapes, the characters that would move the cursor or recolour."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def shared_length(one: Sequence[Any], other: Sequence[Any]) -> int:
    """Of the longest prefix that both have."""
    return sum(itertools.takewhile(bool, map(operator.eq, one, other)))
