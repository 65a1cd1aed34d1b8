"""Running a function over many rows, padded to a few fixed shapes so that compilations are few."""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax.sharding import Mesh

from sentspace_jax.base import Array, Model, PyTree, Tokenizer, Tokens
from sentspace_jax.errors import InputError
from sentspace_jax.runtime import devices
from sentspace_jax.runtime.plan import Plan
from sentspace_jax.runtime.programs import FULL_EFFORT, Program, describe_call
from sentspace_jax.runtime.threads import ThreadPool, result_of
from sentspace_jax.runtime.trees import take

TokenIds = Sequence[int] | np.ndarray
_Item = TypeVar("_Item")


def check_ids(ids: np.ndarray, vocab_size: int) -> None:
    """Refuses an id outside the vocabulary, which a device would clamp silently."""
    if len(outside := ids[(ids < 0) | (ids >= vocab_size)]):
        raise InputError(f"token id {outside[0]} is outside the vocabulary of {vocab_size}")


def pad_tokens(
    sentences: Sequence[TokenIds],
    *,
    start_id: int,
    end_id: int,
    positions: int | None = None,
    rows: int | None = None,
    vocab_size: int | None = None,
    prompts: Sequence[TokenIds] | None = None,
    end: bool = True,
) -> Tokens:
    """Lays sentences out as [rows, positions] on the host. Spare rows have length 0.

    Give `vocab_size` to have ids checked: compiled code cannot refuse one that is too large.
    `prompts` has one for each sentence, which follows the start token and carries no loss.
    Unless `end`, no end token follows a sentence.
    """
    prompt_length = None
    if prompts is not None:
        if len(prompts) != len(sentences):
            raise InputError(f"{len(prompts)} prompts do not pair with {len(sentences)} sentences")
        prompt_length = np.zeros(len(prompts) if rows is None else rows, np.int32)
        prompt_length[: len(prompts)] = [*map(len, prompts)]
        sentences = [[*prompt, *ids] for prompt, ids in zip(prompts, sentences, strict=True)]
    if positions is None:
        positions = max(map(len, sentences)) + end
    targets = np.full((len(sentences) if rows is None else rows, positions), end_id, np.int32)
    length = np.zeros(len(targets), np.int32)
    for row, ids in enumerate(sentences):
        targets[row, : len(ids)] = ids
        length[row] = len(ids) + end
    inputs = np.roll(targets, 1, axis=1)
    inputs[:, 0] = start_id
    if vocab_size is not None:
        check_ids(np.append(targets, start_id), vocab_size)
    arrays = cast(tuple[Array, Array, Array, Array], (inputs, targets, length, prompt_length))
    return Tokens(*arrays, end=bool(end))


def pad_for(
    tokenizer: Tokenizer,
    sentences: Sequence[TokenIds],
    positions: int | None = None,
    rows: int | None = None,
) -> Tokens:
    """`pad_tokens`, with a tokenizer's start token and its first end token."""
    specials: dict[str, Any] = {"start_id": tokenizer.start_id, "end_id": tokenizer.end_ids[0]}
    return pad_tokens(sentences, positions=positions, rows=rows, **specials)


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
    brief: bool = False,
    **options: Any,
) -> Iterator[tuple[_Item, PyTree]]:
    """Yields each item, in order, with `function(*shared, *its_row, **options)` on the host.

    Args:
      function: pure, and for one row. It is compiled once for each shape and `options`.
      shared: what all rows read, such as weights.
      groups: items that may share a batch, and how many rows each device takes of them.
      lay_out: gives some items' arrays, with a row for each. Spare rows are zero.
      plan: whose devices and streams do the work.
      brief: whether the work is so little that compiling it quickly matters more.
      **options: static arguments.
    """
    program = _program(function, plan.mesh, plan.effort(brief) if brief else FULL_EFFORT, **options)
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
