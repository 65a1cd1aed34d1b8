"""From text files to a tokenizer and corpora in a run's working folder."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.runtime.progress import progress_bar
from sentspace_jax.storage.files import PathLike, atomic_write
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.reading import iter_sentences
from sentspace_jax.text.subsets import reservoir_sample, sample_mask
from sentspace_jax.text.tokenizer import SentencePieceTokenizer, train_tokenizer
from sentspace_jax.training.byte_noise import add_byte_noise
from sentspace_jax.training.corpus import Corpus, write_corpus
from sentspace_jax.training.settings import TrainingSettings

logger = logging.getLogger(__name__)

TOKENIZER_SENTENCES = 500_000
_MOST_HELD_OUT = 2000
_HELD_OUT_ONE_IN = 20


class TrainingData(NamedTuple):
    """What `prepare_data` leaves in a working folder."""

    tokenizer: SentencePieceTokenizer
    train: Corpus
    dev: Corpus


class TrainingText(NamedTuple):
    """The text of a run, and what is already settled about it."""

    files: Sequence[PathLike]
    dev: PathLike | None
    preprocessing: Preprocessing
    preprocessed: bool = False  # the files hold the result of `preprocessing`
    tokenizer: SentencePieceTokenizer | None = None


def prepare_data(
    folder: Path, text: TrainingText, settings: TrainingSettings, *, progress: bool
) -> None:
    """Writes both corpora and the tokenizer. Without dev text, holds sentences out."""

    def sentences(
        sources: Sequence[PathLike], label: str, chosen: Iterable[bool] = itertools.repeat(True)
    ) -> Iterator[str]:
        lines = itertools.chain.from_iterable(map(iter_sentences, sources))
        with progress_bar(label, unit="sentences", shown=progress) as bar:
            for line in itertools.compress(lines, chosen):
                bar.update()
                yield line.text if text.preprocessed else text.preprocessing(line.text)

    # The seeds are fixed, so that runs on one text share their tokenizer and their subset.
    sample_size = 0 if text.tokenizer else TOKENIZER_SENTENCES
    sample, available = reservoir_sample(sentences(text.files, "reading"), sample_size, seed=0)
    count = min(available, settings.sentences or available)
    if count < (settings.sentences or 0):
        logger.warning(f"the text has {count:,} sentences, not {settings.sentences:,}; using all")
    training = sentences(text.files, "tokenizing", sample_mask(count, available, seed=0))
    tokenizer = text.tokenizer or new_tokenizer(sample, settings.vocab_size)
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

    if text.dev is not None:
        write("dev", sentences([text.dev], "tokenizing"))
        write("train", training)
        return
    stride = held_out_stride(count)
    held_out: list[str] = []

    def without_held_out() -> Iterator[str]:
        due = False
        for index, sentence in enumerate(training):
            due = due or index % stride == 0
            if due and count > 1 and len(tokenizer.encode(sentence)) <= settings.max_tokens:
                held_out.append(sentence)
                due = False
            else:
                yield sentence

    write("train", without_held_out())
    if not held_out:
        raise InputError("training needs at least 2 sentences, or a separate dev file")
    write("dev", iter(held_out))
    logger.info(f"no dev file given: held out {len(held_out):,} of {count:,} sentences")


def held_out_stride(count: int) -> int:
    """Without dev text, one sentence in this many is held out."""
    return max(min(_HELD_OUT_ONE_IN, count), count // _MOST_HELD_OUT)


def open_data(folder: Path) -> TrainingData:
    """Opens what `prepare_data` wrote."""
    tokenizer = SentencePieceTokenizer.from_file(folder / "tokenizer.model")
    return TrainingData(
        tokenizer,
        Corpus.open(folder / "train", tokenizer.vocab_size),
        Corpus.open(folder / "dev", tokenizer.vocab_size),
    )


def is_whole(folder: Path) -> bool:
    """Whether `open_data` would succeed. Data that was cut or deleted is simply made again."""
    try:
        open_data(folder)
    except (OSError, ValueError) as error:
        logger.warning(f"tokenizing the text again: {error}")
        return False
    return True


def new_tokenizer(sample: list[str], vocab_size: int) -> SentencePieceTokenizer:
    """Warns if the text yields fewer pieces."""
    tokenizer = train_tokenizer(sample, vocab_size=vocab_size)
    if tokenizer.vocab_size < vocab_size:
        logger.warning(
            f"this text yields {tokenizer.vocab_size:,} pieces, not the {vocab_size:,} asked for; "
            "training with those"
        )
    return tokenizer
