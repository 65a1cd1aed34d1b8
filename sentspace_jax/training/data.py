"""What any model trains on: examples that are chosen, tokenized and cut into batches."""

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
    """Warns if the text yields fewer pieces."""
    tokenizer = train_tokenizer(sample, vocab_size=vocab_size)
    if (size := tokenizer.vocab_size) < vocab_size:
        logger.warning(f"this text yields {size:,} pieces, not the {vocab_size:,} asked for")
    return tokenizer


def subset_size(wanted: int | None, available: int, unit: str) -> int:
    """How many examples to use. Warns if there are fewer than `wanted`."""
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
    """Yields `count` examples, but moves one in 20 that `fits` to `dev`, up to about 2,000."""
    if count < 2 and all(map(fits, examples)):  # else `drop_long` names the better cause
        raise InputError(f"training needs at least 2 {unit}s, or separate dev text")
    stride, due = max(min(20, count), count // 2000), False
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
    """Yields those of at most `max_tokens`. Warns of the others, and refuses if that is all."""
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
    """Sentences to predict, as token ids laid end to end."""

    tokenizer: Tokenizer
    tokens: np.ndarray
    offsets: np.ndarray  # [N + 1]: where each sentence begins
    source: "Corpus | None" = None  # for an encoder-decoder, the sentence that each comes from

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        return self.tokens[self.offsets[index] : self.offsets[index + 1]]

    @property
    def target_count(self) -> int:
        """The tokens that an epoch predicts, end tokens included."""
        return len(self.tokens) + len(self)


class Batch(NamedTuple):
    """Padded sentences of one length bucket."""

    tokens: Tokens
    sentence_ids: np.ndarray  # [B]: places in the corpus, from which dropout keys derive
    source: Tokens | None


class Batches:
    """Batches of `size` sentences of like length, as a function of the seed and the step alone.

    Each is padded to `rows` rows, and to its bucket's length or else `max_positions`.
    """

    def __init__(
        self, corpus: Corpus, size: int, rows: int, seed: int, max_positions: int | None = None
    ) -> None:
        self._corpus, self._size, self._rows, self._seed = corpus, size, rows, seed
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
        """The batches in one epoch."""
        return len(self._slices)

    def epoch(self, number: int, skip: int = 0) -> Iterator[Batch]:
        """Every sentence once, in this epoch's order, less the first `skip` batches."""
        random = np.random.RandomState([self._seed, number])
        members = {positions: random.permutation(ids) for positions, ids in self._members.items()}
        for index in random.permutation(len(self))[skip:]:
            positions, start = self._slices[index]
            yield self._batch(members[positions][start : start + self._size], positions)

    def from_step(self, step: int) -> Iterator[Batch]:
        """The endless stream of epochs, beginning with the batch for `step`."""
        first, skip = divmod(step, len(self))
        for number in itertools.count(first):
            yield from self.epoch(number, skip if number == first else 0)

    def one_of_each_shape(self) -> dict[int, Batch]:
        """A batch for each bucket length, to compile against."""
        return {length: self._batch(ids[:1], length) for length, ids in self._members.items()}

    def _batch(self, ids: np.ndarray, positions: int) -> Batch:
        def padded(side: Corpus) -> Tokens:
            return pad_for(side.tokenizer, [side[i] for i in ids.tolist()], positions, self._rows)

        source = padded(self._corpus.source) if self._corpus.source else None
        return Batch(padded(self._corpus), pad_rows(ids, self._rows), source)
