"""Texts beside what their vectors decode to."""

import dataclasses
import logging
from collections.abc import Sequence

from sentspace_jax import metrics
from sentspace_jax.base import Tokenizer
from sentspace_jax.decoding.verdict import NOTHING, Decoded, judge
from sentspace_jax.fit.recipe import Recipe
from sentspace_jax.status import Status
from sentspace_jax.storage.framing import Framing
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.continuation import tokenizer_after
from sentspace_jax.text.sentences import Sentence, Text

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Recovery:
    """One text's round trip."""

    text: str  # what was fitted and scored: `original` after the model's preprocessing
    original: str
    decoded: str
    recovered: bool
    status: Status
    tokens: int  # without the end token
    exact_match: float
    prefix_match: float
    bleu: float
    margin: float
    evaluations: int
    pieces: int  # the vectors that hold it: more than one if it was split


def notice_margin(vectors: Vectors, margin: float) -> None:
    """Says how many fits fell short of the margin that they aimed for."""
    short = (vectors.recovered & (vectors.margin < margin)).sum()
    if short:
        logger.warning(f"{short} texts are recovered, but with a margin below {margin:g}")
    # More steps, which the status advises, do not help where the model cannot give such a lead.
    failed = (vectors.status == Status.STEP_LIMIT).sum()
    if failed and margin > Recipe.safe_margin:
        logger.warning(
            f"{failed} texts ran out of steps at a margin of {margin:g}; --margin "
            f"{Recipe.safe_margin:g} is easier to reach, and enough for decoding with this library"
        )


def as_said(found: Sequence[Decoded], framing: Framing, tokenizer: Tokenizer) -> list[Decoded]:
    """Returns each decoding with its text as it reads after its prompt."""
    said = []
    for row, one in enumerate(found):
        after_prompt = tokenizer_after(framing, row, tokenizer)
        if after_prompt is not tokenizer:
            one = one._replace(text=after_prompt.decode(one.ids))
        said.append(one)
    return said


def join_pieces(vectors: Vectors, found: Sequence[Decoded], tokenizer: Tokenizer) -> list[Decoded]:
    """From one search for each row to one for each text."""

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


def compare_texts(
    originals: Sequence[Text],
    sentences: Sequence[Sentence],
    vectors: Vectors,
    found: Sequence[Decoded],
    tokenizer: Tokenizer,
) -> list[Recovery]:
    """`found` has one entry for each text."""
    return [
        Recovery(
            text=sentence.text,
            original=original if isinstance(original, str) else sentence.text,
            decoded=decoded.text,
            recovered=status == Status.RECOVERED,
            status=status,
            tokens=len(sentence.ids),
            **metrics.match(
                sentence.ids, decoded.ids[: None if vectors.end else len(sentence.ids)]
            )._asdict(),
            margin=float(vectors.margin[span].min()),
            evaluations=int(vectors.evaluations[span].sum()),
            pieces=span.stop - span.start,
        )
        for original, sentence, span, decoded in zip(
            originals, sentences, vectors.spans(), found, strict=True
        )
        for status in [judge(vectors, span, decoded, tokenizer, sentence.text)]
    ]
