"""What both ways of fitting have in common: the rows that they fill in or skip."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sentspace_jax.base import Tokenizer
from sentspace_jax.decoding.beam import Hypotheses
from sentspace_jax.decoding.verdict import Decoded
from sentspace_jax.engine.engine import Engine
from sentspace_jax.status import Status
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.continuation import tokenizer_after
from sentspace_jax.text.examples import Example, end_ids


class FittedRows(NamedTuple):
    """The result of fitting, before the job labels it.

    Attributes:
        examples: The example of each row. If texts were split, these are their pieces.
        vectors: The rows, of which `z`, `status`, `loss`, `margin` and `evaluations` are filled in.
        decodings: What some of the rows decode to, by row, if the job asked for it. These are the
            real decodings by which the fits were verified. A row has none if its decoding was cut
            short, or if the row was resumed from disk or fitted on another host.
    """

    examples: Sequence[Example]
    vectors: Vectors
    decodings: dict[int, Decoded]


def blank_rows(engine: Engine, z: np.ndarray) -> Vectors:
    """Wraps z [N, Z] in rows for the engine's results to be written into."""
    return Vectors.unfitted(z, engine.provenance, engine.recipe.beam, engine.max_tokens)


def obstacles(engine: Engine, examples: Sequence[Example]) -> list[Status | None]:
    """Returns, for each example, the reason why no vector could give it back, or else None."""
    tokenizer = engine.model.tokenizer
    ending = set(end_ids(tokenizer, examples[0].prompt if examples else None))

    def obstacle(example: Example) -> Status | None:
        if len(example.ids) > engine.max_tokens:
            return Status.TOO_LONG
        ids = example.ids.tolist()
        if tokenizer_after(example.prompt, tokenizer).decode(ids) != example.text:
            return Status.LOSSY_TOKENS
        return None if ending.isdisjoint(ids) else Status.HOLDS_END_TOKEN

    return [obstacle(example) for example in examples]


def complete_decodings(
    found: Hypotheses, examples: Sequence[Example], tokenizer: Tokenizer
) -> dict[int, Decoded]:
    """Picks those last decodings of B fits that a new decoding would only repeat.

    A fit stops decoding soon after the length of its text, so a decoding that has not reached an
    end token may be incomplete. One that has reached it is complete: a fit does not end on a beam
    search that a longer hypothesis could still overtake.

    Args:
        found: [B, ...], the decodings with which the fits ended.
        examples: The B examples.
        tokenizer: The model's tokenizer.

    Returns:
        The complete decodings, by their index among the B.
    """
    return {
        index: Decoded.of(Hypotheses(*row), tokenizer, examples[index].prompt)
        for index, row in enumerate(zip(*found, strict=True))
        if found.finished[index]
    }
