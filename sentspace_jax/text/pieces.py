"""Cutting a text into pieces that join to it again, with nothing added or lost."""

import hashlib
import re
from typing import NamedTuple

import numpy as np

from sentspace_jax.base import Tokenizer
from sentspace_jax.text.sentences import Sentence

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


class Piece(NamedTuple):
    """All or part of one of a job's texts."""

    text_index: int
    start: int  # in characters
    text: str
    ids: np.ndarray
    whole: bool

    @classmethod
    def of(cls, sentence: Sentence) -> "Piece":
        """All of it."""
        return cls(sentence.row, 0, sentence.text, sentence.ids, whole=True)

    @property
    def key(self) -> int:
        """Stands for it in a journal, whatever became of other pieces."""
        if self.whole:
            return self.text_index
        place = f"{self.text_index} {self.start} {len(self.text)}"
        return -1 - (int.from_bytes(hashlib.sha256(place.encode()).digest()[:8]) >> 1)


def cut_to_size(piece: Piece, tokenizer: Tokenizer, *, usual: int, most: int) -> list[Piece]:
    """Itself if it has at most `most` tokens, or else pieces of about `usual` and no more."""
    if len(piece.ids) <= most or len(piece.text) < 2:
        return [piece]
    halves = cut(piece, tokenizer, parts=max(2, -(-len(piece.ids) // usual)))
    most = min(most, round((1 + _REACH) * usual))
    return [one for half in halves for one in cut_to_size(half, tokenizer, usual=usual, most=most)]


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
    return [
        Piece(
            piece.text_index,
            piece.start + start,
            part,
            np.array(tokenizer.encode(part), np.int32),
            False,
        )
        for start, part in ((0, piece.text[:place]), (place, piece.text[place:]))
    ]
