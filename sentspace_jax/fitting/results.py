"""The outcomes of a job, as arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sentspace_jax.status import Status


class Outcomes(NamedTuple):
    """What became of some sentences."""

    row: np.ndarray  # their places in the job
    z: np.ndarray
    status: np.ndarray  # `Status.code`s
    loss: np.ndarray
    margin: np.ndarray
    evaluations: np.ndarray


def names(codes: np.ndarray) -> np.ndarray:
    """Statuses as files hold them."""
    return np.array([status.value for status in Status])[codes]


class Results:
    """One row for each sentence."""

    def __init__(self, count: int, dim: int) -> None:
        self.z = np.zeros((count, dim), np.float32)
        self.status = np.full(count, Status.RUNNING.code, np.int32)
        self.loss = np.full(count, np.nan, np.float32)
        self.margin = np.full(count, np.nan, np.float32)
        self.evaluations = np.zeros(count, np.int32)

    def record(self, outcomes: Outcomes) -> None:
        """Fills their rows."""
        for name, array in vars(self).items():
            array[outcomes.row] = getattr(outcomes, name)

    @classmethod
    def gather(cls, rows: Sequence[tuple["Results", int]], dim: int) -> "Results":
        """These rows of other results, in this order."""
        gathered = cls(len(rows), dim)
        for place, (results, row) in enumerate(rows):
            for name, array in vars(gathered).items():
                array[place] = getattr(results, name)[row]
        return gathered
