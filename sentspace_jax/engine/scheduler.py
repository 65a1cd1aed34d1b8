"""The host's loop of continuous batching, which decides what each table does next.

A table on the device has a *slot* for each fit under way. A *stream* is a table together with a
host thread that drives it. A *visit* is one turn of the host at a table, and is of two kinds:

- A search visit admits sentences from the queue into free slots, and then evaluates batches of
  fits. A fit that stops becomes a *candidate*.
- A decoding visit decodes a batch of candidates. Each is either finished or sent back to search.

Every choice follows from the counts that the tables report, and never from timing, so a job repeats
exactly. This module computes nothing on a device and does not import JAX.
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

# Sentences of similar length make batches with little padding, so the queue is sorted by length. It
# is sorted only within windows of this many batches, so that a long job advances at an even pace.
_SORTING_WINDOW = 64
# Decoding a full batch takes no longer than decoding one row, so candidates wait for others to join
# them. They wait for about this many evaluations at most.
_CANDIDATE_PATIENCE = 64
# While the queue has sentences, a search returns for them once less than this share of its batch
# can be filled.
_REFILL_BELOW = 3 / 4


class Occupancy(NamedTuple):
    """What a table reports to the host after each call. Each field has one entry for each device.

    Attributes:
        searching: The number of fits that are still searching.
        longest: The positions of the longest of those fits, or 0 if there is none.
        candidates: The number of fits that have stopped and wait to be decoded.
        final: The number of candidates whose solver can go no further, so that their decoding is
            reported even if it fails.
        limit: The most tokens for which any candidate must be decoded.
        steps: The number of times that the call evaluated its batch.
    """

    searching: Any
    longest: Any
    candidates: Any
    final: Any
    limit: Any
    steps: Any


class Visit(NamedTuple):
    """The limits at which a search returns to the host. Each field has one entry for each device.

    Attributes:
        steps: The most times that the batch is evaluated.
        fewest_rows: The search returns early once fewer fits than this are still searching.
    """

    steps: Any
    fewest_rows: Any


@dataclasses.dataclass
class _Stream:
    """What the scheduler knows of one stream.

    Attributes:
        table: The handle on the stream's table.
        occupancy: What the table reported at the end of its last visit.
        pending: The visit that is under way, or None if the stream is idle.
        search_shape: The shape of the batch if the latest visit is a search, and otherwise None.
        work_given: An estimate of all the stream's work so far, in positions times evaluations.
        candidates_waited: The evaluations for which candidates have waited since the last decoding.
        sparse_evaluations: The evaluations that a narrower batch could have made just as well.
        narrowing: How many times the stream's batch has been narrowed.
    """

    table: Any
    occupancy: Occupancy
    pending: Future[tuple[Occupancy, Any]] | None = None
    search_shape: Shape | None = None
    work_given: int = 0
    candidates_waited: int = 0
    sparse_evaluations: int = 0
    narrowing: int = 0


def schedule(lengths: Sequence[int], layout: Layout, tables: Sequence[Any]) -> Iterator[Any]:
    """Drives the tables until the fit of every sentence has finished.

    Args:
        lengths: The positions of each sentence. The tables know a sentence by its index here.
        layout: The sizes of the tables and of their batches.
        tables: An empty table for each stream, with the methods `admit`, `search` and `verify` of
            `handle.Slots`.

    Yields:
        One value after each visit: the finished fits that `verify` returned, or None after a
        search.
    """
    scheduler = _Scheduler(lengths, layout)
    empty = Occupancy(*np.zeros((len(Occupancy._fields), layout.plan.row_shards), int))
    streams = [_Stream(table, empty) for table in tables]
    with ThreadPool(len(streams)) as pool:
        for stream in streams:
            scheduler.start_visit(stream, pool)
        while busy := [stream for stream in streams if stream.pending]:
            # The stream that was given the least work is the likeliest to be done first. Waiting
            # for whichever really is first would make the schedule depend on timing.
            stream = min(busy, key=lambda stream: stream.work_given)
            finished = scheduler.finish_visit(stream)
            scheduler.start_visit(stream, pool)
            yield finished


def _order_of_admission(lengths: Sequence[int], layout: Layout) -> list[int]:
    """Orders the indices of the sentences: window by window, and longest first within each."""
    plan = layout.plan
    window = _SORTING_WINDOW * layout.arrivals * plan.row_shards
    order = np.lexsort((-np.asarray(lengths), np.arange(len(lengths)) // window))
    if layout.mixes_lengths:
        # The first visits would give all the longest sentences to the first stream. Dealing them
        # out like cards lets the streams end at about the same time.
        first_visit = plan.row_shards * math.ceil(layout.backlog * layout.shapes[-1].rows)
        head = order[: plan.streams * first_visit]
        hands = [head[stream :: plan.streams] for stream in range(plan.streams)]
        order[: len(head)] = np.concatenate(hands)
    return order.tolist()


class _Scheduler:
    """The queue of sentences that no table has yet, and the rules that choose each visit."""

    def __init__(self, lengths: Sequence[int], layout: Layout) -> None:
        self._lengths = lengths
        self._layout = layout
        self._evaluations_per_visit = layout.plan.evaluations_per_visit
        self._queue = collections.deque(_order_of_admission(lengths, layout))

    def start_visit(self, stream: _Stream, pool: ThreadPool) -> None:
        """Starts a stream's next visit on a thread of the pool, if any work is left for it."""
        if self._should_decode(stream):
            self._start_decoding(stream, pool)
        else:
            self._start_search(stream, pool)

    def finish_visit(self, stream: _Stream) -> Any:
        """Waits for a stream's visit, and returns the fits that it finished, or None."""
        assert stream.pending
        stream.occupancy, finished = result_of(stream.pending)
        stream.pending = None
        if stream.search_shape:
            evaluations = int(stream.occupancy.steps.max())
            # The stream was charged for a whole visit, but its search may have returned early.
            unused = self._evaluations_per_visit - evaluations
            stream.work_given -= stream.search_shape.size * unused
            if stream.occupancy.candidates.any():
                stream.candidates_waited += evaluations
            self._narrow_for_stragglers(stream, evaluations)
        return finished

    def _should_decode(self, stream: _Stream) -> bool:
        """Tells whether a stream's next visit should decode candidates rather than search.

        Candidates are decoded once they fill a batch, once they have waited long enough, or once
        the search has run out of other work.
        """
        occupancy = stream.occupancy
        layout = self._layout
        if not occupancy.candidates.any():
            return False
        if occupancy.candidates.max() >= layout.decoding(occupancy.limit.max()).rows:
            return True
        if stream.candidates_waited >= _CANDIDATE_PATIENCE:
            return True
        if self._queue:
            return False
        if layout.beam > 1:
            # A wide beam sends many candidates back to search, where they can use the idle rows.
            rows = layout.shape(occupancy.longest.max(), stream.narrowing).rows
            return occupancy.searching.max() < rows
        return not occupancy.searching.any()

    def _start_decoding(self, stream: _Stream, pool: ThreadPool) -> None:
        """Starts a visit that decodes one batch of candidates."""
        limit = int(stream.occupancy.limit.max())
        shape = self._layout.decoding(limit)
        stream.search_shape = None
        stream.candidates_waited = 0
        stream.work_given += shape.rows * self._layout.beam * limit
        reuses = self._layout.decoder_reuses and not stream.occupancy.final.any()
        stream.pending = pool.submit(stream.table.verify, shape, reuses)

    def _start_search(self, stream: _Stream, pool: ThreadPool) -> None:
        """Starts a visit that admits new sentences and searches, unless no fit is left."""
        shares = self._take_from_queue(stream)
        new_lengths = [self._lengths[index] for share in shares for index in share]
        longest = max([stream.occupancy.longest.max(), *new_lengths])
        if not longest:
            return
        shape = self._layout.shape(longest, stream.narrowing)
        fewest_rows = math.ceil(_REFILL_BELOW * shape.rows) if self._queue else 1
        visit = Visit(
            steps=np.full(len(shares), self._evaluations_per_visit, np.int32),
            fewest_rows=np.full(len(shares), fewest_rows, np.int32),
        )
        stream.search_shape = shape
        stream.work_given += shape.size * self._evaluations_per_visit
        stream.pending = pool.submit(self._admit_and_search, stream.table, shares, shape, visit)

    def _admit_and_search(
        self, table: Any, shares: list[list[int]], shape: Shape, visit: Visit
    ) -> tuple[Occupancy, None]:
        """Runs a search visit on a thread of the pool. Only decoding finishes fits, hence None."""
        size = self._layout.arrivals
        for first in range(0, max(map(len, shares)), size):
            table.admit([share[first : first + size] for share in shares])
        return table.search(shape, visit), None

    def _take_from_queue(self, stream: _Stream) -> list[list[int]]:
        """Removes the sentences to admit from the queue, and returns each device's indices."""
        if not self._queue:
            return [[] for _ in stream.occupancy.searching]
        counts = np.array(self._counts_to_admit(stream.occupancy))
        # The devices take turns, so that they get sentences of similar lengths.
        _, takers = np.nonzero(np.arange(max(0, counts.max()))[:, None] < counts)
        takers = takers[: len(self._queue)]
        taken = np.array([self._queue.popleft() for _ in takers], int)
        return [taken[takers == device].tolist() for device in range(len(counts))]

    def _counts_to_admit(self, occupancy: Occupancy) -> list[int]:
        """Returns how many new sentences each device needs to keep its batch full for a visit."""
        layout = self._layout
        longest = max(occupancy.longest.max(), self._lengths[self._queue[0]])
        shape = layout.shape(longest)
        rows = shape.rows
        shortfall = math.ceil(layout.backlog * rows) - occupancy.searching
        # A whole batch is cheaper to admit and to precompute than several parts of one. But near
        # the end of the queue, the other streams and devices must get their share.
        fair_share = math.ceil(len(self._queue) / (layout.plan.streams * layout.plan.row_shards))
        wanted = np.where(shortfall > 0, np.minimum(np.maximum(shortfall, rows), fair_share), 0)
        # Rows that would stand idle are filled in any case, as far as there are free slots.
        idle_rows = shape.holds(longest) - occupancy.searching
        free_slots = layout.slots - occupancy.searching - occupancy.candidates
        return np.minimum(np.maximum(wanted, idle_rows), free_slots).tolist()

    def _narrow_for_stragglers(self, stream: _Stream, evaluations: int) -> None:
        """Moves a stream to a smaller batch once its last few fits have run for long enough.

        At the end of a job, a few slow fits may be left in a batch of mostly idle rows. A smaller
        batch is faster but must be compiled, which is wasted if those fits are about to stop. So
        the stream first waits for `Layout.narrow_after` evaluations.

        Args:
            stream: A stream whose search visit has just ended.
            evaluations: The number of evaluations that the visit made.
        """
        if self._queue:
            return
        layout = self._layout
        longest = stream.occupancy.longest.max()
        current = layout.shape(longest, stream.narrowing)
        narrower = layout.shape(longest, stream.narrowing + 1)
        has_room = stream.occupancy.searching.max() <= narrower.holds(longest)
        if layout.plan.skip_padding:
            saves_work = narrower.rows < current.rows
        else:
            saves_work = narrower.size < current.size
        if has_room and saves_work:
            stream.sparse_evaluations += evaluations
            if stream.sparse_evaluations >= layout.narrow_after:
                stream.narrowing += 1
                stream.sparse_evaluations = 0
