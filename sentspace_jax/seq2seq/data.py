"""From parallel text to tokenizers and examples, all in memory."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike, atomic_write
from sentspace_jax.text.reading import read_sentences
from sentspace_jax.text.reading.parallel import read_parallel
from sentspace_jax.text.sentences import Reader
from sentspace_jax.text.subsets import reservoir_sample
from sentspace_jax.text.tokenizer import SentencePieceTokenizer
from sentspace_jax.training.batches import Examples
from sentspace_jax.training.corpus import Corpus
from sentspace_jax.training.data import TOKENIZER_SENTENCES, held_out_stride, new_tokenizer

logger = logging.getLogger(__name__)

Pairs = list[tuple[str, str]]


class Side(NamedTuple):
    """How the sources or the targets become ids."""

    reader: Reader
    vocab_size: int


def read_pairs(files: Sequence[PathLike]) -> Pairs:
    """Of two files; or of one, whose sentences are their own targets."""
    if len(files) == 2:
        return [(source.text, target.text) for source, target in read_parallel(*files)]
    return [(text, text) for text in read_sentences(files[0])]


def split_pairs(pairs: Pairs, dev: Pairs | None, wanted: int | None) -> tuple[Pairs, Pairs]:
    """At most `wanted` pairs to train on, and dev pairs: held out of those, unless given."""
    if wanted and wanted > len(pairs):
        logger.warning(f"the text has {len(pairs):,} pairs, not {wanted:,}; using all")
    elif wanted:
        pairs = reservoir_sample(pairs, wanted, seed=0)[0]
    if dev is not None:
        return pairs, dev
    if len(pairs) < 2:
        raise InputError("training needs at least 2 pairs, or separate dev files")
    stride = held_out_stride(len(pairs))
    logger.info(f"no dev files given: held out {len(pairs[::stride]):,} of {len(pairs):,} pairs")
    return [pair for index, pair in enumerate(pairs) if index % stride], pairs[::stride]


def kept_tokenizer(
    path: Path, texts: Sequence[str], vocab_size: int, *, resuming: bool
) -> SentencePieceTokenizer:
    """Learns a tokenizer and keeps it at `path`, where a resumed run finds it."""
    if resuming and path.exists():
        return SentencePieceTokenizer.from_file(path)
    tokenizer = new_tokenizer(reservoir_sample(texts, TOKENIZER_SENTENCES, seed=0)[0], vocab_size)
    with atomic_write(path) as file:
        file.write(tokenizer.serialized)
    return tokenizer


def make_examples(part: str, pairs: Pairs, source: Side, target: Side, max_tokens: int) -> Examples:
    """Leaves out the pairs with a side over `max_tokens`."""

    def ids(side: Side, text: str) -> list[int]:
        return side.reader.tokenizer.encode(side.reader.preprocess(text))

    both = ((ids(source, one), ids(target, other)) for one, other in pairs)
    kept = [pair for pair in both if max(map(len, pair)) <= max_tokens]
    limit = f"the limit of {max_tokens} tokens (max_tokens)"
    if not kept:
        raise InputError(f"every {part} pair is over {limit}")
    if dropped := len(pairs) - len(kept):
        logger.warning(f"left out {dropped:,} of {len(pairs):,} {part} pairs: over {limit}")
    sources, targets = zip(*kept, strict=True)
    given = Examples(Corpus.of(sources, source.vocab_size), source.reader.tokenizer)
    return Examples(Corpus.of(targets, target.vocab_size), target.reader.tokenizer, given)
