"""From text files to a tokenizer and corpora in a run's working folder."""

import hashlib
import logging
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.files import PathLike, atomic_write
from sentspace_jax.progress import progress_bar
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.reading import STANDARD_INPUT, iter_lines
from sentspace_jax.text.tokenizer import SentencePieceTokenizer, train_tokenizer
from sentspace_jax.training.byte_noise import add_byte_noise
from sentspace_jax.training.corpus import Corpus, write_corpus
from sentspace_jax.training.settings import TrainingSettings

logger = logging.getLogger(__name__)

_TOKENIZER_SENTENCES = 500_000
_MOST_HELD_OUT = 2000
_HELD_OUT_ONE_IN = 20


class TrainingData(NamedTuple):
    """What `prepare_data` leaves in a working folder."""

    tokenizer: SentencePieceTokenizer
    train: Corpus
    dev: Corpus


def digest_files(files: Sequence[PathLike]) -> str:
    """Identifies the files' content, and refuses early those that training cannot read."""
    digest = hashlib.sha256()
    for file in files:
        if file == STANDARD_INPUT or Path(file).is_fifo():
            raise InputError("training reads its text twice, so it needs files rather than a pipe")
        next(iter_lines(file))
        with Path(file).open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return f"sha256:{digest.hexdigest()[:16]}"


def prepare_data(
    folder: Path,
    files: Sequence[PathLike],
    dev: PathLike | None,
    settings: TrainingSettings,
    *,
    tokenizer: SentencePieceTokenizer | None,
    progress: bool,
) -> None:
    """Writes both corpora, and a tokenizer unless given one. Without `dev`, holds sentences out."""
    preprocess = Preprocessing(lowercase=settings.lowercase)

    def sentences(sources: Sequence[PathLike], label: str) -> Iterator[str]:
        with progress_bar(label, unit="sentences", shown=progress) as bar:
            for source in sources:
                for line in iter_lines(source):
                    bar.update()
                    yield preprocess(line.text)

    sample, count = _sample(sentences(files, "reading"), _TOKENIZER_SENTENCES)
    tokenizer = tokenizer or _new_tokenizer(sample, settings.vocab_size)
    del sample
    with atomic_write(folder / "tokenizer.model") as file:
        file.write(tokenizer.serialized)

    def write(part: str, texts: Iterator[str]) -> None:
        if part == "train":
            texts = add_byte_noise(texts, share=settings.byte_noise, seed=settings.seed)
        limit = f"the limit of {settings.max_tokens} tokens (max_tokens)"
        kept, dropped = write_corpus(
            folder / part, texts, tokenizer, max_tokens=settings.max_tokens
        )
        if not kept:
            raise InputError(f"every {part} sentence is over {limit}")
        if dropped:
            logger.warning(
                f"left out {dropped:,} of {kept + dropped:,} {part} sentences: over {limit}"
            )

    if dev is not None:
        write("dev", sentences([dev], "tokenizing"))
        write("train", sentences(files, "tokenizing"))
        return
    stride = max(min(_HELD_OUT_ONE_IN, count), count // _MOST_HELD_OUT)
    held_out: list[str] = []

    def without_held_out() -> Iterator[str]:
        due = False
        for index, text in enumerate(sentences(files, "tokenizing")):
            due = due or index % stride == 0
            if due and count > 1 and len(tokenizer.encode(text)) <= settings.max_tokens:
                held_out.append(text)
                due = False
            else:
                yield text

    write("train", without_held_out())
    if not held_out:
        raise InputError("training needs at least 2 sentences, or a separate dev file")
    write("dev", iter(held_out))
    logger.info(f"no dev file given: held out {len(held_out):,} of {count:,} sentences")


def open_data(folder: Path) -> TrainingData:
    """Opens what `prepare_data` wrote."""
    tokenizer = SentencePieceTokenizer.from_file(folder / "tokenizer.model")
    return TrainingData(
        tokenizer,
        Corpus(folder / "train", tokenizer.vocab_size),
        Corpus(folder / "dev", tokenizer.vocab_size),
    )


def _new_tokenizer(sample: list[str], vocab_size: int) -> SentencePieceTokenizer:
    tokenizer = train_tokenizer(sample, vocab_size=vocab_size)
    if tokenizer.vocab_size < vocab_size:
        logger.warning(
            f"this text yields {tokenizer.vocab_size:,} pieces, not the {vocab_size:,} asked for; "
            "training with those"
        )
    return tokenizer


def _sample(sentences: Iterator[str], size: int) -> tuple[list[str], int]:
    """A uniform sample, and the number of sentences seen. Runs on one text share a tokenizer."""
    chooser = random.Random(0)
    sample: list[str] = []
    count = 0
    for count, text in enumerate(sentences, start=1):
        if len(sample) < size:
            sample.append(text)
        elif (place := chooser.randrange(count)) < size:
            sample[place] = text
    return sample, count
