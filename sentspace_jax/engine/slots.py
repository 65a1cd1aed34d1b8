"""Continuous batching: a table of fits that stays on the device, and its three programs.

`admit` puts new sentences in free slots, `search` steps a batch of slots and refills it as they
stop, and `verify` decodes candidates and gives up those that are done. Each takes the table
donated, and sees one device's part of it. Shape letters: R slots, W positions.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array, PyTree, Tokens
from sentspace_jax.decoding.beam import Hypotheses
from sentspace_jax.engine.cache.programs import result_shapes
from sentspace_jax.engine.layout import Shape
from sentspace_jax.engine.scheduler import Occupancy, Visit
from sentspace_jax.fit import algorithm as parts
from sentspace_jax.fit.algorithm import CANDIDATE, DONE, SEARCHING, FitState
from sentspace_jax.fit.packing import Packing, first_fit
from sentspace_jax.fit.problem import Problem
from sentspace_jax.jax_utils.selection import ranked
from sentspace_jax.jax_utils.trees import take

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
    problem: Problem, table: Table, visit: Visit, *, shape: Shape
) -> tuple[Table, Occupancy]:
    """Evaluates a batch of the longest fits, for as long as the `visit` says.

    Long sentences take the most steps, so they go first and overlap with the rest.
    """
    steps, fewest_rows = take(visit, 0)
    idle_rows = 1 if shape.lanes else max(1, int(_IDLE_SHARE * shape.rows))

    def refill_and_step(carry: tuple[Table, Array]) -> tuple[Table, Array]:
        table, done = carry
        slots = _choose(table, shape, table.state.phase == SEARCHING)
        if table.precomputed is not None:
            table = _precompute_for(problem, table, slots, shape)
        state, step = take(table.state, slots), _step_of(problem, table, slots, shape)
        state = state._replace(phase=jnp.where(slots < len(table.row), state.phase, DONE))
        fewest = jnp.maximum((state.phase == SEARCHING).sum() - idle_rows, 0)
        state, done = jax.lax.while_loop(
            lambda carry: ((carry[0].phase == SEARCHING).sum() > fewest) & (carry[1] < steps),
            lambda carry: (step(carry[0]), carry[1] + 1),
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


def _choose(table: Table, shape: Shape, wanted: Array, urgent: Array | int = 0) -> Array:
    """A batch of the `wanted` slots, the urgent and then the longest first. Spare rows get R."""
    priority = jnp.where(wanted, table.tokens.length + shape.positions * urgent, 0)
    if shape.lanes:
        return first_fit(table.tokens.length, priority, shape.rows, shape.lanes, shape.positions)
    slots = ranked(priority, shape.rows)
    return jnp.where(wanted[slots], slots, len(wanted))


def _step_of(
    problem: Problem, table: Table, slots: Array, shape: Shape
) -> Callable[[FitState], FitState]:
    """One evaluation of the fits in `slots`."""
    tokens, packing = _lay_out(table, slots, shape)
    if table.precomputed is None:
        precomputed = _precompute(problem, tokens, packing, shape)
    else:
        # Padding repeats what is there, as zeros might give NaN.
        present = jnp.where(tokens.length > 0, slots, slots[0])
        precomputed = take(table.precomputed, (present[packing.row], packing.position))
    if shape.lanes:
        return functools.partial(parts.packed_step, problem, tokens, precomputed, packing=packing)
    return functools.partial(jax.vmap(parts.step, (None, 0, 0, 0)), problem, tokens, precomputed)


def _precompute_for(problem: Problem, table: Table, slots: Array, shape: Shape) -> Table:
    """If any of `slots` needs it, precomputes a whole batch: those, and the next in line."""
    urgent = _put(jnp.zeros_like(table.is_precomputed), slots, True)

    def lacking(table: Table) -> Array:
        return (table.state.phase == SEARCHING) & ~table.is_precomputed

    def fill(table: Table) -> Table:
        chosen = _choose(table, shape, lacking(table), urgent)
        tokens, packing = _lay_out(table, chosen, shape)
        found = _precompute(problem, tokens, packing, shape)
        places = jnp.where(packing.used, chosen[packing.row], len(urgent)), packing.position
        return table._replace(
            precomputed=_put(table.precomputed, places, found),
            is_precomputed=_put(table.is_precomputed, chosen, True),
        )

    # Unlike `cond`, a loop updates the table in place.
    return jax.lax.while_loop(lambda table: (lacking(table) & urgent).any(), fill, table)


def _precompute(problem: Problem, tokens: Tokens, packing: Packing, shape: Shape) -> PyTree:
    if shape.lanes:
        return parts.packed_precompute(problem, tokens, packing)
    return jax.vmap(parts.precompute, (None, 0))(problem, tokens)


def _lay_out(table: Table, slots: Array, shape: Shape) -> tuple[Tokens, Packing]:
    """A padded batch is one with a lane for each row."""
    tokens = _tokens(table, slots, shape.positions)
    return tokens, Packing.of(tokens.length, shape.lanes or shape.rows, shape.positions)


def _tokens(table: Table, slots: Array, positions: int) -> Tokens:
    inputs, targets = take((table.tokens.inputs, table.tokens.targets), (slots, slice(positions)))
    length, prompt_length = jax.tree.map(
        lambda leaf: leaf.at[slots].get(mode="fill", fill_value=0),
        (table.tokens.length, table.tokens.prompt_length),
    )
    return Tokens(inputs, targets, length, prompt_length, table.tokens.end)


def _put(tree: PyTree, slots: object, rows: PyTree) -> PyTree:
    return jax.tree.map(lambda old, new: old.at[slots].set(new, mode="drop"), tree, rows)


def _occupancy(problem: Problem, table: Table, steps: Array | int = 0) -> Occupancy:
    searching, length = table.state.phase == SEARCHING, table.tokens.length
    counts = (
        searching.sum(),
        jnp.where(searching, length, 0).max(),
        (table.state.phase == CANDIDATE).sum(),
        parts.decoding_limit(problem, table.tokens, table.state).max(),
        steps,
    )
    return Occupancy(*(jnp.asarray(count, jnp.int32)[None] for count in counts))


def slot_shapes(problem: Problem, tokens: Tokens, keep_precomputed: bool) -> Table:
    """One slot for sentences like `tokens` [W], as shapes."""
    return result_shapes(_empty_slot, problem, tokens, keep_precomputed=keep_precomputed)


def _empty_slot(problem: Problem, tokens: Tokens, keep_precomputed: bool) -> Table:
    z = jnp.zeros(problem.injection.dim, jnp.float32)
    kept = parts.precompute(problem, tokens) if keep_precomputed else None
    state = parts.init(problem, tokens, z, jnp.uint32(0))
    return Table(jnp.int32(0), tokens, state, kept, jnp.bool_(False))
