"""A training run: text files in, model folder out, resumable."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from sentspace_jax import hosts
from sentspace_jax.errors import (
    InputError,
    check_choice,
    check_format_version,
    check_integer,
    describe_changes,
)
from sentspace_jax.files import MODEL_FILES, PathLike, as_paths, read_json, sole_use_of, write_json
from sentspace_jax.models import folder as model_folder
from sentspace_jax.models.loading import load_model
from sentspace_jax.models.lstm import LSTM, init_lstm
from sentspace_jax.text.preparation.folder import PreparedCorpus
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.reading import digest_files
from sentspace_jax.training.checkpoints import Checkpoints
from sentspace_jax.training.data import (
    TrainingData,
    TrainingText,
    is_whole,
    open_data,
    prepare_data,
)
from sentspace_jax.training.loop import TrainingResult, optimize
from sentspace_jax.training.settings import DTYPES, TrainingSettings

FORMAT_VERSION = 1
_RECORD = "run.json"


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
      files: text with one sentence a line, plain or compressed; or the folder that `prepare`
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
    work = output / "training"
    leader = jax.process_index() == 0
    with contextlib.ExitStack() as stack:
        if leader:
            _claim_output(output, work)
            stack.enter_context(sole_use_of(work))
            if not _is_resumable(work, identity):
                prepare_data(work, text, settings, progress=progress)
                _write_record(work, identity)
        hosts.wait_for_all()
        data = open_data(work)
        checkpoints = Checkpoints(work / "checkpoints")
        network = parent.network if parent else _new_network(data, settings)
        network, result = optimize(
            data, settings, network, checkpoints, stop_at, progress and leader
        )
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


def _new_network(data: TrainingData, settings: TrainingSettings) -> LSTM:
    return init_lstm(
        jax.random.key(settings.seed),
        vocab_size=data.tokenizer.vocab_size,
        units=settings.units,
        layers=settings.layers,
    ).replace(output_bias=data.train.unigram_log_probs(data.tokenizer.end_ids[0]))


def _identity(text: TrainingText, settings: TrainingSettings) -> dict[str, Any]:
    """What must stay the same for a resumed run to end with the same weights."""
    identity = dataclasses.asdict(settings)
    if settings.schedule == "paper":  # its rate ignores the run's length, so a run can be extended
        del identity["epochs"], identity["steps"]
    else:  # here dev perplexity is only reported
        del identity["eval_every"]
    dev_digest = None if text.dev is None else digest_files([text.dev])
    return identity | {"training_text": digest_files(text.files), "dev_text": dev_digest}


def _exported_dtype(output: Path) -> str:
    """Another dtype would be another model, under which earlier vectors are refused."""
    with contextlib.suppress(OSError, InputError, KeyError, TypeError):
        if (dtype := read_json(output / model_folder.CONFIG)["training"]["dtype"]) in DTYPES:
            return dtype
    return DTYPES[0]


def _claim_output(output: Path, work: Path) -> None:
    """Refuses a folder in which training would replace files that it did not write."""
    if output.exists() and not output.is_dir():
        raise InputError(f"cannot write a model to {output}: it is a file")
    existing = [name for name in MODEL_FILES if (output / name).exists()]
    if existing and not Checkpoints(work / "checkpoints").steps():
        raise InputError(
            f"{output} already holds {existing[0]} and has no checkpoint to resume from; "
            "choose another output"
        )
    if not (work / _RECORD).exists():
        if any(work.glob("[!.]*")):
            raise InputError(
                f"{work} holds files that no training run wrote; choose another output"
            )
        work.mkdir(parents=True, exist_ok=True)
        _write_record(work, {})


def _write_record(work: Path, identity: dict[str, Any]) -> None:
    """An empty identity marks the folder as ours, and its data as not ready."""
    write_json(work / _RECORD, {"format_version": FORMAT_VERSION, **identity})


def _is_resumable(work: Path, identity: dict[str, Any]) -> bool:
    """Whether the prepared data can be used. Refuses to mix a changed run with saved work."""
    record = work / _RECORD
    started = bool(Checkpoints(work / "checkpoints").steps())
    before = read_json(record)
    check_format_version(record, before.pop("format_version", None), FORMAT_VERSION)
    changes = describe_changes(before, identity)
    if changes and started:
        raise InputError(f"cannot resume {work.parent}: {changes}; choose another output")
    if changes:
        _write_record(work, {})
    return not changes and is_whole(work)
