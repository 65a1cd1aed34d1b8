"""Fitting long texts in as many pieces as they need. The pieces join to the exact text again."""

import itertools
import logging
import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from sentspace_jax.base import Tokenizer
from sentspace_jax.status import Status
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.display import counted
from sentspace_jax.text.examples import Example

logger = logging.getLogger(__name__)

# These count the numbers in z for each token of a text. With fewer than the first, a fit is slow
# and usually fails, so the text is cut without a try. With the second, a fit is quick.
_FEWEST_NUMBERS = 10
_AMPLE_NUMBERS = 20
# However small z is, a text of this many tokens is worth a try.
_FEWEST_TOKENS = 8
# The places to cut, best first: after a sentence or a line, after a clause, and before a word.
_BOUNDARIES = [
    re.compile(pattern)
    for pattern in (
        r"(?<=[.!?…][\"'”’)])(?=\s)|(?<=[.!?…])(?=\s)|(?<=[。！？\n])",
        r"(?<=[,;:])(?=\s)|(?<=[，、；])",
        r"(?<=\S)(?=\s)",
    )
]
# A cut may move by this share of a piece's length to reach such a place.
_REACH = 0.25


def fit_in_pieces(
    examples: Sequence[Example],
    fit: Callable[[Sequence[Example]], Vectors],
    tokenizer: Tokenizer,
    dim: int,
    max_tokens: int,
) -> tuple[list[Example], Vectors]:
    """Fits texts, and cuts those that one vector cannot hold.

    A text that is too long to try is cut first. After that, each piece whose fit fails is halved
    and fitted again, down to single characters.

    Args:
        examples: Whole texts without prompts.
        fit: Fits a vector for each of some examples.
        tokenizer: The model's tokenizer.
        dim: The size of a vector.
        max_tokens: The cap on the tokens of a piece.

    Returns:
        The final pieces in the order of the texts, and their vectors in the same order.
    """
    most = min(max_tokens, max(_FEWEST_TOKENS, dim // _FEWEST_NUMBERS))
    usual = min(max_tokens, max(_FEWEST_TOKENS, dim // _AMPLE_NUMBERS))
    pending = [piece for whole in examples for piece in _cut_to_size(whole, tokenizer, usual, most)]
    pieces: list[Example] = []
    parts: list[Vectors] = []
    # The loop runs at least once, so that a job without texts still gets its empty `Vectors`.
    while pending or not parts:
        vectors = fit(pending)
        failed = np.array([Status(name).shorter_text_helps for name in vectors.status], bool)
        failed &= np.array([len(piece.text) > 1 for piece in pending], bool)
        pieces += itertools.compress(pending, ~failed)
        parts.append(vectors[~failed])
        if failed.any():
            subject = counted(failed.sum(), "piece was", "pieces were")
            logger.info(f"{subject} not recovered, and will be cut in two")
        to_halve = itertools.compress(pending, failed)
        pending = [half for piece in to_halve for half in cut(piece, tokenizer)]
    places = [(piece.text_index, piece.source.piece_start or 0) for piece in pieces]
    order = sorted(range(len(pieces)), key=places.__getitem__)
    vectors = Vectors.concatenate(parts)
    parts.clear()  # This frees one copy of z before the next line makes another.
    return [pieces[row] for row in order], vectors[order]


def _cut_to_size(piece: Example, tokenizer: Tokenizer, usual: int, most: int) -> list[Example]:
    """Cuts an example of more than `most` tokens into pieces of about `usual` tokens."""
    if len(piece.ids) <= most or len(piece.text) < 2:
        return [piece]
    halves = cut(piece, tokenizer, parts=max(2, math.ceil(len(piece.ids) / usual)))
    most = min(most, round((1 + _REACH) * usual))
    return [part for half in halves for part in _cut_to_size(half, tokenizer, usual, most)]


def cut(piece: Example, tokenizer: Tokenizer, parts: int = 2) -> list[Example]:
    """Cuts an example in two, at a place from which further cuts can give `parts` equal pieces."""
    text = piece.text
    aim = round(len(text) * (parts // 2) / parts)
    reach = int(_REACH * len(text) / parts)
    low = max(1, aim - reach)
    high = min(len(text) - 1, aim + reach)
    place = min(max(aim, 1), len(text) - 1)
    for boundary in _BOUNDARIES:
        matches = boundary.finditer(text, low, high + 1)
        candidates = [match.start() for match in matches if match.start() <= high]
        if candidates:
            place = min(candidates, key=lambda start: abs(start - aim))
            break
    halves = _halves(piece, place, tokenizer)
    # Some tokenizers drop a leading space and keep a trailing one. Under those, the spaces at the
    # cut go to the first half.
    past_spaces = len(text) - len(text[place:].lstrip(" "))
    if place < past_spaces < len(text) and tokenizer.decode(halves[1].ids.tolist()) != text[place:]:
        return _halves(piece, past_spaces, tokenizer)
    return halves


def _halves(piece: Example, place: int, tokenizer: Tokenizer) -> list[Example]:
    """Returns the text before the character at `place` and the rest, each tokenized by itself."""
    offset = piece.source.piece_start or 0
    halves = []
    for start, text in (offset, piece.text[:place]), (offset + place, piece.text[place:]):
        ids = np.array(tokenizer.encode(text), np.int32)
        halves.append(Example(text, ids, piece.source._replace(piece_start=start)))
    return halves
