"""Sequence packing: a batch's sentences lie end to end, so that the network sees little padding.

A *lane* is one row of the network's input, which holds several whole sentences. A *place* is one
position in a lane. In the shapes below, L lanes of P places hold B sentences of up to T positions.

Only the network's forward and backward pass run on lanes. Each sentence's fit is otherwise the same
`algorithm.step` under `vmap` as in a padded batch.
"""

import functools
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array, Packable, PyTree, Tokens
from sentspace_jax.fit.forward import Pullback, constant_offset
from sentspace_jax.fit.problem import Problem
from sentspace_jax.jax_utils.precision import full_precision
from sentspace_jax.jax_utils.selection import ranked

BATCH_AXIS = "sentences"
"""The `axis_name` of the `vmap` under which `packed_pass` must run."""

# The squares of numbers from this size on may add up to infinity in float32.
_OVERFLOWING = 1e15


class Packing(NamedTuple):
    """The places at which the sentences of a batch lie in their lanes.

    The padding at the end of a lane repeats the last position of the lane's last sentence.

    Attributes:
        row: The index in the batch of the sentence at each place [L, P].
        position: The position within that sentence [L, P].
        used: Whether a place holds a sentence and not padding [L, P].
        first: The first place of each sentence [B], counted through all lanes.
    """

    row: Array
    position: Array
    used: Array
    first: Array

    @classmethod
    def of(cls, lengths: Array, lanes: int, places: int) -> "Packing":
        """Lays out sentences of `lengths` [B], with B / L to a lane, as `first_fit` orders them."""
        lengths_by_lane = lengths.reshape(lanes, -1)
        rows_per_lane = lengths_by_lane.shape[1]
        lane = jnp.arange(lanes)[:, None]
        place = jnp.arange(places)

        starts = jnp.cumsum(lengths_by_lane, axis=1) - lengths_by_lane
        has_begun = (starts[:, None] <= place[:, None]) & (lengths_by_lane[:, None] > 0)
        row = jnp.maximum(has_begun.sum(axis=2) - 1, 0) + lane * rows_per_lane
        position = place - starts.ravel()[row]
        last_position = jnp.maximum(lengths[row] - 1, 0)
        return cls(
            row=row,
            position=jnp.minimum(position, last_position),
            used=position < lengths[row],
            first=(starts + lane * places).ravel(),
        )

    def pack(self, padded: Array) -> Array:
        """Moves an array from rows [B, T, ...] to lanes [L, P, ...], with zeros in the padding."""
        used = jnp.expand_dims(self.used, range(2, padded.ndim))
        return jnp.where(used, padded[self.row, self.position], 0)

    def unpack(self, packed: PyTree, row: Array, positions: int) -> PyTree:
        """Takes one sentence's part [positions, ...] of each array that lies in lanes [L, P, ...].

        The entries after the sentence's end belong to other sentences, and must be masked.
        """
        places = self.first[row] + jnp.arange(positions)
        return jax.tree.map(
            lambda leaf: jnp.take(jax.lax.collapse(leaf, 0, 2), places, axis=0, mode="clip"), packed
        )


def first_fit(lengths: Array, priority: Array, rows: int, lanes: int, places: int) -> Array:
    """Chooses the sentences of a packed batch.

    The sentences are offered to the lanes in turn, those of the highest priority first. A lane
    takes each sentence that still fits. If the priority is the length, this is first-fit decreasing
    (Johnson 1973).

    Args:
        lengths: The lengths [N] of all sentences.
        priority: Their priorities [N]. A sentence whose priority is not positive is never chosen.
        rows: The most sentences B in the batch.
        lanes: The number of lanes L.
        places: The length P of a lane.

    Returns:
        The indices [B] of the chosen sentences, lane by lane. An empty row has the index N.
    """
    count = len(lengths)
    rows_per_lane = rows // lanes
    priority = jnp.pad(priority, (0, -count % lanes))
    offers = ranked(priority, len(priority)).reshape(-1, lanes)

    def offer_one_to_each_lane(held: PyTree, index: Array) -> tuple[PyTree, Array]:
        places_filled, rows_taken = held
        places_after = places_filled + jnp.take(lengths, index, mode="clip")
        fits = (priority[index] > 0) & (places_after <= places) & (rows_taken < rows_per_lane)
        row = jnp.where(fits, jnp.arange(lanes) * rows_per_lane + rows_taken, rows)
        return (jnp.where(fits, places_after, places_filled), rows_taken + fits), row

    nothing = jnp.zeros(lanes, jnp.int32)
    _, row_of_offer = jax.lax.scan(offer_one_to_each_lane, (nothing, nothing), offers)
    return jnp.full(rows, count).at[row_of_offer].set(offers, mode="drop")


@full_precision
def packed_precompute(problem: Problem, inputs: Array, packing: Packing) -> PyTree:
    """Computes, in lanes [L, P, ...], the part of the pass over `inputs` [B, T] that z leaves."""
    network = cast(Packable, problem.network)
    with jax.named_scope("precompute"):
        return jax.vmap(network.packed_precompute)(packing.pack(inputs), packing.position)


def packed_pass(
    packing: Packing, problem: Problem, tokens: Tokens, precomputed: PyTree | None, z: Array
) -> tuple[Array, Pullback]:
    """Runs the network under z over one sentence, which shares its lane with others.

    It stands in for `forward.padded_pass`, and must run under a `vmap` over `BATCH_AXIS`. Each
    sentence gathers the offsets of all. Since the gathered array is the same for every sentence,
    `vmap` runs the network on it only once. Each sentence then takes its own part of the result.

    Args:
        packing: The layout of the whole batch.
        problem: The frozen model and the settings of the fit.
        tokens: This sentence [T].
        precomputed: The result of `packed_precompute` for the batch, or None to compute it now.
        z: This sentence's vector [Z].

    Returns:
        This sentence's features [T, F], and the backward pass from them to z.
    """
    network = cast(Packable, problem.network)
    row = jax.lax.axis_index(BATCH_AXIS)
    if precomputed is None:
        inputs = jax.lax.all_gather(tokens.inputs, BATCH_AXIS)
        precomputed = packed_precompute(problem, inputs, packing)

    def run_lanes(offsets: Array) -> Array:
        offset_at_place = offsets[packing.row]
        return jax.vmap(network.packed_features)(precomputed, offset_at_place, packing.position)

    # Attention would carry a NaN to the other sentences of a lane, even through its mask. So a fit
    # that has overflowed gives zeros to the network, and gets NaN in place of its own results.
    is_finite = (jnp.abs(z) < _OVERFLOWING).all()
    offset_of = functools.partial(constant_offset, problem)
    offset, offset_to_z = jax.vjp(offset_of, jnp.where(is_finite, z, 0))
    packed, packed_to_offsets = jax.vjp(run_lanes, jax.lax.all_gather(offset, BATCH_AXIS))
    features = packing.unpack(packed, row, len(tokens.targets))

    def pullback(feature_gradient: Array) -> tuple[Array]:
        is_usable = is_finite & jnp.isfinite(feature_gradient).all()
        gathered = jax.lax.all_gather(jnp.where(is_usable, feature_gradient, 0), BATCH_AXIS)
        [offset_gradients] = packed_to_offsets(packing.pack(gathered))
        [gradient] = offset_to_z(offset_gradients[row])
        return (jnp.where(is_usable, gradient, jnp.nan),)

    return jnp.where(is_finite, features, jnp.nan), pullback
