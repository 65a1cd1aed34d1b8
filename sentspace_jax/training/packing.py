"""Packs the tokens of a padded batch into tiles, so that a loop can stop before the padding.

A batch has T positions and B sentences. Its sentences are shared among G devices, and each device's
share is packed by itself, so that no token has to move to another device. A *tile* is the part of
the packed batch that one turn of the loop reads: N positions from each device.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array


class Packing(NamedTuple):
    """An order of a batch's positions in which each device's tokens come before its padding.

    Attributes:
        order: [G, T * B / G], the positions of each device's sentences in their packed order.
        used_tiles: The number of leading tiles that hold a token. The others hold only padding.
        tile_size: N, the number of positions that each device has in a tile.
        positions: T, the padded length of the sentences.
    """

    order: Array
    used_tiles: Array
    tile_size: int
    positions: int

    @classmethod
    def of(cls, mask: Array, max_tile_size: int) -> "Packing":
        """Finds the packing of a batch whose tokens are marked in `mask` [T, B]."""
        positions, sentences = mask.shape
        is_token = _by_device(mask, math.gcd(sentences, jax.device_count()))
        tile_size = min(max_tile_size, is_token.shape[1])
        used_tiles = -(-is_token.sum(axis=1).max() // tile_size)
        return cls(jnp.argsort(~is_token, axis=1), used_tiles, tile_size, positions)

    def pack(self, array: Array) -> Array:
        """Rearranges an array [T, B, ...] into tiles [tiles, G, N, ...], padded with zeros."""
        devices, count = self.order.shape
        packed = _reorder(_by_device(array, devices), self.order)
        rest = array.shape[2:]
        packed = jnp.pad(packed, [(0, 0), (0, -count % self.tile_size), *[(0, 0) for _ in rest]])
        return packed.reshape(devices, -1, self.tile_size, *rest).swapaxes(0, 1)

    def unpack(self, tiles: Array) -> Array:
        """Puts tiles [tiles, G, N, ...] back into the batch's order [T, B, ...]."""
        rest = tiles.shape[3:]
        packed = tiles.swapaxes(0, 1).reshape(len(self.order), -1, *rest)
        unpacked = _reorder(packed, jnp.argsort(self.order, axis=1))
        return unpacked.reshape(-1, self.positions, *rest).swapaxes(0, 1)


def _by_device(array: Array, devices: int) -> Array:
    """Lays each device's sentences end to end, from [T, B, ...] to [G, T * B / G, ...]."""
    return array.swapaxes(0, 1).reshape(devices, -1, *array.shape[2:])


def _reorder(shares: Array, order: Array) -> Array:
    """Puts each device's share [G, positions, ...] in its own order."""
    return jax.vmap(lambda share, indices: share[indices])(shares, order)
