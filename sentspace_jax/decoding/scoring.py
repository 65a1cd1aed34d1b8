"""Log-probabilities and perplexity of sentences."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from sentspace_jax.base import Injection, LanguageModel
from sentspace_jax.decoding.teacher_forcing import longest_sentence, map_sentences
from sentspace_jax.models.conditioning import token_log_probs
from sentspace_jax.runtime.plan import Plan
from sentspace_jax.text.sentences import Sentence


@dataclasses.dataclass(frozen=True, eq=False)
class Scores:
    """How likely each text is. One over the length cap has NaN, and is left out of the totals."""

    texts: list[str] = dataclasses.field(repr=False)  # as scored, after preprocessing
    log_prob: np.ndarray  # [N]: in nats, the end token's included
    tokens: np.ndarray  # [N]: without the end token
    end_log_prob: np.ndarray  # [N]: the end token's part of `log_prob`

    @property
    def perplexity(self) -> np.ndarray:
        """[N]: for each text, over its tokens and its end token."""
        with np.errstate(over="ignore"):
            return np.exp(-self.log_prob / (self.tokens + 1))

    @property
    def total_perplexity(self) -> float:
        """Over all tokens and end tokens together."""
        with np.errstate(over="ignore"):
            return float(np.exp(self._nats_per(self.tokens + 1)))

    @property
    def bits_per_byte(self) -> float:
        """Over the texts' UTF-8 bytes. End tokens add bits, but no bytes."""
        return self._nats_per(np.array([len(text.encode()) for text in self.texts])) / math.log(2)

    def _nats_per(self, counts: np.ndarray) -> float:
        scored = ~np.isnan(self.log_prob)
        total = counts[scored].sum()
        return float(-self.log_prob[scored].sum() / total) if total else math.nan


def score_sentences(
    model: LanguageModel,
    injection: Injection,
    plan: Plan,
    sentences: Sequence[Sentence],
    z: np.ndarray,
    *,
    max_tokens: int,
    progress: bool,
) -> Scores:
    """Scores each sentence under its row of z [N, Z]."""
    fitting = [one for one in sentences if len(one.ids) <= longest_sentence(model, max_tokens)]
    log_probs, end_log_probs = np.full((2, len(sentences)), np.nan)
    for one, each in map_sentences(
        token_log_probs, model, injection, plan, fitting, z, progress=progress
    ):
        log_probs[one.row], end_log_probs[one.row] = each.sum(dtype=float), each[-1]
    lengths = np.array([len(one.ids) for one in sentences], int)
    return Scores([one.text for one in sentences], log_probs, lengths, end_log_probs)
