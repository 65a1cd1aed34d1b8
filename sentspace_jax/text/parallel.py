"""Reading two files whose lines correspond."""

import logging

from sentspace_jax.errors import InputError
from sentspace_jax.files import PathLike
from sentspace_jax.text.reading import STANDARD_INPUT, iter_lines, source_name

logger = logging.getLogger(__name__)


def read_parallel(source: PathLike, target: PathLike) -> list[tuple[str, str]]:
    """Pairs lines by their numbers. A pair with a blank side is left out, with a warning."""
    if source == target == STANDARD_INPUT:
        raise InputError("only one of two parallel files can be standard input")
    left, right = dict(iter_lines(source)), dict(iter_lines(target))
    names = source_name(source), source_name(target)
    if max(left) != max(right):
        raise InputError(
            f"parallel files must have equal lengths: {names[0]} has {max(left):,} lines, "
            f"and {names[1]} has {max(right):,}"
        )
    if lone := left.keys() ^ right.keys():
        logger.warning(
            f"left out {len(lone):,} pairs of {names[0]} and {names[1]} that have a blank side, "
            f"the first on line {min(lone):,}"
        )
    return [(text, right[number]) for number, text in left.items() if number in right]
