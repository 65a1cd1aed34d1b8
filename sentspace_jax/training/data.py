"""Chooses training examples, holds them as token ids, and cuts them into batches.

An example here is a sentence or, for an encoder, a pair of sentences. The argument `unit` names
the kind of example in messages.
"""

import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from sentspace_jax.base import Tokenizer, Tokens
from sentspace_jax.engine.batching import pad_rows
from sentspace_jax.engine.plan import bucket_length
from sentspace_jax.errors import InputError
from sentspace_jax.text.padding import pad_for
from sentspace_jax.text.tokenizer import SentencePieceTokenizer, train_tokenizer

logger = logging.getLogger(__name__)

TOKENIZER_SENTENCES = 500_000
_Example = TypeVar("_Example")


def learn_tokenizer(sample: list[str], vocab_size: int) -> SentencePieceTokenizer:
    """Learns a BPE tokenizer from a sample, and warns if it has fewer than `vocab_size` tokens."""
    tokenizer = train_tokenizer(sample, vocab_size=vocab_size)
    size = tokenizer.vocab_size
    if size < vocab_size:
        logger.warning(f"this text yields {size:,} pieces, not the {vocab_size:,} asked for")
    return tokenizer


def subset_size(wanted: int | None, available: int, unit: str) -> int:
    """Returns how many examples to use, and warns if fewer are available than were wanted."""
    if wanted and wanted > available:
        logger.warning(f"the text has {available:,} {unit}s, not {wanted:,}; using all")
    return min(available, wanted or available)


def hold_out(
    examples: Iterable[_Example],
    count: int,
    dev: list[_Example],
    unit: str,
    fits: Callable[[_Example], bool] = lambda _: True,
) -> Iterator[_Example]:
    """Splits a stream of examples into training examples and dev examples.

    One example in 20 is held out. A large corpus gives a smaller share, of about 2,000 examples.

    Args:
        examples: The examples to split.
        count: The number of examples.
        dev: A list to which the held-out examples are appended as the stream is consumed.
        unit: What an example is called in messages.
        fits: Whether an example is short enough to be used. If one that is due to be held out is
            too long, the next one that fits is held out instead.

    Yields:
        The training examples.
    """
    # If the only example is too long, `drop_long` refuses it with a more helpful message.
    if count < 2 and all(map(fits, examples)):
        raise InputError(f"training needs at least 2 {unit}s, or separate dev text")
    stride = max(min(20, count), count // 2000)
    due = False
    for index, example in enumerate(examples):
        due = due or index % stride == 0
        if due and fits(example):
            dev.append(example)
            due = False
        else:
            yield example
    if dev:
        logger.info(f"no dev text given: held out {len(dev):,} of {count:,} {unit}s")


def drop_long(
    examples: Iterable[_Example], length: Callable[[_Example], int], max_tokens: int, unit: str
) -> Iterator[_Example]:
    """Yields the examples of at most `max_tokens` tokens, and warns of how many were longer.

    Raises:
        InputError: If every example is too long.
    """
    kept = seen = 0
    for example in examples:
        seen += 1
        if length(example) <= max_tokens:
            kept += 1
            yield example
    limit = f"the limit of {max_tokens} tokens (max_tokens)"
    if not kept:
        raise InputError(f"every {unit} is over {limit}")
    if kept < seen:
        logger.warning(f"left out {seen - kept:,} of {seen:,} {unit}s: over {limit}")


@dataclasses.dataclass(frozen=True, eq=False)
class Corpus:
    """N sentences for a model to predict, as token ids laid end to end.

    Attributes:
        tokenizer: The tokenizer that made the ids.
        tokens: The ids of all sentences, without start or end tokens.
        offsets: [N + 1]. Sentence i is `tokens[offsets[i] : offsets[i + 1]]`.
        source: For training an encoder, the N sentences that it reads, in the same order.
    """

    tokenizer: Tokenizer
    tokens: np.ndarray
    offsets: np.ndarray
    source: "Corpus | None" = None

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        return self.tokens[self.offsets[index] : self.offsets[index + 1]]

    @property
    def target_count(self) -> int:
        """The number of tokens that are predicted in one epoch, including end tokens."""
        return len(self.tokens) + len(self)


class Batch(NamedTuple):
    """B sentences of similar length, padded to [B, T].

    Attributes:
        tokens: The sentences to predict.
        sentence_ids: [B], each sentence's index in the corpus. Its dropout key is derived from
            this index, so that dropout does not depend on the number of devices.
        source: For training an encoder, the sentences that it reads.
    """

    tokens: Tokens
    sentence_ids: np.ndarray
    source: Tokens | None


class Batches:
    """The batches of a corpus, in an order that depends only on the seed.

    Sentences are grouped into buckets by length, and each batch comes from one bucket, so that a
    few compiled shapes serve the whole corpus. The batch of any step can be made without making
    the earlier ones, which lets a run resume.

    Args:
        corpus: The sentences.
        size: The most sentences in a batch.
        rows: The number of rows to which every batch is padded.
        seed: The seed of the order.
        max_positions: The longest that a batch may be padded to, if the model has a limit.
    """

    def __init__(
        self, corpus: Corpus, size: int, rows: int, seed: int, max_positions: int | None = None
    ) -> None:
        self._corpus = corpus
        self._size = size
        self._rows = rows
        self._seed = seed
        # A pair of sentences goes in the bucket of its longer side.
        sides = corpus, corpus.source or corpus
        lengths = np.maximum(*(np.diff(side.offsets).astype(np.uint16) for side in sides))
        bucket_of = [bucket_length(length + 1) for length in range(int(lengths.max()) + 1)]
        buckets = np.array(bucket_of, np.int32).clip(0, max_positions)[lengths]
        self._members = {
            positions: np.flatnonzero(buckets == positions).astype(np.uint32)
            for positions in np.unique(buckets).tolist()
        }
        self._slices = [
            (positions, start)
            for positions, members in self._members.items()
            for start in range(0, len(members), size)
        ]

    def __len__(self) -> int:
        """Returns the number of batches in one epoch."""
        return len(self._slices)

    def epoch(self, number: int, skip: int = 0) -> Iterator[Batch]:
        """Yields the batches of epoch `number`, leaving out the first `skip` of them."""
        random = np.random.RandomState([self._seed, number])
        members = {positions: random.permutation(ids) for positions, ids in self._members.items()}
        for index in random.permutation(len(self))[skip:]:
            positions, start = self._slices[index]
            yield self._batch(members[positions][start : start + self._size], positions)

    def from_step(self, step: int) -> Iterator[Batch]:
        """Yields batches without end, epoch after epoch, beginning with the batch of `step`."""
        first, skip = divmod(step, len(self))
        for number in itertools.count(first):
            yield from self.epoch(number, skip if number == first else 0)

    def one_of_each_shape(self) -> dict[int, Batch]:
        """Returns one batch for each padded length, for compiling the programs in advance."""
        return {length: self._batch(ids[:1], length) for length, ids in self._members.items()}

    def _batch(self, ids: np.ndarray, positions: int) -> Batch:
        def padded(side: Corpus) -> Tokens:
            return pad_for(side.tokenizer, [side[i] for i in ids.tolist()], positions, self._rows)

        source = padded(self._corpus.source) if self._corpus.source else None
        return Batch(padded(self._corpus), pad_rows(ids, self._rows), source)
