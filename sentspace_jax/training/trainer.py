"""A training run: text files in, model folder out, resumable."""

import contextlib
import dataclasses
import os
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
from sentspace_jax.files import PathLike, read_json, sole_use_of, write_json
from sentspace_jax.models import folder as model_folder
from sentspace_jax.models.loading import load_model
from sentspace_jax.models.lstm import LSTM, init_lstm
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.training.checkpoints import Checkpoints
from sentspace_jax.training.data import TrainingData, digest_files, open_data, prepare_data
from sentspace_jax.training.loop import TrainingResult, optimize
from sentspace_jax.training.settings import DTYPES, TrainingSettings

FORMAT_VERSION = 1


def train(
    files: PathLike | Sequence[PathLike],
    output: PathLike,
    settings: TrainingSettings | None = None,
    *,
    dev: PathLike | None = None,
    init: PathLike | None = None,
    dtype: str = "float32",
    stop_at: int | None = None,
    progress: bool = False,
) -> TrainingResult:
    """Trains an LSTM on text files and writes a model folder. The same call again resumes.

    Args:
      files: text with one sentence a line, plain or compressed.
      output: the model folder; its `training` subfolder holds the corpus and checkpoints.
      settings: by default, the small preset on the fast schedule.
      dev: text for dev perplexity; by default some training sentences are held out.
      init: a model to go on from; its sizes, tokenizer and casing replace those in `settings`.
      dtype: how the exported weights are stored, "float32" or "float16".
      stop_at: a step at which to save, export and return, leaving the schedule as it is.
      progress: whether to show progress bars.
    """
    files = [files] if isinstance(files, str | os.PathLike) else list(files)
    if not files:
        raise InputError("training needs at least one text file")
    settings = settings or TrainingSettings.create()
    check_choice("dtype", dtype, DTYPES)
    if stop_at is not None:
        check_integer("stop_at", stop_at, 1)
    parent = None if init is None else model_folder.lstm_parts(load_model(init))
    if parent:
        settings = dataclasses.replace(
            settings,
            units=parent.network.units,
            layers=len(parent.network.layers),
            vocab_size=parent.tokenizer.vocab_size,
            lowercase=parent.preprocessing.lowercase,
        )
    identity = _identity(files, dev, settings) | {"init": parent and parent.fingerprint[:12]}
    output = Path(output)
    work = output / "training"
    leader = jax.process_index() == 0
    with contextlib.ExitStack() as stack:
        if leader:
            _check_output(output, work)
            stack.enter_context(sole_use_of(work))
            if not _is_resumable(work, identity):
                tokenizer = parent.tokenizer if parent else None
                prepare_data(work, files, dev, settings, tokenizer=tokenizer, progress=progress)
                write_json(work / "run.json", {"format_version": FORMAT_VERSION, **identity})
        hosts.wait_for_all()
        data = open_data(work)
        checkpoints = Checkpoints(work / "checkpoints")
        network = parent.network if parent else _new_network(data, settings)
        network, result = optimize(
            data, settings, network, checkpoints, stop_at, progress and leader
        )
        if leader:
            model_folder.save_model(
                output,
                network,
                data.tokenizer,
                preprocessing=Preprocessing(lowercase=settings.lowercase),
                dtype=dtype,
                training=dataclasses.asdict(settings)
                | result._asdict()
                | {"sentences": len(data.train), "tokens_per_epoch": data.train.target_count},
            )
        hosts.wait_for_all()
    return result


def _new_network(data: TrainingData, settings: TrainingSettings) -> LSTM:
    return init_lstm(
        jax.random.key(settings.seed),
        vocab_size=data.tokenizer.vocab_size,
        units=settings.units,
        layers=settings.layers,
    ).replace(output_bias=data.train.unigram_log_probs(data.tokenizer.end_ids[0]))


def _identity(
    files: Sequence[PathLike], dev: PathLike | None, settings: TrainingSettings
) -> dict[str, Any]:
    """What must stay the same for a resumed run to end with the same weights."""
    identity = dataclasses.asdict(settings)
    if settings.schedule == "paper":  # its rate ignores the run's length, so a run can be extended
        del identity["epochs"], identity["steps"]
    else:  # here dev perplexity is only reported
        del identity["eval_every"]
    dev_digest = None if dev is None else digest_files([dev])
    return identity | {"training_text": digest_files(files), "dev_text": dev_digest}


def _check_output(output: Path, work: Path) -> None:
    if output.exists() and not output.is_dir():
        raise InputError(f"cannot write a model to {output}: it is a file")
    existing = [name for name in model_folder.FILES if (output / name).exists()]
    if existing and not Checkpoints(work / "checkpoints").steps():
        raise InputError(
            f"{output} already holds {existing[0]} and has no checkpoint to resume from; "
            "choose another output"
        )


def _is_resumable(work: Path, identity: dict[str, Any]) -> bool:
    """Whether the prepared data can be used. Refuses to mix a changed run with saved work."""
    record = work / "run.json"
    started = bool(Checkpoints(work / "checkpoints").steps())
    if not started and not record.exists():
        return False
    before = read_json(record)
    check_format_version(record, before.pop("format_version", None), FORMAT_VERSION)
    changes = describe_changes(before, identity)
    if changes and started:
        raise InputError(f"cannot resume {work.parent}: {changes}; choose another output")
    if changes:
        record.unlink()
    return not changes
