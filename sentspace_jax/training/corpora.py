"""Tokenizes a language model's text into flat arrays, which are read through memory maps.

The arrays hold the whole corpus, and people share a model's folder. So the arrays are kept in
files without a name, which vanish however the process ends. A resumed run tokenizes again.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, islice, repeat
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from sentspace_jax.models.configs import TOKENIZER
from sentspace_jax.process.progress import progress_bar
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.reading import iter_sentences
from sentspace_jax.text.subsets import reservoir_sample, sample_mask
from sentspace_jax.text.tokenizer import SentencePieceTokenizer
from sentspace_jax.training import data
from sentspace_jax.training.byte_noise import add_byte_noise
from sentspace_jax.training.kept_files import TOKENIZER_FORMAT, KeptFiles
from sentspace_jax.training.settings import TrainingSettings

_CHUNK_SENTENCES = 20_000
_Item = TypeVar("_Item")


class TrainingText(NamedTuple):
    """The text of a run, and how it is to become tokens.

    Attributes:
        files: The files of training sentences.
        dev: The file of dev sentences, or None to hold some training sentences out.
        preprocessing: What the model does to a text before tokenizing it.
        tokenizer: The tokenizer to use, or None to learn one from the text.
        preprocessed: Whether the files have been through `preprocessing` already.
    """

    files: Sequence[PathLike]
    dev: PathLike | None
    preprocessing: Preprocessing
    tokenizer: SentencePieceTokenizer | None = None
    preprocessed: bool = False

    def preprocess(self, sentences: Iterable[str]) -> Iterator[str]:
        """Preprocesses sentences from these files, unless the files are preprocessed already."""
        return iter(sentences) if self.preprocessed else map(self.preprocessing, sentences)


def make_corpora(
    text: TrainingText, settings: TrainingSettings, kept: KeptFiles, progress: bool
) -> tuple[SentencePieceTokenizer, data.Corpus, data.Corpus]:
    """Learns or loads the tokenizer, and tokenizes the training text and the dev text.

    The text is sampled with fixed seeds, so runs on the same text get the same tokenizer and the
    same subset, whatever `settings.seed` is.

    Args:
        text: What to read.
        settings: The run's settings, which give the size of the vocabulary and of any subset, the
            byte noise and the length limit.
        kept: The run's files, which hold the tokenizer if the run is resuming.
        progress: Whether to show progress bars.

    Returns:
        The tokenizer, the training corpus and the dev corpus.
    """
    available: int | None = None  # the number of sentences, once a pass has counted them

    def learn_tokenizer() -> SentencePieceTokenizer:
        nonlocal available
        sentences = _read(text.files, "reading", progress)
        sample, available = reservoir_sample(sentences, data.TOKENIZER_SENTENCES, seed=0)
        return data.learn_tokenizer(list(text.preprocess(sample)), settings.vocab_size)

    tokenizer = kept.get(TOKENIZER, TOKENIZER_FORMAT, lambda: text.tokenizer or learn_tokenizer())

    def tokenize(sentences: Iterable[str], part: str) -> data.Corpus:
        return tokenize_to_disk(sentences, tokenizer, settings.max_tokens, part, kept.folder)

    def fits(sentence: str) -> bool:
        return len(tokenizer.encode(sentence)) <= settings.max_tokens

    chosen: Iterable[bool] = repeat(True)
    if settings.sentences is not None or text.dev is None:
        if available is None:
            available = sum(1 for _ in _read(text.files, "reading", progress))
        count = data.subset_size(settings.sentences, available, "sentence")
        chosen = sample_mask(count, available, seed=0)
    sentences = text.preprocess(compress(_read(text.files, "tokenizing", progress), chosen))

    held_out: list[str] = []
    if text.dev is None:
        sentences = data.hold_out(sentences, count, held_out, "sentence", fits)
    else:
        dev = tokenize(text.preprocess(_read([text.dev], "tokenizing", progress)), "dev")
    noisy = add_byte_noise(sentences, share=settings.byte_noise, seed=settings.seed)
    train = tokenize(noisy, "train")
    if text.dev is None:
        dev = tokenize(held_out, "dev")
    return tokenizer, train, dev


def tokenize_to_disk(
    sentences: Iterable[str],
    tokenizer: SentencePieceTokenizer,
    max_tokens: int,
    part: str,
    folder: Path,
) -> data.Corpus:
    """Tokenizes a stream of sentences into a corpus that is mapped from two nameless files.

    Args:
        sentences: The preprocessed sentences.
        tokenizer: The tokenizer to apply.
        max_tokens: Sentences with more tokens than this are left out.
        part: "train" or "dev", for messages.
        folder: The folder whose disk holds the files. The system's temporary folder is not used,
            because it may be small or held in memory.
    """
    rows = chain.from_iterable(map(tokenizer.encode_many, _chunks(sentences)))
    dtype = np.uint16 if tokenizer.vocab_size <= 1 << 16 else np.uint32
    end = 0
    try:
        with (
            tempfile.TemporaryFile(dir=folder) as tokens,
            tempfile.TemporaryFile(dir=folder) as offsets,
        ):
            offsets.write(np.zeros(1, np.int64).data)
            for chunk in _chunks(data.drop_long(rows, len, max_tokens, f"{part} sentence")):
                ends = end + np.cumsum([len(ids) for ids in chunk], dtype=np.int64)
                tokens.write(np.fromiter(chain.from_iterable(chunk), dtype).data)
                offsets.write(ends.data)
                end = int(ends[-1])
            tokens.flush()
            offsets.flush()
            # A map outlives its file's handle. Plain views index faster than `np.memmap` itself.
            return data.Corpus(
                tokenizer,
                np.asarray(np.memmap(tokens, dtype, "r")),
                np.asarray(np.memmap(offsets, np.int64, "r")),
            )
    except OSError as error:
        if error.filename or not error.errno:  # the error arose in reading the text
            raise
        raise OSError(error.errno, error.strerror, os.fspath(folder)) from error


def _read(files: Sequence[PathLike], label: str, progress: bool) -> Iterator[str]:
    lines = chain.from_iterable(iter_sentences(file, held=False) for file in files)
    with progress_bar(label, lines, unit="sentences", shown=progress) as bar:
        for line in bar:
            yield line.text


def _chunks(items: Iterable[_Item]) -> Iterator[list[_Item]]:
    stream = iter(items)
    return iter(lambda: list(islice(stream, _CHUNK_SENTENCES)), [])
