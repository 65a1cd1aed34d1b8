"""Continuous batching: a table of fits that stays on the device, and its three programs.

`admit` puts new sentences in free slots, `search` steps a batch of slots and refills it as they
stop, and `verify` decodes candidates and gives up those that are done. Each takes the table
donated, and sees one device's part of it. Shape letters: R slots, W positions.
"""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from sentspace_jax.base import Array, PyTree, Tokens
from sentspace_jax.decoding.beam import Hypotheses
from sentspace_jax.fitting import step as parts
from sentspace_jax.fitting.problem import Problem
from sentspace_jax.fitting.scheduler import Occupancy, Visit
from sentspace_jax.fitting.step import CANDIDATE, DONE, SEARCHING, FitState
from sentspace_jax.runtime import devices
from sentspace_jax.runtime.selection import ranked
from sentspace_jax.runtime.trees import take

# The `jax.monitoring` event of each call, from which the host's share of a job is measured.
DEVICE_CALL = "/sentspace/device_call"
# A batch is refilled once this share of its rows has stopped, since refilling copies all of them.
_IDLE_SHARE = 1 / 8


class Table(NamedTuple):
    """Every leaf has the leading axis R. A slot whose fit is DONE is free."""

    row: Array  # the sentence's place in its job
    tokens: Tokens  # [R, W]
    state: FitState
    precomputed: PyTree | None  # [R, W, ...], where the plan keeps it
    is_precomputed: Array


class Arrivals(NamedTuple):
    """New sentences, and then rows of length 0."""

    row: Any
    tokens: Tokens
    z: Any
    seed: Any


class Departures(NamedTuple):
    """A decoded batch. Only its rows that are `done` mean anything."""

    done: Any
    row: Any
    fields: dict[str, Any]  # z and its measures, named as in `Vectors`
    found: Hypotheses  # what z decodes to


def admit(problem: Problem, table: Table, new: Arrivals) -> tuple[Table, Occupancy]:
    """Starts the arrivals in free slots, of which there must be enough."""
    free = ranked(table.state.phase == DONE, len(new.row))
    slots = jnp.where(new.tokens.length > 0, free, len(table.row))
    state = jax.vmap(parts.init, (None, 0, 0, 0))(problem, new.tokens, new.z, new.seed)
    rows = Table(new.row, new.tokens, state, None, jnp.zeros(len(new.row), bool))
    table = _put(table._replace(precomputed=None), slots, rows)._replace(
        precomputed=table.precomputed
    )
    return table, _occupancy(problem, table)


def search(
    problem: Problem, table: Table, visit: Visit, *, rows: int, positions: int
) -> tuple[Table, Occupancy]:
    """Evaluates a batch [rows, positions] of the longest fits, for as long as the `visit` says.

    Long sentences take the most steps, so they go first and overlap with the rest.
    """
    steps, fewest_rows = take(visit, 0)
    step = jax.vmap(parts.step, (None, 0, 0, 0))

    def refill_and_step(carry: tuple[Table, Array]) -> tuple[Table, Array]:
        table, done = carry
        searching = table.state.phase == SEARCHING
        slots = ranked(jnp.where(searching, table.tokens.length, 0), rows)
        tokens, state = _tokens(table, slots, positions), take(table.state, slots)
        if table.precomputed is None:
            precomputed = jax.vmap(parts.precompute, (None, 0))(problem, tokens)
        else:
            table = _precompute_for(problem, table, slots, positions)
            # Padding repeats the last position, as zeros might give NaN.
            places = jnp.minimum(jnp.arange(positions), jnp.maximum(tokens.length - 1, 0)[:, None])
            precomputed = take(table.precomputed, (slots[:, None], places))
        fewest = jnp.maximum(searching[slots].sum() - max(1, int(_IDLE_SHARE * rows)), 0)
        state, done = jax.lax.while_loop(
            lambda carry: ((carry[0].phase == SEARCHING).sum() > fewest) & (carry[1] < steps),
            lambda carry: (step(problem, tokens, precomputed, carry[0]), carry[1] + 1),
            (state, done),
        )
        return table._replace(state=_put(table.state, slots, state)), done

    def goes_on(carry: tuple[Table, Array]) -> Array:
        table, done = carry
        enough = jnp.where(done == 0, 1, fewest_rows)
        return ((table.state.phase == SEARCHING).sum() >= enough) & (done < steps)

    table, done = jax.lax.while_loop(goes_on, refill_and_step, (table, jnp.int32(0)))
    return table, _occupancy(problem, table, done)


def verify(
    problem: Problem, table: Table, *, rows: int, max_tokens: int
) -> tuple[Table, tuple[Occupancy, Departures]]:
    """Decodes up to `rows` candidates, the longest first."""
    waiting = table.state.phase == CANDIDATE
    slots = ranked(jnp.where(waiting, table.tokens.length, 0), rows)
    tokens = _tokens(table, slots, max_tokens + 1)
    judge = functools.partial(parts.verify, max_tokens=max_tokens)
    state, found = jax.vmap(judge, (None, 0, 0))(problem, tokens, take(table.state, slots))
    fields = {name: getattr(state, name) for name in ("z", "status", "evaluations")}
    done = waiting[slots] & (state.phase == DONE)
    departures = Departures(done, table.row[slots], fields | state.evaluation._asdict(), found)
    judged = {
        name: _put(getattr(table.state, name), slots, getattr(state, name))
        for name in parts.CHANGED_BY_VERIFY
    }
    table = table._replace(state=table.state._replace(**judged))
    return table, (_occupancy(problem, table), departures)


def _precompute_for(problem: Problem, table: Table, slots: Array, positions: int) -> Table:
    """If any of `slots` needs it, precomputes a whole batch: those, and the next in line."""

    def fill(table: Table) -> Table:
        lacking = (table.state.phase == SEARCHING) & ~table.is_precomputed
        urgency = table.tokens.length + positions * jnp.zeros_like(lacking).at[slots].set(True)
        chosen = ranked(jnp.where(lacking, urgency, 0), len(slots))
        found = jax.vmap(parts.precompute, (None, 0))(problem, _tokens(table, chosen, positions))
        chosen = jnp.where(lacking[chosen], chosen, len(lacking))
        return table._replace(
            precomputed=_put(table.precomputed, (chosen, slice(positions)), found),
            is_precomputed=_put(table.is_precomputed, chosen, True),
        )

    def needed(table: Table) -> Array:
        return ((table.state.phase == SEARCHING) & ~table.is_precomputed)[slots].any()

    # It runs once at most. Unlike `cond`, a loop updates the table in place.
    return jax.lax.while_loop(needed, fill, table)


def _tokens(table: Table, slots: Array, positions: int) -> Tokens:
    inputs, targets = take((table.tokens.inputs, table.tokens.targets), (slots, slice(positions)))
    return Tokens(inputs, targets, table.tokens.length[slots])


def _put(tree: PyTree, slots: object, rows: PyTree) -> PyTree:
    return jax.tree.map(lambda old, new: old.at[slots].set(new, mode="drop"), tree, rows)


def _occupancy(problem: Problem, table: Table, steps: Array | int = 0) -> Occupancy:
    searching, length = table.state.phase == SEARCHING, table.tokens.length
    counts = (
        searching.sum(),
        jnp.where(searching, length, 0).max(),
        (table.state.phase == CANDIDATE).sum(),
        parts.decoding_limit(problem, length, table.state).max(),
        steps,
    )
    return Occupancy(*(jnp.asarray(count, jnp.int32)[None] for count in counts))


def slot_shapes(problem: Problem, width: int, keep_precomputed: bool) -> Table:
    """One slot, as shapes."""
    return _empty_slot.eval_shape(problem, width, keep_precomputed)


@functools.partial(jax.jit, static_argnums=(1, 2))  # so that later jobs do not trace it again
def _empty_slot(problem: Problem, width: int, keep_precomputed: bool) -> Table:
    ids = jnp.zeros(width, jnp.int32)
    tokens, z = Tokens(ids, ids, jnp.int32(0)), jnp.zeros(problem.injection.dim, jnp.float32)
    kept = parts.precompute(problem, tokens) if keep_precomputed else None
    state = parts.init(problem, tokens, z, jnp.uint32(0))
    return Table(jnp.int32(0), tokens, state, kept, jnp.bool_(False))


@functools.lru_cache(maxsize=256)
def program(function: Callable[..., PyTree], mesh: Mesh, **sizes: int) -> Any:
    """One of the three, compiled so that each device works through its own slots."""
    local = devices.per_device(functools.partial(function, **sizes), mesh)
    return jax.jit(local, donate_argnums=1, out_shardings=devices.row_sharding(mesh))


class Slots:
    """The host's handle on one table, which is allocated when it is first used.

    Its calls return once the device is done.
    """

    def __init__(
        self,
        problem: Problem,
        mesh: Mesh,
        slot: Table,
        count: int,
        prepare: Callable[[Sequence[int]], Arrivals],
    ) -> None:
        self._problem, self._mesh, self._prepare = problem, mesh, prepare
        self._table: Table | None = None
        self._shapes = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct((count, *leaf.shape), leaf.dtype), slot
        )

    def admit(self, shares: Sequence[Sequence[int]]) -> Occupancy:
        """Starts the job's sentences that have these indices, for each device."""
        arrivals = jax.tree.map(lambda *leaves: np.concatenate(leaves), *map(self._prepare, shares))
        return self._call(admit, devices.split_rows(arrivals, self._mesh))

    def search(self, rows: int, positions: int, visit: Visit) -> Occupancy:
        """See `search`."""
        visit = devices.split_rows(visit, self._mesh)
        return self._call(search, visit, rows=rows, positions=positions)

    def verify(self, rows: int, max_tokens: int) -> tuple[Occupancy, Departures]:
        """See `verify`. Only the rows that are done are returned."""
        occupancy, departures = self._call(verify, rows=rows, max_tokens=max_tokens)
        return occupancy, take(departures, departures.done)

    def _call(self, function: Callable[..., PyTree], *operands: PyTree, **sizes: int) -> Any:
        if self._table is None:
            self._table = devices.zeros(self._shapes, self._mesh)
        compiled = program(function, self._mesh, **sizes)
        start = time.perf_counter()
        self._table, report = compiled(self._problem, self._table, *operands)
        report = jax.device_get(report)
        jax.monitoring.record_event_duration_secs(DEVICE_CALL, time.perf_counter() - start)
        return report
