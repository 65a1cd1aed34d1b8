"""Training a language model: text files in, model folder out."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from sentspace_jax.base import Array
from sentspace_jax.corpus.folder import PreparedCorpus
from sentspace_jax.errors import InputError, check_choice
from sentspace_jax.models import folder as model_folder
from sentspace_jax.models.loading import load_model
from sentspace_jax.models.lstm import LSTM, init_lstm
from sentspace_jax.runtime import hosts
from sentspace_jax.runtime.progress import progress_bar
from sentspace_jax.storage.files import PathLike, as_paths, atomic_write
from sentspace_jax.storage.records import read_json
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.reading import digest_files, iter_sentences
from sentspace_jax.text.subsets import reservoir_sample, sample_mask
from sentspace_jax.text.tokenizer import SentencePieceTokenizer
from sentspace_jax.training import data
from sentspace_jax.training.byte_noise import add_byte_noise
from sentspace_jax.training.loop import Task, TrainingResult, run_training
from sentspace_jax.training.settings import DTYPES, TrainingSettings
from sentspace_jax.training.update import summed_loss

logger = logging.getLogger(__name__)

_CHUNK_SENTENCES = 20_000
_CHUNK_TOKENS = 1 << 22


class TrainingText(NamedTuple):
    """The text of a run, and what is already settled about it."""

    files: Sequence[PathLike]
    dev: PathLike | None
    preprocessing: Preprocessing
    tokenizer: SentencePieceTokenizer | None = None
    preprocessed: bool = False  # the files hold the result of `preprocessing`


@hosts.together()
def train(
    files: PathLike | Sequence[PathLike],
    output: PathLike,
    settings: TrainingSettings | None = None,
    *,
    dev: PathLike | None = None,
    init: PathLike | None = None,
    dtype: str | None = None,
    stop_at: int | None = None,
    progress: bool = False,
) -> TrainingResult:
    """Trains an LSTM on text files and writes a model folder. The same call again resumes.

    Args:
      files: files of sentences; or the folder that `prepare` wrote, whose tokenizer,
        preprocessing and dev text are then used.
      output: the model folder; its `training` subfolder holds the corpus and checkpoints.
      settings: by default, the small preset on the fast schedule.
      dev: text for dev perplexity; by default some training sentences are held out.
      init: a model to go on from; its sizes, tokenizer and preprocessing are kept.
      dtype: how the exported weights are stored, "float32" or "float16"; by default as this
        run last exported them, or else "float32".
      stop_at: a step at which to save, export and return, leaving the schedule as it is.
      progress: whether to show progress bars.
    """
    files, output, settings = as_paths(files), Path(output), settings or TrainingSettings.create()
    if not files:
        raise InputError("training needs at least one text file")
    check_choice("dtype", dtype or DTYPES[0], DTYPES)
    parent = None if init is None else model_folder.lstm_parts(load_model(init))
    text = _training_text(files, dev, settings, parent)
    settings = dataclasses.replace(
        settings,
        units=parent.network.units if parent else settings.units,
        layers=len(parent.network.layers) if parent else settings.layers,
        vocab_size=text.tokenizer.vocab_size if text.tokenizer else settings.vocab_size,
        lowercase=text.preprocessing.lowercase,
    )
    identity = {
        "training_text": digest_files(text.files),
        "dev_text": None if text.dev is None else digest_files([text.dev]),
        "init": parent and parent.fingerprint[:12],
    }

    def make_task(folder: Path, resuming: bool) -> Task:
        tokenizer, train, dev = kept_corpora(folder, text, settings, resuming, progress)

        def export(network: LSTM, notes: dict[str, Any]) -> None:
            stored = dtype or _exported_dtype(output)
            notes |= {"dtype": stored, "tokens_per_epoch": train.target_count}
            model_folder.save_model(
                output,
                network,
                tokenizer,
                preprocessing=text.preprocessing,
                dtype=stored,
                training=notes,
            )

        network = parent.network if parent else new_network(train, tokenizer.vocab_size, settings)
        return Task(train, dev, network, _loss, export)

    return run_training(make_task, identity, output, settings, stop_at, progress)


def _training_text(
    files: list[PathLike],
    dev: PathLike | None,
    settings: TrainingSettings,
    parent: model_folder.LSTMParts | None,
) -> TrainingText:
    if not (folders := [file for file in files if Path(file).is_dir()]):
        if parent:
            return TrainingText(files, dev, parent.preprocessing, parent.tokenizer)
        return TrainingText(files, dev, Preprocessing(lowercase=settings.lowercase))
    corpus = PreparedCorpus.open(folders[0])
    if len(files) > 1 or dev is not None:
        raise InputError(f"{corpus.folder} has its own train and dev text: give it alone")
    if parent and parent.preprocessing != corpus.preprocessing:
        raise InputError(f"{corpus.folder} has {corpus.preprocessing}, unlike the init model")
    if settings.lowercase and not corpus.preprocessing.lowercase:
        raise InputError(f"{corpus.folder} was prepared without lowercasing")
    train, dev = corpus.preprocessed("train"), corpus.preprocessed("dev")
    tokenizer = parent.tokenizer if parent else corpus.tokenizer()
    return TrainingText([train], dev, corpus.preprocessing, tokenizer, preprocessed=True)


def kept_corpora(
    folder: Path, text: TrainingText, settings: TrainingSettings, resuming: bool, progress: bool
) -> tuple[SentencePieceTokenizer, data.Corpus, data.Corpus]:
    """The tokenizer, and the train and dev corpora. What was cut or deleted is made again."""
    if resuming:
        try:
            return _open_corpora(folder)
        except (OSError, ValueError) as error:
            logger.warning(f"tokenizing the text again: {error}")

    def read(files: Sequence[PathLike], label: str, chosen: Iterable[bool]) -> Iterator[str]:
        lines = chain.from_iterable(map(iter_sentences, files))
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


def new_network(corpus: data.Corpus, vocab_size: int, settings: TrainingSettings) -> LSTM:
    """An untrained LSTM, whose output bias is the targets' log-frequencies, add-one smoothed."""
    counts = np.ones(vocab_size)
    counts[corpus.tokenizer.end_ids[0]] += len(corpus)
    for start in range(0, len(corpus.tokens), _CHUNK_TOKENS):
        counts += np.bincount(corpus.tokens[start : start + _CHUNK_TOKENS], minlength=vocab_size)
    key = jax.random.key(settings.seed)
    network = init_lstm(key, vocab_size=vocab_size, units=settings.units, layers=settings.layers)
    return network.replace(output_bias=np.log(counts / counts.sum()).astype(np.float32))


def _loss(
    network: LSTM, frozen: None, batch: data.Batch, keys: Array | None, dropout: float
) -> Array:
    features = jax.vmap(network.features_with_dropout, (0, 0, None))
    return summed_loss(network.readout, features(batch.tokens.inputs, keys, dropout), batch.tokens)


def _exported_dtype(output: Path) -> str:
    """Another dtype would be another model, under which earlier vectors are refused."""
    with contextlib.suppress(OSError, InputError, KeyError, TypeError):
        if (dtype := read_json(output / model_folder.CONFIG)["training"]["dtype"]) in DTYPES:
            return dtype
    return DTYPES[0]
