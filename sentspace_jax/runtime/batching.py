"""Padding sentences to a few fixed shapes, so that compilations are few."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import cast

import numpy as np

from sentspace_jax.base import Array, Tokens
from sentspace_jax.errors import InputError

TokenIds = Sequence[int] | np.ndarray


def bucket_length(positions: int) -> int:
    """Rounds up to 8, 16, 24, 32, 48, 64, 96, 128, 192, ..."""
    stride = max(8, 1 << max(0, (positions - 1).bit_length() - 2))
    return max(1, -(-positions // stride)) * stride


def group_by_bucket(
    positions: Iterable[int], bucket: Callable[[int], int] = bucket_length
) -> dict[int, list[int]]:
    """Maps each bucket length, shortest first, to the indices that fall in it."""
    groups = defaultdict(list)
    for index, count in enumerate(positions):
        groups[bucket(count)].append(index)
    return dict(sorted(groups.items()))


def pad_rows(array: np.ndarray, rows: int) -> np.ndarray:
    """Appends zero rows up to `rows`."""
    return np.pad(array, [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1))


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
) -> Tokens:
    """Lays sentences out as [rows, positions] on the host. Spare rows have length 0.

    Give `vocab_size` to have ids checked: compiled code cannot refuse one that is too large.
    """
    if positions is None:
        positions = max(map(len, sentences)) + 1
    targets = np.full((len(sentences) if rows is None else rows, positions), end_id, np.int32)
    length = np.zeros(len(targets), np.int32)
    for row, ids in enumerate(sentences):
        targets[row, : len(ids)] = ids
        length[row] = len(ids) + 1
    inputs = np.roll(targets, 1, axis=1)
    inputs[:, 0] = start_id
    if vocab_size is not None:
        check_ids(np.append(targets, start_id), vocab_size)
    return Tokens(cast(Array, inputs), cast(Array, targets), cast(Array, length))
