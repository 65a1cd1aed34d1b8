"""Fits many sentences: finished ones leave their batch, and new ones take their rows."""

import dataclasses
import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

from sentspace_jax.base import Tokenizer, Tokens, is_costly
from sentspace_jax.batching import pad_tokens
from sentspace_jax.decoding.decoder import Decoded, Decoder
from sentspace_jax.fitting.handicaps import first_handicaps, raised_handicaps
from sentspace_jax.fitting.precomputing import Precomputed
from sentspace_jax.fitting.rounds import Fit, Problem, new_fit, run_round
from sentspace_jax.fitting.shapes import Shape, ShapePlan
from sentspace_jax.runtime import devices
from sentspace_jax.status import Status
from sentspace_jax.text.sentences import Sentence
from sentspace_jax.trees import take

# Sentences are sorted by length within windows of this many batches, so progress stays even.
_WINDOW_BATCHES = 64
# About what compiling one more shape costs, so most jobs end without it.
_SPARSE_ROUNDS = 24
# A costly model's candidates wait this many rounds for a full batch, which decodes no slower.
_PATIENCE = 32
# Without early stopping, this many steps make padding dearer than compiling.
_LONG_RUN = 100
# A candidate's search may run this far past the sentence's end before it counts as failed.
SEARCH_SLACK = 8
# After a failed search, the loss must fall to this share before the next.
RECHECK_SHARE = 0.9


class Outcome(NamedTuple):
    """What became of a sentence."""

    row: int
    z: np.ndarray
    status: Status
    loss: float
    margin: float
    evaluations: int


@dataclasses.dataclass(frozen=True)
class Job:
    """The sentences to fit, and all that fitting them takes."""

    problem: Problem
    tokenizer: Tokenizer
    decoder: Decoder
    sentences: Sequence[Sentence]
    start: Callable[[Sentence], np.ndarray]
    batch_size: int | None = None


def fit_sentences(job: Job) -> Iterator[list[Outcome]]:
    """Yields the sentences that finished, often none, after each round.

    The schedule depends on results and never on timing, so a job repeats exactly.
    """
    if not job.sentences:
        return
    driver = _Driver(job)
    with ThreadPoolExecutor(driver.threads) as pool:
        while driver.unfinished:
            yield driver.advance(pool)


class _Driver:
    """Keeps each live sentence's `Fit` in a slot of host arrays, and rebatches them each round."""

    def __init__(self, job: Job) -> None:
        self._job = job
        mesh = devices.row_mesh(jax.local_devices())
        self.threads = devices.parallel_batches(mesh)
        problem = job.problem
        costly = is_costly(problem.network)
        self._plan = ShapePlan(
            [len(sentence.ids) + 1 for sentence in job.sentences],
            positions=devices.batch_positions(mesh, problem.network, problem.injection.dim),
            multiple=mesh.size,
            rows=job.batch_size,
            longest=problem.network.max_positions,
            tight=costly or (problem.safe_margin == np.inf and problem.steps >= _LONG_RUN),
        )
        self._precomputed = Precomputed(problem.network, mesh) if costly else None
        self._run_round = functools.partial(
            devices.map_rows(run_round, mesh), devices.replicate(problem, mesh)
        )
        most_rows = max(shape.rows for shape in self._plan.shapes)
        self._queue = _longest_first(job.sentences, window=_WINDOW_BATCHES * most_rows)
        slots = min(len(job.sentences), self.threads * most_rows + job.decoder.rows)
        self._blank = jax.device_get(
            jax.jit(new_fit)(problem, np.zeros(problem.injection.dim, np.float32))
        )
        self._fits = jax.tree.map(lambda leaf: np.repeat(leaf[None], slots, 0), self._blank)
        self._free = list(range(slots))
        self._live: dict[int, Sentence] = {}
        self._fitting: list[int] = []
        self._to_decode: list[int] = []
        self._sparse_rounds = 0
        self._rounds_waited = 0

    @property
    def unfinished(self) -> bool:
        return bool(self._queue or self._live)

    def advance(self, pool: ThreadPoolExecutor) -> list[Outcome]:
        """Runs one round on every live sentence, and the decoder on those that are due."""
        self._admit()
        rounds = [(slots, pool.submit(self._fit, slots, shape)) for slots, shape in self._batches()]
        due = self._due(self._is_busy(len(rounds)))
        searches = [(slots, pool.submit(self._decode, slots)) for slots in due]
        for slots, future in rounds:
            self._store(slots, take(future.result(), slice(len(slots))))
            for slot in slots:
                paused = self._fits.candidate[slot] or not self._is_running(slot)
                (self._to_decode if paused else self._fitting).append(slot)
        outcomes = [
            self._judge(slot, decoded)
            for slots, search in searches
            for slot, decoded in zip(slots, search.result(), strict=True)
        ]
        return [outcome for outcome in outcomes if outcome]

    def _length(self, slot: int) -> int:
        return len(self._live[slot].ids) + 1

    def _is_running(self, slot: int) -> bool:
        return bool(self._fits.status[slot] == Status.RUNNING.code)

    def _store(self, slots: int | list[int], fits: Fit) -> None:
        for stored, leaf in zip(jax.tree.leaves(self._fits), jax.tree.leaves(fits), strict=True):
            stored[slots] = leaf

    def _admit(self) -> None:
        """Takes in new sentences until every thread has a full batch."""
        while self._queue and self._free:
            shapes = self._plan.cut(map(self._length, self._fitting))
            spare = sum(shape.rows for shape in shapes) - len(self._fitting)
            if len(shapes) > self.threads or (len(shapes) == self.threads and not spare):
                return
            count = min(max(spare, 1), len(self._queue), len(self._free))
            for _ in range(count):
                self._precompute_ahead()
                slot = self._free.pop()
                self._live[slot] = self._queue.popleft()
                self._store(slot, self._first_fit(self._live[slot]))
                self._fitting.append(slot)

    def _precompute_ahead(self) -> None:
        """For the head of the queue, and for as many after it as fill its batch."""
        if self._precomputed is None or self._queue[0] in self._precomputed:
            return
        [shape] = self._plan.cut([len(self._queue[0].ids) + 1])
        ahead = itertools.islice(self._queue, shape.rows)
        sentences = [one for one in ahead if len(one.ids) < shape.positions]
        self._precomputed.add(sentences, self._tokens(sentences, shape))

    def _first_fit(self, sentence: Sentence) -> Fit:
        start, step = self._job.start(sentence), self._job.problem.handicap
        fit = self._blank._replace(start=start, z=start)
        if step:
            end_ids, vocab_size = self._job.tokenizer.end_ids, len(fit.handicaps)
            fit = fit._replace(handicaps=first_handicaps(sentence.ids, end_ids, vocab_size, step))
        return fit

    def _send_back(self, slot: int, found: Decoded) -> None:
        """Asks more of a candidate that failed, before it is put to the decoder again."""
        fits, step = self._fits, self._job.problem.handicap
        fits.candidate[slot] = False
        if step:
            ids, end_ids = self._live[slot].ids, self._job.tokenizer.end_ids
            fits.handicaps[slot] = raised_handicaps(fits.handicaps[slot], ids, found, end_ids, step)
        else:
            fits.check_below[slot] = RECHECK_SHARE * fits.evaluation.loss[slot]
        self._fitting.append(slot)

    def _batches(self) -> list[tuple[list[int], Shape]]:
        """Takes one batch for each thread, longest sentences first."""
        self._fitting.sort(key=self._length, reverse=True)
        batches = []
        for shape in self._shapes()[: self.threads]:
            batches.append((self._fitting[: shape.rows], shape))
            del self._fitting[: shape.rows]
        return batches

    def _shapes(self) -> list[Shape]:
        """Narrow ones, once the last few sentences have long kept nearly empty batches going."""
        lengths = [self._length(slot) for slot in self._fitting]
        if lengths and not self._queue:
            narrow = self._plan.cut(lengths, narrow=True)
            if len(narrow) <= self.threads:
                self._sparse_rounds += 1
                if self._sparse_rounds > _SPARSE_ROUNDS:
                    return narrow
        return self._plan.cut(lengths)

    def _is_busy(self, batches: int) -> bool:
        if is_costly(self._job.problem.network):
            return batches > 0 and self._rounds_waited < _PATIENCE
        return batches == self.threads and self._sparse_rounds <= _SPARSE_ROUNDS

    def _due(self, busy: bool) -> list[list[int]]:
        """Takes batches to decode: only full ones, while the threads are busy fitting."""
        rows = self._job.decoder.rows
        self._to_decode.sort(key=self._length, reverse=True)
        count = len(self._to_decode) // rows * rows if busy else len(self._to_decode)
        due, self._to_decode = self._to_decode[:count], self._to_decode[count:]
        self._rounds_waited = self._rounds_waited + 1 if self._to_decode and not due else 0
        return [due[start : start + rows] for start in range(0, count, rows)]

    def _tokens(self, sentences: Sequence[Sentence], shape: Shape) -> Tokens:
        return pad_tokens(
            [sentence.ids for sentence in sentences],
            start_id=self._job.tokenizer.start_id,
            end_id=self._job.tokenizer.end_ids[0],
            positions=shape.positions,
            rows=shape.rows,
        )

    def _fit(self, slots: list[int], shape: Shape) -> Fit:
        tokens = self._tokens([self._live[slot] for slot in slots], shape)
        filled = np.resize(slots, shape.rows)
        kept = self._precomputed and self._precomputed.batch(
            (self._live[slot] for slot in filled), shape.positions
        )
        return self._run_round((take(self._fits, filled), tokens, kept))

    def _decode(self, slots: list[int]) -> list[Decoded]:
        decoder = self._job.decoder
        # The last word on a wide beam needs the whole cap, as a longer hypothesis may still win.
        limits = [
            self._length(slot) + SEARCH_SLACK
            if self._is_running(slot) or decoder.beam == 1
            else decoder.max_tokens
            for slot in slots
        ]
        return decoder.decode_batch(self._fits.z[slots], np.array(limits))

    def _judge(self, slot: int, decoded: Decoded) -> Outcome | None:
        """Releases a sentence that is recovered or can go no further; sends any other back."""
        fit = take(self._fits, slot)
        sentence, running = self._live[slot], self._is_running(slot)
        recovered = decoded.finished and decoded.text == sentence.text
        if running and not (recovered and decoded.settled):
            self._send_back(slot, decoded)
            return None
        if self._precomputed:
            self._precomputed.remove(sentence)
        del self._live[slot]
        self._free.append(slot)
        return Outcome(
            row=sentence.row,
            z=np.array(fit.z),
            status=Status.RECOVERED if recovered else Status.from_code(int(fit.status)),
            loss=float(fit.evaluation.loss),
            margin=float(fit.evaluation.margin),
            evaluations=int(fit.evaluations),
        )


def _longest_first(sentences: Sequence[Sentence], *, window: int) -> deque[Sentence]:
    """Long sentences take the most steps, so they start first and overlap with the rest."""
    queue: deque[Sentence] = deque()
    for start in range(0, len(sentences), window):
        queue.extend(sorted(sentences[start : start + window], key=lambda s: -len(s.ids)))
    return queue
