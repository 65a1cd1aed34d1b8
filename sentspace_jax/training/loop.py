"""The training loop: it restores a checkpoint, takes steps on every device, and saves."""

import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from sentspace_jax.base import PyTree
from sentspace_jax.errors import InputError
from sentspace_jax.jax_utils import devices
from sentspace_jax.jax_utils.classes import jit_by_class
from sentspace_jax.jobs import hosts
from sentspace_jax.process import signals
from sentspace_jax.process.progress import progress_bar
from sentspace_jax.process.resources import usable_cores
from sentspace_jax.process.threads import ThreadPool
from sentspace_jax.training import update
from sentspace_jax.training.checkpoints import Checkpoints
from sentspace_jax.training.data import Batch, Batches, Corpus
from sentspace_jax.training.settings import TrainingSettings

logger = logging.getLogger(__name__)


class Task(NamedTuple):
    """Everything that differs between training one kind of model and training another.

    Attributes:
        train: The training corpus.
        dev: The corpus on which perplexity is measured.
        network: The weights before the first step.
        loss: Computes a batch's summed loss.
        export: Writes the model, given its weights and the notes that record the run.
        frozen: Weights that `loss` reads but that are not trained.
        max_positions: The longest that a batch may be padded to, if the model has a limit.
    """

    train: Corpus
    dev: Corpus
    network: PyTree
    loss: update.Loss
    export: Callable[[PyTree, dict[str, Any]], None]
    frozen: PyTree = None
    max_positions: int | None = None


class Loop:
    """A training run in memory. It begins at the newest undamaged checkpoint, or else at step 0.

    Every device of every host holds a copy of the weights, and takes a share of each batch.

    Attributes:
        step: The number of steps that the run has taken.
        total_steps: The number of steps in the whole schedule.
        learner: The weights and the optimiser's state.
        plateau: The state of the paper's schedule.
    """

    def __init__(self, task: Task, settings: TrainingSettings, checkpoints: Checkpoints) -> None:
        self._task = task
        self._settings = settings
        self._checkpoints = checkpoints
        self._mesh = devices.row_mesh(jax.devices())
        rows = devices.round_up_rows(settings.batch_size, self._mesh)
        self._batches, self._dev_batches = (
            Batches(corpus, settings.batch_size, rows, settings.seed, task.max_positions)
            for corpus in (task.train, task.dev)
        )
        self.total_steps = settings.steps or settings.epochs * len(self._batches)

        optimizer_state = update.make_optimizer(settings).init(task.network)
        initial = jax.device_get((update.Learner(task.network, optimizer_state), update.Plateau()))
        restored = checkpoints.restore(initial)
        self._is_saved = restored is not None
        self.step, (learner, plateau) = restored or (0, initial)
        self.plateau = update.Plateau(int(plateau.halvings), float(plateau.last_perplexity))
        self.learner, self._frozen = devices.replicate((learner, task.frozen), self._mesh)

    def run_to(self, last: int, progress: bool) -> float:
        """Trains up to step `last`, unless the run has reached it already, and leaves a checkpoint.

        Ctrl-C or SIGTERM on any host makes all hosts stop at the same step and save it. Only then
        does the signal take effect.

        Args:
            last: The step to stop at.
            progress: Whether to show a progress bar.

        Returns:
            The dev perplexity of the final weights.
        """
        settings = self._settings
        corpus = self._task.train
        total = self.total_steps
        logger.info(
            f"{len(corpus):,} sentences, {corpus.target_count:,} tokens an epoch; "
            + (f"resuming at step {self.step:,} of {total:,}" if self.step else f"{total:,} steps")
        )
        without_dropout = jit_by_class(self._task.loss, static_argnames=("keys", "dropout"))
        dev_loss = self._compile(
            without_dropout, self._dev_batches, self.learner.network, keys=None, dropout=0.0
        )
        if self.step >= last:
            if not self._is_saved:  # paused before the first step
                self._save()
            hosts.wait_for_all("the end of a run with no steps left")
            return self._dev_perplexity(dev_loss)

        train_step = self._compile(
            update.train_step,
            self._batches,
            self.learner,
            *(0, 0.0, 0.0),  # stand-ins for the step, the rate and `mean_targets`
            loss=self._task.loss,
            settings=settings,
        )
        mean_targets = corpus.target_count / len(self._batches)
        stream = self._batches.from_step(self.step)
        on_any_host = hosts.agreeing()
        stopping = 0  # the number of a signal, once the hosts have agreed to stop for it
        previous: tuple[jax.Array, int] | None = None  # the last step's loss, and its target count
        hosts.wait_for_all("the first training step")
        bar = progress_bar("training", unit="steps", shown=progress, total=total, done=self.step)
        # After a program's own `jax.distributed.initialize`, Python sees no handler for SIGTERM,
        # but JAX has installed one in native code. That handler must be left in place.
        deferring = signals.deferred(fatal_too=not jax.distributed.is_initialized())
        with bar as shown, deferring as caught:
            while self.step < last and not stopping:
                batch = next(stream)
                rate = update.learning_rate(settings, self.step, total, self.plateau)
                self.learner, loss = train_step(self.learner, batch, self.step, rate, mean_targets)
                self.step += 1
                # JAX only queues a step. Reading the previous step's loss keeps the device busy,
                # and keeps the queue short, so that a signal is not followed by many more steps.
                if previous is not None:
                    previous_loss, previous_targets = previous
                    mean_loss = float(previous_loss) / previous_targets
                    shown.set_postfix(loss=f"{mean_loss:.2f}", refresh=False)
                previous = loss, int(batch.tokens.length.sum())
                shown.update()

                scheduled = self.step % settings.eval_every == 0
                if scheduled or self.step == last:
                    perplexity = self._dev_perplexity(dev_loss)
                    logger.info(
                        f"step {self.step:,}: dev perplexity {perplexity:.2f}, rate {rate:.2e}"
                    )
                    # A pause must not count as a measurement, or resuming would change the run.
                    if scheduled and settings.schedule == "paper":
                        self.plateau = self.plateau.after(perplexity)
                stopping = on_any_host(caught[0] if caught else 0)
                if scheduled or self.step == last or stopping:
                    self._save()
            if stopping:
                logger.info(f"saved step {self.step:,}")
                caught.insert(0, stopping)  # so that every host raises it as the block ends
        return perplexity

    def _compile(
        self, function: Any, batches: Batches, weights: PyTree, *rest: Any, **static: Any
    ) -> Callable[..., Any]:
        """Compiles a function for every batch shape, on several threads.

        Args:
            function: A jitted function of `(weights, frozen, batch, *rest, **static)`.
            batches: The batches that it will be given.
            weights: Weights with the shapes and sharding that it will be given.
            *rest: Examples of its remaining arguments.
            **static: Arguments that are fixed when it is compiled.

        Returns:
            A function of `(weights, batch, *rest)` that runs the program for the batch's shape.
        """
        programs = {}
        with ThreadPool(usable_cores()) as pool:
            for positions, batch in batches.one_of_each_shape().items():
                arguments = weights, self._frozen, devices.split_rows(batch, self._mesh), *rest
                programs[positions] = pool.submit(function.lower(*arguments, **static).compile)

        def run(weights: PyTree, batch: Batch, *rest: Any) -> Any:
            program = programs[batch.tokens.inputs.shape[1]].result()
            return program(weights, self._frozen, devices.split_rows(batch, self._mesh), *rest)

        return run

    def _dev_perplexity(self, dev_loss: Callable[..., Any]) -> float:
        losses = [dev_loss(self.learner.network, batch) for batch in self._dev_batches.epoch(0)]
        loss = np.sum(jax.device_get(losses), dtype=np.float64) / self._task.dev.target_count
        if not loss < math.log(np.finfo(np.float32).max):
            raise InputError(f"training diverged by step {self.step:,}: lower the learning rate")
        return math.exp(loss)

    def _save(self) -> None:
        if jax.process_index() == 0:
            self._checkpoints.save(self.step, (self.learner, self.plateau))
        self._is_saved = True
        # The others must not report a checkpoint before it exists, nor wait for a slow disk in the
        # next step's collective operation, which has a time limit.
        hosts.wait_for_all("a saved checkpoint")
