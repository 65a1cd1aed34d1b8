"""Fitting texts in as many pieces as they need. The pieces join to the text again, exactly."""

import itertools
import logging
import re
from collections.abc import Callable, Sequence

import numpy as np

from sentspace_jax.base import Tokenizer
from sentspace_jax.status import Status
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.sentences import Piece, Sentence, Text

logger = logging.getLogger(__name__)

# Numbers in z for each token: with fewer, a fit is slow and mostly fails; with this many, quick.
_FEWEST_NUMBERS, _AMPLE_NUMBERS = 10, 20
_FEWEST_TOKENS = 8
# Where to cut, best first: after a sentence or a line, after a clause, before a word.
_BOUNDARIES = [
    re.compile(pattern)
    for pattern in (
        r"(?<=[.!?…][\"'”’)])(?=\s)|(?<=[.!?…])(?=\s)|(?<=[。！？\n])",
        r"(?<=[,;:])(?=\s)|(?<=[，、；])",
        r"(?<=\S)(?=\s)",
    )
]
# How far a cut may move to reach one, as a share of a piece.
_REACH = 0.25


def as_pieces(texts: Sequence[Text], sentences: Sequence[Sentence]) -> list[Piece]:
    """Each whole, from what was given and how it was read."""
    return [Piece(*one, by_ids=not isinstance(texts[one.row], str)) for one in sentences]


def fit_in_pieces(
    texts: Sequence[Piece],
    fit: Callable[[Sequence[Piece]], Vectors],
    tokenizer: Tokenizer,
    dim: int,
    max_tokens: int,
) -> tuple[list[Piece], Vectors]:
    """Cuts what is too long to try, and then halves what fails, down to single characters."""
    most, usual = (
        min(max_tokens, max(_FEWEST_TOKENS, dim // numbers))
        for numbers in (_FEWEST_NUMBERS, _AMPLE_NUMBERS)
    )
    pending = [one for text in texts for one in _cut_to_size(text, tokenizer, usual, most)]
    pieces: list[Piece] = []
    parts: list[Vectors] = []
    while pending or not parts:
        vectors = fit(pending)
        failed = np.array([Status(one).shorter_text_helps for one in vectors.status], bool)
        failed &= np.array([len(one.text) > 1 for one in pending], bool)
        pieces += itertools.compress(pending, ~failed)
        parts.append(vectors[~failed])
        if failed.any():
            logger.info(f"{failed.sum():,} pieces were not recovered: cutting them in two")
        pending = [
            half for one in itertools.compress(pending, failed) for half in cut(one, tokenizer)
        ]
    order = sorted(range(len(pieces)), key=lambda row: (pieces[row].text_index, pieces[row].start))
    vectors = Vectors.concatenate(parts)
    parts.clear()  # before z is copied once more
    return [pieces[row] for row in order], vectors[order]


def _cut_to_size(piece: Piece, tokenizer: Tokenizer, usual: int, most: int) -> list[Piece]:
    """Itself if it has at most `most` tokens, or else pieces of about `usual` and no more."""
    if len(piece.ids) <= most or len(piece.text) < 2:
        return [piece]
    halves = cut(piece, tokenizer, parts=max(2, -(-len(piece.ids) // usual)))
    most = min(most, round((1 + _REACH) * usual))
    return [one for half in halves for one in _cut_to_size(half, tokenizer, usual, most)]


def cut(piece: Piece, tokenizer: Tokenizer, parts: int = 2) -> list[Piece]:
    """Two pieces, sized so that cutting further can give `parts` equal ones."""
    text = piece.text
    aim = round(len(text) * (parts // 2) / parts)
    reach = int(_REACH * len(text) / parts)
    low, high = max(1, aim - reach), min(len(text) - 1, aim + reach)
    place = min(max(aim, 1), len(text) - 1)
    for boundary in _BOUNDARIES:
        found = [match.start() for match in boundary.finditer(text, low, high + 1)]
        if found := [start for start in found if start <= high]:
            place = min(found, key=lambda start: abs(start - aim))
            break
    halves = _halves(piece, place, tokenizer)
    # Some tokenizers drop a leading space, and keep a trailing one.
    past_spaces = len(text) - len(text[place:].lstrip(" "))
    if place < past_spaces < len(text) and tokenizer.decode(halves[1].ids.tolist()) != text[place:]:
        return _halves(piece, past_spaces, tokenizer)
    return halves


def _halves(piece: Piece, place: int, tokenizer: Tokenizer) -> list[Piece]:
    parts = (piece.start, piece.text[:place]), (piece.start + place, piece.text[place:])
    return [
        Piece(piece.text_index, text, np.array(tokenizer.encode(text), np.int32), start, False)
        for start, text in parts
    ]
