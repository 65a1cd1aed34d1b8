"""Training a language model: text files in, model folder out."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sentspace_jax.base import Array
from sentspace_jax.corpus.folder import PreparedCorpus
from sentspace_jax.errors import InputError, check_choice
from sentspace_jax.models import folder as model_folder
from sentspace_jax.models.loading import load_model
from sentspace_jax.models.lstm import LSTM, init_lstm
from sentspace_jax.runtime import hosts
from sentspace_jax.storage.files import PathLike, as_paths
from sentspace_jax.storage.records import read_json
from sentspace_jax.text.digest import digest_files
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.training import data
from sentspace_jax.training.corpora import TrainingText, kept_corpora
from sentspace_jax.training.settings import DTYPES, TrainingSettings
from sentspace_jax.training.trainer import Task, TrainingResult, run_training
from sentspace_jax.training.update import summed_loss

_CHUNK_TOKENS = 1 << 22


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
