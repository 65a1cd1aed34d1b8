"""Fitting texts in as many pieces as they need."""

import logging
from collections.abc import Callable, Sequence

from sentspace_jax.base import Tokenizer
from sentspace_jax.fitting.results import Results
from sentspace_jax.status import Status
from sentspace_jax.text.pieces import Piece, cut, cut_to_size

logger = logging.getLogger(__name__)

# Numbers in z for each token: with fewer, a fit is slow and mostly fails; with this many, quick.
_FEWEST_NUMBERS, _AMPLE_NUMBERS = 10, 20
_FEWEST_TOKENS = 8


def fit_in_pieces(
    texts: Sequence[Piece],
    fit: Callable[[Sequence[Piece]], Results],
    tokenizer: Tokenizer,
    *,
    dim: int,
    max_tokens: int,
) -> tuple[list[Piece], Results]:
    """Cuts what is too long to try, and then halves what fails, down to single characters."""
    most, usual = (
        min(max_tokens, max(_FEWEST_TOKENS, dim // numbers))
        for numbers in (_FEWEST_NUMBERS, _AMPLE_NUMBERS)
    )
    pending = [
        one for text in texts for one in cut_to_size(text, tokenizer, usual=usual, most=most)
    ]
    settled: list[tuple[Piece, Results, int]] = []
    while pending:
        results, failed = fit(pending), []
        for row, piece in enumerate(pending):
            if Status.from_code(results.status[row]).shorter_text_helps and len(piece.text) > 1:
                failed.append(piece)
            else:
                settled.append((piece, results, row))
        if failed:
            logger.info(f"{len(failed):,} pieces were not recovered: cutting them in two")
        pending = [half for piece in failed for half in cut(piece, tokenizer)]
    settled.sort(key=lambda entry: (entry[0].text_index, entry[0].start))
    return [entry[0] for entry in settled], Results.gather([entry[1:] for entry in settled], dim)
