"""What "recovered" means: decoding the z in hand reaches an end token, having said the sentence.

Compiled code knows a sentence by its tokens. The host knows its text, or the text's checksum, and
so also accepts other tokens that spell it. No stored flag and no margin is ever a verdict.
"""

from typing import NamedTuple

import jax.numpy as jnp

from sentspace_jax.base import Array, Tokenizer, Tokens
from sentspace_jax.decoding.beam import Hypotheses
from sentspace_jax.status import Status
from sentspace_jax.storage.vectors import Vectors


class Decoded(NamedTuple):
    """What one vector decodes to."""

    text: str
    ids: list[int]  # without the end token
    log_prob: float
    finished: bool  # it reached an end token
    settled: bool  # a higher cap would change nothing

    @classmethod
    def of(cls, found: Hypotheses, tokenizer: Tokenizer, settled: bool) -> "Decoded":
        """One hypothesis, on the host."""
        ids = found.tokens[: found.length].tolist()
        return cls(tokenizer.decode(ids), ids, float(found.log_prob), bool(found.finished), settled)


def gives_tokens(found: Hypotheses, tokens: Tokens) -> Array:
    """Whether one hypothesis is the sentence `tokens` [T]."""
    said = padded_tokens(found, len(tokens.targets), tokens.targets[tokens.length - 1])
    same = jnp.all(said == tokens.targets, where=tokens.mask)
    return found.finished & (found.length == tokens.length - 1) & same


def padded_tokens(found: Hypotheses, positions: int, end_id: Array) -> Array:
    """One hypothesis as targets [positions]: its tokens, and then `end_id`."""
    tokens = jnp.pad(found.tokens[:positions], (0, max(0, positions - len(found.tokens))))
    return jnp.where(jnp.arange(positions) < found.length, tokens, end_id)


def gives_text(found: Decoded, text: str) -> bool:
    """Whether a decoding is `text`."""
    return found.finished and found.text == text


def judge(vectors: Vectors, span: slice, found: Decoded, text: str | None = None) -> Status:
    """The status of the text in rows `span`, now that they decode to `found`.

    Without the `text`, its checksum stands in. The stored status only explains a failure.
    """
    known = found.text if text is None else text
    if gives_text(found, known) and vectors.stands_for(span.stop - 1, known):
        return Status.RECOVERED
    fitted = vectors.status_of(span)
    return Status.DECODED_DIFFERENTLY if fitted == Status.RECOVERED else fitted
