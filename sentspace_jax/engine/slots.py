"""Continuous batching: a table of fits that stays on the device, and the three programs on it.

Fits take very different numbers of steps, so a fixed batch would mostly wait for its slowest
sentence. Instead, each unfinished fit has a *slot* in a table, and batches are drawn from the table
again and again:

    admit    starts new sentences in free slots.
    search   runs `algorithm.step` on a batch of slots, and refills the batch as its fits stop.
    verify   runs `algorithm.verify` on the candidates, and hands over the fits that are done.

Each program updates the table in place, and sees one device's part of it. In the shapes below, R is
the number of slots, W the positions in a slot, and B the sentences in a batch.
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
from sentspace_jax.engine.packing import (
    BATCH_AXIS,
    Packing,
    first_fit,
    packed_pass,
    packed_precompute,
)
from sentspace_jax.engine.scheduler import Occupancy, Visit
from sentspace_jax.fit import algorithm, regularizer
from sentspace_jax.fit.algorithm import CANDIDATE, DONE, SEARCHING, FitState
from sentspace_jax.fit.evaluation import evaluate_sentence
from sentspace_jax.fit.forward import ForwardPass, padded_pass, precompute
from sentspace_jax.fit.problem import Problem
from sentspace_jax.fit.regularizer import RegularizerState
from sentspace_jax.jax_utils.selection import ranked
from sentspace_jax.jax_utils.trees import take
from sentspace_jax.status import Status

# Refilling a padded batch copies all of its rows, so it waits until this share of them is idle.
_IDLE_SHARE = 1 / 8


class Table(NamedTuple):
    """The fits on one device. Every array has the leading axis R, and a slot that is DONE is free.

    Attributes:
        row: The index of each slot's sentence in its job.
        tokens: The sentences [R, W].
        state: The state of each fit.
        regularizer: The state of each fit's regularisation stage, or None if there is no stage.
        precomputed: The part of each forward pass that z cannot change [R, W, ...], or None if the
            plan computes it again for each batch.
        is_precomputed: Whether a slot's part of `precomputed` has been filled in.
    """

    row: Array
    tokens: Tokens
    state: FitState
    regularizer: RegularizerState | None
    precomputed: PyTree | None
    is_precomputed: Array


class Arrivals(NamedTuple):
    """A batch of new sentences for `admit`. Rows whose tokens have length 0 only fill it up.

    Attributes:
        row: The index [B] of each sentence in its job.
        tokens: The sentences [B, W].
        z: The vectors [B, Z] at which their fits start.
        seed: The seeds [B] of their regularisation stages.
    """

    row: Any
    tokens: Tokens
    z: Any
    seed: Any


class Departures(NamedTuple):
    """A batch that `verify` has decoded. Only the rows that are `done` hold a result.

    Attributes:
        done: Whether each fit has ended [B].
        row: The index [B] of each sentence in its job.
        fields: The arrays z, status, evaluations, loss and margin, named as in `Vectors`.
        found: The tokens that each z decodes to.
    """

    done: Any
    row: Any
    fields: dict[str, Any]
    found: Hypotheses


def admit(problem: Problem, table: Table, new: Arrivals) -> tuple[Table, Occupancy]:
    """Starts the fits of new sentences in free slots, of which there must be enough."""
    free_slots = ranked(table.state.phase == DONE, len(new.row))
    slots = jnp.where(new.tokens.length > 0, free_slots, len(table.row))
    new_slots = jax.vmap(functools.partial(_new_slot, problem))(new)
    # `search` fills in `precomputed` later, in a batch that is shorter than W positions.
    filled = _put(table._replace(precomputed=None), slots, new_slots)
    table = filled._replace(precomputed=table.precomputed)
    return table, _occupancy(problem, table)


def search(
    problem: Problem, table: Table, visit: Visit, *, shape: Shape
) -> tuple[Table, Occupancy]:
    """Steps batches of the fits that are SEARCHING, until the host is due to look at the table.

    Long sentences take the most steps, so they go first, and the others run beside them.

    Args:
        problem: The frozen model and the settings of the fits.
        table: The fits on this device.
        visit: After how many evaluations to return, or below how many searching fits.
        shape: The shape of a batch.

    Returns:
        The updated table, and the counts that tell the host what it holds.
    """
    max_steps, fewest_rows = take(visit, 0)

    def goes_on(carry: tuple[Table, Array]) -> Array:
        table, steps = carry
        rows_needed = jnp.where(steps == 0, 1, fewest_rows)
        return ((table.state.phase == SEARCHING).sum() >= rows_needed) & (steps < max_steps)

    def run_batch(carry: tuple[Table, Array]) -> tuple[Table, Array]:
        table, steps = carry
        table, steps_taken = _run_batch(problem, table, shape, max_steps - steps)
        return table, steps + steps_taken

    table, steps = jax.lax.while_loop(goes_on, run_batch, (table, jnp.int32(0)))
    return table, _occupancy(problem, table, steps)


def verify(
    problem: Problem, table: Table, *, rows: int, max_tokens: int, reuses: bool
) -> tuple[Table, tuple[Occupancy, Departures]]:
    """Decodes a batch of candidates, the longest first.

    Args:
        problem: The frozen model and the settings of the fits.
        table: The fits on this device.
        rows: The most candidates to decode.
        max_tokens: The size of the decoder's buffers.
        reuses: Whether the decoder reuses the table's `precomputed`, as `algorithm.verify` allows.

    Returns:
        The updated table, the counts that tell the host what it holds, and the decoded batch.
    """
    is_candidate = table.state.phase == CANDIDATE
    slots = ranked(jnp.where(is_candidate, table.tokens.length, 0), rows)
    tokens = _tokens(table, slots, max_tokens + 1)
    verify_one = functools.partial(algorithm.verify, problem, max_tokens=max_tokens)
    precomputed = take(table.precomputed, (slots, slice(max_tokens + 1))) if reuses else None
    state, decoded = jax.vmap(verify_one)(tokens, take(table.state, slots), precomputed)

    fields = {"z": state.z, "status": state.status, "evaluations": state.evaluations}
    departures = Departures(
        done=is_candidate[slots] & (state.phase == DONE),
        row=table.row[slots],
        fields=fields | state.measures._asdict(),
        found=decoded,
    )
    changes = {
        name: _put(getattr(table.state, name), slots, getattr(state, name))
        for name in algorithm.CHANGED_BY_VERIFY
    }
    table = table._replace(state=table.state._replace(**changes))
    return table, (_occupancy(problem, table), departures)


def slot_shapes(problem: Problem, tokens: Tokens, keep_precomputed: bool) -> Table:
    """Gives the shapes and dtypes of one slot, for sentences laid out like `tokens` [W]."""
    return result_shapes(_empty_slot, problem, tokens, keep_precomputed=keep_precomputed)


class _Batch(NamedTuple):
    """The sentences that are stepped together, as the network takes them."""

    tokens: Tokens  # [B, T]
    precomputed: PyTree  # in rows [B, T, ...], or in lanes [L, P, ...] if the batch is packed
    packing: Packing | None  # None in a padded batch

    def map(self, function: Callable[..., PyTree], problem: Problem, *states: PyTree) -> PyTree:
        """Calls `function(problem, *states, evaluate)` for each sentence, under `vmap`."""
        forward_pass: ForwardPass = padded_pass
        precomputed_axis: int | None = 0
        if self.packing is not None:
            forward_pass = functools.partial(packed_pass, self.packing)
            precomputed_axis = None

        def for_sentence(tokens: Tokens, precomputed: PyTree, states: PyTree) -> PyTree:
            evaluate = functools.partial(
                evaluate_sentence, problem, tokens, precomputed, forward_pass=forward_pass
            )
            return function(problem, *states, evaluate)

        mapped = jax.vmap(for_sentence, in_axes=(0, precomputed_axis, 0), axis_name=BATCH_AXIS)
        return mapped(self.tokens, self.precomputed, states)

    def remeasure(self, problem: Problem, state: FitState) -> FitState:
        """Applies `algorithm.remeasure` to each sentence."""
        precomputed = self.precomputed
        if self.packing is not None:
            rows, positions = self.tokens.targets.shape
            unpack = functools.partial(self.packing.unpack, precomputed, positions=positions)
            precomputed = jax.vmap(unpack)(jnp.arange(rows))
        remeasure_one = functools.partial(algorithm.remeasure, problem)
        return jax.vmap(remeasure_one)(self.tokens, precomputed, state)


def _run_batch(
    problem: Problem, table: Table, shape: Shape, max_steps: Array
) -> tuple[Table, Array]:
    """Draws one batch from the table, and steps it until it needs refilling.

    Returns:
        The updated table, and the number of steps that were taken.
    """
    is_wanted = table.state.phase == SEARCHING
    regularizes = jnp.bool_(False)
    if problem.regularization is not None:
        # All fits in a batch must be in the same stage, so it serves the stage that has more.
        is_pending = regularizer.is_pending(problem, table.state)
        regularizes = 2 * is_pending.sum() > is_wanted.sum()
        is_wanted &= is_pending == regularizes

    slots = _choose_slots(table, shape, is_wanted)
    if table.precomputed is not None:
        table = _fill_precomputed(problem, table, slots, shape)
    batch = _gather_batch(problem, table, slots, shape)
    state = take(table.state, slots)
    state = state._replace(phase=jnp.where(slots < len(table.row), state.phase, DONE))

    idle_rows = 1 if shape.lanes else max(1, int(_IDLE_SHARE * shape.rows))
    refill_at = jnp.maximum((state.phase == SEARCHING).sum() - idle_rows, 0)
    steps = jnp.int32(0)

    if problem.regularization is not None:

        def goes_on_regularizing(carry: PyTree) -> Array:
            (state, _), steps = carry
            busy_rows = regularizer.is_pending(problem, state).sum()
            return (busy_rows > refill_at) & (steps < max_steps)

        def regularize(carry: PyTree) -> PyTree:
            states, steps = carry
            return batch.map(regularizer.step, problem, *states), steps + 1

        first = (state, take(table.regularizer, slots)), steps
        (state, stage), steps = jax.lax.while_loop(goes_on_regularizing, regularize, first)
        table = table._replace(regularizer=_put(table.regularizer, slots, stage))

    def goes_on_searching(carry: tuple[FitState, Array]) -> Array:
        state, steps = carry
        busy_rows = (state.phase == SEARCHING).sum()
        return ~regularizes & (busy_rows > refill_at) & (steps < max_steps)

    def take_step(carry: tuple[FitState, Array]) -> tuple[FitState, Array]:
        state, steps = carry
        return batch.map(algorithm.step, problem, state), steps + 1

    state, steps = jax.lax.while_loop(goes_on_searching, take_step, (state, steps))
    state = batch.remeasure(problem, state)
    return table._replace(state=_put(table.state, slots, state)), steps


def _choose_slots(
    table: Table, shape: Shape, is_wanted: Array, is_urgent: Array | int = 0
) -> Array:
    """Chooses a batch [B] of the wanted slots: first the urgent ones, and then the longest.

    A row that stays empty gets the index R, which is past the table's end.
    """
    priority = jnp.where(is_wanted, table.tokens.length + shape.positions * is_urgent, 0)
    if shape.lanes:
        return first_fit(table.tokens.length, priority, shape.rows, shape.lanes, shape.positions)
    slots = ranked(priority, shape.rows)
    return jnp.where(is_wanted[slots], slots, len(is_wanted))


def _gather_batch(problem: Problem, table: Table, slots: Array, shape: Shape) -> _Batch:
    """Copies the tokens of `slots` [B] out of the table, with what is precomputed for them."""
    tokens, packing = _lay_out(table, slots, shape)
    if table.precomputed is None:
        precomputed = _precompute(problem, tokens, packing, shape)
    else:
        # Empty rows repeat the first one, since the network might turn zeros into NaN.
        sources = jnp.where(tokens.length > 0, slots, slots[0])
        precomputed = take(table.precomputed, (sources[packing.row], packing.position))
    return _Batch(tokens, precomputed, packing if shape.lanes else None)


def _fill_precomputed(problem: Problem, table: Table, slots: Array, shape: Shape) -> Table:
    """Fills in the table's `precomputed` for `slots` [B].

    A batch costs the same however few of its rows are used, so the slots that will be needed next
    are filled in too.
    """
    is_urgent = _put(jnp.zeros_like(table.is_precomputed), slots, True)

    def is_lacking(table: Table) -> Array:
        return (table.state.phase == SEARCHING) & ~table.is_precomputed

    def fill_batch(table: Table) -> Table:
        chosen = _choose_slots(table, shape, is_lacking(table), is_urgent)
        tokens, packing = _lay_out(table, chosen, shape)
        precomputed = _precompute(problem, tokens, packing, shape)
        slot_at_place = jnp.where(packing.used, chosen[packing.row], len(table.row))
        return table._replace(
            precomputed=_put(table.precomputed, (slot_at_place, packing.position), precomputed),
            is_precomputed=_put(table.is_precomputed, chosen, True),
        )

    # A loop updates the table in place, where `lax.cond` would copy it.
    return jax.lax.while_loop(
        lambda table: (is_lacking(table) & is_urgent).any(), fill_batch, table
    )


def _precompute(problem: Problem, tokens: Tokens, packing: Packing, shape: Shape) -> PyTree:
    if shape.lanes:
        return packed_precompute(problem, tokens.inputs, packing)
    return jax.vmap(functools.partial(precompute, problem))(tokens)


def _lay_out(table: Table, slots: Array, shape: Shape) -> tuple[Tokens, Packing]:
    """Gives the tokens of `slots` and their places. A padded batch has a lane for each row."""
    tokens = _tokens(table, slots, shape.positions)
    return tokens, Packing.of(tokens.length, shape.lanes or shape.rows, shape.positions)


def _tokens(table: Table, slots: Array, positions: int) -> Tokens:
    """Takes the tokens [B, positions] of `slots`. An index past the table's end gives length 0."""
    inputs, targets = take((table.tokens.inputs, table.tokens.targets), (slots, slice(positions)))
    length, prompt_length = jax.tree.map(
        lambda leaf: leaf.at[slots].get(mode="fill", fill_value=0),
        (table.tokens.length, table.tokens.prompt_length),
    )
    return Tokens(inputs, targets, length, prompt_length, table.tokens.end)


def _put(tree: PyTree, slots: object, rows: PyTree) -> PyTree:
    """Writes `rows` into every array of `tree` at `slots`. An index past the end writes nothing."""
    return jax.tree.map(lambda old, new: old.at[slots].set(new, mode="drop"), tree, rows)


def _occupancy(problem: Problem, table: Table, steps: Array | int = 0) -> Occupancy:
    """Counts the table's unfinished fits for the host. Each count has a leading axis of 1."""
    is_searching = table.state.phase == SEARCHING
    is_candidate = table.state.phase == CANDIDATE
    counts = Occupancy(
        is_searching.sum(),
        jnp.where(is_searching, table.tokens.length, 0).max(),
        is_candidate.sum(),
        (is_candidate & (table.state.status != Status.RUNNING.code)).sum(),
        algorithm.decoding_limit(problem, table.tokens, table.state).max(),
        steps,
    )
    return jax.tree.map(lambda count: jnp.asarray(count, jnp.int32)[None], counts)


def _new_slot(problem: Problem, new: Arrivals) -> Table:
    """Makes the slot of one new sentence, without its `precomputed`."""
    return Table(
        row=new.row,
        tokens=new.tokens,
        state=algorithm.init(problem, new.tokens, new.z),
        regularizer=regularizer.init(problem, new.tokens, new.seed),
        precomputed=None,
        is_precomputed=jnp.bool_(False),
    )


def _empty_slot(problem: Problem, tokens: Tokens, keep_precomputed: bool) -> Table:
    start = jnp.zeros(problem.injection.dim, jnp.float32)
    slot = _new_slot(problem, Arrivals(jnp.int32(0), tokens, start, jnp.uint32(0)))
    return slot._replace(precomputed=precompute(problem, tokens) if keep_precomputed else None)
