"""The training loop: text files in, model folder out."""

import contextlib
import dataclasses
import logging
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from sentspace_jax import devices
from sentspace_jax.errors import (
    InputError,
    check_choice,
    check_format_version,
    check_integer,
    describe_changes,
)
from sentspace_jax.files import PathLike, read_json, sole_use_of, write_json
from sentspace_jax.models import folder as model_folder
from sentspace_jax.models.lstm import LSTM, init_lstm
from sentspace_jax.progress import progress_bar
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.training import update
from sentspace_jax.training.batches import Batches
from sentspace_jax.training.checkpoints import Checkpoints
from sentspace_jax.training.data import TrainingData, digest_files, open_data, prepare_data
from sentspace_jax.training.settings import DTYPES, TrainingSettings

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_STEPS_BETWEEN_READS = 20


class TrainingResult(NamedTuple):
    """Where a run stands."""

    step: int
    total_steps: int
    dev_perplexity: float
    halvings: int


def train(
    files: PathLike | Sequence[PathLike],
    output: PathLike,
    settings: TrainingSettings | None = None,
    *,
    dev: PathLike | None = None,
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
    output = Path(output)
    work = output / "training"
    leader = jax.process_index() == 0
    with contextlib.ExitStack() as stack:
        if leader:
            identity = _identity(files, dev, settings)
            _check_output(output, work)
            stack.enter_context(sole_use_of(work))
            if not _is_resumable(work, identity):
                prepare_data(work, files, dev, settings, progress=progress)
                write_json(work / "run.json", {"format_version": FORMAT_VERSION, **identity})
        devices.wait_for_hosts("corpus written")
        data = open_data(work)
        checkpoints = Checkpoints(work / "checkpoints")
        network, result = _optimize(data, settings, checkpoints, stop_at, progress and leader)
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
        devices.wait_for_hosts("model written")
    return result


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


def _new_learner(data: TrainingData, settings: TrainingSettings) -> update.Learner:
    network = init_lstm(
        jax.random.key(settings.seed),
        vocab_size=data.tokenizer.vocab_size,
        units=settings.units,
        layers=settings.layers,
    ).replace(output_bias=data.train.unigram_log_probs(data.tokenizer.end_ids[0]))
    return jax.device_get(update.Learner(network, update.make_optimizer(settings).init(network)))


def _perplexity(network: LSTM, batches: Batches, targets: int, mesh: Mesh) -> float:
    losses = [
        update.evaluation_loss(network, devices.split_rows(batch.tokens, mesh))
        for batch in batches.epoch(0)
    ]
    with np.errstate(over="ignore"):
        return float(np.exp(np.sum(jax.device_get(losses), dtype=np.float64) / targets))


def _optimize(
    data: TrainingData,
    settings: TrainingSettings,
    checkpoints: Checkpoints,
    stop_at: int | None,
    progress: bool,
) -> tuple[LSTM, TrainingResult]:
    mesh = devices.row_mesh(jax.devices())
    rows = devices.round_up_rows(settings.batch_size, mesh)
    batches, dev_batches = (
        Batches(part, data.tokenizer, batch_size=settings.batch_size, rows=rows, seed=settings.seed)
        for part in (data.train, data.dev)
    )
    total = settings.steps or settings.epochs * len(batches)
    last = min(total, stop_at or total)
    mean_targets = data.train.target_count / len(batches)
    step, (learner, plateau) = checkpoints.restore((_new_learner(data, settings), update.Plateau()))
    plateau = update.Plateau(int(plateau.halvings), float(plateau.last_perplexity))
    learner = devices.replicate(learner, mesh)
    logger.info(
        f"{len(data.train):,} sentences, {data.train.target_count:,} tokens an epoch; "
        + (f"resuming at step {step:,} of {total:,}" if step else f"{total:,} steps")
    )

    def dev_perplexity() -> float:
        perplexity = _perplexity(learner.network, dev_batches, data.dev.target_count, mesh)
        if not math.isfinite(perplexity):
            raise InputError(f"training diverged by step {step:,}: lower the learning rate")
        return perplexity

    perplexity = dev_perplexity() if step >= last else math.nan
    stream = batches.from_step(step)
    with progress_bar("training", unit="steps", shown=progress, total=total, done=step) as bar:
        while step < last:
            batch = next(stream)
            rate = update.learning_rate(settings, step, total, plateau)
            learner, loss = update.train_step(
                learner,
                devices.split_rows(batch, mesh),
                step,
                rate,
                mean_targets,
                settings=settings,
            )
            step += 1
            bar.update()
            if step % _STEPS_BETWEEN_READS == 0:
                bar.set_postfix(
                    loss=f"{float(loss) / batch.tokens.length.sum():.2f}", refresh=False
                )
            scheduled = step % settings.eval_every == 0
            if scheduled or step == last:
                perplexity = dev_perplexity()
                logger.info(f"step {step:,}: dev perplexity {perplexity:.2f}, rate {rate:.2e}")
                # A pause must not count as a measurement, or resuming would change the run.
                if scheduled and settings.schedule == "paper":
                    plateau = plateau.after(perplexity)
                if jax.process_index() == 0:
                    checkpoints.save(step, (learner, plateau))
    return learner.network, TrainingResult(step, total, perplexity, plateau.halvings)
