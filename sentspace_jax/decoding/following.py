"""Greedy decoding that reuses what a fit has already computed for its text.

The part of a model below the site does not depend on the vector. For as long as a greedy decoder
has said exactly the text's tokens, that part therefore gives what `Model.precompute` gave for the
text, and need not run again. The decoder still takes one step for each token, through its own
key-value cache, and chooses among the whole vocabulary.

Such a decoding is exact up to and including its first wrong token, so it decides whether the text
is recovered. What it says after a wrong token, or after the text's end, means nothing.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from sentspace_jax.base import Array, Offset, PyTree, Readout


class Following(struct.PyTreeNode):
    """A stand-in for a network in a greedy decoder, which is right while it follows one text.

    Its state is the network's state above the site, with the number of inputs read so far.

    Attributes:
        network: A model that sets `decodes_above_site`, as `base.Model` describes.
        precomputed: The result [T, ...] of the network's `precompute` for the text's inputs.
    """

    network: Any
    precomputed: PyTree

    @property
    def readout(self) -> Readout:
        return self.network.readout

    def initial_state(self, positions: int) -> PyTree:
        return self.network.initial_state_above_site(positions), jnp.int32(0)

    def step(self, state: PyTree, token: Array, offset: Offset) -> tuple[PyTree, Array]:
        state, features = self._read(state, 1, offset)
        return state, features[0]

    def prefill(self, state: PyTree, inputs: Array, offset: Offset) -> PyTree:
        return self._read(state, len(inputs), offset)[0]

    def _read(self, state: PyTree, count: int, offset: Offset) -> tuple[PyTree, Array]:
        """Reads the text's next `count` inputs, and returns the state and their features."""
        inner, position = state
        rows = jax.tree.map(
            lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, position, count), self.precomputed
        )
        inner, features = self.network.steps_above_site(inner, rows, offset)
        return (inner, position + count), features
