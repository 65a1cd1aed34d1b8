"""Teacher forcing over many examples, for their log-probabilities or any other quantity."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from sentspace_jax.base import PyTree
from sentspace_jax.engine.batching import (
    Space,
    by_length,
    map_batches,
    padded_length,
    plan_for_lengths,
)
from sentspace_jax.jax_utils.trees import take
from sentspace_jax.models.conditioning import token_log_probs
from sentspace_jax.process.progress import progress_bar
from sentspace_jax.text.examples import Example, prompt_length
from sentspace_jax.text.padding import pad_examples


@dataclasses.dataclass(frozen=True, eq=False)
class Scores:
    """How likely each of N texts is. `SentenceSpace.score` returns this.

    Attributes:
        texts: The texts as they were scored, after the model's preprocessing.
        log_prob: [N], each text's log-probability in nats, including that of any end token.
        tokens: [N], the number of tokens in each text, not counting the end token.
        end_log_prob: [N], the end token's part of `log_prob`, or 0 if none was scored.
        end: Whether end tokens were scored.
    """

    texts: list[str] = dataclasses.field(repr=False)
    log_prob: np.ndarray
    tokens: np.ndarray
    end_log_prob: np.ndarray
    end: bool = True

    @property
    def perplexity(self) -> np.ndarray:
        """The perplexity [N] of each text, over its tokens and any end token."""
        with np.errstate(over="ignore", invalid="ignore"):
            return np.exp(-self.log_prob / (self.tokens + self.end))

    @property
    def total_perplexity(self) -> float:
        """The perplexity of all the texts together, in which every scored token counts once."""
        with np.errstate(over="ignore"):
            return float(np.exp(self._nats_per(self.tokens + self.end)))

    @property
    def bits_per_byte(self) -> float:
        """The bits for each UTF-8 byte of all the texts. End tokens add bits, but no bytes."""
        return self._nats_per(np.array([len(text.encode()) for text in self.texts])) / math.log(2)

    def _nats_per(self, counts: np.ndarray) -> float:
        total = counts.sum()
        return float(-self.log_prob.sum() / total) if total else math.nan


def score_examples(
    space: Space, examples: Sequence[Example], z: np.ndarray, end: bool, progress: bool
) -> Scores:
    """Scores N examples, numbered from 0, each after its prompt and under its row of z [N, Z].

    `end` says whether end tokens are scored, and must agree with each example's own `end`.
    """
    log_probs = np.zeros(len(examples))
    end_log_probs = np.zeros(len(examples))
    for example, by_token in map_examples(token_log_probs, space, examples, z, progress=progress):
        log_probs[example.text_index] = by_token.sum(dtype=float)
        if example.end:
            end_log_probs[example.text_index] = by_token[-1]
    return Scores(
        texts=[example.text for example in examples],
        log_prob=log_probs,
        tokens=np.array([len(example.ids) for example in examples], int),
        end_log_prob=end_log_probs,
        end=end,
    )


def map_examples(
    function: Callable[..., PyTree],
    space: Space,
    examples: Sequence[Example],
    z: np.ndarray,
    *,
    progress: bool = False,
    **options: Any,
) -> Iterator[tuple[Example, PyTree]]:
    """Applies a function to each example under teacher forcing, in batches of similar length.

    Args:
        function: A pure function `(network, injection, z [Z], tokens [T], **options)` of one
            example. Every array that it returns has the leading axis T.
        space: The model, the injection and the plan.
        examples: The examples.
        z: Vectors [N, Z]. Each example takes the row of its `text_index`.
        progress: Whether to show a progress bar.
        **options: Static arguments of the function.

    Yields:
        Each example with the function's result, which is cut to the positions of the example's
        text and any end token. Batches of shorter examples come first.
    """
    model = space.model
    lengths = [example.positions for example in examples]
    plan = plan_for_lengths(space.plan, lengths, backward=False)

    def lay_out(indices: Sequence[int]) -> tuple[PyTree, ...]:
        batch = [examples[index] for index in indices]
        positions = padded_length(batch[0].positions, plan, model.network)
        rows = [example.text_index for example in batch]
        return z[rows], pad_examples(batch, model.tokenizer, positions)

    groups = by_length(lengths, plan)
    frozen = model.network, space.injection
    results = map_batches(function, frozen, groups, lay_out, plan, **options)
    bar = progress_bar("reading", results, unit="sentences", shown=progress, total=len(examples))
    for index, result in bar:
        example = examples[index]
        yield example, take(result, slice(prompt_length(example.prompt), example.positions))
