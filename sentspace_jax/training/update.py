"""One training step and the learning-rate schedules, as pure functions."""

import functools
import math
from collections.abc import Callable

import jax
import optax
from flax import struct

from sentspace_jax.base import Array, PyTree
from sentspace_jax.jax_utils.classes import jit_by_class
from sentspace_jax.training.data import Batch
from sentspace_jax.training.settings import TrainingSettings

_WARMUP_SHARE = 0.02
_MOST_WARMUP_STEPS = 500

Loss = Callable[[PyTree, PyTree, Batch, Array | None, float], Array]
"""A function `loss(network, frozen, batch, keys, dropout)` that returns a batch's summed loss.

`network` holds the trained weights and `frozen` any others. `keys` [B] holds a dropout key for each
sentence, or is None when the rate `dropout` is 0.
"""


class Learner(struct.PyTreeNode):
    """The state that a training step changes: the network's weights and the optimiser's state."""

    network: PyTree
    optimizer_state: PyTree


class Plateau(struct.PyTreeNode):
    """The state of the paper's schedule, which halves the rate whenever dev perplexity rises.

    Attributes:
        halvings: How many times the rate has been halved.
        last_perplexity: The dev perplexity at the previous measurement.
    """

    halvings: int = 0
    last_perplexity: float = math.inf

    def after(self, perplexity: float) -> "Plateau":
        """Returns the state after a new measurement of dev perplexity."""
        return Plateau(self.halvings + int(perplexity > self.last_perplexity), perplexity)


def learning_rate(settings: TrainingSettings, step: int, total: int, plateau: Plateau) -> float:
    """Returns the learning rate of one step, counted from 0, in a run of `total` steps.

    With r for `settings.learning_rate`, the schedules are:

        paper:  r / 2^halvings
        fast:   r * min(1, (step + 1) / warmup) * (1 - step / total)

    The warm-up takes 2% of the run, and at most 500 steps.
    """
    if settings.schedule == "paper":
        return settings.learning_rate * 0.5**plateau.halvings
    warmup = min(_MOST_WARMUP_STEPS, math.ceil(_WARMUP_SHARE * total))
    return settings.learning_rate * min(1.0, (step + 1) / warmup) * (1 - step / total)


def make_optimizer(settings: TrainingSettings) -> optax.GradientTransformation:
    """Makes AdamW (Loshchilov and Hutter, 2019) with gradient clipping.

    The learning rate is left out and applied by `train_step`, because the paper's schedule depends
    on measurements that are made outside the compiled step.
    """
    return optax.chain(
        optax.clip_by_global_norm(settings.clip_norm),
        optax.scale_by_adam(b2=0.999 if settings.schedule == "paper" else 0.99),
        optax.add_decayed_weights(
            settings.weight_decay, mask=lambda weights: jax.tree.map(lambda w: w.ndim > 1, weights)
        ),
    )


@functools.partial(jit_by_class, static_argnames=("loss", "settings"), donate_argnames="learner")
def train_step(
    learner: Learner,
    frozen: PyTree,
    batch: Batch,
    step: int,
    rate: float,
    mean_targets: float,
    *,
    loss: Loss,
    settings: TrainingSettings,
) -> tuple[Learner, Array]:
    """Takes one step of the optimiser on one batch.

    Args:
        learner: The weights and the optimiser's state. Their buffers are donated.
        frozen: Weights that `loss` reads but that are not trained, or None.
        batch: The sentences.
        step: The step's number, from which the dropout keys are derived.
        rate: The learning rate of this step.
        mean_targets: The number of target tokens in an average batch. The loss is divided by this
            and not by the batch's own count, so that every token of the corpus weighs the same.
        loss: Computes the batch's summed loss.
        settings: The run's settings.

    Returns:
        The updated learner, and the batch's summed loss before the update.
    """
    step_key = jax.random.fold_in(jax.random.key(settings.seed), step)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(step_key, batch.sentence_ids)
    value, gradient = jax.value_and_grad(
        lambda network: loss(network, frozen, batch, keys, settings.dropout) / mean_targets
    )(learner.network)
    directions, optimizer_state = make_optimizer(settings).update(
        gradient, learner.optimizer_state, learner.network
    )
    network = jax.tree.map(lambda weight, move: weight - rate * move, learner.network, directions)
    return Learner(network, optimizer_state), value * mean_targets
