"""Which batch shapes a job compiles, and which sentences share a batch."""

import collections
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sentspace_jax.batching import bucket_length, fit_rows

_NARROWING = 4


class Shape(NamedTuple):
    """The shape of a batch."""

    rows: int
    positions: int


class ShapePlan:
    """At most one shape for each length bucket, and a narrow form of it for stragglers."""

    def __init__(
        self,
        lengths: Sequence[int],
        *,
        positions: int,
        multiple: int,
        rows: int | None = None,
        longest: int | None = None,
        tight: bool = False,
    ) -> None:
        """Plans for sentences of these lengths (end token included).

        Args:
          lengths: of every sentence in the job.
          positions: rows x length to aim for in a batch.
          multiple: the number of rows must be a multiple of this.
          rows: replaces what `positions` implies.
          longest: the most positions that the model takes.
          tight: whether padding costs more than compiling, so that every bucket gets a shape.
        """
        self.shapes: list[Shape] = []
        self._multiple = multiple
        counts = collections.Counter(map(bucket_length, lengths))
        for bucket in sorted(counts, reverse=True):
            wanted = fit_rows(rows or positions // bucket, len(lengths))
            # A bucket that cannot fill one batch is not worth a compilation: it joins a longer one.
            if tight or not self.shapes or counts[bucket] >= wanted:
                self.shapes.insert(
                    0, Shape(-(-wanted // multiple) * multiple, min(bucket, longest or bucket))
                )

    def cut(self, lengths: Iterable[int], *, narrow: bool = False) -> list[Shape]:
        """Cuts sentences, longest first, into batches. Only the last may have spare rows."""
        ordered = sorted(lengths, reverse=True)
        shapes: list[Shape] = []
        start = 0
        while start < len(ordered):
            rows, positions = next(one for one in self.shapes if one.positions >= ordered[start])
            if narrow:
                rows = max(1, rows // _NARROWING // self._multiple) * self._multiple
            shapes.append(Shape(rows, positions))
            start += shapes[-1].rows
        return shapes
