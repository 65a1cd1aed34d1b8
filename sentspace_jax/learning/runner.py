"""Runs the network over items on all of a plan's devices, and remembers what the teacher said."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from sentspace_jax.base import PyTree
from sentspace_jax.engine.batching import Space, map_batches
from sentspace_jax.jax_utils.precision import supported_precision
from sentspace_jax.learning.items import Item
from sentspace_jax.learning.lanes import Passage, build_tree, pack, places_needed
from sentspace_jax.learning.minibatches import LANE_PLACES
from sentspace_jax.learning.passes import Measured, Weights, lane_gradient, measure_lane

# The references of a large data set are computed again once they take more bytes than this.
_MOST_REMEMBERED_BYTES = 1 << 30


class Reference(NamedTuple):
    """What the model does with an item without any vector, at the item's K scored tokens.

    Attributes:
        features: The teacher's features [K, F]. They give its whole distribution, and take a
            hundredth of the memory of that.
        teacher_surprisal: [K], the teacher's surprisal at each token.
        surprisal: [K], the plain model's surprisal.
        likeliest: [K], the id of the token that the plain model ranks first.
    """

    features: np.ndarray
    teacher_surprisal: np.ndarray
    surprisal: np.ndarray
    likeliest: np.ndarray


class ItemLoss(NamedTuple):
    """One item's part in a loss, with the meanings of `passes.Weights`. The arrays are [K]."""

    item: Item
    surprisal_weight: np.ndarray
    divergence_weight: np.ndarray
    hold_weight: np.ndarray
    avoidance_weight: np.ndarray
    pair_factor: np.ndarray
    pair_bias: float = 0.0
    pair_weight: float = 0.0

    @classmethod
    def of(cls, item: Item, **weights: Any) -> "ItemLoss":
        """Makes an item's loss from some of the fields, with zeros in the others."""
        zeros = np.zeros(item.scored, np.float32)
        return cls(item, zeros, zeros, zeros, zeros, zeros)._replace(**weights)


class Runner:
    """Computes measurements and gradients for items, in lanes that the devices share.

    Args:
        space: The transformer at its site, and the plan.
        lanes_per_step: The standard lanes that one minibatch fills. If there are more devices than
            that, the lanes are made shorter, so that each device still has work.

    Attributes:
        avoided: A mask [V] of the tokens that `avoidance.py` finds. At first it marks none.
    """

    def __init__(self, space: Space, lanes_per_step: int) -> None:
        self._space = space
        vocabulary, self._width = space.model.network.readout.weight.shape
        self.avoided = np.zeros(vocabulary, bool)
        self._references: dict[Item, Reference] = {}
        shards = space.plan.row_shards
        self._places = LANE_PLACES
        self._most_rows = -(-lanes_per_step // shards)
        if shards > lanes_per_step:
            self._places = space.plan.bucket(LANE_PLACES * lanes_per_step // shards + 1)

    def references(self, items: Sequence[Item]) -> list[Reference]:
        """Returns the reference of each item, and computes those that are not remembered."""
        known = self._references
        missing = [item for item in dict.fromkeys(items) if item not in known]
        if missing:
            if sum(found.features.nbytes for found in known.values()) > _MOST_REMEMBERED_BYTES:
                known = {item: known[item] for item in items if item in known}
            self._references = known | dict(zip(missing, self._compute(missing), strict=True))
        return [self._references[item] for item in items]

    def measure(self, z: np.ndarray, items: Sequence[Item]) -> list[Measured]:
        """Measures each item's scored tokens under the vector z [Z]."""
        teachers = [reference.features for reference in self.references(items)]
        return [measured for _, measured in self._forward(z, items, teachers)]

    def gradient(self, z: np.ndarray, losses: Sequence[ItemLoss]) -> tuple[float, np.ndarray]:
        """Returns the sum of the items' losses at z [Z], and its gradient [Z]."""
        items = [loss.item for loss in losses]
        references = self.references(items)

        def arrays(lane: Sequence[int], places: int) -> tuple[PyTree, ...]:
            teacher = _joined([references[index].features for index in lane], places)
            return teacher, _lane_weights([losses[index] for index in lane], places)

        plan = self._space.plan
        precision = supported_precision(plan.precision, plan.devices[0])
        results = [
            found for _, found in self._map(lane_gradient, z, items, arrays, precision=precision)
        ]
        values, gradients = zip(*results, strict=True)
        return float(np.sum(values)), np.sum(gradients, axis=0)

    def _compute(self, items: Sequence[Item]) -> list[Reference]:
        zero = np.zeros(self._space.injection.dim, np.float32)
        taught = [Item((item.teacher,)) if item.teacher else item for item in items]
        blanks = [np.zeros((item.scored, self._width), np.float32) for item in items]
        by_teacher = self._forward(zero, taught, blanks)
        # Unless a prompted model is imitated, the plain model is the teacher and has just run.
        students = [index for index, item in enumerate(items) if item.teacher]
        found = self._forward(zero, [items[at] for at in students], [blanks[at] for at in students])
        by_student = dict(zip(students, found, strict=True))
        references = []
        for index, (features, teacher) in enumerate(by_teacher):
            _, plain = by_student.get(index, by_teacher[index])
            references.append(
                Reference(features, teacher.surprisal, plain.surprisal, plain.likeliest)
            )
        return references

    def _forward(
        self, z: np.ndarray, items: Sequence[Item], teachers: Sequence[np.ndarray]
    ) -> list[tuple[np.ndarray, Measured]]:
        """Returns each item's features [K, F] and measurements, given its teacher's features."""

        def arrays(lane: Sequence[int], places: int) -> tuple[PyTree, ...]:
            return (_joined([teachers[index] for index in lane], places),)

        results = {}
        for lane, found in self._map(measure_lane, z, items, arrays):
            start = 0
            for index in lane:
                tokens = np.arange(start, start + items[index].scored)
                results[index] = jax.tree.map(lambda whole, rows=tokens: whole[rows], found)
                start += len(tokens)
        return [results[index] for index in range(len(items))]

    def _map(
        self,
        function: Callable[..., PyTree],
        z: np.ndarray,
        items: Sequence[Item],
        arrays: Callable[[Sequence[int], int], tuple[PyTree, ...]],
        **options: Any,
    ) -> Iterator[tuple[list[int], PyTree]]:
        """Packs items into lanes, and calls one of the functions of `passes.py` on each lane.

        Args:
            function: That function. It gets the network, `avoided`, z, the tree and the `arrays`.
            z: The vector [Z].
            items: The items.
            arrays: Makes a lane's further arguments, from its items' indices and its length.
            **options: Static arguments of the function.

        Yields:
            The indices of each lane's items, with the function's result.
        """
        plan = self._space.plan

        def passages(lane: Sequence[int]) -> list[Passage]:
            return [passage for index in lane for passage in items[index].passages]

        def length(lane: Sequence[int]) -> int:
            # A longer lane needs a program of its own, so there are only a few such lengths.
            needed = places_needed(passages(lane))
            return self._places if needed <= self._places else plan.bucket(needed)

        def lay_out(lanes: Sequence[list[int]]) -> tuple[PyTree, ...]:
            places = length(lanes[0])
            rows = [(build_tree(passages(lane), places), *arrays(lane, places)) for lane in lanes]
            return jax.tree.map(lambda *leaves: np.stack(leaves), *rows)

        by_length: dict[int, list[list[int]]] = {}
        for lane in pack([item.passages for item in items], self._places):
            by_length.setdefault(length(lane), []).append(lane)
        groups = [
            (lanes, min(self._most_rows, plan.fit_rows(places, np.inf)))
            for places, lanes in by_length.items()
        ]
        frozen = self._space.model.network, self.avoided, z
        return map_batches(function, frozen, groups, lay_out, plan, **options)


def _joined(parts: Sequence[Any], places: int, dtype: Any = np.float32) -> np.ndarray:
    """Joins arrays along their first axis, and pads that axis with zeros to `places`."""
    values = np.concatenate(parts)
    joined = np.zeros((places, *values.shape[1:]), dtype)
    joined[: len(values)] = values
    return joined


def _lane_weights(losses: Sequence[ItemLoss], places: int) -> Weights:
    owners = [np.full(loss.item.scored, index) for index, loss in enumerate(losses)]
    return Weights(
        surprisal_weight=_joined([loss.surprisal_weight for loss in losses], places),
        divergence_weight=_joined([loss.divergence_weight for loss in losses], places),
        hold_weight=_joined([loss.hold_weight for loss in losses], places),
        avoidance_weight=_joined([loss.avoidance_weight for loss in losses], places),
        pair=_joined(owners, places, np.int32),
        pair_factor=_joined([loss.pair_factor for loss in losses], places),
        pair_bias=_joined([[loss.pair_bias] for loss in losses], places),
        pair_weight=_joined([[loss.pair_weight] for loss in losses], places),
    )
