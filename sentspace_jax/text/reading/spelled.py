"""Lists and messages that a table's cell spells as JSON does, or as Python or NumPy prints them."""

import ast
import itertools
import json
import re
import warnings
from typing import Any

from sentspace_jax.errors import InputError
from sentspace_jax.text.messages import has_known_role, holds_turns, is_turn

_STRING = r"""'(?:[^'\\]|\\.)*+(?:'|\Z)|"(?:[^"\\]|\\.)*+(?:"|\Z)"""
# NumPy puts no commas between an array's items, and prints an inner one as array(..., dtype=...).
_STRING_OR_NUMPY = re.compile(
    rf"(?s)(?P<string>{_STRING})|(?P<gap>(?<=[\]}})])\s+(?=[\[{{]|array\())"
    r"|array(?=\()|,\s*+dtype=[^)]{1,20}"
)
_STRING_OR_BRACKET = re.compile(rf"(?s){_STRING}|[\[\]{{}}]")
_DEPTH_CHANGES = {"[": 1, "{": 1, "]": -1, "}": -1}
_OPENS_OBJECT = re.compile(r"""\s*+(\[\s*+)?\{\s*+["']""")
_KEY = re.compile(r"""["'](role|content|tool_calls|from|value)["']\s*+:""")


def parse_literal(text: str) -> Any:
    """Returns the value that a text spells, or None if it spells none."""

    def as_python(match: re.Match[str]) -> str:
        return match["string"] or ("," if match["gap"] else "")

    try:
        try:
            return json.loads(text)
        except ValueError:
            with warnings.catch_warnings(action="ignore"):  # Python warns of unknown escapes.
                return ast.literal_eval(_STRING_OR_NUMPY.sub(as_python, text.strip()))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def opens_turns(cell: Any) -> bool:
    """Tells whether a cell is a string that begins with an object, and has a message's keys."""
    if not isinstance(cell, str) or not _OPENS_OBJECT.match(cell):
        return False
    return is_turn(dict.fromkeys(_KEY.findall(cell)))


def parse_turns(cell: Any) -> Any:
    """Returns the list of the messages that a cell holds or spells, or else the cell.

    Raises:
        InputError: If the cell spells messages that are cut short or otherwise broken.
    """
    if is_turn(cell):
        return [cell]
    if not opens_turns(cell) or _goes_on_after_its_brackets(cell):
        return cell
    value = parse_literal(cell)
    if value is None:
        raise InputError(
            f"{cell!r:.40} begins as a list of messages, but is none: mend it, or save JSON Lines"
        )
    # An answer may well be one JSON object, such as {"from": "EUR", "value": 3}.
    if has_known_role(value):
        return [value]
    return value if holds_turns(value) else cell


def _goes_on_after_its_brackets(text: str) -> bool:
    """Tells whether anything follows the list or object that a text begins with."""
    marks = list(_STRING_OR_BRACKET.finditer(text))
    depths = itertools.accumulate(_DEPTH_CHANGES.get(mark[0], 0) for mark in marks)
    ends = (mark.end() for mark, depth in zip(marks, depths, strict=True) if depth == 0)
    return bool(text[next(ends, len(text)) :].strip())
