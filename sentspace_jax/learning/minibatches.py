"""Decides how many steps a run takes, and which items each of them reads.

A minibatch is measured in lanes and not in items, so that a step costs about the same for short
examples as for long ones. None of this depends on the devices.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sentspace_jax.learning.items import Item
from sentspace_jax.learning.lanes import add_to_lanes, pack

LANE_PLACES = 256
"""The length of a standard lane. Longer lanes spend more on attention, and shorter ones on reading
the weights."""

FEWEST_STEPS = 20
"""The steps of a run on a small data set."""

# A larger data set first gets more steps, up to about this many, and then larger minibatches.
_STEPS_BEFORE_WIDENING = 60
_MOST_EXAMPLE_LANES = 8
# A minibatch of long examples takes more lanes than planned, so that it has at least this many.
_FEWEST_ITEMS = 4


class Schedule(NamedTuple):
    """The amount of work in a run.

    Attributes:
        steps: The most steps.
        example_lanes: The lanes of examples in each minibatch.
        neutral_lanes: The lanes of neutral text in each minibatch, and of any text to keep.
    """

    steps: int
    example_lanes: int
    neutral_lanes: int


def make_schedule(train: Sequence[Item], steps: int | None, seed: int) -> Schedule:
    """Plans a run, of the caller's number of `steps` if that is given.

    Otherwise the run reads every example twice if that takes few steps, and at least once.
    """
    lanes = len(pack([item.passages for item in train], LANE_PLACES))
    example_lanes = min(-(-lanes // _STEPS_BEFORE_WIDENING), _MOST_EXAMPLE_LANES)
    if steps is None:
        # Minibatches are packed in another order than above, so the true ones are counted.
        read = itertools.accumulate(map(len, minibatches(train, example_lanes, seed)))
        one_pass = next(step for step, count in enumerate(read, 1) if count >= len(train))
        steps = max(FEWEST_STEPS, min(2 * one_pass, _STEPS_BEFORE_WIDENING), one_pass)
    return Schedule(steps, example_lanes, -(-example_lanes // 2))


def minibatches(items: Sequence[Item], lanes: int, seed: int) -> Iterator[list[Item]]:
    """Yields minibatches without end, each of which fills so many standard lanes.

    The items are shuffled anew for each pass over them. A minibatch is never larger than the whole
    of `items`, and is empty if they are.
    """
    if not items:
        yield from itertools.repeat([])
    generator = np.random.default_rng(seed)
    groups = [item.passages for item in items]
    passes = (generator.permutation(len(items)).tolist() for _ in itertools.count())
    chosen: list[int] = []
    filled: list[list[int]] = []
    for index in itertools.chain.from_iterable(passes):
        before = len(filled)
        add_to_lanes(filled, groups, index, LANE_PLACES)
        overflows = len(filled) > max(before, lanes) and len(chosen) >= _FEWEST_ITEMS
        if overflows or len(chosen) == len(items):
            yield [items[member] for member in chosen]
            chosen = []
            filled = [[index]]
        chosen.append(index)
