"""Refits recovered vectors to a wider margin, for a runtime that rounds more than this library.

A token's lead is its logit minus the best other logit, and a text's margin is its least lead.
Rounding can overturn a small margin, and the other runtime then says another text.

A vector file holds no text. Decoding a recovered vector gives its text, the stored checksum
confirms it, and the fit then continues from that vector. A positive margin is what makes greedy
decoding give the text, so a refit also mends a vector that only a wider beam decodes.
"""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sentspace_jax.decoding.verdict import recovered_ids
from sentspace_jax.errors import InputError
from sentspace_jax.fit.presets import make_recipe
from sentspace_jax.jobs.job import Job
from sentspace_jax.models.transformer.checkpoint import HALF_PRECISION_MARGIN
from sentspace_jax.space.examples import examples_from_rows
from sentspace_jax.space.facade import SentenceSpace
from sentspace_jax.space.searching import join_pieces
from sentspace_jax.status import Status
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.sentences import tokenize
from sentspace_jax.text.stored_texts import stored_texts

logger = logging.getLogger(__name__)

FLOAT32_MARGIN = 0.01
"""The lead that covers the differences between two libraries that both compute in float32."""

ROUNDED_WEIGHTS_MARGIN = 2.0
"""The lead for a float32 checkpoint that is rounded. GPT-2's logits are 0.5 apart in bfloat16."""

_USUAL_MARGIN = 0.1  # the margin of a fit in float32, and the least that a refit aims for


class Refit(NamedTuple):
    """The result of `refit`.

    Attributes:
        vectors: A copy of the vectors, with new `z` and `margin`.
        texts: The token ids of the text of each row that was refitted, by row.
        short: The refitted rows that still lack the margin.
    """

    vectors: Vectors
    texts: dict[int, list[int]]
    short: list[int]


def rounding_margin(signature: Mapping[str, Any]) -> float:
    """Returns the margin that the model with this signature needs in half precision or 8 bits."""
    if "margin" in signature:  # a GGUF model, whose rounding was estimated when it was loaded
        return signature["margin"]
    return HALF_PRECISION_MARGIN if signature.get("half_precision") else ROUNDED_WEIGHTS_MARGIN


def claims_text(vectors: Vectors) -> np.ndarray:
    """Returns, as bool [N], whether each text was fitted to be said exactly and was recovered.

    Only such a vector promises its text in another tool. An array that `wrap` merely measured is
    the user's own, so it makes no such promise.
    """
    # Vectors that were joined from several fits may lack `steps`.
    was_fitted = (vectors.evaluations > 1) | (vectors.fitting.get("steps", 0) > 0)
    return vectors.recovered & was_fitted & (not vectors.is_style)


def is_narrow(vectors: Vectors, margin: float) -> np.ndarray:
    """Returns, as bool [N], whether `claims_text` holds for a text that may lack this margin."""
    # A fit to a wide margin gives the first tokens a still wider lead, which they need. The stored
    # margin does not show that lead, so a margin that is wide only by chance is refitted too.
    if margin > _USUAL_MARGIN and vectors.fitting.get("safe_margin", 0) < margin:
        return claims_text(vectors)
    return claims_text(vectors) & ~(vectors.margin >= margin)


def refit(space: SentenceSpace, vectors: Vectors, margin: float) -> Refit:
    """Continues the fits of the vectors that may lack a margin, until they have it.

    Args:
        space: The space in which the vectors were fitted.
        vectors: The vectors, which are not changed. A cap on their size or norm stays in force.
        margin: The lead in logits that every token of their texts must have.

    Returns:
        The refitted copy, the texts of the refitted rows, and the rows that fell short.
    """
    # A single vector is always refitted to all of its texts, so the caller gets them all back.
    rows = np.flatnonzero(claims_text(vectors) if len(vectors) == 1 else is_narrow(vectors, margin))
    aim = max(margin, _USUAL_MARGIN)
    which = "the vector" if len(vectors) == 1 else f"{len(rows):,} of {len(vectors):,} vectors"
    logger.info(f"refitting {which} to a margin of {aim:g}")
    texts = _claimed_ids(space, vectors, rows)
    caps = {name: vectors.fitting.get(name) for name in ("max_size", "max_norm")}
    recipe = make_recipe("fast", beam=vectors.beam, margin=aim, model=space.model, **caps)
    engine = space.engine(recipe, vectors.max_tokens)
    examples = examples_from_rows(space.model, tokenize(space.model, texts), vectors, rows.tolist())

    z = vectors.z.copy()
    margins = vectors.margin.copy()
    # A refit that runs out of steps may end worse than it began, and is then dropped.
    if vectors.shared:
        fitted = Job(engine, init=z.copy(), shared=True).encode_alone(examples)
        if fitted.recovered.all() and not fitted.margin.min() < margins[rows].min():
            z = fitted.z
            margins[rows] = fitted.margin
    else:
        fitted = Job(engine, init=z[rows]).encode_alone(examples)
        better = fitted.recovered & ~(fitted.margin < np.minimum(margins[rows], margin))
        z[rows[better]] = fitted.z[better]
        margins[rows[better]] = fitted.margin[better]
    return Refit(
        vectors=dataclasses.replace(vectors, z=z, margin=margins),
        texts=dict(zip(rows.tolist(), texts, strict=True)),
        short=rows[~(margins[rows] >= margin)].tolist(),
    )


def _claimed_ids(space: SentenceSpace, vectors: Vectors, rows: np.ndarray) -> list[list[int]]:
    """Decodes these rows and returns their texts' ids. Refuses a text that fails its checksum."""
    if not vectors.shared:
        # The checksum is of a whole text, so all the pieces of a split one are decoded.
        wanted = np.flatnonzero(np.isin(vectors.text_index, vectors.text_index[rows]))
        vectors = vectors[wanted]
        rows = np.searchsorted(wanted, rows)
    tokenizer = space.model.tokenizer
    found = space.search(vectors)
    ids = [decoded.ids for decoded in found]
    by_text = join_pieces(vectors, found, tokenizer)
    for stored, decoded in zip(stored_texts(vectors), by_text, strict=True):
        span = stored.span
        is_whole = span.stop - span.start == vectors.pieces[span.start]
        if not is_whole or vectors.status_of(span) != Status.RECOVERED:
            continue
        text_ids = recovered_ids(decoded, stored, tokenizer)
        if text_ids is None:
            raise InputError(
                "a vector that was recovered now decodes to other text, so it cannot be refitted; "
                "if z was changed on purpose, give --as-is (as_is=True)"
            )
        if not stored.end:
            # Such a vector goes on talking after its text, which is never split.
            ids[span.start] = text_ids
    return [ids[row] for row in rows]
