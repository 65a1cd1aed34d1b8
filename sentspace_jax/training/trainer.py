"""A training run: text files in, model folder out, resumable."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from sentspace_jax.corpus.folder import PreparedCorpus
from sentspace_jax.errors import InputError, check_choice, check_integer
from sentspace_jax.models import folder as model_folder
from sentspace_jax.models.loading import load_model
from sentspace_jax.models.lstm import LSTM, init_lstm
from sentspace_jax.runtime import hosts
from sentspace_jax.storage.files import PathLike, as_paths
from sentspace_jax.storage.records import read_json
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.reading import digest_files
from sentspace_jax.training.batches import Examples
from sentspace_jax.training.data import (
    TrainingText,
    is_whole,
    open_data,
    prepare_data,
)
from sentspace_jax.training.loop import Task, TrainingResult, optimize
from sentspace_jax.training.run_folder import RunFolder, deciding_settings
from sentspace_jax.training.settings import DTYPES, TrainingSettings
from sentspace_jax.training.update import language_model_loss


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
      files: files of sentences; or the folder that `prepare`
        wrote, whose tokenizer, preprocessing and dev text are then used.
      output: the model folder; its `training` subfolder holds the corpus and checkpoints.
      settings: by default, the small preset on the fast schedule.
      dev: text for dev perplexity; by default some training sentences are held out.
      init: a model to go on from; its sizes, tokenizer and preprocessing are kept.
      dtype: how the exported weights are stored, "float32" or "float16"; by default as this
        run last exported them, or else "float32".
      stop_at: a step at which to save, export and return, leaving the schedule as it is.
      progress: whether to show progress bars.
    """
    files = as_paths(files)
    if not files:
        raise InputError("training needs at least one text file")
    settings = settings or TrainingSettings.create()
    check_choice("dtype", dtype or DTYPES[0], DTYPES)
    if stop_at is not None:
        check_integer("stop_at", stop_at, 0)
    parent = None if init is None else model_folder.lstm_parts(load_model(init))
    text = _training_text(files, dev, settings, parent)
    settings = dataclasses.replace(
        settings,
        units=parent.network.units if parent else settings.units,
        layers=len(parent.network.layers) if parent else settings.layers,
        vocab_size=text.tokenizer.vocab_size if text.tokenizer else settings.vocab_size,
        lowercase=text.preprocessing.lowercase,
    )
    identity = _identity(text, settings) | {"init": parent and parent.fingerprint[:12]}
    output = Path(output)
    run, leader = RunFolder(output), jax.process_index() == 0
    with contextlib.ExitStack() as stack:
        if leader:
            stack.enter_context(run.in_use())
            if not (run.holds(identity) and is_whole(run.path)):
                prepare_data(run.path, text, settings, progress=progress)
                run.record(identity)
        hosts.wait_for_all()
        data = open_data(run.path)
        parts = Examples(data.train, data.tokenizer), Examples(data.dev, data.tokenizer)
        vocab_size = data.tokenizer.vocab_size
        network = parent.network if parent else new_network(parts[0], vocab_size, settings)
        task = Task(network, language_model_loss, *parts)
        network, result = optimize(task, settings, run.checkpoints, stop_at, progress and leader)
        if leader:
            dtype = dtype or _exported_dtype(output)
            model_folder.save_model(
                output,
                network,
                data.tokenizer,
                preprocessing=text.preprocessing,
                dtype=dtype,
                training=dataclasses.asdict(settings)
                | result._asdict()
                | {
                    "dtype": dtype,
                    "sentences": len(data.train),
                    "tokens_per_epoch": data.train.target_count,
                },
            )
        hosts.wait_for_all()
    return result


def _training_text(
    files: list[PathLike],
    dev: PathLike | None,
    settings: TrainingSettings,
    parent: model_folder.LSTMParts | None,
) -> TrainingText:
    if not any(Path(file).is_dir() for file in files):
        if parent:
            return TrainingText(files, dev, parent.preprocessing, tokenizer=parent.tokenizer)
        return TrainingText(files, dev, Preprocessing(lowercase=settings.lowercase))
    corpus = PreparedCorpus.open(next(file for file in files if Path(file).is_dir()))
    if len(files) > 1 or dev is not None:
        raise InputError(f"{corpus.folder} has its own train and dev text: give it alone")
    if parent and parent.preprocessing != corpus.preprocessing:
        raise InputError(f"{corpus.folder} has {corpus.preprocessing}, unlike the init model")
    if settings.lowercase and not corpus.preprocessing.lowercase:
        raise InputError(f"{corpus.folder} was prepared without lowercasing")
    return TrainingText(
        [corpus.preprocessed("train")],
        corpus.preprocessed("dev"),
        corpus.preprocessing,
        preprocessed=True,
        tokenizer=parent.tokenizer if parent else corpus.tokenizer(),
    )


def new_network(train: Examples, vocab_size: int, settings: TrainingSettings) -> LSTM:
    """An untrained LSTM, whose output bias holds the targets' frequencies."""
    return init_lstm(
        jax.random.key(settings.seed),
        vocab_size=vocab_size,
        units=settings.units,
        layers=settings.layers,
    ).replace(output_bias=train.corpus.unigram_log_probs(train.tokenizer.end_ids[0]))


def _identity(text: TrainingText, settings: TrainingSettings) -> dict[str, Any]:
    """What must stay the same for a resumed run to end with the same weights."""
    dev_digest = None if text.dev is None else digest_files([text.dev])
    texts = {"training_text": digest_files(text.files), "dev_text": dev_digest}
    return deciding_settings(settings) | texts


def _exported_dtype(output: Path) -> str:
    """Another dtype would be another model, under which earlier vectors are refused."""
    with contextlib.suppress(OSError, InputError, KeyError, TypeError):
        if (dtype := read_json(output / model_folder.CONFIG)["training"]["dtype"]) in DTYPES:
            return dtype
    return DTYPES[0]
