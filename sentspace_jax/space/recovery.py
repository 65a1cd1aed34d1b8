"""Comparing texts with what their vectors decode to."""

import dataclasses
from collections.abc import Sequence

from sentspace_jax import metrics
from sentspace_jax.decoding.verdict import Decoded, judge
from sentspace_jax.space import checks
from sentspace_jax.space.interface import Space
from sentspace_jax.space.searching import join_pieces, search_rows
from sentspace_jax.status import Status
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.examples import Example
from sentspace_jax.text.stored_texts import stored_texts


@dataclasses.dataclass(frozen=True)
class Recovery:
    """How well one text came back from its vector. `recover` and `compare` return these.

    The three measures are the paper's. They compare token ids, and run from 0 to 100. For a text
    without an end token they leave out whatever the decoding says after the text's length.

    Attributes:
        text: The text that was fitted, which is `original` after the model's preprocessing.
        original: The text as it was given. For token ids it is their decoded text.
        decoded: What the vector decodes to.
        recovered: Whether the decoding gives the text back.
        status: `RECOVERED`, or else the reason for the failure.
        tokens: The number of tokens in the text, not counting the end token.
        exact_match: The percentage of the text's tokens that the decoding has in the same place.
        prefix_match: The percentage of the text's tokens that come before the first error.
        bleu: The unsmoothed sentence BLEU of the decoding.
        margin: The least amount by which the logit of one of the text's tokens exceeds the best
            other logit. It is NaN if the text was not fitted.
        evaluations: The forward and backward passes of the fit, summed over any pieces.
        pieces: The number of vectors that hold the text, which is 1 unless it was split.
    """

    text: str
    original: str
    decoded: str
    recovered: bool
    status: Status
    tokens: int
    exact_match: float
    prefix_match: float
    bleu: float
    margin: float
    evaluations: int
    pieces: int


@dataclasses.dataclass
class RoundTrip:
    """What is already known when texts are compared with their vectors.

    `SentenceSpace.recover` has `encode` fill one in, so that no text is tokenized twice. A vector
    is decoded again only if the fit's last decoding of it did not reach an end token.

    Attributes:
        examples: The whole texts that the vectors were fitted to.
        decodings: By row, the real decodings that have already been made of those vectors.
    """

    examples: Sequence[Example] = ()
    decodings: dict[int, Decoded] = dataclasses.field(default_factory=dict)

    def finish(self, space: Space, vectors: Vectors, progress: bool) -> list[Recovery]:
        """Decodes the rows that have no decoding yet, and compares each text with its decoding."""
        tokenizer = space.model.tokenizer
        by_row = search_rows(space, vectors, progress=progress, known=self.decodings)
        by_text = join_pieces(vectors, by_row, tokenizer)
        recoveries = []
        for example, span, decoded in zip(self.examples, vectors.spans(), by_text, strict=True):
            status = judge(decoded, example, tokenizer, vectors.status_of(span))
            compared_ids = decoded.ids if example.end else decoded.ids[: len(example.ids)]
            original = example.source.original
            recovery = Recovery(
                text=example.text,
                original=example.text if original is None else original,
                decoded=decoded.text,
                recovered=status == Status.RECOVERED,
                status=status,
                tokens=len(example.ids),
                **metrics.match(example.ids, compared_ids)._asdict(),
                margin=float(vectors.margin[span].min()),
                evaluations=int(vectors.evaluations[span].sum()),
                pieces=span.stop - span.start,
            )
            recoveries.append(recovery)
        return recoveries


def verify_texts(space: Space, vectors: Vectors, progress: bool) -> list[Status]:
    """Judges each text's decoding by its checksum, as `SentenceSpace.verify` describes."""
    checks.check_is_vectors(vectors)
    if not vectors.has_texts:
        checks.as_array("vectors", vectors, space.provenance)  # It refuses those of another space.
        return [Status.EMPTY] * len(vectors.spans())
    tokenizer = space.model.tokenizer
    found = join_pieces(vectors, search_rows(space, vectors, progress=progress), tokenizer)
    return [
        judge(decoded, stored, tokenizer, vectors.status_of(stored.span))
        for decoded, stored in zip(found, stored_texts(vectors), strict=True)
    ]
