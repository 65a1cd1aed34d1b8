"""Sequence packing: a batch's sentences lie end to end in lanes, so the network sees no padding.

Shape letters: L lanes of P positions, which hold B sentences of up to T positions.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array, PyTree
from sentspace_jax.jax_utils.selection import ranked


class Packing(NamedTuple):
    """Where each sentence lies. A lane's padding repeats its last sentence's last position."""

    row: Array  # [L, P]: the sentence at each place
    position: Array  # [L, P]: and the position in it
    used: Array  # [L, P]: false in the padding
    first: Array  # [B]: each sentence's first place, counting through all lanes

    @classmethod
    def of(cls, lengths: Array, lanes: int, places: int) -> "Packing":
        """For sentences of `lengths` [B], B / L to a lane, as `first_fit` orders them."""
        by_lane, place = lengths.reshape(lanes, -1), jnp.arange(places)
        starts = jnp.cumsum(by_lane, axis=1) - by_lane
        begun = (starts[:, None] <= place[:, None]) & (by_lane[:, None] > 0)
        lane = jnp.arange(lanes)[:, None]
        row = jnp.maximum(begun.sum(axis=2) - 1, 0) + lane * by_lane.shape[1]
        position = place - starts.ravel()[row]
        used = position < lengths[row]
        last = jnp.maximum(lengths[row] - 1, 0)
        return cls(row, jnp.minimum(position, last), used, (starts + lane * places).ravel())

    def pack(self, padded: Array) -> Array:
        """[B, T, ...] -> [L, P, ...], with zeros in the padding."""
        used = jnp.expand_dims(self.used, range(2, padded.ndim))
        return jnp.where(used, padded[self.row, self.position], 0)

    def unpack(self, packed: PyTree, positions: int) -> PyTree:
        """[L, P, ...] -> [B, T, ...]. What follows a sentence's end is another's."""
        places = self.first[:, None] + jnp.arange(positions)
        return jax.tree.map(
            lambda leaf: jnp.take(jax.lax.collapse(leaf, 0, 2), places, axis=0, mode="clip"), packed
        )


def first_fit(lengths: Array, priority: Array, rows: int, lanes: int, places: int) -> Array:
    """Chooses [rows] of N sentences, and gives the index N to each row that stays empty.

    Those of positive `priority` [N] are dealt to the lanes in turn, the highest first. A lane takes
    each one that still fits: by length, that is first-fit decreasing (Johnson 1973).
    """
    count, most = len(lengths), rows // lanes
    priority = jnp.pad(priority, (0, -count % lanes))
    dealt = ranked(priority, len(priority)).reshape(-1, lanes)

    def offer(held: PyTree, index: Array) -> tuple[PyTree, Array]:
        filled, taken = held
        after = filled + jnp.take(lengths, index, mode="clip")
        fits = (priority[index] > 0) & (after <= places) & (taken < most)
        row = jnp.where(fits, jnp.arange(lanes) * most + taken, rows)
        return (jnp.where(fits, after, filled), taken + fits), row

    nothing = jnp.zeros(lanes, jnp.int32)
    row = jax.lax.scan(offer, (nothing, nothing), dealt)[1]
    return jnp.full(rows, count).at[row].set(dealt, mode="drop")
