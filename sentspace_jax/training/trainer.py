"""The one trainer: it claims a folder, resumes, optimises on every device, and exports."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from sentspace_jax.base import PyTree
from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.runtime import devices, hosts, signals
from sentspace_jax.runtime.progress import progress_bar
from sentspace_jax.runtime.resources import usable_cores
from sentspace_jax.runtime.threads import ThreadPool
from sentspace_jax.storage.files import MODEL_FILES, check_writable, remove_temporaries
from sentspace_jax.storage.job_folder import LOCK, JobFolder
from sentspace_jax.training import update
from sentspace_jax.training.checkpoints import Checkpoints
from sentspace_jax.training.data import Batches, Corpus
from sentspace_jax.training.settings import TrainingSettings

logger = logging.getLogger(__name__)

_STEPS_BETWEEN_READS = 20


class TrainingResult(NamedTuple):
    """Where a run stands."""

    step: int
    total_steps: int
    dev_perplexity: float
    halvings: int


class Task(NamedTuple):
    """All that differs between one kind of model and another."""

    train: Corpus
    dev: Corpus
    network: PyTree  # the weights before the first step
    loss: update.Loss
    export: Callable[[PyTree, dict[str, Any]], None]  # takes the weights, and notes on the run
    frozen: PyTree = None  # weights that `loss` reads and training leaves alone
    max_positions: int | None = None  # that a batch may be padded to


def run_training(
    make_task: Callable[[Path, bool], Task],
    identity: dict[str, Any],
    output: Path,
    settings: TrainingSettings,
    stop_at: int | None,
    progress: bool,
) -> TrainingResult:
    """Trains from the newest checkpoint in `output`, or else from the start, and exports.

    `make_task(folder, resuming)` keeps its files in that folder, and may reuse them if `resuming`.
    `identity` is what decides the weights besides `settings`: a resumed run must match both.
    """
    if stop_at is not None:
        check_integer("stop_at", stop_at, 0)
    # The paper's rate ignores the run's length. The other schedule ignores dev perplexity.
    free = ("epochs", "steps") if settings.schedule == "paper" else ("eval_every",)
    notes = dataclasses.asdict(settings)
    identity = {name: value for name, value in notes.items() if name not in free} | identity
    job, leader = JobFolder(output / "training", "run.json"), jax.process_index() == 0
    checkpoints = Checkpoints(job.path / "checkpoints")
    with contextlib.ExitStack() as stack:
        if leader:
            _check_output(output, job, checkpoints)
            stack.enter_context(job.locked())
            for name in MODEL_FILES:
                check_writable(output / name)
                remove_temporaries(output / name)
            if checkpoints.steps():
                job.check_resumable(identity)
            if changes := job.changes(identity):
                job.record({})  # marks the folder as ours, and its files as not ready
            task = make_task(job.path, not changes)
            job.record(identity)
        hosts.wait_for_all()
        if not leader:
            task = make_task(job.path, True)
        network, result = _optimize(task, settings, checkpoints, stop_at, progress and leader)
        if leader:
            task.export(network, notes | result._asdict() | {"sentences": len(task.train)})
        hosts.wait_for_all()
    return result


def _check_output(output: Path, job: JobFolder, checkpoints: Checkpoints) -> None:
    if output.exists() and not output.is_dir():
        raise InputError(f"cannot write a model to {output}: it is a file")
    advice = "choose another output"
    for name in MODEL_FILES:
        if (output / name).exists() and not checkpoints.steps():
            raise InputError(f"{output} already holds {name} and no checkpoint to resume; {advice}")
    if job.identity() is None and any(path.name != LOCK for path in job.path.glob("[!.]*")):
        raise InputError(f"{job.path} holds files that no training run wrote; {advice}")


def _optimize(
    task: Task,
    settings: TrainingSettings,
    checkpoints: Checkpoints,
    stop_at: int | None,
    progress: bool,
) -> tuple[PyTree, TrainingResult]:
    mesh = devices.row_mesh(jax.devices())
    rows = devices.round_up_rows(settings.batch_size, mesh)
    batches, dev_batches = (
        Batches(corpus, settings.batch_size, rows, settings.seed, task.max_positions)
        for corpus in (task.train, task.dev)
    )
    total = settings.steps or settings.epochs * len(batches)
    last = total if stop_at is None else min(total, stop_at)
    learner = update.Learner(task.network, update.make_optimizer(settings).init(task.network))
    step, (learner, plateau) = checkpoints.restore(jax.device_get((learner, update.Plateau())))
    plateau = update.Plateau(int(plateau.halvings), float(plateau.last_perplexity))
    learner, frozen = devices.replicate((learner, task.frozen), mesh)
    logger.info(
        f"{len(task.train):,} sentences, {task.train.target_count:,} tokens an epoch; "
        + (f"resuming at step {step:,} of {total:,}" if step else f"{total:,} steps")
    )

    def compiled(
        function: Any, batches: Batches, weights: PyTree, *rest: Any, **static: Any
    ) -> Any:
        """Compiles all batch shapes side by side. The result takes `weights`, a batch, `rest`."""
        programs = {}
        with ThreadPool(usable_cores()) as pool:
            for positions, batch in batches.one_of_each_shape().items():
                arguments = weights, frozen, devices.split_rows(batch, mesh), *rest
                programs[positions] = pool.submit(function.lower(*arguments, **static).compile)
        return lambda weights, batch, *rest: programs[batch.tokens.inputs.shape[1]].result()(
            weights, frozen, devices.split_rows(batch, mesh), *rest
        )

    def dev_perplexity() -> float:
        losses = [dev_loss(learner.network, batch) for batch in dev_batches.epoch(0)]
        loss = np.sum(jax.device_get(losses), dtype=np.float64) / task.dev.target_count
        if not loss < math.log(np.finfo(np.float32).max):
            raise InputError(f"training diverged by step {step:,}: lower the learning rate")
        return math.exp(loss)

    def save(needed: bool = True) -> None:
        if needed and jax.process_index() == 0:
            checkpoints.save(step, (learner, plateau))
        hosts.wait_for_all()  # here the others hear of a failure, which in a collective they cannot

    without_dropout = jax.jit(task.loss, static_argnames=("keys", "dropout"))
    dev_loss = compiled(without_dropout, dev_batches, learner.network, keys=None, dropout=0.0)
    if step >= last:
        save(needed=not checkpoints.steps())  # paused before the first step
        return learner.network, TrainingResult(step, total, dev_perplexity(), plateau.halvings)
    static = {"loss": task.loss, "settings": settings}
    train_step = compiled(update.train_step, batches, learner, 0, 0.0, 0.0, **static)
    mean_targets = task.train.target_count / len(batches)
    stream, on_any_host, stopping = batches.from_step(step), hosts.agreeing(), 0
    hosts.wait_for_all()
    with (
        progress_bar("training", unit="steps", shown=progress, total=total, done=step) as bar,
        # After a caller's own `initialize`, SIGTERM only seems fatal: it belongs to JAX.
        signals.deferred(fatal_too=not jax.distributed.is_initialized()) as caught,
    ):
        while step < last and not stopping:
            batch, rate = next(stream), update.learning_rate(settings, step, total, plateau)
            learner, loss = train_step(learner, batch, step, rate, mean_targets)
            step += 1
            bar.update()
            if step % _STEPS_BETWEEN_READS == 0:
                mean_loss = float(loss) / batch.tokens.length.sum()
                bar.set_postfix(loss=f"{mean_loss:.2f}", refresh=False)
            scheduled = step % settings.eval_every == 0
            if scheduled or step == last:
                perplexity = dev_perplexity()
                logger.info(f"step {step:,}: dev perplexity {perplexity:.2f}, rate {rate:.2e}")
                # A pause must not count as a measurement, or resuming would change the run.
                if scheduled and settings.schedule == "paper":
                    plateau = plateau.after(perplexity)
            stopping = on_any_host(caught[0] if caught else 0)
            if scheduled or step == last or stopping:
                save()
        if stopping:
            logger.info(f"saved step {step:,}")
            caught.insert(0, stopping)  # it is raised as the block ends, on every host
    return learner.network, TrainingResult(step, total, perplexity, plateau.halvings)
