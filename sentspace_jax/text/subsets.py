"""Uniform samples of streams too long to hold."""

import heapq
import itertools
import random
from collections.abc import Iterable, Iterator
from typing import TypeVar

_Item = TypeVar("_Item")


def reservoir_sample(items: Iterable[_Item], size: int, seed: int) -> tuple[list[_Item], int]:
    """The `size` items with the least random keys, in that order, and the number of items seen.

    So a larger size only adds to the sample's end.
    """
    chooser, seen = random.Random(seed), itertools.count()
    keyed = ((chooser.random(), next(seen), item) for item in items)
    sample = [item for *_, item in heapq.nsmallest(max(size, 1), keyed)]
    return sample[:size], next(seen)


def sample_mask(wanted: int, total: int, seed: int) -> Iterator[bool]:
    """Marks exactly `wanted` among `total` items, for `itertools.compress`.

    Each is taken with probability (still wanted) / (still left): Knuth's selection sampling.
    """
    chooser = random.Random(seed)
    for left in range(total, 0, -1):
        chosen = chooser.random() * left < wanted
        wanted -= chosen
        yield chosen
