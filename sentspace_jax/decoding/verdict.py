"""What "recovered" means: decoding the z in hand reaches an end token, having said the sentence.

Compiled code knows a sentence by its tokens. The host knows its text, or the text's checksum, and
so also accepts other tokens that spell it. No stored flag and no margin is ever a verdict.
A text that was given as ids needs those very ids. One without an end token need only come first.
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
    """Whether one hypothesis is the sentence `tokens` [T], after any prompt."""
    tokens = tokens.without_prompt()
    said = padded_tokens(found, len(tokens.targets), tokens.targets[tokens.length - 1])
    same = jnp.all(said == tokens.targets, where=tokens.mask)
    if not tokens.end:
        return (found.length >= tokens.length) & same
    return found.finished & (found.length == tokens.length - 1) & same


def padded_tokens(found: Hypotheses, positions: int, end_id: Array) -> Array:
    """One hypothesis as targets [positions]: its tokens, and then `end_id`."""
    tokens = jnp.pad(found.tokens[:positions], (0, max(0, positions - len(found.tokens))))
    return jnp.where(jnp.arange(positions) < found.length, tokens, end_id)


def gives_text(found: Decoded, text: str, end: bool = True) -> bool:
    """Whether a decoding is `text` or, without an `end`, begins with it."""
    return found.finished and found.text == text if end else found.text.startswith(text)


def judge(vectors: Vectors, span: slice, found: Decoded, text: str | None = None) -> Status:
    """The status of the text in rows `span`, now that they decode to `found`.

    Without the `text`, its checksum stands in. The stored status only explains a failure.
    """
    last = span.stop - 1
    said = vectors.known_by(last, found.text, found.ids)
    if vectors.text_length is not None:
        said = said[: vectors.text_length[last]]
    is_whole = found.finished or not vectors.end
    is_same = text is None or not isinstance(said, str) or said == text
    if is_whole and is_same and vectors.stands_for(last, said):
        return Status.RECOVERED
    fitted = vectors.status_of(span)
    return Status.DECODED_DIFFERENTLY if fitted == Status.RECOVERED else fitted
