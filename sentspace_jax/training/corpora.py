"""A language model's text, tokenized into flat arrays that are read through memory maps."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, islice, repeat
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from sentspace_jax.errors import InputError
from sentspace_jax.runtime.progress import progress_bar
from sentspace_jax.storage.files import PathLike, atomic_write
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.reading import iter_sentences
from sentspace_jax.text.subsets import reservoir_sample, sample_mask
from sentspace_jax.text.tokenizer import SentencePieceTokenizer
from sentspace_jax.training import data
from sentspace_jax.training.byte_noise import add_byte_noise
from sentspace_jax.training.settings import TrainingSettings

logger = logging.getLogger(__name__)

_CHUNK_SENTENCES = 20_000


class TrainingText(NamedTuple):
    """The text of a run, and what is already settled about it."""

    files: Sequence[PathLike]
    dev: PathLike | None
    preprocessing: Preprocessing
    tokenizer: SentencePieceTokenizer | None = None
    preprocessed: bool = False  # the files hold the result of `preprocessing`


def kept_corpora(
    folder: Path, text: TrainingText, settings: TrainingSettings, resuming: bool, progress: bool
) -> tuple[SentencePieceTokenizer, data.Corpus, data.Corpus]:
    """The tokenizer, and the train and dev corpora. What was cut or deleted is made again."""
    if resuming:
        try:
            return _open_corpora(folder)
        except (OSError, ValueError) as error:
            if jax.process_index():  # only the first host holds the folder's lock
                raise InputError(f"all hosts must share {folder}: {error}") from error
            logger.warning(f"tokenizing the text again: {error}")

    def read(files: Sequence[PathLike], label: str, chosen: Iterable[bool]) -> Iterator[str]:
        lines = chain.from_iterable(iter_sentences(file, held=False) for file in files)
        with progress_bar(label, compress(lines, chosen), unit="sentences", shown=progress) as bar:
            for line in bar:
                yield line.text if text.preprocessed else text.preprocessing(line.text)

    # The seeds are fixed, so that runs on one text share their tokenizer and their subset.
    everything = repeat(True)
    sample_size = 0 if text.tokenizer else data.TOKENIZER_SENTENCES
    sample, available = reservoir_sample(read(text.files, "reading", everything), sample_size, 0)
    count = data.subset_size(settings.sentences, available, "sentence")
    tokenizer = text.tokenizer or data.learn_tokenizer(sample, settings.vocab_size)
    del sample
    with atomic_write(folder / "tokenizer.model") as file:
        file.write(tokenizer.serialized)

    def fits(sentence: str) -> bool:
        return len(tokenizer.encode(sentence)) <= settings.max_tokens

    train = read(text.files, "tokenizing", sample_mask(count, available, seed=0))
    held_out: list[str] = []
    if text.dev is None:
        train = data.hold_out(train, count, held_out, "sentence", fits)
    else:
        dev = read([text.dev], "tokenizing", everything)
        write_corpus(folder / "dev", dev, tokenizer, settings.max_tokens)
    train = add_byte_noise(train, share=settings.byte_noise, seed=settings.seed)
    write_corpus(folder / "train", train, tokenizer, settings.max_tokens)
    if text.dev is None:
        write_corpus(folder / "dev", iter(held_out), tokenizer, settings.max_tokens)
    return _open_corpora(folder)


def write_corpus(
    stem: Path, sentences: Iterator[str], tokenizer: SentencePieceTokenizer, max_tokens: int
) -> None:
    """Streams sentences into two flat arrays, without those over `max_tokens`."""
    chunks = iter(lambda: list(islice(sentences, _CHUNK_SENTENCES)), [])
    rows = chain.from_iterable(map(tokenizer.encode_many, chunks))
    dtype, end = _token_dtype(tokenizer), 0
    with atomic_write(f"{stem}.tokens") as tokens, atomic_write(f"{stem}.offsets") as offsets:
        offsets.write(end.to_bytes(8, "little"))
        for ids in data.drop_long(rows, len, max_tokens, f"{stem.name} sentence"):
            end += len(ids)
            tokens.write(np.array(ids, dtype).tobytes())
            offsets.write(end.to_bytes(8, "little"))


def open_corpus(stem: Path, tokenizer: SentencePieceTokenizer) -> data.Corpus:
    """What `write_corpus` wrote."""
    # Plain views index several times faster than `np.memmap` itself.
    tokens = np.asarray(np.memmap(f"{stem}.tokens", _token_dtype(tokenizer), "r"))
    offsets = np.asarray(np.memmap(f"{stem}.offsets", "<i8", "r"))
    if offsets[-1] != len(tokens):
        raise InputError(f"{stem}.tokens or {stem}.offsets is cut short")
    return data.Corpus(tokenizer, tokens, offsets)


def _open_corpora(folder: Path) -> tuple[SentencePieceTokenizer, data.Corpus, data.Corpus]:
    tokenizer = SentencePieceTokenizer.from_file(folder / "tokenizer.model")
    train, dev = (open_corpus(folder / part, tokenizer) for part in ("train", "dev"))
    return tokenizer, train, dev


def _token_dtype(tokenizer: SentencePieceTokenizer) -> np.dtype:
    return np.dtype("<u2" if tokenizer.vocab_size <= 1 << 16 else "<u4")
