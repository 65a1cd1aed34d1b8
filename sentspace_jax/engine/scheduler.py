"""Which sentences go to which table, and what each table does next. It computes nothing.

A stream is a table with a thread of its own. While the host serves one, the others work. The
schedule follows from results and never from timing, so a job repeats exactly.
"""

import collections
import dataclasses
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from sentspace_jax.engine.layout import Layout, Shape
from sentspace_jax.process.threads import ThreadPool, result_of

# Sentences are sorted by length within windows of this many batches, so progress stays even.
_WINDOW_BATCHES = 64
# Candidates wait this many evaluations for a full batch, which decodes no slower.
_PATIENCE = 64
# While sentences wait on the host, a batch that is emptier than this returns for them.
_REFILL_BELOW = 3 / 4


class Occupancy(NamedTuple):
    """All that the host learns of a table's unfinished fits: one count for each device."""

    searching: Any
    longest: Any  # of those, in positions
    candidates: Any
    limit: Any  # the furthest that any of those must be decoded
    steps: Any  # the evaluations that the last call made of its batch


class Visit(NamedTuple):
    """When a search returns to the host: one count for each device."""

    steps: Any  # after this many evaluations
    fewest_rows: Any  # or once fewer fits than this are left searching


@dataclasses.dataclass
class _Stream:
    table: Any
    now: Occupancy
    call: Future[tuple[Occupancy, Any]] | None = None
    shape: Shape | None = None  # if that call is a search
    clock: int = 0  # the work that it has been given, in positions x evaluations
    waited: int = 0  # evaluations since its oldest candidate appeared
    sparse: int = 0  # evaluations that a narrower batch could have made
    narrowing: int = 0


def schedule(lengths: Sequence[int], layout: Layout, tables: Sequence[Any]) -> Iterator[Any]:
    """Fits sentences of these lengths in `Slots`. Yields what each visit finished, or None."""
    scheduler = _Scheduler(lengths, layout)
    empty = Occupancy(*np.zeros((len(Occupancy._fields), layout.plan.row_shards), int))
    streams = [_Stream(table, empty) for table in tables]
    with ThreadPool(len(streams)) as pool:
        for stream in streams:
            scheduler.launch(stream, pool)
        while busy := [stream for stream in streams if stream.call]:
            # The one that was given the least work is the likeliest to be done first.
            stream = min(busy, key=lambda one: one.clock)
            finished = scheduler.collect(stream)
            scheduler.launch(stream, pool)
            yield finished


class _Scheduler:
    def __init__(self, lengths: Sequence[int], layout: Layout) -> None:
        self._lengths, self._layout = lengths, layout
        self._steps = layout.plan.evaluations_per_visit
        window = _WINDOW_BATCHES * layout.arrivals * layout.plan.row_shards
        order = np.lexsort((-np.asarray(lengths), np.arange(len(lengths)) // window))
        if layout.mixes_lengths:  # so streams can share the longest, and end together
            streams, rows = layout.plan.streams, layout.shapes[-1].rows
            head = order[: streams * layout.plan.row_shards * math.ceil(layout.backlog * rows)]
            head[:] = np.concatenate([head[stream::streams] for stream in range(streams)])
        self._queue = collections.deque(order.tolist())

    def launch(self, stream: _Stream, pool: ThreadPool) -> None:
        """Starts a stream's next visit, if there is anything left for it."""
        if self._should_decode(stream):
            limit = int(stream.now.limit.max())
            batch = self._layout.decoding(limit)
            stream.shape, stream.waited = None, 0
            stream.clock += batch.rows * self._layout.beam * limit
            stream.call = pool.submit(stream.table.verify, batch.rows, batch.positions)
            return
        shares = self._deal(stream)
        longest = max(
            [stream.now.longest.max(), *(self._lengths[i] for one in shares for i in one)]
        )
        if longest:
            stream.shape = self._layout.shape(longest, stream.narrowing)
            stream.clock += stream.shape.size * self._steps
            fewest = math.ceil(_REFILL_BELOW * stream.shape.rows) if self._queue else 1
            visit = Visit(*np.array([[self._steps], [fewest]], np.int32).repeat(len(shares), 1))
            stream.call = pool.submit(self._search, stream.table, shares, stream.shape, visit)

    def collect(self, stream: _Stream) -> Any:
        """Waits for a stream's visit, and returns any rows that it finished."""
        assert stream.call
        (stream.now, finished), stream.call = result_of(stream.call), None
        if stream.shape:
            steps = int(stream.now.steps.max())
            stream.clock -= stream.shape.size * (self._steps - steps)
            stream.waited += steps * bool(stream.now.candidates.any())
            self._narrow_for_stragglers(stream, steps)
        return finished

    def _search(
        self, table: Any, shares: list[list[int]], shape: Shape, visit: Visit
    ) -> tuple[Occupancy, None]:
        size = self._layout.arrivals
        for first in range(0, max(map(len, shares)), size):
            table.admit([share[first : first + size] for share in shares])
        return table.search(shape, visit), None

    def _should_decode(self, stream: _Stream) -> bool:
        now, layout = stream.now, self._layout
        if not now.candidates.any():
            return False
        if now.candidates.max() >= layout.decoding(now.limit.max()).rows:
            return True
        # A wide beam sends many back, and they can then use the rows that stand idle.
        idle = layout.shape(now.longest.max(), stream.narrowing).rows if layout.beam > 1 else 1
        return stream.waited >= _PATIENCE or (not self._queue and now.searching.max() < idle)

    def _deal(self, stream: _Stream) -> list[list[int]]:
        """Takes from the queue, for each device, what keeps its batch full during a visit."""
        now, layout = stream.now, self._layout
        shares: list[list[int]] = [[] for _ in now.searching]
        if not self._queue:
            return shares
        rows = layout.shape(max(now.longest.max(), self._lengths[self._queue[0]])).rows
        short = math.ceil(layout.backlog * rows) - now.searching
        # Whole batches are cheaper to admit and to precompute, but other streams must get theirs.
        fair = math.ceil(len(self._queue) / (layout.plan.streams * len(shares)))
        wanted = np.where(short > 0, np.minimum(np.maximum(short, rows), fair), 0)
        free = layout.slots - now.searching - now.candidates
        counts = np.minimum(np.maximum(wanted, rows - now.searching), free).tolist()
        for turn in range(max(counts)):
            for share, count in zip(shares, counts, strict=True):
                if turn < count and self._queue:
                    share.append(self._queue.popleft())
        return shares

    def _narrow_for_stragglers(self, stream: _Stream, steps: int) -> None:
        now, layout = stream.now, self._layout
        wide, narrow = (layout.shape(now.longest.max(), stream.narrowing + by) for by in (0, 1))
        fits = now.searching.max() <= narrow.holds(now.longest.max())
        saves = narrow.rows < wide.rows if layout.plan.skip_padding else narrow.size < wide.size
        if not self._queue and fits and saves:
            stream.sparse += steps
            if stream.sparse >= layout.narrow_after:
                stream.narrowing, stream.sparse = stream.narrowing + 1, 0
