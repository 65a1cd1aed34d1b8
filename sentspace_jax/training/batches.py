"""Length-bucketed batches, as a function of the seed and the step alone."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sentspace_jax.base import Tokenizer, Tokens
from sentspace_jax.runtime.batching import pad_tokens
from sentspace_jax.runtime.plan import bucket_length
from sentspace_jax.training.corpus import Corpus


class Examples(NamedTuple):
    """Sentences to predict and, for an encoder-decoder, the sentence that each comes from."""

    corpus: Corpus
    tokenizer: Tokenizer
    source: "Examples | None" = None


class Batch(NamedTuple):
    """Padded sentences of one length bucket."""

    tokens: Tokens
    sentence_ids: np.ndarray  # [B]: places in the corpus, from which dropout keys derive
    source: Tokens | None


class Batches:
    """Cuts a corpus into batches of `batch_size` sentences, padded to `rows` rows.

    No batch has more positions than `longest`.
    """

    def __init__(
        self,
        examples: Examples,
        *,
        batch_size: int,
        rows: int,
        seed: int,
        longest: int | None = None,
    ) -> None:
        self._examples = examples
        lengths = np.maximum(examples.corpus.lengths, (examples.source or examples).corpus.lengths)
        self._batch_size, self._rows, self._seed = batch_size, rows, seed
        bucket_of_length = np.array(
            [bucket_length(length + 1) for length in range(int(lengths.max()) + 1)], np.int32
        ).clip(max=longest or np.iinfo(np.int32).max)
        buckets = bucket_of_length[lengths]
        self._members = {
            int(positions): np.flatnonzero(buckets == positions).astype(np.uint32)
            for positions in np.unique(bucket_of_length[np.unique(lengths)])
        }
        self._slices = [
            (positions, start)
            for positions, members in self._members.items()
            for start in range(0, len(members), batch_size)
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
            yield self._batch(members[positions][start : start + self._batch_size], positions)

    def one_of_each_shape(self) -> dict[int, Batch]:
        """A batch for each bucket length, to compile against."""
        return {
            positions: self._batch(ids[:1], positions) for positions, ids in self._members.items()
        }

    def from_step(self, step: int) -> Iterator[Batch]:
        """The endless stream of epochs, beginning with the batch for `step`."""
        number, skip = divmod(step, len(self))
        while True:
            yield from self.epoch(number, skip)
            number, skip = number + 1, 0

    def _batch(self, ids: np.ndarray, positions: int) -> Batch:
        def padded(side: Examples) -> Tokens:
            return pad_tokens(
                [side.corpus[sentence] for sentence in ids.tolist()],
                start_id=side.tokenizer.start_id,
                end_id=side.tokenizer.end_ids[0],
                positions=positions,
                rows=self._rows,
            )

        source = self._examples.source
        return Batch(
            padded(self._examples),
            np.pad(ids, (0, self._rows - len(ids))),
            None if source is None else padded(source),
        )
