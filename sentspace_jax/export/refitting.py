"""Refitting recovered vectors to a wider margin, for a runtime that rounds more than we do.

A vector file holds no text. Decoding a recovered vector gives its text, the stored checksum
confirms it, and the fit then goes on from that vector. A positive margin is what makes greedy
decoding give the text, so this also mends a fit that only a wider beam decodes.
"""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sentspace_jax.base import Tokenizer
from sentspace_jax.decoding.verdict import Decoded, judge
from sentspace_jax.errors import InputError
from sentspace_jax.export.offsets import is_style
from sentspace_jax.fit.presets import make_recipe
from sentspace_jax.jobs.job import Job
from sentspace_jax.jobs.shared_job import SharedJob
from sentspace_jax.jobs.splitting import as_pieces
from sentspace_jax.models.transformer.checkpoint import HALF_PRECISION_MARGIN
from sentspace_jax.space.facade import SentenceSpace
from sentspace_jax.space.joining import join_to_prompts
from sentspace_jax.space.recovery import join_pieces
from sentspace_jax.status import Status
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.continuation import tokenizer_after
from sentspace_jax.text.sentences import tokenize

logger = logging.getLogger(__name__)

FLOAT32_MARGIN = 0.01
"""The lead that covers the differences between two libraries that both compute in float32."""

ROUNDED_WEIGHTS_MARGIN = 2.0
"""The lead for a float32 checkpoint that is rounded. GPT-2's logits are 0.5 apart in bfloat16."""

_USUAL_MARGIN = 0.1  # that of a fit in float32, and the least that a refit aims for


class Refit(NamedTuple):
    """The result of `refit`."""

    vectors: Vectors  # a copy with new `z` and `margin`
    texts: dict[int, list[int]]  # for each row that was refitted, its text's ids
    short: list[int]  # those of these rows that still lack the margin


def rounding_margin(signature: Mapping[str, Any]) -> float:
    """Returns the margin that the model with this signature needs in half precision or 8 bits."""
    return HALF_PRECISION_MARGIN if signature.get("half_precision") else ROUNDED_WEIGHTS_MARGIN


def claims_text(vectors: Vectors) -> np.ndarray:
    """Returns bool [N]: the texts that the vectors were fitted to say exactly, and do say.

    An array that was only measured by `wrap` is the user's own, so it makes no such claim.
    """
    # Vectors that were joined from several fits may lack `steps`.
    was_fitted = (vectors.evaluations > 1) | (vectors.fitting.get("steps", 0) > 0)
    return vectors.recovered & was_fitted & (not is_style(vectors))


def is_narrow(vectors: Vectors, margin: float) -> np.ndarray:
    """Returns bool [N]: the claimed texts that are not known to have this margin."""
    # A fit to a wide margin gives the first tokens a still wider one, as they need. The stored
    # margin does not show that, so one that is wide by chance is put to the test by a refit.
    if margin > _USUAL_MARGIN and vectors.fitting.get("safe_margin", 0) < margin:
        return claims_text(vectors)
    return claims_text(vectors) & ~(vectors.margin >= margin)


def refit(space: SentenceSpace, vectors: Vectors, margin: float) -> Refit:
    """Fits the narrow rows on from their z, until each token of their texts leads by `margin`.

    Args:
      space: the space that the vectors were fitted in.
      vectors: they are not changed. A cap on their norm stays in force.
      margin: the lead, in logits.
    """
    # A single vector is refitted to all its texts, and so is returned with them, narrow or not.
    rows = np.flatnonzero(claims_text(vectors) if len(vectors) == 1 else is_narrow(vectors, margin))
    aim = max(margin, _USUAL_MARGIN)
    which = "the vector" if len(vectors) == 1 else f"{len(rows):,} of {len(vectors):,} vectors"
    logger.info(f"refitting {which} to a margin of {aim:g}")
    texts = _claimed_ids(space, vectors, rows)
    max_norm = vectors.fitting.get("max_norm")
    recipe = make_recipe(beam=vectors.beam, margin=aim, max_norm=max_norm, model=space.model)
    engine = space.engine(recipe, vectors.max_tokens, vectors.framing.take(rows))
    sentences = join_to_prompts(space.model, texts, tokenize(space.model, texts), engine.framing)
    pieces = as_pieces(texts, sentences)

    z, margins = vectors.z.copy(), vectors.margin.copy()
    # A refit that runs out of steps may end worse than it began, and is then dropped.
    if vectors.shared:
        fitted = SharedJob(engine, init=z.copy()).encode_alone(pieces)
        if fitted.recovered.all() and not fitted.margin.min() < margins[rows].min():
            z, margins[rows] = fitted.z, fitted.margin
    else:
        fitted = Job(engine, init=z[rows]).encode_alone(pieces)
        better = fitted.recovered & ~(fitted.margin < np.minimum(margins[rows], margin))
        z[rows[better]], margins[rows[better]] = fitted.z[better], fitted.margin[better]
    return Refit(
        vectors=dataclasses.replace(vectors, z=z, margin=margins),
        texts=dict(zip(rows.tolist(), texts, strict=True)),
        short=rows[~(margins[rows] >= margin)].tolist(),
    )


def _claimed_ids(space: SentenceSpace, vectors: Vectors, rows: np.ndarray) -> list[list[int]]:
    """Decodes these rows, and returns the ids of their texts. Refuses any other text."""
    if not vectors.shared:
        # The checksum is of a whole text, so all the pieces of a split one are decoded.
        wanted = np.flatnonzero(np.isin(vectors.text_index, vectors.text_index[rows]))
        vectors, rows = vectors[wanted], np.searchsorted(wanted, rows)
    tokenizer = space.model.tokenizer
    found = space.search(vectors)
    for span, text in zip(vectors.spans(), join_pieces(vectors, found, tokenizer), strict=True):
        is_whole = span.stop - span.start == vectors.pieces[span.start]
        if is_whole and judge(vectors, span, text, tokenizer) == Status.DECODED_DIFFERENTLY:
            raise InputError(
                "a vector that was recovered now decodes to other text, so it cannot be refitted; "
                "if z was changed on purpose, give --as-is (as_is=True)"
            )
    return [_without_sequel(vectors, row, found[row], tokenizer) for row in rows]


def _without_sequel(vectors: Vectors, row: int, found: Decoded, tokenizer: Tokenizer) -> list[int]:
    """Returns the ids of a row's text. Without an end token, the decoding goes on after them."""
    if vectors.end:
        return found.ids
    tokenizer = tokenizer_after(vectors.framing, row, tokenizer)
    openings = (found.ids[:count] for count in range(1, len(found.ids) + 1))
    return next(
        ids
        for ids in openings
        if vectors.stands_for(row, vectors.known_by(row, tokenizer.decode(ids), ids))
    )
