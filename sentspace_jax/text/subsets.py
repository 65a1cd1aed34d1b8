"""Draws uniform samples from streams that are too long to hold in memory."""

import heapq
import itertools
import random
from collections.abc import Iterable, Iterator
from typing import TypeVar

_Item = TypeVar("_Item")


def reservoir_sample(items: Iterable[_Item], size: int, seed: int) -> tuple[list[_Item], int]:
    """Draws `size` items from a stream of unknown length, in one pass.

    Each item gets a random key, and the items with the least keys are kept, in the order of their
    keys. With the same seed, a larger sample therefore begins with the smaller one.

    Returns:
        The sample, and the number of items in the stream.
    """
    chooser = random.Random(seed)
    seen = itertools.count()
    keyed = ((chooser.random(), next(seen), item) for item in items)
    # For a size of 0, `nsmallest` would not consume the stream, and so nothing would be counted.
    sample = [item for *_, item in heapq.nsmallest(max(size, 1), keyed)]
    return sample[:size], next(seen)


def sample_mask(wanted: int, total: int, seed: int) -> Iterator[bool]:
    """Yields `total` flags, of which exactly `wanted` are true, for `itertools.compress`.

    This is Knuth's selection sampling: each item is taken with the probability
    (items still wanted) / (items still left).
    """
    chooser = random.Random(seed)
    for left in range(total, 0, -1):
        chosen = chooser.random() * left < wanted
        wanted -= chosen
        yield chosen
