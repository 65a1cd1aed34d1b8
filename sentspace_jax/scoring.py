"""Log-probabilities and perplexity of sentences."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import numpy as np

from sentspace_jax import devices
from sentspace_jax.base import Array, Injection, LanguageModel, Model, Tokens
from sentspace_jax.batching import fit_rows, group_by_bucket, pad_rows, pad_tokens
from sentspace_jax.conditioning import log_prob
from sentspace_jax.progress import progress_bar
from sentspace_jax.text.sentences import Sentence


@dataclasses.dataclass(frozen=True, eq=False)
class Scores:
    """How likely each text is. One over the length cap has NaN, and is left out of the totals."""

    texts: list[str] = dataclasses.field(repr=False)  # as scored, after preprocessing
    log_prob: np.ndarray  # [N]: in nats, the end token's included
    tokens: np.ndarray  # [N]: without the end token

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
    sentences: Sequence[Sentence],
    z: np.ndarray,
    *,
    max_tokens: int,
    progress: bool,
) -> Scores:
    """Scores each sentence under its row of z [N, Z]."""
    mesh = devices.row_mesh(jax.local_devices())
    frozen = devices.replicate((model.network, injection), mesh)
    budget = devices.batch_positions(mesh, model.network, injection.dim)
    room = (model.network.max_positions or math.inf) - 1
    fitting = [one for one in sentences if len(one.ids) <= min(max_tokens, room)]
    log_probs = np.full(len(sentences), np.nan)
    with progress_bar("scoring", unit="sentences", shown=progress, total=len(fitting)) as bar:
        for bucket, members in group_by_bucket(len(one.ids) + 1 for one in fitting).items():
            rows = devices.round_up_rows(fit_rows(budget // bucket, len(members)), mesh)
            for start in range(0, len(members), rows):
                batch = [fitting[member] for member in members[start : start + rows]]
                tokens = pad_tokens(
                    [one.ids for one in batch],
                    start_id=model.tokenizer.start_id,
                    end_id=model.tokenizer.end_ids[0],
                    positions=min(bucket, model.network.max_positions or bucket),
                    rows=rows,
                )
                places = [one.row for one in batch]
                found = devices.map_rows(_log_prob, mesh)(
                    frozen, (pad_rows(z[places], rows), tokens)
                )
                log_probs[places] = found[: len(batch)]
                bar.update(len(batch))
    lengths = np.array([len(one.ids) for one in sentences], int)
    return Scores([one.text for one in sentences], log_probs, lengths)


def _log_prob(frozen: tuple[Model, Injection], row: tuple[Array, Tokens]) -> Array:
    return log_prob(*frozen, *row)
