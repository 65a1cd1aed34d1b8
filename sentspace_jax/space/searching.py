"""Decoding the rows of `Vectors` or of an array, and joining the pieces of split texts."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from sentspace_jax.base import Tokenizer
from sentspace_jax.decoding.verdict import NOTHING, Decoded
from sentspace_jax.engine.decoding import decode
from sentspace_jax.errors import check_integer
from sentspace_jax.limits import MAX_BEAM
from sentspace_jax.space import checks
from sentspace_jax.space.examples import vectors_and_prompts
from sentspace_jax.space.interface import Space
from sentspace_jax.space.prompts import Prompts, check_room, notice_trailing_spaces
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.messages import NO_SETTINGS, ChatSettings
from sentspace_jax.text.sentences import length_cap


def search_rows(
    space: Space,
    vectors: Vectors | ArrayLike,
    *,
    prompts: Prompts | None = None,
    chat: bool | None = None,
    settings: ChatSettings = NO_SETTINGS,
    beam: int | None = None,
    max_tokens: int | None = None,
    progress: bool = False,
    known: Mapping[int, Decoded] | None = None,
) -> list[Decoded]:
    """Decodes each row, as `SentenceSpace.search` describes.

    The rows in `known` have just been decoded with these very settings, and are not decoded again.
    """
    model = space.model
    checks.check_has_prompts(vectors, prompts)
    z, row_prompts = vectors_and_prompts(model, space.provenance, vectors, prompts, chat, settings)
    if beam is None:
        beam = vectors.beam if isinstance(vectors, Vectors) else 1
    check_integer("beam", beam, 1, MAX_BEAM)
    if max_tokens is None and isinstance(vectors, Vectors):
        max_tokens = vectors.max_tokens
    cap = length_cap(model, max_tokens)
    # A new prompt must leave room for a token. A stored one may have been fitted to an empty text.
    least_tokens = 0 if prompts is None else 1
    check_room(model, row_prompts, [least_tokens] * len(z))
    if prompts is not None:
        notice_trailing_spaces(model, row_prompts)

    found = dict(known or {})
    never_fitted = checks.never_fitted(vectors, len(z), own_prompts=prompts is None)
    rows = [row for row in np.flatnonzero(~never_fitted).tolist() if row not in found]
    chosen = [row_prompts[row] for row in rows]
    decoded = decode(space, z[rows], chosen, beam=beam, max_tokens=cap, progress=progress)
    found.update(zip(rows, decoded, strict=True))
    return [found.get(row, NOTHING) for row in range(len(z))]


def join_pieces(vectors: Vectors, found: Sequence[Decoded], tokenizer: Tokenizer) -> list[Decoded]:
    """Turns a decoding for each row into one for each text, by joining any split texts."""

    def joined(pieces: Sequence[Decoded]) -> Decoded:
        if len(pieces) == 1:
            return pieces[0]
        if any(piece is NOTHING for piece in pieces):
            return NOTHING
        text = "".join(piece.text for piece in pieces)
        return Decoded(
            text,
            tokenizer.encode(text),
            sum(piece.log_prob for piece in pieces),
            all(piece.finished for piece in pieces),
            all(piece.settled for piece in pieces),
        )

    return [joined(found[span]) for span in vectors.spans()]
