"""The sizes of a job's table and batches."""

import collections
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from sentspace_jax.engine.plan import Plan

_NARROWING = 4
# A narrow pooled batch saves little, and compiles slowly.
_POOLED_PATIENCE = 8
# A typical fit's evaluations, if it stops early.
TYPICAL_EVALUATIONS = 14
_MOST_BACKLOG = 3
_SMALL_JOB_HYPOTHESES = 8
_TABLE_WIDTHS = (257, 1025, 4097)
# Small jobs are padded this far, so that nearly all of them share one program.
_SHORTEST_ALONE = 64
# Attention is quadratic in a lane's length. It has room for sentences that are this short.
_LANE, _SHORT_SENTENCE = 128, 16


class Shape(NamedTuple):
    """One device's batch: `rows` sentences, each padded to `positions` or packed into `lanes`."""

    rows: int
    positions: int
    lanes: int = 0  # of that many positions each

    @property
    def size(self) -> int:
        """The positions that the network runs on."""
        return (self.lanes or self.rows) * self.positions

    def holds(self, length: int) -> int:
        """How many sentences of that length it takes at once."""
        return min(self.rows, (self.lanes or self.rows) * (self.positions // max(1, length)))


def table_width(longest: int, max_tokens: int) -> int:
    """Positions in a slot. Few widths occur, since every program is compiled for one."""
    return min([max_tokens + 1, *(one for one in _TABLE_WIDTHS if one >= longest)])


class Layout:
    """A plan, applied to a job's lengths. Rows are counted for one device.

    Attributes:
      slots: in a table.
      arrivals: rows in a batch of new sentences, which is as many as in any other batch.
      backlog: the fits that a visit should begin with, for each row of its batch.
      small_job: whether the job is likely to take less time than compiling it.
      slow: whether its fits take so long that its search repays the compiler's full effort.
      mixes_lengths: whether a long sentence costs the short ones of its batch little.
      narrow_after: the plan's, or more where idle rows cost little and compiling costs much.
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
        pooled: bool = False,
    ) -> None:
        """For sentences of these `lengths` (end token included), of about so many `evaluations`.

        If `pooled`, a batch's rows share the tiles of a full readout.
        """
        self.plan, self.beam, self._count, self._width = plan, beam, len(lengths), width
        self._max_tokens, shortest = max_tokens, plan.cache_lengths(max_tokens)[0]
        self.backlog = 1 + min(_MOST_BACKLOG, plan.evaluations_per_visit / 16)
        # A CPU's table has one size for all jobs, which can then share their programs.
        count = self._count if plan.coarse_shapes or plan.batch_size else math.inf
        held = max(1, plan.table_rows(slot_bytes) // math.ceil(self.backlog + 2))
        self.arrivals = min(plan.fit_rows(plan.bucket(1), count), held)
        self._most_decoded = min(plan.decode_rows(beam, shortest, count), held)
        self.slots = math.ceil((self.backlog + 1) * self.arrivals) + self._most_decoded
        self.small_job = (
            len(lengths) * beam * evaluations <= _SMALL_JOB_HYPOTHESES * TYPICAL_EVALUATIONS
        )
        self.slow = evaluations > 8 * TYPICAL_EVALUATIONS
        self.mixes_lengths = plan.packs or pooled
        patience = _POOLED_PATIENCE if pooled and not plan.packs else 1
        self.narrow_after = patience * plan.narrow_after
        if plan.packs:
            # Only the few sentences that need a longer lane get one.
            usual = max((length for length in lengths if length <= _LANE), default=max(lengths))
            work = -(-sum(lengths) // plan.row_shards)
            self.shapes = [self._packed(one, work) for one in sorted({usual, max(lengths)})]
        else:
            self.shapes = self._padded(lengths, evaluations)

    def shape(self, longest: int, narrowing: int = 0) -> Shape:
        """The batch for fits of up to `longest` positions, narrowed so many times."""
        shape = next(one for one in self.shapes if one.positions >= longest)
        if not narrowing:
            return shape
        if shape.lanes:
            return self._packed(int(longest), shape.size // _NARROWING**narrowing)
        positions = min(shape.positions, _round_up(int(longest)))
        return Shape(max(1, shape.rows // _NARROWING**narrowing), positions)

    def decoding(self, limit: int) -> Shape:
        """The batch for searches of up to `limit` tokens, with its cap as the positions."""
        cap = self.plan.cache_length(limit, self._max_tokens)
        rows = self.plan.decode_rows(self.beam, cap, self._count)
        return Shape(min(rows, self._most_decoded), cap)

    def _packed(self, longest: int, work: int) -> Shape:
        """Lanes for `work` positions, or for as many as a batch takes."""
        wanted = max(_SHORTEST_ALONE, longest, min(work, self.plan.batch_positions, _LANE))
        positions = min(self._width, max(min(_round_up(wanted), _LANE), self.plan.bucket(longest)))
        lanes = self.plan.fit_rows(positions, -(-work // positions) * self.plan.row_shards)
        lanes = min(lanes, self.arrivals)
        in_lane = max(1, min(positions // _SHORT_SENTENCE, self.arrivals // lanes))
        return Shape(lanes * in_lane, positions, lanes)

    def _padded(self, lengths: Sequence[int], evaluations: int) -> list[Shape]:
        """A bucket gets a program if the padding that this saves repays the compilation.

        Powers of two are served first, so that jobs have most of their programs in common.
        """
        plan, counts = self.plan, collections.Counter[int]()
        for length, count in collections.Counter(lengths).items():
            counts[min(plan.bucket(length), self._width)] += count
        coarse = {min(max(_SHORTEST_ALONE, _round_up(one)), self._width) for one in counts}
        # Where padding is skipped, lengths differ only in how many rows a batch has.
        chosen = coarse if plan.skip_padding else {max(coarse)}

        def members(bucket: int) -> int:
            below = max((one for one in chosen if one < bucket), default=0)
            return sum(count for one, count in counts.items() if below < one <= bucket)

        for bucket in sorted(counts, key=lambda one: (one != _round_up(one), -one)):
            saved = min(one for one in chosen if one >= bucket) - bucket
            repays = members(bucket) * saved * evaluations >= plan.compile_cost
            # The next job of one sentence would most likely find no program for its length.
            shares = self.small_job and self._count == 1 and bucket < _SHORTEST_ALONE
            if repays and not plan.skip_padding and not shares:
                chosen.add(bucket)
        shapes = []
        for bucket in filter(members, sorted(chosen)):
            # A large batch for a few long sentences would fill with short ones, and their padding.
            rows = plan.fit_rows(bucket, members(bucket) if plan.coarse_shapes else self._count)
            shapes.append(Shape(min(rows, self.arrivals), bucket))
        return shapes


def _round_up(positions: int) -> int:
    return 1 << max(0, positions - 1).bit_length()
