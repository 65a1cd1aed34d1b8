"""The sizes of a job's table and batches."""

import collections
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from sentspace_jax.runtime.plan import Plan

_NARROWING = 4
# A typical fit's evaluations, if it stops early.
TYPICAL_EVALUATIONS = 20
_MOST_BACKLOG = 3
_TABLE_WIDTHS = (257, 1025, 4097)


class Shape(NamedTuple):
    """One device's batch."""

    rows: int
    positions: int


def table_width(longest: int, max_tokens: int) -> int:
    """Positions in a slot. Few widths occur, since every program is compiled for one."""
    return min([max_tokens + 1, *(one for one in _TABLE_WIDTHS if one >= longest)])


class Layout:
    """A plan, applied to a job's lengths. Rows are counted for one device.

    Attributes:
      slots: in a table.
      arrivals: rows in a batch of new sentences, which is as many as in any other batch.
      backlog: the fits that a visit should begin with, for each row of its batch.
      shapes: those to compile, shortest first.
    """

    def __init__(
        self,
        plan: "Plan",
        lengths: Sequence[int],
        *,
        width: int,
        slot_bytes: int,
        beam: int,
        max_tokens: int,
        evaluations: int = TYPICAL_EVALUATIONS,
    ) -> None:
        """For sentences of these `lengths` (end token included), of about so many `evaluations`."""
        self.plan, self.beam, self._count = plan, beam, len(lengths)
        self._caps = plan.cache_lengths(max_tokens)
        self.backlog = 1 + min(_MOST_BACKLOG, plan.evaluations_per_visit / 16)
        # A CPU's table has one size for all jobs, which can then share their programs.
        count = self._count if plan.coarse_shapes or plan.batch_size else math.inf
        held = max(1, plan.table_rows(slot_bytes) // math.ceil(self.backlog + 2))
        self.arrivals = min(plan.fit_rows(plan.bucket(1), count), held)
        self._most_decoded = min(plan.decode_rows(beam, self._caps[0], count), held)
        self.slots = math.ceil((self.backlog + 1) * self.arrivals) + self._most_decoded
        self.shapes = self._choose_shapes(lengths, width, evaluations)

    def shape(self, longest: int, narrowing: int = 0) -> Shape:
        """The batch for fits of up to `longest` positions, narrowed so many times."""
        rows, positions = next(one for one in self.shapes if one.positions >= longest)
        return Shape(max(1, rows // _NARROWING**narrowing), positions)

    def decoding(self, limit: int) -> Shape:
        """The batch for searches of up to `limit` tokens, with its cap as the positions."""
        cap = next(one for one in self._caps if one >= limit)
        rows = self.plan.decode_rows(self.beam, cap, self._count)
        return Shape(min(rows, self._most_decoded), cap)

    def _choose_shapes(self, lengths: Sequence[int], width: int, evaluations: int) -> list[Shape]:
        """A bucket with too little work to repay a compilation joins the next longer one."""
        plan, counts = self.plan, collections.Counter[int]()
        for length, count in collections.Counter(lengths).items():
            counts[min(plan.bucket(length), width)] += count
        members: dict[int, int] = {}
        for bucket in sorted(counts, reverse=True):
            if not members or counts[bucket] * bucket * evaluations >= plan.compile_cost:
                members[bucket] = 0
            members[min(members)] += counts[bucket]
        shapes = []
        for bucket, count in sorted(members.items()):
            # A large batch for a few long sentences would fill with short ones, and their padding.
            rows = plan.fit_rows(bucket, count if plan.coarse_shapes else self._count)
            shapes.append(Shape(min(rows, self.arrivals), bucket))
        return shapes
