"""The trainer for every kind of model. It claims a folder, trains what is left, and exports."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.jobs import hosts
from sentspace_jax.storage.files import PathLike
from sentspace_jax.storage.records import validated
from sentspace_jax.training.kept_files import KeptFiles
from sentspace_jax.training.loop import Loop, Task
from sentspace_jax.training.run_folder import IDENTITY, ExportFormat, Notes, RunFolder
from sentspace_jax.training.settings import TrainingSettings

logger = logging.getLogger(__name__)


class TrainingResult(NamedTuple):
    """Where a training run stands.

    Attributes:
        step: The number of steps that the exported model has been trained for.
        total_steps: The number of steps in the whole schedule. It exceeds `step` in a paused run.
        dev_perplexity: The exported model's perplexity on the dev text.
        halvings: How many times the "paper" schedule has halved the learning rate.
    """

    step: int
    total_steps: int
    dev_perplexity: float
    halvings: int


class TrainingJob(NamedTuple):
    """A description of what to train, which is cheap to make.

    Attributes:
        settings: The model's sizes and the schedule.
        identity: Whatever else decides the weights, such as hashes of the text, as JSON values.
        inputs: The files and folders that the job reads, which it must not write over.
        export_format: The kind of folder that the job exports.
        make_task: Tokenizes the text and builds the model. It is not called if no work is left.
    """

    settings: TrainingSettings
    identity: dict[str, Any]
    inputs: Sequence[PathLike | None]
    export_format: ExportFormat
    make_task: Callable[[KeptFiles], Task]

    def whole_identity(self) -> dict[str, Any]:
        """Returns every value that a run must share with an earlier run in order to resume it."""
        # A setting that does not affect the steps already taken is free to change. The paper's rate
        # does not depend on the run's length, and the fast schedule's does not on dev perplexity.
        free = ("epochs", "steps") if self.settings.schedule == "paper" else ("eval_every",)
        settings = dataclasses.asdict(self.settings)
        return {name: settings[name] for name in settings if name not in free} | self.identity


def run_training(
    job: TrainingJob, output: PathLike, *, stop_at: int | None, overwrite: bool, progress: bool
) -> TrainingResult:
    """Trains from the newest checkpoint in `output`, or else from the start, and exports.

    Every host calls this function. Host 0 alone decides whether the folder may be used, and writes.

    Args:
        job: What to train.
        output: The folder for the model and for the state that resumes its training.
        stop_at: A step at which to save, export and return.
        overwrite: Whether the folder may hold other files, or another run that has no model.
        progress: Whether to show a progress bar.

    Returns:
        Where the run stands.
    """
    if stop_at is not None:
        check_integer("stop_at", stop_at, 0)
    run = RunFolder(output, job.whole_identity(), job.export_format, overwrite)
    is_leader = jax.process_index() == 0
    with run.claimed(job.inputs) if is_leader else contextlib.nullcontext():
        hosts.wait_for_all("the claimed training folder")
        if not run.state.is_dir():
            raise InputError(f"all hosts must share {output}")
        exported = run.exported_notes()
        saved_steps = run.saved_steps()
        hosts.check_same_on_all("texts or settings", (job.settings, job.identity, stop_at))
        hosts.check_same_on_all("output folders", (exported, saved_steps))

        is_proven = not run.must_prove_text
        if exported and is_proven and _leaves_nothing_to_do(exported, job, stop_at, saved_steps):
            if is_leader:
                run.make_shareable(exported)
            result = _result_of(exported, output)
            logger.info(f"{output} is already trained to step {result.step:,}")
        else:
            kept = KeptFiles(run.state, resuming=bool(saved_steps))
            task = job.make_task(kept)
            hosts.check_same_on_all("tokenizers", kept.checksums)
            if is_leader:
                run.check_text(task.train, task.dev, exported)
                run.begin(kept)
                run.make_shareable(exported)
            hosts.wait_for_all("the prepared training folder")
            result = _train_and_export(job, task, run, exported, stop_at, progress and is_leader)
        hosts.wait_for_all("the end of training")
    return result


def _leaves_nothing_to_do(
    exported: Notes, job: TrainingJob, stop_at: int | None, saved_steps: list[int]
) -> bool:
    """Returns whether the exported model is already the one that this call would produce."""
    asked = {"epochs": job.settings.epochs, "steps": job.settings.steps}
    if not _has_options(exported, asked | dict(job.export_format.options)):
        return False
    result = _result_of(exported, "the exported model")
    # A run that was interrupted after its last export has a later checkpoint to export.
    return result.step >= max([_last_step(result.total_steps, stop_at), *saved_steps])


def _train_and_export(
    job: TrainingJob,
    task: Task,
    run: RunFolder,
    exported: Notes | None,
    stop_at: int | None,
    progress: bool,
) -> TrainingResult:
    """Restores the run, trains it up to its last step, and exports the model from host 0."""
    loop = Loop(task, job.settings, run.checkpoints)
    hosts.check_same_on_all("checkpoints", loop.step)
    total = loop.total_steps
    last = _last_step(total, stop_at)
    exported_step = _result_of(exported, run.path).step if exported else 0
    reached = max(loop.step, exported_step)
    if job.settings.schedule == "paper" and reached > total:
        raise InputError(
            f"{run.path} is at step {reached:,}, and cannot be shortened to {total:,} steps; "
            "choose another output"
        )

    if exported and exported_step > loop.step:  # the exported step's checkpoint is lost
        if exported_step < last:
            logger.warning(
                f"{run.state} has no whole checkpoint of step {exported_step:,}: "
                f"training again from step {loop.step:,}"
            )
        elif _has_options(exported, dict(job.export_format.options)):
            return _result_of(exported, run.path)._replace(total_steps=total)
        else:
            raise InputError(
                f"{run.path} cannot be exported in another way, since the checkpoint of its model "
                "is gone; choose another output"
            )

    perplexity = loop.run_to(last, progress)
    result = TrainingResult(loop.step, total, perplexity, loop.plateau.halvings)
    if jax.process_index() == 0:
        notes = dataclasses.asdict(job.settings) | result._asdict()
        notes |= {"sentences": len(task.train), IDENTITY: job.whole_identity()}
        task.export(loop.learner.network, notes)
    return result


def _last_step(total: int, stop_at: int | None) -> int:
    return total if stop_at is None else min(total, stop_at)


def _has_options(exported: Notes, options: dict[str, Any]) -> bool:
    return all(exported.get(name) == value for name, value in options.items())


def _result_of(exported: Notes, source: object) -> TrainingResult:
    """Reads a result from an export's notes. `source` names the export if they are malformed."""
    fields = [exported.get(name) for name in TrainingResult._fields]
    return validated(fields, TrainingResult, f"{source}: the record of its training")
