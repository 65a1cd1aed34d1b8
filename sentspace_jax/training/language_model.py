"""Trains an LSTM language model on text files, and writes its model folder."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sentspace_jax.corpus.folder import PreparedCorpus
from sentspace_jax.errors import InputError, check_choice
from sentspace_jax.jobs import hosts
from sentspace_jax.models import folder as model_folder
from sentspace_jax.models.configs import CONFIG, FINGERPRINT, WEIGHTS
from sentspace_jax.models.loading import load_model
from sentspace_jax.models.lstm import LSTM, init_lstm
from sentspace_jax.storage.files import MODEL_FILES, PathLike, as_paths, expand_home
from sentspace_jax.storage.records import NewerFormatError, read_json, read_record, write_record
from sentspace_jax.storage.tensors import open_tensors
from sentspace_jax.text.digest import digest_files
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.reading.saved_datasets import is_saved_dataset
from sentspace_jax.training import data
from sentspace_jax.training.corpora import TrainingText, make_corpora
from sentspace_jax.training.kept_files import KeptFiles
from sentspace_jax.training.loop import Task
from sentspace_jax.training.lstm_loss import LSTMLoss
from sentspace_jax.training.run_folder import Notes, model_input
from sentspace_jax.training.settings import DTYPES, TrainingSettings
from sentspace_jax.training.trainer import TrainingJob, TrainingResult, run_training

_CHUNK_TOKENS = 1 << 22


def train(
    files: PathLike | Sequence[PathLike],
    output: PathLike,
    settings: TrainingSettings | None = None,
    *,
    dev: PathLike | None = None,
    init: PathLike | None = None,
    dtype: str | None = None,
    mixed_precision: bool = False,
    stop_at: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> TrainingResult:
    """Trains an LSTM language model on text files, and writes a folder that `load` can open.

    Making the same call again resumes an interrupted run, or returns at once if the run is
    finished. Once the steps have begun, Ctrl-C or SIGTERM first saves a checkpoint.

    Args:
        files: One or more files of sentences, each a path or a `TextFile`. It may instead be a
            folder that `prepare` wrote, whose tokenizer, preprocessing and dev text are then used.
        output: The model folder. Its `training` subfolder holds the checkpoints, but no text.
        settings: The model's size and the schedule. The default is `TrainingSettings.create()`.
        dev: A file of sentences on which to measure perplexity. By default some of the training
            sentences are held out for that.
        init: The folder of an LSTM to continue training from. Its sizes, tokenizer and
            preprocessing are kept.
        dtype: How the exported weights are stored, "float32" or "float16". The default is the
            type in which this run last exported them, or else "float32".
        mixed_precision: Whether the inputs of matrix products are rounded to bfloat16, which is
            faster on hardware that multiplies in it. The weights are still trained in float32. It
            changes only the rounding, so a run may be resumed with or without it.
        stop_at: A step at which to save, export and return. The schedule is not shortened, so a
            later call can finish the run.
        overwrite: Whether `output` may hold other files, or the checkpoints of another run, which
            are then replaced. An input or a model is never replaced.
        progress: Whether to show progress bars.

    Returns:
        A named tuple of the `step` reached, the schedule's `total_steps`, the `dev_perplexity`,
        and the number of `halvings` of the learning rate.

    Raises:
        InputError: If a file or an argument cannot be used, if `output` holds something that may
            not be replaced, or if training diverges.
    """
    # The first barrier starts JAX's backends, which several hosts must do at about the same time.
    hosts.wait_for_all("the start of training")
    sources = as_paths(files)
    folder = expand_home(output)
    settings = settings or TrainingSettings.create()
    if not sources:
        raise InputError("training needs at least one text file")
    check_choice("dtype", dtype or DTYPES[0], DTYPES)
    init_model = None if init is None else load_model(init)
    parent = None if init_model is None else model_folder.lstm_parts(init_model)
    text = _training_text(sources, dev, settings, parent)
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

    def make_task(kept: KeptFiles) -> Task:
        tokenizer, train, dev = make_corpora(text, settings, kept, progress)

        def export(network: LSTM, notes: Notes) -> None:
            stored = dtype or _exported_dtype(folder)
            notes |= {"dtype": stored, "tokens_per_epoch": train.target_count}
            if parent and parent.tokenizer.byte_noise:  # its made-up words are in the weights
                notes["inherited_byte_noise"] = True
            model_folder.save_model(
                folder,
                network,
                tokenizer,
                preprocessing=text.preprocessing,
                dtype=stored,
                training=notes,
            )

        network = parent.network if parent else new_network(train, tokenizer.vocab_size, settings)
        return Task(train, dev, network, LSTMLoss(mixed_precision), export)

    job = TrainingJob(
        settings=settings,
        identity=identity,
        inputs=[*sources, dev, model_input(init_model)],
        export_format=_ModelExport(options={"dtype": dtype} if dtype else {}),
        make_task=make_task,
    )
    return run_training(job, output, stop_at=stop_at, overwrite=overwrite, progress=progress)


@dataclasses.dataclass(frozen=True)
class _ModelExport:
    """The `ExportFormat` of a model folder."""

    options: dict[str, Any]
    files: Sequence[str] = MODEL_FILES

    def check(self, folder: Path) -> bool:
        try:
            with open_tensors(folder / WEIGHTS) as file:
                is_ours = FINGERPRINT in (file.metadata() or {})
            if is_ours:
                model_folder.read_model(folder, folder.name)
                return True
        except NewerFormatError:
            raise
        except (InputError, FileNotFoundError):
            return False
        raise InputError(
            f"{folder / WEIGHTS} holds weights that another tool wrote, which are never replaced; "
            "move them away, or choose another output"
        )

    def update_config(self, folder: Path, notes: Notes) -> None:
        config = read_record(folder / CONFIG)
        if config["training"] != notes:
            write_record(folder / CONFIG, config | {"training": notes})


def _training_text(
    files: Sequence[PathLike],
    dev: PathLike | None,
    settings: TrainingSettings,
    parent: model_folder.LSTMParts | None,
) -> TrainingText:
    """Describes the run's text, which is plain files or one prepared corpus.

    A `parent`, the model that training continues from, imposes its tokenizer and preprocessing.
    """
    folders = [file for file in files if expand_home(file).is_dir() and not is_saved_dataset(file)]
    if not folders:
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
    corpus.check_for_training()
    train = corpus.preprocessed("train")
    dev = corpus.preprocessed("dev")
    tokenizer = parent.tokenizer if parent else corpus.tokenizer()
    return TrainingText([train], dev, corpus.preprocessing, tokenizer, preprocessed=True)


def new_network(corpus: data.Corpus, vocab_size: int, settings: TrainingSettings) -> LSTM:
    """Makes an untrained LSTM that starts out close to the corpus's unigram distribution.

    Its output bias is the log-frequency of each token in the corpus, with add-one smoothing.
    """
    counts = np.ones(vocab_size)
    counts[corpus.tokenizer.end_ids[0]] += len(corpus)
    for start in range(0, len(corpus.tokens), _CHUNK_TOKENS):
        counts += np.bincount(corpus.tokens[start : start + _CHUNK_TOKENS], minlength=vocab_size)
    key = jax.random.key(settings.seed)
    network = init_lstm(key, vocab_size=vocab_size, units=settings.units, layers=settings.layers)
    return network.replace(output_bias=np.log(counts / counts.sum()).astype(np.float32))


def _exported_dtype(output: Path) -> str:
    """Returns the dtype of the folder's last export, or "float32" if there is none.

    Exporting in another dtype would change the model's fingerprint, and the vectors that were
    fitted to the model would then be refused.
    """
    with contextlib.suppress(OSError, InputError, KeyError, TypeError):
        dtype = read_json(output / CONFIG)["training"]["dtype"]
        if dtype in DTYPES:
            return dtype
    return DTYPES[0]
