"""The one place that decides whether a text is recovered.

A text is *recovered* if really decoding its vector gives the text back and then an end token. A
stored flag or a positive margin never counts. There are two special cases:

- A text that was given as token ids needs those very ids.
- A text without an end token only has to be spelled by the first tokens of the decoding. It must
  end where a token ends, so a decoding whose first token is "Nothing" does not give back "No".

`is_recovered` applies this rule on the device, where a text is known only by its tokens.
`recovered_ids` applies it on the host, which knows the string or its checksum, and therefore also
accepts other tokens that spell the same string. `gives_back` and `judge` report that function's
answer as a bool and as a status.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp

from sentspace_jax.base import Array, Tokenizer, Tokens
from sentspace_jax.decoding.beam import Hypotheses
from sentspace_jax.status import Status
from sentspace_jax.text.continuation import tokenizer_after
from sentspace_jax.text.examples import Example, Prompt
from sentspace_jax.text.stored_texts import StoredText


class Decoded(NamedTuple):
    """What one vector decodes to. `SentenceSpace.search` returns one for each row.

    Attributes:
        text: The decoded text, without its prompt.
        ids: The text's token ids, without the end token.
        log_prob: The log-probability, in nats, of those tokens and of any end token.
        finished: Whether the decoding reached an end token before the length cap.
        settled: Whether it is certain that a higher cap would give the same result.
    """

    text: str
    ids: list[int]
    log_prob: float
    finished: bool
    settled: bool

    @classmethod
    def of(
        cls, found: Hypotheses, tokenizer: Tokenizer, prompt: Prompt | None, settled: bool = False
    ) -> "Decoded":
        """Converts a single hypothesis, and spells its text as it reads after `prompt`."""
        ids = found.tokens[: found.length].tolist()
        text = tokenizer_after(prompt, tokenizer).decode(ids)
        return cls(text, ids, float(found.log_prob), bool(found.finished), settled)


NOTHING = Decoded("", [], math.nan, finished=False, settled=True)
"""The decoding that is reported for a row whose text was never fitted."""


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
    return _has_tokens(found, tokens) & is_conclusive


def _has_tokens(found: Hypotheses, tokens: Tokens) -> Array:
    """Tells whether a single hypothesis has the tokens of the sentence [T], after any prompt."""
    tokens = tokens.without_prompt()
    said = padded_tokens(found, len(tokens.targets), tokens.targets[tokens.length - 1])
    same = jnp.all(said == tokens.targets, where=tokens.mask)
    if not tokens.end:
        return (found.length >= tokens.length) & same
    return found.finished & (found.length == tokens.length - 1) & same


def padded_tokens(found: Hypotheses, positions: int, end_id: Array) -> Array:
    """Lays a single hypothesis out as targets [positions]: its tokens, padded with `end_id`."""
    tokens = jnp.pad(found.tokens[:positions], (0, max(0, positions - len(found.tokens))))
    return jnp.where(jnp.arange(positions) < found.length, tokens, end_id)


def recovered_ids(
    found: Decoded, wanted: Example | StoredText, tokenizer: Tokenizer
) -> list[int] | None:
    """Decides, on the host, whether a decoding recovers a text.

    Args:
        found: What the text's vector decodes to. For a split text it is the pieces joined.
        wanted: The text, or a vector file's checksum of it.
        tokenizer: The model's tokenizer.

    Returns:
        The decoded ids that give the text back, or None if the text is not recovered. These are
        all of the decoded ids, unless the text has no end token and the decoding goes on after it.
    """
    if wanted.end:
        is_same = wanted.matches(found.ids if wanted.by_ids else found.text)
        return found.ids if found.finished and is_same else None
    length = wanted.content_length
    if wanted.by_ids:
        return found.ids[:length] if wanted.matches(found.ids[:length]) else None
    tokenizer = tokenizer_after(wanted.prompt, tokenizer)
    # A character may take a token for each of its four bytes, and a leading space one more.
    for count in range(min(len(found.ids), 4 * length + 1) + 1):
        opening = tokenizer.decode(found.ids[:count])
        if len(opening) == length and wanted.matches(opening):
            return found.ids[:count]
    return None


def gives_back(found: Decoded, wanted: Example | StoredText, tokenizer: Tokenizer) -> bool:
    """Tells whether a decoding recovers a text. The arguments are those of `recovered_ids`."""
    return recovered_ids(found, wanted, tokenizer) is not None


def judge(
    found: Decoded, wanted: Example | StoredText, tokenizer: Tokenizer, fit_status: Status
) -> Status:
    """Returns the status of a text, now that its vector has been decoded.

    Args:
        found: What the text's vector decodes to.
        wanted: The text, or a vector file's checksum of it.
        tokenizer: The model's tokenizer.
        fit_status: How the text's fit ended. It never decides, and only explains a failure.

    Returns:
        `RECOVERED` if the decoding gives the text back. Otherwise the result is `fit_status`, or
        `DECODED_DIFFERENTLY` if the fit had recovered the text.
    """
    if gives_back(found, wanted, tokenizer):
        return Status.RECOVERED
    return Status.DECODED_DIFFERENTLY if fit_status == Status.RECOVERED else fit_status
