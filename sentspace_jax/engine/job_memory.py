"""Estimates the memory of one job's tables and programs, and finds a layout that fits.

Where XLA decides how many copies of an array exist at once, the factors here are upper bounds on
what its CUDA compiler reports. `make test-gpu-compile` checks them.
"""

import dataclasses
import math
from collections.abc import Callable

from sentspace_jax.engine.footprint import count_bytes
from sentspace_jax.engine.layout import Layout, Shape
from sentspace_jax.engine.plan import Plan
from sentspace_jax.engine.slots import Table
from sentspace_jax.fit.algorithm import DECODING_SLACK
from sentspace_jax.fit.problem import Problem, readout_shape
from sentspace_jax.fit.shortlist import ShortlistReadout
from sentspace_jax.jax_utils.trees import PARTS
from sentspace_jax.limits import MAX_TOKENS

# The copies of each fit's state, and of its features, that exist during a step.
_STATE_COPIES = 4
_FEATURE_COPIES = 2
_FLOAT32 = 4


def layout_within_memory(
    plan: Plan, lay_out: Callable[[Plan], Layout], problem: Problem, slot: Table
) -> Layout:
    """Lays a job out by the plan, with smaller batches or fewer streams if the memory needs that.

    Args:
        plan: The plan to follow.
        lay_out: A function from a plan to the job's layout.
        problem: The frozen model and the settings of the fits.
        slot: The shapes of one slot.

    Raises:
        InputError: If not even one stream with the smallest batches fits.
    """
    # A plan with no memory to spare gives the smallest layout.
    smallest = lay_out(dataclasses.replace(plan, memory=1))
    work = f"fitting a text of {smallest.longest:,} positions"
    plan = plan.with_room_for(stream_bytes(smallest, problem, slot), work)

    # The plan sizes batches without knowing the recipe, so they may still be too large.
    spare = plan.memory - plan.memory_needed(0)
    layout = lay_out(plan)
    while plan.memory_needed(stream_bytes(layout, problem, slot)) > plan.memory:
        spare //= 2
        layout = lay_out(dataclasses.replace(plan, memory=plan.memory_needed(0) + spare))
    return layout


def stream_bytes(layout: Layout, problem: Problem, slot: Table) -> int:
    """Estimates the bytes of one stream on each device: its table, and its largest program."""
    searching = [_search_bytes(layout.plan, shape, problem, slot) for shape in layout.shapes]
    # The last decoding in a wide beam may run to the cap, as `algorithm.decoding_limit` explains.
    decoding = layout.decoding(layout.longest + DECODING_SLACK if layout.beam == 1 else MAX_TOKENS)
    beam_search = layout.plan.footprint.search(layout.beam, decoding.positions)
    verifying = decoding.rows * (beam_search + count_bytes(slot))
    return layout.slots * count_bytes(slot) + max(verifying, *searching)


def _search_bytes(plan: Plan, shape: Shape, problem: Problem, slot: Table) -> int:
    """Estimates the temporary memory of the search in batches of one shape."""
    footprint = plan.footprint
    passes = (shape.lanes or shape.rows) * footprint.activations.of_text(shape.positions)
    vocab_size, width = readout_shape(problem.network)
    policy = problem.policy
    tile = min(shape.positions, policy.tile or shape.positions)
    row = _STATE_COPIES * count_bytes(slot.state)
    row += _FEATURE_COPIES * _FLOAT32 * shape.positions * width
    rows_with_all_logits = shape.rows
    if isinstance(policy, ShortlistReadout):
        row += policy.size * (_FLOAT32 * width + tile * footprint.logits // vocab_size)
        rows_with_all_logits = math.ceil(shape.rows / PARTS)
    return passes + shape.rows * row + rows_with_all_logits * tile * footprint.logits
