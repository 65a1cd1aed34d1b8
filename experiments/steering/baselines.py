"""The usual ways to get a steering vector, tuned on the examples that `learn` holds out."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import optax

import sentspace_jax as ss
from sentspace_jax.learning import inputs
from sentspace_jax.learning.arguments import Examples
from sentspace_jax.learning.items import Item
from sentspace_jax.learning.lanes import Passage
from sentspace_jax.learning.losses import preference_margin
from sentspace_jax.learning.minibatches import make_schedule, minibatches
from sentspace_jax.learning.runner import ItemLoss, Runner
from sentspace_jax.learning.selection import mean_divergence
from sentspace_jax.limits import DEFAULT_MAX_SCORED_TOKENS
from sentspace_jax.text.messages import ChatSettings

# Adam moves each coordinate by about this share of its activation's root mean square in a step.
_ADAM_RATE = 0.02
_STEPS_BETWEEN_CHECKS = 5
# The multiples of the mean difference that are tried. They are divided by the number of blocks.
_STRENGTHS = (0.5, 1, 2, 4)
_KL_PROBES = 4


class Split:
    """Examples as token ids, split as `learn` splits them by default.

    Attributes:
        train_rows: The indices of the examples that are not held out.
    """

    def __init__(
        self,
        space: ss.SentenceSpace,
        texts: Sequence[Any],
        prompts: Sequence[str] | None,
        *,
        rejected: Sequence[str] | None = None,
        chat: bool = False,
        end: bool = True,
    ) -> None:
        examples = Examples(texts, prompts, rejected, ["an example"] * len(texts))
        prompting = inputs.Prompting(chat, ChatSettings(), end, DEFAULT_MAX_SCORED_TOKENS)
        self.items = inputs.answer_items(space, examples, prompting)
        self.train_rows, dev_rows = inputs.hold_out(range(len(texts)), examples.subjects(), seed=0)
        self.train = [self.items[row] for row in self.train_rows]
        self.dev = [self.items[row] for row in dev_rows]
        self.norms = space.activation_norms
        self.runner = Runner(space, lanes_per_step=2)

    def held_out_loss(self, z: np.ndarray) -> float:
        """Returns the surprisal of all the held-out answers under the vector z [Z]."""
        return float(sum(found.surprisal.sum() for found in self.runner.measure(z, self.dev)))

    def margins(self, z: np.ndarray, pairs: Sequence[Item]) -> np.ndarray:
        """Returns log p(chosen) - log p(rejected) for each of some pairs, under z [Z]."""
        return np.array(list(map(preference_margin, pairs, self.runner.measure(z, pairs))))

    def divergence(self, z: np.ndarray, texts: Sequence[Sequence[int]]) -> float:
        """Returns KL(plain model || steered model) for each token of some texts, given as ids."""
        items = [Item((Passage(tuple(ids), len(ids) - 1),)) for ids in texts]
        return mean_divergence(self.runner.measure(z, items))


def plain_adam(split: Split, dim: int) -> np.ndarray:
    """Raises the answers' likelihood by Adam, with the site, steps and minibatches of `learn`."""
    schedule = make_schedule(split.train, None, seed=0)
    width = dim // len(split.norms)
    scale = np.repeat(split.norms, width).astype(np.float32) / np.float32(width**0.5)
    optimizer = optax.adam(optax.linear_schedule(_ADAM_RATE, 0, schedule.steps), b1=0.8, b2=0.95)
    u = np.zeros(dim, np.float32)
    state = optimizer.init(u)
    checkpoints = []
    stream = minibatches(split.train, schedule.example_lanes, seed=0)
    for step, items in enumerate(itertools.islice(stream, schedule.steps), 1):
        weight = 1 / sum(item.scored for item in items)
        losses = [
            ItemLoss.of(item, surprisal_weight=np.full(item.scored, weight)) for item in items
        ]
        _, gradient = split.runner.gradient(scale * u, losses)
        update, state = optimizer.update(scale * gradient, state)
        u = np.asarray(u + update)
        if step % _STEPS_BETWEEN_CHECKS == 0 or step == schedule.steps:
            checkpoints.append(scale * u)
    return min(checkpoints, key=split.held_out_loss)


def tuned_difference(split: Split, difference: np.ndarray) -> np.ndarray:
    """Chooses the blocks and the strength of a mean difference [Z] by the held-out loss."""
    sites = _at_each_site(difference, len(split.norms))
    candidates = (np.float32(strength) * z for z in sites for strength in _STRENGTHS)
    return min(candidates, key=split.held_out_loss)


def difference_at_kl(
    split: Split, difference: np.ndarray, divergence: Callable[[np.ndarray], float], wanted: float
) -> np.ndarray:
    """Scales a mean difference [Z] to a `wanted` KL, at the site that ranks held-out pairs best."""

    def scaled(z: np.ndarray) -> np.ndarray:
        for _ in range(_KL_PROBES):
            z = z * np.float32(np.sqrt(wanted / max(divergence(z), 1e-9)))
        return z

    def merit(z: np.ndarray) -> tuple[int, float]:
        margins = split.margins(z, split.dev)
        return int((margins > 0).sum()), float(margins.mean())

    return max(map(scaled, _at_each_site(difference, len(split.norms))), key=merit)


def _at_each_site(difference: np.ndarray, slices: int) -> Iterator[np.ndarray]:
    """Yields a difference at each of four single blocks, and then shared among all the blocks."""
    by_block = difference.reshape(slices, -1)
    for fifth in range(1, 5):
        yield (by_block * (np.arange(slices) == slices * fifth // 5)[:, None]).ravel()
    yield difference / np.float32(slices)
