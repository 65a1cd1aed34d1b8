"""Takes the steps of `learn`, and keeps the vector that does best on the held-out examples.

The optimiser works on u, where each block's slice is z_b = r_b * u_b and r_b is the typical length
of that block's activations. With the gradient g of a minibatch's loss by u, step t of T computes

    d = a moving average of g_b / |g_b|, for each block b
    u = u - rate * (1 - t / T) * d

This is normalised gradient descent with momentum (Cutkosky and Mehta 2020), for each block. Adam
would move every coordinate equally far, including those whose gradient is noise, and that noise
costs knowledge. The rate is set once, so that a step along the first gradient moves the model by a
fixed KL divergence on neutral text. It therefore suits any model and any site.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
import optax

from sentspace_jax.base import PyTree
from sentspace_jax.errors import InputError
from sentspace_jax.learning import losses
from sentspace_jax.learning.items import Dataset, Item
from sentspace_jax.learning.minibatches import FEWEST_STEPS, Schedule, minibatches
from sentspace_jax.learning.runner import Runner
from sentspace_jax.learning.selection import Judge, mean_divergence
from sentspace_jax.learning.start_token import drop_alternate_starts

# A step at the full rate moves the model by this many nats at each neutral token, in a run of
# `FEWEST_STEPS`. A longer run takes shorter steps.
_STEP_KL = 0.4
# The rate is searched for from this size of a step, with so many probes, and within these sizes.
_FIRST_PROBE = 0.1
_PROBES = 2
_RATE_RANGE = (1e-4, 1.0)
_MOMENTUM = optax.ema(0.6)
# The held-out examples are measured about this many times in a run, but not more often than every
# few steps. The run stops once so many of these checks in a row have found nothing better.
_CHECKS = 12
_FEWEST_STEPS_BETWEEN_CHECKS = 5
_PATIENCE = 4


class State(NamedTuple):
    """All that a run needs to go on. Every leaf is an array, so a `Snapshot` can hold it.

    Attributes:
        step: The number of steps taken.
        rate: The size of a full step, or 0 before it has been set.
        u: The vector [slices, width], relative to the activations.
        momentum: The state of the moving average.
        loss: The loss of the last minibatch.
        best: The vector z [Z] with the least held-out objective so far. Until the first check it is
            the latest vector.
        best_objective: That objective, or infinity until the first check.
        best_step: The step that gave `best`.
    """

    step: np.ndarray
    rate: np.ndarray
    u: np.ndarray
    momentum: PyTree
    loss: np.ndarray
    best: np.ndarray
    best_objective: np.ndarray
    best_step: np.ndarray


class Minibatch(NamedTuple):
    """The items of one step."""

    examples: Sequence[Item]
    neutral: Sequence[Item]
    kept: Sequence[Item]


class Trainer:
    """One run of `learn` on a data set.

    Args:
        runner: Runs the network.
        dataset: The items.
        schedule: The number of steps, and the size of each.
        norms: The `activation_norms` [slices] of the site.
        seed: Decides the order of the items.
    """

    def __init__(
        self, runner: Runner, dataset: Dataset, schedule: Schedule, norms: np.ndarray, seed: int
    ) -> None:
        self.judge = Judge(runner, dataset)
        self._runner = runner
        self._dataset = dataset
        self._schedule = schedule
        self._norms = norms[:, None].astype(np.float32)
        self._seed = seed
        self._interval = max(_FEWEST_STEPS_BETWEEN_CHECKS, schedule.steps // _CHECKS)

    def init(self, dim: int) -> State:
        """Returns the state before the first step, in which the vector [dim] is zero."""
        z = np.zeros(dim, np.float32)
        u = z.reshape(len(self._norms), -1)
        momentum = jax.device_get(_MOMENTUM.init(u))
        zero = np.array(0.0)
        return State(np.array(0), zero, u, momentum, zero, z, np.array(np.inf), np.array(0))

    def run(self, state: State) -> Iterator[State]:
        """Yields the state after each further step, until the run ends or stops early."""
        dataset = self._dataset
        schedule = self._schedule
        stream = map(
            Minibatch,
            minibatches(dataset.train, schedule.example_lanes, self._seed),
            minibatches(dataset.neutral, schedule.neutral_lanes, self._seed),
            minibatches(dataset.kept, schedule.neutral_lanes, self._seed),
        )
        for minibatch in itertools.islice(stream, int(state.step), schedule.steps):
            if state.step - state.best_step >= _PATIENCE * self._interval:
                return
            state = self._checked(self._step(state, minibatch))
            yield state

    def _step(self, state: State, minibatch: Minibatch) -> State:
        step = int(state.step)
        if self._dataset.start_is_optional:
            minibatch = Minibatch(*(drop_alternate_starts(items, step) for items in minibatch))
        examples, neutral, kept = minibatch
        # The references of all the items are asked for at once, so that they share the devices.
        references = self._runner.references([*examples, *neutral, *kept])
        parts = [
            *losses.example_losses(examples, references[: len(examples)]),
            *losses.neutral_losses(neutral),
            *losses.kept_losses(kept),
        ]
        loss, gradient = self._runner.gradient(self._vector(state.u), parts)
        if not np.isfinite(gradient).all():
            raise InputError(f"the model's gradient is not finite at step {step + 1}")
        by_block = gradient.reshape(state.u.shape)
        lengths = np.linalg.norm(by_block, axis=1, keepdims=True)
        # The direction has a size of 1 in all, whatever the number of blocks.
        direction = by_block / np.maximum(lengths, 1e-30) / np.float32(len(by_block) ** 0.5)
        rate = state.rate or self._calibrated_rate(direction)
        averaged, momentum = jax.device_get(_MOMENTUM.update(direction, state.momentum))

        # The first gradient has no momentum to smooth it, and no neutral text pulls against it yet.
        share = (1 - step / self._schedule.steps) * (1 if step else 0.5)
        return state._replace(
            step=np.array(step + 1),
            rate=np.array(rate),
            u=state.u - np.float32(rate * share) * averaged,
            momentum=momentum,
            loss=np.array(loss),
        )

    def _checked(self, state: State) -> State:
        """Makes the state's vector its best one, if a check is due and finds it better."""
        z = self._vector(state.u)
        if state.step % self._interval and state.step < self._schedule.steps:
            is_unchecked = np.isinf(state.best_objective)
            return state._replace(best=z, best_step=state.step) if is_unchecked else state
        objective = self.judge(z).objective
        if objective >= state.best_objective:
            return state
        return state._replace(best=z, best_objective=np.array(objective), best_step=state.step)

    def _calibrated_rate(self, direction: np.ndarray) -> float:
        """Finds the size of a step along -`direction` that moves the model by `_STEP_KL`."""
        rate = _FIRST_PROBE
        for _ in range(_PROBES):
            z = self._vector(-np.float32(rate) * direction)
            divergence = mean_divergence(self._runner.measure(z, self._dataset.neutral_dev))
            # The divergence of a short step grows with the square of its length.
            rate = float(np.clip(rate * np.sqrt(_STEP_KL / max(divergence, 1e-9)), *_RATE_RANGE))
        return rate * min(1, FEWEST_STEPS / self._schedule.steps) ** 0.5

    def _vector(self, u: np.ndarray) -> np.ndarray:
        return (self._norms * u).ravel()
