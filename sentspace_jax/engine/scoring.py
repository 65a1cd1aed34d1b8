"""Teacher forcing over many known sentences: their log-probabilities, or any other reading."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from sentspace_jax.base import PyTree
from sentspace_jax.engine.batching import Space, by_length, map_batches, padded_length
from sentspace_jax.jax_utils.trees import take
from sentspace_jax.models.conditioning import token_log_probs
from sentspace_jax.process.progress import progress_bar
from sentspace_jax.storage.framing import PLAIN, Framing
from sentspace_jax.text.padding import pad_framed
from sentspace_jax.text.sentences import Sentence


@dataclasses.dataclass(frozen=True, eq=False)
class Scores:
    """How likely each text is."""

    texts: list[str] = dataclasses.field(repr=False)  # as scored, after preprocessing
    log_prob: np.ndarray  # [N]: in nats, the end token's included
    tokens: np.ndarray  # [N]: without the end token
    end_log_prob: np.ndarray  # [N]: the end token's part of `log_prob`
    end: bool = True  # whether end tokens were scored

    @property
    def perplexity(self) -> np.ndarray:
        """[N]: for each text, over its tokens and its end token."""
        with np.errstate(over="ignore", invalid="ignore"):
            return np.exp(-self.log_prob / (self.tokens + self.end))

    @property
    def total_perplexity(self) -> float:
        """Over all tokens and end tokens together."""
        with np.errstate(over="ignore"):
            return float(np.exp(self._nats_per(self.tokens + self.end)))

    @property
    def bits_per_byte(self) -> float:
        """Over the texts' UTF-8 bytes. End tokens add bits, but no bytes."""
        return self._nats_per(np.array([len(text.encode()) for text in self.texts])) / math.log(2)

    def _nats_per(self, counts: np.ndarray) -> float:
        total = counts.sum()
        return float(-self.log_prob.sum() / total) if total else math.nan


def score_sentences(
    space: Space,
    sentences: Sequence[Sentence],
    z: np.ndarray,
    framing: Framing,
    progress: bool,
) -> Scores:
    """Scores each sentence under its row of z [N, Z], after its prompt."""
    log_probs, end_log_probs = np.zeros((2, len(sentences)))
    scored = map_sentences(token_log_probs, space, sentences, z, framing, progress=progress)
    for one, each in scored:
        log_probs[one.row] = each.sum(dtype=float)
        end_log_probs[one.row] = each[-1] if framing.end else 0
    lengths = np.array([len(one.ids) for one in sentences], int)
    return Scores([one.text for one in sentences], log_probs, lengths, end_log_probs, framing.end)


def map_sentences(
    function: Callable[..., PyTree],
    space: Space,
    sentences: Sequence[Sentence],
    z: np.ndarray,
    framing: Framing = PLAIN,
    *,
    progress: bool = False,
    **options: Any,
) -> Iterator[tuple[Sentence, PyTree]]:
    """Yields each sentence with `function(network, injection, z, tokens, **options)`.

    Shorter sentences come first. The function's leaves have the leading axis T, which is cut to
    the sentence's tokens and its end token. A sentence takes its `row` of z [N, Z] and `framing`.
    """
    model, plan = space.model, space.plan
    lengths = [framing.positions(one.row, one.ids) for one in sentences]

    def lay_out(indices: Sequence[int]) -> tuple[PyTree, ...]:
        rows, _, ids = zip(*(sentences[index] for index in indices), strict=True)
        positions = padded_length(lengths[indices[0]], plan, model.network)
        return z[list(rows)], pad_framed(framing.take(rows), model.tokenizer, ids, positions)

    frozen = model.network, space.injection
    found = map_batches(function, frozen, by_length(lengths, plan), lay_out, plan, **options)
    bar = progress_bar("reading", found, unit="sentences", shown=progress, total=len(sentences))
    for index, result in bar:
        one = sentences[index]
        yield one, take(result, slice(framing.prompt_length(one.row), lengths[index]))
