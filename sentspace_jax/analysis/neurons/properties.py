"""What a unit might track: a number for each token of a sentence."""

import itertools
import re
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.reading import TextFile, iter_lines


def _inside(pieces: Sequence[str], opening: str, closing: str, either: str = "") -> np.ndarray:
    """1 where something is open once the token has been read."""
    depth, toggled, inside = 0, False, []
    for piece in pieces:
        for character in piece:
            depth = max(0, depth + (character in opening) - (character in closing))
            toggled ^= character in either
        inside.append(depth > 0 or toggled)
    return np.array(inside, float)


PROPERTIES: dict[str, Callable[[Sequence[str]], np.ndarray]] = {
    "quotes": lambda pieces: _inside(pieces, "“«", "”»", either='"'),
    "brackets": lambda pieces: _inside(pieces, "([{", ")]}"),
    "position": lambda pieces: np.arange(len(pieces), dtype=float),
}


def token_labels(pieces: Sequence[str], labels: ArrayLike, row: int) -> np.ndarray:
    """Spreads one number for the text, or one for each of its words, over its tokens."""
    try:
        numbers = np.asarray(labels, float).ravel()
    except (TypeError, ValueError) as error:
        raise InputError(f"the labels of text {row + 1} must be numbers") from error
    if not np.isfinite(numbers).all():
        raise InputError(f"the labels of text {row + 1} hold NaN or infinity")
    if len(numbers) == 1:
        return np.repeat(numbers, len(pieces))
    word_ends = [word.end() for word in re.finditer(r"\S+", "".join(pieces))]
    if len(numbers) != len(word_ends) or not word_ends:
        raise InputError(f"text {row + 1} has {len(word_ends)} words, but {len(numbers)} labels")
    starts = [0, *itertools.accumulate(map(len, pieces))][:-1]
    return numbers[np.searchsorted(word_ends, starts, "right").clip(max=len(numbers) - 1)]


def read_labels(source: PathLike) -> list[list[float]]:
    """The numbers on each line that is not blank."""
    labels = []
    for line in iter_lines(source):
        try:
            labels.append([float(word) for word in line.text.split()])
        except ValueError as error:
            place = f"{TextFile.of(source)}, line {line.number}"
            raise InputError(f"{place}: labels must be numbers, not {line.text!r:.40}") from error
    return labels
