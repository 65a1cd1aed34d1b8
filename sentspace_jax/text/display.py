"""Keeping text from acting on whatever shows it."""

import re

# Control codes, Unicode's line separators, direction overrides and unpaired surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spells out, as Python escapes, the characters that would move the cursor or recolour."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
