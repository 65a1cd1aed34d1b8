"""A tokenized corpus: on disk, read through memory maps, or in memory."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import atomic_write
from sentspace_jax.text.tokenizer import SentencePieceTokenizer

_CHUNK_SENTENCES = 20_000
_CHUNK_TOKENS = 1 << 22
_OFFSET = np.dtype("<i8")


def _token_dtype(vocab_size: int) -> np.dtype:
    return np.dtype("<u2" if vocab_size <= 1 << 16 else "<u4")


def write_corpus(
    stem: Path, sentences: Iterable[str], tokenizer: SentencePieceTokenizer, *, max_tokens: int
) -> tuple[int, int]:
    """Streams sentences into two flat arrays. Returns how many were kept, and how many too long."""
    remaining = iter(sentences)
    kept = dropped = written = 0
    with (
        atomic_write(stem.with_suffix(".tokens")) as tokens,
        atomic_write(stem.with_suffix(".offsets")) as offsets,
    ):
        offsets.write(np.zeros(1, _OFFSET).tobytes())
        while chunk := list(itertools.islice(remaining, _CHUNK_SENTENCES)):
            rows = [ids for ids in tokenizer.encode_many(chunk) if len(ids) <= max_tokens]
            flat = np.fromiter(itertools.chain(*rows), _token_dtype(tokenizer.vocab_size))
            tokens.write(flat.tobytes())
            offsets.write((written + np.cumsum(list(map(len, rows)))).astype(_OFFSET).tobytes())
            written += len(flat)
            kept += len(rows)
            dropped += len(chunk) - len(rows)
    return kept, dropped


class Corpus:
    """Sentences' token ids, by index."""

    def __init__(self, tokens: np.ndarray, offsets: np.ndarray, vocab_size: int) -> None:
        self._tokens, self._offsets, self._vocab_size = tokens, offsets, vocab_size
        self.lengths = np.diff(offsets).astype(np.uint16)

    @classmethod
    def open(cls, stem: Path, vocab_size: int) -> "Corpus":
        """What `write_corpus` wrote."""
        # Plain views index several times faster than `np.memmap` itself.
        tokens = np.asarray(np.memmap(stem.with_suffix(".tokens"), _token_dtype(vocab_size), "r"))
        offsets = np.asarray(np.memmap(stem.with_suffix(".offsets"), _OFFSET, "r"))
        if offsets[-1] != len(tokens):
            raise InputError(f"{stem}.tokens or {stem}.offsets is cut short")
        return cls(tokens, offsets, vocab_size)

    @classmethod
    def of(cls, sentences: Sequence[Sequence[int]], vocab_size: int) -> "Corpus":
        """These sentences, in memory."""
        tokens = np.fromiter(itertools.chain.from_iterable(sentences), _token_dtype(vocab_size))
        return cls(tokens, np.cumsum([0, *map(len, sentences)]), vocab_size)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> np.ndarray:
        return self._tokens[self._offsets[index] : self._offsets[index + 1]]

    @property
    def target_count(self) -> int:
        """The tokens that an epoch predicts, end tokens included."""
        return len(self._tokens) + len(self)

    def unigram_log_probs(self, end_id: int) -> np.ndarray:
        """[V]: each target's log-frequency, with one added to every count."""
        counts = np.ones(self._vocab_size)
        counts[end_id] += len(self)
        for start in range(0, len(self._tokens), _CHUNK_TOKENS):
            chunk = self._tokens[start : start + _CHUNK_TOKENS]
            counts += np.bincount(chunk, minlength=self._vocab_size)
        return np.log(counts / counts.sum()).astype(np.float32)
