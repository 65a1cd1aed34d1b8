"""Running a function over many rows, padded to a few fixed shapes so that compilations are few."""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh

from sentspace_jax.base import Injection, LanguageModel, Model, PyTree
from sentspace_jax.engine.cache.programs import Program, describe_call
from sentspace_jax.engine.plan import Plan
from sentspace_jax.jax_utils import devices
from sentspace_jax.jax_utils.compiling import FULL_EFFORT
from sentspace_jax.jax_utils.trees import take
from sentspace_jax.process.threads import ThreadPool, result_of

_Item = TypeVar("_Item")


def pad_rows(array: np.ndarray, rows: int) -> np.ndarray:
    """Appends zero rows up to `rows`."""
    return np.concatenate([array, np.zeros((rows - len(array), *array.shape[1:]), array.dtype)])


def padded_length(positions: int, plan: Plan, network: Model) -> int:
    """The plan's bucket, as far as the network's positions allow."""
    bucket = plan.bucket(positions)
    return min(bucket, network.max_positions or bucket)


def by_length(lengths: Iterable[int], plan: Plan) -> list[tuple[list[int], int]]:
    """The `groups` of `map_batches` for teacher forcing: each bucket's indices, shortest first."""
    buckets = collections.defaultdict(list)
    for index, positions in enumerate(lengths):
        buckets[plan.bucket(positions)].append(index)
    return [(group, plan.fit_rows(size, len(group))) for size, group in sorted(buckets.items())]


def map_batches(
    function: Callable[..., PyTree],
    shared: tuple[PyTree, ...],
    groups: Iterable[tuple[Sequence[_Item], int]],
    lay_out: Callable[[Sequence[_Item]], tuple[PyTree, ...]],
    plan: Plan,
    /,
    small_job: bool = False,
    **options: Any,
) -> Iterator[tuple[_Item, PyTree]]:
    """Yields each item, in order, with `function(*shared, *its_row, **options)` on the host.

    Args:
      function: pure, and for one row. It is compiled once for each shape and `options`.
      shared: what all rows read, such as weights.
      groups: items that may share a batch, and how many rows each device takes of them.
      lay_out: gives some items' arrays, with a row for each. Spare rows are zero.
      plan: whose devices and streams do the work.
      small_job: whether the work is so little that compiling it quickly matters more.
      **options: static arguments.
    """
    program = _program(
        function, plan.mesh, plan.effort(small_job) if small_job else FULL_EFFORT, **options
    )
    shared = devices.resident(shared, plan.mesh)
    batches = [
        (items[start : start + rows * plan.row_shards], rows * plan.row_shards)
        for items, rows in groups
        for start in range(0, len(items), rows * plan.row_shards)
    ]

    def compute(items: Sequence[_Item], size: int) -> list[tuple[_Item, PyTree]]:
        rows = jax.tree.map(lambda leaf: pad_rows(leaf, size), lay_out(items))
        found = jax.device_get(program(shared, devices.split_rows(rows, plan.mesh)))
        return [(item, take(found, row)) for row, item in enumerate(items)]

    with ThreadPool(plan.streams) as pool:
        window = 4 * plan.streams  # a few at a time, to bound the memory
        for first in range(0, len(batches), window):
            calls = [pool.submit(compute, *batch) for batch in batches[first : first + window]]
            for call in calls:
                yield from result_of(call)


@functools.lru_cache(maxsize=256)
def _program(function: Callable[..., PyTree], mesh: Mesh, effort: int, **options: Any) -> Program:
    batched = jax.vmap(lambda shared, row: function(*shared, *row, **options), in_axes=(None, 0))
    return Program(
        devices.per_device(batched, mesh), describe_call(function, options), mesh, effort
    )


class Space(Protocol):
    """What the layers below the facade see of a `SentenceSpace`."""

    model: LanguageModel
    injection: Injection

    @property
    def plan(self) -> Plan: ...
