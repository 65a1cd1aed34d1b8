"""Judges vectors on the held-out items, and chooses the final vector's blocks and strength."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sentspace_jax.learning import losses
from sentspace_jax.learning.items import Dataset
from sentspace_jax.learning.passes import Measured
from sentspace_jax.learning.runner import Runner
from sentspace_jax.storage.learning_report import ReportRow

_REPORTED_STRENGTHS = (0.0, 0.5, 1.0, 1.5)
# The search for the best strength moves by this factor, and at most so many times.
_STRENGTH_FACTOR = 1.25
_MOST_STRENGTH_MOVES = 6
# A few held-out examples are a noisy judge, so a change must lower their objective by this share.
_LEAST_GAIN = 0.02
# A vector is judged on at most this many of the items that the user asked to keep.
_MOST_KEPT_ITEMS = 32


class Judgement(NamedTuple):
    """A vector's held-out `objective`, which is the loss of training, and its row of the report."""

    objective: float
    row: ReportRow


class Judge:
    """Measures vectors on the held-out examples and the held-out neutral text."""

    def __init__(self, runner: Runner, dataset: Dataset) -> None:
        self._runner = runner
        self._dataset = dataset
        self._judged: dict[bytes, Judgement] = {}

    def __call__(self, z: np.ndarray) -> Judgement:
        """Judges the vector z [Z]. One that overflows the model has an infinite objective."""
        key = z.tobytes()
        if key not in self._judged:
            self._judged[key] = self._judge(z)
        return self._judged[key]

    def report_rows(self, z: np.ndarray) -> tuple[ReportRow, ...]:
        """Measures the vector z [Z] at the strengths of a report."""
        rows = []
        for strength in _REPORTED_STRENGTHS:
            row = self(np.float32(strength) * z).row
            rows.append(ReportRow(strength, row.loss, row.accuracy, row.kl, row.kept_kl))
        return tuple(rows)

    def _judge(self, z: np.ndarray) -> Judgement:
        dev = self._dataset.dev
        neutral = self._dataset.neutral_dev
        kept = self._dataset.kept[:_MOST_KEPT_ITEMS]
        # One call lets all three kinds of items share the lanes and the devices.
        measured = self._runner.measure(z, [*dev, *neutral, *kept])
        on_dev = measured[: len(dev)]
        on_neutral = measured[len(dev) : len(dev) + len(neutral)]
        on_kept = measured[len(dev) + len(neutral) :]

        dev_losses = losses.example_losses(dev, self._runner.references(dev))
        parts = [*dev_losses, *losses.neutral_losses(neutral), *losses.kept_losses(kept)]
        objective = losses.total_loss(parts, measured)

        tokens = _joined(on_dev)
        source = self._dataset.source
        loss = tokens.divergence.mean() if source == "imitation" else tokens.surprisal.mean()
        accuracy = np.mean(tokens.likeliest == np.concatenate([item.targets for item in dev]))
        if source == "preferences":
            loss = np.mean(list(map(losses.pair_loss, dev_losses, on_dev)))
            accuracy = np.mean(np.array(list(map(losses.preference_margin, dev, on_dev))) > 0)
        kept_kl = mean_divergence(on_kept) if kept else None
        row = ReportRow(1.0, float(loss), float(accuracy), mean_divergence(on_neutral), kept_kl)
        return Judgement(objective if np.isfinite(objective) else np.inf, row)


def mean_divergence(measured: Sequence[Measured]) -> float:
    """Returns the KL divergence in nats, averaged over all the measured tokens."""
    # Rounding can take a divergence that is zero to just below it.
    return float(np.maximum(_joined(measured).divergence.mean(), 0))


def choose_blocks(judge: Judge, z: np.ndarray, slices: int) -> np.ndarray:
    """Returns z [Z], or z without its lowest or its highest quarter of blocks if that is better."""
    quarter = slices // 4
    best = z
    for dropped in (slice(quarter), slice(slices - quarter, None)):
        shorter = best.reshape(slices, -1).copy()
        shorter[dropped] = 0
        if _is_better(judge, shorter.ravel(), best):
            best = shorter.ravel()
    return best


def choose_strength(judge: Judge, z: np.ndarray) -> np.ndarray:
    """Returns the multiple of z [Z] with the least held-out objective, found by hill climbing."""
    best = z
    for factor in np.array([_STRENGTH_FACTOR, 1 / _STRENGTH_FACTOR], np.float32):
        for _ in range(_MOST_STRENGTH_MOVES):
            if not _is_better(judge, factor * best, best):
                break
            best = factor * best
        if best is not z:
            break
    return best


def beats_no_vector(judge: Judge, z: np.ndarray) -> bool:
    """Tells whether z [Z] lowers the held-out loss of the report, or else the held-out objective.

    The report's loss is a mean over all tokens. A style that changes only a few of them may raise
    it a little, and still gain in the objective, which weighs those few.
    """
    steered = judge(z)
    plain = judge(np.float32(0) * z)
    return steered.row.loss < plain.row.loss or steered.objective < plain.objective


def _is_better(judge: Judge, new: np.ndarray, old: np.ndarray) -> bool:
    return judge(new).objective < (1 - _LEAST_GAIN) * judge(old).objective


def _joined(measured: Sequence[Measured]) -> Measured:
    return Measured(*map(np.concatenate, zip(*measured, strict=True)))
