"""One training step and the learning-rate schedules, as pure functions."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from flax import struct

from sentspace_jax.base import Array, PyTree, Readout, Tokens
from sentspace_jax.jax_utils.classes import jit_by_class
from sentspace_jax.training.data import Batch
from sentspace_jax.training.settings import TrainingSettings

_WARMUP_SHARE = 0.02
_MOST_WARMUP_STEPS = 500

Loss = Callable[[PyTree, PyTree, Batch, Array | None, float], Array]
"""(trained weights, frozen ones, batch, `keys` [B] or None, `dropout` rate) -> summed loss."""


class Learner(struct.PyTreeNode):
    """What a training step changes."""

    network: PyTree
    optimizer_state: PyTree


class Plateau(struct.PyTreeNode):
    """The paper's rule: the rate halves whenever dev perplexity rises."""

    halvings: int = 0
    last_perplexity: float = math.inf

    def after(self, perplexity: float) -> "Plateau":
        """The state once `perplexity` has been measured."""
        return Plateau(self.halvings + int(perplexity > self.last_perplexity), perplexity)


def learning_rate(settings: TrainingSettings, step: int, total: int, plateau: Plateau) -> float:
    """`paper`: r / 2^halvings. `fast`: r min(1, (step + 1) / warmup) (1 - step / total)."""
    if settings.schedule == "paper":
        return settings.learning_rate * 0.5**plateau.halvings
    warmup = min(_MOST_WARMUP_STEPS, math.ceil(_WARMUP_SHARE * total))
    return settings.learning_rate * min(1.0, (step + 1) / warmup) * (1 - step / total)


def make_optimizer(settings: TrainingSettings) -> optax.GradientTransformation:
    """Clipped AdamW (Loshchilov and Hutter, 2019), without the rate, which the host decides."""
    return optax.chain(
        optax.clip_by_global_norm(settings.clip_norm),
        optax.scale_by_adam(b2=0.999 if settings.schedule == "paper" else 0.99),
        optax.add_decayed_weights(
            settings.weight_decay, mask=lambda weights: jax.tree.map(lambda w: w.ndim > 1, weights)
        ),
    )


def summed_loss(readout: Readout, features: Array, tokens: Tokens) -> Array:
    """The negative log-probability of a batch's targets."""
    losses = optax.softmax_cross_entropy_with_integer_labels(readout(features), tokens.targets)
    return jnp.sum(losses, where=tokens.mask)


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
    """Returns the updated learner and the batch's summed loss.

    The loss is divided by `mean_targets`, the size of an average batch, so that a token in a
    batch of short sentences weighs no more than any other.
    """
    step_key = jax.random.fold_in(jax.random.key(settings.seed), step)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(step_key, batch.sentence_ids)
    value, gradient = jax.value_and_grad(
        lambda network: loss(network, frozen, batch, keys, settings.dropout) / mean_targets
    )(learner.network)
    directions, optimizer_state = make_optimizer(settings).update(
        gradient, learner.optimizer_state, learner.network
    )
    network = jax.tree.map(lambda weight, step: weight - rate * step, learner.network, directions)
    return Learner(network, optimizer_state), value * mean_targets
