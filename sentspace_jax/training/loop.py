"""The training loop, data-parallel over every device."""

import logging
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from sentspace_jax.base import PyTree
from sentspace_jax.errors import InputError
from sentspace_jax.runtime import devices, hosts, signals
from sentspace_jax.runtime.progress import progress_bar
from sentspace_jax.runtime.resources import usable_cores
from sentspace_jax.training import update
from sentspace_jax.training.batches import Batch, Batches, Examples
from sentspace_jax.training.checkpoints import Checkpoints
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
    """What is trained, and on what."""

    network: PyTree  # the weights before the first step
    loss: update.Loss
    train: Examples
    dev: Examples
    frozen: PyTree = None
    max_positions: int | None = None  # that a batch may be padded to


def optimize(
    task: Task,
    settings: TrainingSettings,
    checkpoints: Checkpoints,
    stop_at: int | None,
    progress: bool,
) -> tuple[PyTree, TrainingResult]:
    """Trains from the newest checkpoint, or else from the start, to `stop_at` or the end."""
    mesh = devices.row_mesh(jax.devices())
    rows = devices.round_up_rows(settings.batch_size, mesh)
    batches, dev_batches = (
        Batches(
            part,
            batch_size=settings.batch_size,
            rows=rows,
            seed=settings.seed,
            longest=task.max_positions,
        )
        for part in (task.train, task.dev)
    )
    total = settings.steps or settings.epochs * len(batches)
    last = total if stop_at is None else min(total, stop_at)
    corpus = task.train.corpus
    mean_targets = corpus.target_count / len(batches)
    learner = update.Learner(task.network, update.make_optimizer(settings).init(task.network))
    step, (learner, plateau) = checkpoints.restore(jax.device_get((learner, update.Plateau())))
    plateau = update.Plateau(int(plateau.halvings), float(plateau.last_perplexity))
    learner, frozen = devices.replicate((learner, task.frozen), mesh)
    logger.info(
        f"{len(corpus):,} sentences, {corpus.target_count:,} tokens an epoch; "
        + (f"resuming at step {step:,} of {total:,}" if step else f"{total:,} steps")
    )
    evaluation_loss = _compile_for_buckets(
        dev_batches,
        lambda batch: update.evaluation_loss.lower(
            learner.network, frozen, devices.split_rows(batch, mesh), loss=task.loss
        ),
    )

    def dev_perplexity() -> float:
        losses = [
            evaluation_loss(batch)(learner.network, frozen, devices.split_rows(batch, mesh))
            for batch in dev_batches.epoch(0)
        ]
        loss = np.sum(jax.device_get(losses), dtype=np.float64) / task.dev.corpus.target_count
        if not loss < math.log(np.finfo(np.float32).max):
            raise InputError(f"training diverged by step {step:,}: lower the learning rate")
        return math.exp(loss)

    def save(needed: bool = True) -> None:
        if needed and jax.process_index() == 0:
            checkpoints.save(step, (learner, plateau))
        hosts.wait_for_all()  # here the others hear of a failure, which in a collective they cannot

    if step >= last:
        save(needed=not checkpoints.steps())  # paused before the first step
        return learner.network, TrainingResult(step, total, dev_perplexity(), plateau.halvings)
    train_step = _compile_for_buckets(
        batches,
        lambda batch: update.train_step.lower(
            learner,
            frozen,
            devices.split_rows(batch, mesh),
            0,
            0.0,
            0.0,
            loss=task.loss,
            settings=settings,
        ),
    )
    stream, on_any_host = batches.from_step(step), hosts.agreeing()
    hosts.wait_for_all()
    with (
        progress_bar("training", unit="steps", shown=progress, total=total, done=step) as bar,
        # After a caller's own `initialize`, SIGTERM only seems fatal: it belongs to JAX.
        signals.deferred(fatal_too=not jax.distributed.is_initialized()) as caught,
    ):
        while step < last:
            batch = next(stream)
            rate = update.learning_rate(settings, step, total, plateau)
            learner, loss = train_step(batch)(
                learner, frozen, devices.split_rows(batch, mesh), step, rate, mean_targets
            )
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
                break
    return learner.network, TrainingResult(step, total, perplexity, plateau.halvings)


def _compile_for_buckets(
    batches: Batches, lower: Callable[[Batch], Any]
) -> Callable[[Batch], Callable[..., Any]]:
    """Compiles all batch shapes side by side, and returns the way from a batch to its program."""
    with ThreadPoolExecutor(usable_cores()) as pool:
        programs = {
            positions: pool.submit(lower(batch).compile)
            for positions, batch in batches.one_of_each_shape().items()
        }
    return lambda batch: programs[batch.tokens.inputs.shape[1]].result()
