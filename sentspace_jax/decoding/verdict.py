"""What "recovered" means: decoding the z in hand reaches an end token, having said the sentence.

Compiled code knows a sentence by its tokens. The host knows its text, or the text's checksum, and
so also accepts other tokens that spell it. No stored flag and no margin is ever a verdict.
A text that was given as ids needs those very ids. One without an end token need only be what
the first tokens spell: "No" does not begin a decoding whose first token is "Nothing".
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax.numpy as jnp

from sentspace_jax.base import Array, Tokenizer, Tokens
from sentspace_jax.decoding.beam import Hypotheses
from sentspace_jax.status import Status
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.continuation import tokenizer_after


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


NOTHING = Decoded("", [], math.nan, finished=False, settled=True)
"""What a row that was never fitted decodes to."""


def is_recovered(found: Hypotheses, tokens: Tokens, *, settled: Array, is_final: Array) -> Array:
    """Tells, in compiled code, whether a decoding recovers a sentence.

    Args:
        found: The best hypothesis of a beam search under the vector.
        tokens: The sentence [T], with any prompt.
        settled: Whether the search stopped because no other hypothesis could overtake `found`.
        is_final: Whether the search was allowed to run as far as any later decoding will. If it was
            cut short and has not settled, a longer hypothesis might still win.
    """
    # A text without an end token never settles, so its search always runs to the end.
    is_conclusive = settled | is_final | (not tokens.end)
    return gives_tokens(found, tokens) & is_conclusive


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


def gives_text(found: Decoded, text: str) -> bool:
    """Whether a decoding is `text`, and then ends."""
    return found.finished and found.text == text


def openings(found: Decoded, length: int, tokenizer: Tokenizer) -> Iterator[str]:
    """The texts of `length` characters that a decoding's first tokens spell."""
    # A character may take a token for each of its bytes, and a leading space one more.
    counts = range(min(len(found.ids), 4 * length + 1) + 1)
    spelled = (tokenizer.decode(found.ids[:count]) for count in counts)
    return (text for text in spelled if len(text) == length)


def judge(
    vectors: Vectors, span: slice, found: Decoded, tokenizer: Tokenizer, text: str | None = None
) -> Status:
    """The status of the text in rows `span`, now that they decode to `found`.

    Without the `text`, its checksum stands in. The stored status only explains a failure.
    """
    last = span.stop - 1
    tokenizer = tokenizer_after(vectors.framing, last, tokenizer)
    whole = vectors.known_by(last, found.text, found.ids)
    candidates: Iterable[str | Sequence[int]]
    if vectors.text_length is None:
        candidates = [whole] if found.finished else []
    elif isinstance(whole, str):
        candidates = openings(found, int(vectors.text_length[last]), tokenizer)
    else:
        candidates = [whole[: vectors.text_length[last]]]
    for said in candidates:
        is_same = text is None or not isinstance(said, str) or said == text
        if is_same and vectors.stands_for(last, said):
            return Status.RECOVERED
    fitted = vectors.status_of(span)
    return Status.DECODED_DIFFERENTLY if fitted == Status.RECOVERED else fitted
