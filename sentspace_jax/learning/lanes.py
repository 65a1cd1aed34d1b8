"""Lays out texts for the network as prefix trees, so that common beginnings are computed once.

A *passage* is a sequence of token ids, of which the last few are *scored*: a loss is taken on the
model's prediction of each. A *lane* is one row of the network's input, of a fixed number of
*places*. It holds several passages as a prefix tree, with one node at each place. Every prompt of a
chat begins with the same system message, and the two answers of a preference pair have one prompt,
so the tree often has half as many nodes as the passages have tokens.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sentspace_jax.text.display import shared_length

# Only this many lanes are tried for each group, so that packing takes linear time.
_OPEN_LANES = 4

HostOrDevice: TypeAlias = Any
"""An array of a record that is NumPy's on the host, and JAX's inside a compiled function."""


class Passage(NamedTuple):
    """Token ids, of which the model must predict the last `scored`. The first is never scored."""

    ids: tuple[int, ...]
    scored: int

    @property
    def inputs(self) -> tuple[int, ...]:
        """The tokens that the model reads."""
        return self.ids[:-1]

    @property
    def targets(self) -> tuple[int, ...]:
        """The tokens that are scored."""
        return self.ids[len(self.ids) - self.scored :]


Group = Sequence[Passage]
"""Passages that must share a lane, such as the two of a preference pair."""


class Tree(NamedTuple):
    """The layout of some passages in a lane of P places.

    Attributes:
        inputs: The token [P] at each place. The nodes are listed depth first.
        positions: The position [P] of each token in its passages.
        ends: For each place [P], the place after that of its last descendant.
        scored_places: The places [P] whose predictions are scored, passage after passage. Only the
            first `scored_count` entries are used.
        targets: The token [P] that each of those places must predict.
        scored_count: The number of scored tokens.
    """

    inputs: HostOrDevice
    positions: HostOrDevice
    ends: HostOrDevice
    scored_places: HostOrDevice
    targets: HostOrDevice
    scored_count: HostOrDevice


def places_needed(passages: Sequence[Passage]) -> int:
    """Returns the length of the shortest lane that holds both the nodes and the scored tokens."""
    inputs = sorted(passage.inputs for passage in passages)
    # In sorted order, a sequence shares the most with the one just before it.
    shared = sum(map(shared_length, inputs, inputs[1:]))
    return max(sum(map(len, inputs)) - shared, sum(passage.scored for passage in passages))


def build_tree(passages: Sequence[Passage], places: int) -> Tree:
    """Lays out passages in a lane of so many `places`, which must be enough for them."""
    inputs, positions, ends, scored_places, targets = np.zeros((5, places), np.int32)
    paths: dict[int, list[int]] = {}
    path: list[int] = []
    previous: tuple[int, ...] = ()
    used = 0
    for index in sorted(range(len(passages)), key=lambda index: passages[index].inputs):
        tokens = passages[index].inputs
        shared = shared_length(previous, tokens)
        new = range(used, used + len(tokens) - shared)
        inputs[new] = tokens[shared:]
        positions[new] = range(shared, len(tokens))
        used = new.stop
        path = [*path[:shared], *new]
        ends[path] = used
        paths[index] = path
        previous = tokens

    count = 0
    for index, passage in enumerate(passages):
        slots = slice(count, count + passage.scored)
        scored_places[slots] = paths[index][len(passage.inputs) - passage.scored :]
        targets[slots] = passage.targets
        count = slots.stop
    return Tree(inputs, positions, ends, scored_places, targets, np.array(count, np.int32))


def pack(groups: Sequence[Group], places: int) -> list[list[int]]:
    """Shares groups among lanes of so many `places`, and returns the indices in each lane.

    Each group goes to the first of the last few lanes that has room for it, or else to a new one. A
    group that needs more places than a lane has is left alone in its lane.
    """
    lanes: list[list[int]] = []
    for index in range(len(groups)):
        add_to_lanes(lanes, groups, index, places)
    return lanes


def add_to_lanes(lanes: list[list[int]], groups: Sequence[Group], index: int, places: int) -> None:
    """Adds the group at `index` to the `lanes`, as `pack` does."""
    for lane in lanes[-_OPEN_LANES:]:
        passages = [passage for member in (*lane, index) for passage in groups[member]]
        if places_needed(passages) <= places:
            lane.append(index)
            return
    lanes.append([index])
