"""An LSTM language model (Hochreiter and Schmidhuber 1997), as pure functions of its weights.

A layer of d units takes an input x [d] and its state h, c [d], to which the offset has been added
(the paper's Eq. 4):

    i, f, g, o = x W + b + h U          x W + b [4d] is the input projection
    c' = sigmoid(f) c + sigmoid(i) tanh(g)
    h' = sigmoid(o) tanh(c')

The embedding E is tied (Press and Wolf 2017): the logits are E h' + bias, from the last layer.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from sentspace_jax.base import (
    Array,
    ConstantOffset,
    Offset,
    Readout,
    Tap,
    numbered,
    untouched,
)
from sentspace_jax.models.bptt import attended_features_and_pullback, features_and_pullback

_State = tuple[Array, Array]  # one layer's h and c


def apply_gates(gates: Array, cell: Array, tap: Tap = untouched) -> _State:
    """Computes a layer's next h and c [d] from its gates [4d], before activation, and its c [d]."""
    # sigmoid(x) = (1 + tanh(x / 2)) / 2, so one tanh serves all four gates.
    halves = np.repeat(np.array([0.5, 0.5, 1, 0.5], gates.dtype), cell.shape[-1])
    i, f, g, o = jnp.split(jnp.tanh(gates * halves), 4, axis=-1)
    cell = tap("c", (0.5 * f + 0.5) * cell + (0.5 * i + 0.5) * g)
    return tap("h", (0.5 * o + 0.5) * jnp.tanh(cell)), cell


# Computing the gates again in the backward pass is cheaper than storing all their intermediates.
_apply_gates_checkpointed = jax.checkpoint(apply_gates, prevent_cse=False)


def drop_out(hidden: Array, key: Array, layer_index: int, rate: float) -> Array:
    """Applies dropout to one layer's h [T, d], under the random key of the sentence."""
    kept = jax.random.bernoulli(jax.random.fold_in(key, layer_index), 1 - rate, hidden.shape)
    return jnp.where(kept, hidden / (1 - rate), 0)


class Layer(struct.PyTreeNode):
    """The weights of one LSTM layer of d units, with gates ordered input, forget, cell, output."""

    input_kernel: Array  # W [d, 4d]
    recurrent_kernel: Array  # U [d, 4d]
    bias: Array  # b [4d]

    def project(self, inputs: Array) -> Array:
        """Computes the input projection x W + b [..., 4d] for inputs [..., d]."""
        return inputs @ self.input_kernel + self.bias

    def transition(self, state: _State, projection: Array, tap: Tap = untouched) -> _State:
        """Computes the next h and c from an input projection [4d]. `tap` sees "h" and "c"."""
        hidden, cell = state
        gates = projection + hidden @ self.recurrent_kernel
        if tap is untouched:
            return _apply_gates_checkpointed(gates, cell)
        return apply_gates(gates, cell, tap)

    def unroll(self, projections: Array, offset: Array, first: Array | None = None) -> Array:
        """Runs the layer over a whole sentence.

        Args:
            projections: The input projections [T, 4d].
            offset: The offset [2, d], which is added to h and c before every step.
            first: The h and c [2, d] before the first step, or None for zeros.

        Returns:
            The hidden state h [T, d] after each step.
        """

        def advance(state: _State, projection: Array) -> tuple[_State, Array]:
            state = self.transition((state[0] + offset[0], state[1] + offset[1]), projection)
            return state, state[0]

        hidden, cell = jnp.zeros_like(offset) if first is None else first
        return jax.lax.scan(advance, (hidden, cell), projections)[1]


class LSTM(struct.PyTreeNode):
    """An LSTM language model, which follows the `base.Inspectable` protocol.

    Its state is one array [S] that joins h and c of every layer, as h1, c1, h2, c2 and so on. So S
    is 2 x units x layers. The offset is added to the whole state before every step. Only the first
    layer's input projection is independent of the offset, so that is what `precompute` returns.
    """

    embedding: Array  # [V, d], also the readout
    output_bias: Array  # [V]
    layers: tuple[Layer, ...]

    @property
    def units(self) -> int:
        return self.embedding.shape[1]

    @property
    def offset_dim(self) -> int:
        return 2 * self.units * len(self.layers)

    @property
    def max_positions(self) -> None:
        return None

    @property
    def readout(self) -> Readout:
        return Readout(self.embedding, self.output_bias)

    @property
    def unit_groups(self) -> dict[str, int]:
        numbers = range(1, len(self.layers) + 1)
        return {f"{kind}{number}": self.units for number in numbers for kind in "hc"}

    @property
    def groups_at_offset(self) -> tuple[str, ...]:
        """The names of the unit groups that the offset is added to, in the order of its slices."""
        return tuple(self.unit_groups)

    @property
    def weights_after_offset(self) -> int:
        """The multiply-adds at one position that depend on the offset, apart from the readout."""
        return (2 * len(self.layers) - 1) * 4 * self.units**2

    def initial_state(self, positions: int) -> Array:
        return jnp.zeros(self.offset_dim, self.embedding.dtype)

    def step(
        self, state: Array, token: Array, offset: Offset, tap: Tap = untouched
    ) -> tuple[Array, Array]:
        return self._advance(state, self.precompute(token), offset, tap)

    def precompute(self, inputs: Array) -> Array:
        return self.layers[0].project(self.embedding[inputs])

    def features(self, precomputed: Array, offset: Offset) -> Array:
        if not isinstance(offset, ConstantOffset):
            advance = functools.partial(self._advance, offset=offset)
            return jax.lax.scan(advance, self.initial_state(len(precomputed)), precomputed)[1]
        # A constant offset lets each layer run over the whole sentence before the next begins. Its
        # input projection is then one large product instead of T small ones.
        offsets = offset.value.reshape(len(self.layers), 2, self.units)
        hidden = self.layers[0].unroll(precomputed, offsets[0])
        for index, layer in enumerate(self.layers[1:], start=1):
            hidden = layer.unroll(layer.project(hidden), offsets[index])
        return hidden

    @property
    def features_up_to(self) -> Callable[..., tuple[Array, Callable[[Array], Array]]] | None:
        """The pass that skips padding, as `base.Model` describes it, or None if it is not valid.

        Its gradient is written by hand for `Layer`, and could be wrong for a subclass of `Layer`.
        """
        return self._features_up_to if self._has_plain_layers else None

    @property
    def attended_features_up_to(self) -> Callable[..., Any] | None:
        """The pass that skips padding under a vector that is attended to, or None if not valid."""
        if not self._has_plain_layers:
            return None
        return functools.partial(attended_features_and_pullback, self.layers, apply_gates)

    @property
    def _has_plain_layers(self) -> bool:
        return all(type(layer) is Layer for layer in self.layers)

    def _features_up_to(
        self, precomputed: Array, offset: Array, length: Array
    ) -> tuple[Array, Callable[[Array], Array]]:
        offsets = offset.reshape(len(self.layers), 2, self.units)
        hidden, pullback = features_and_pullback(
            self.layers, apply_gates, precomputed, offsets, length
        )
        return hidden, lambda cotangent: pullback(cotangent).ravel()

    def features_with_dropout(
        self, inputs: Array, key: Array | None, rate: float, first: Array | None = None
    ) -> Array:
        """Runs the teacher-forced pass that trains an encoder's decoder, with no offset.

        Args:
            inputs: The token ids [T].
            key: The random key of the dropout after each layer, or None for no dropout.
            rate: The share of units to drop.
            first: The state [S] before the first input, or None for zeros.

        Returns:
            The features [T, d].
        """
        hidden = self.embedding[inputs]
        no_offset = jnp.zeros((2, self.units), hidden.dtype)
        for index, layer in enumerate(self.layers):
            state = None if first is None else first.reshape(-1, 2, self.units)[index]
            hidden = layer.unroll(layer.project(hidden), no_offset, state)
            if key is not None:
                hidden = drop_out(hidden, key, index, rate)
        return hidden

    def _advance(
        self, state: Array, projection: Array, offset: Offset, tap: Tap = untouched
    ) -> tuple[Array, Array]:
        """Steps all layers from the first one's projection [4d]. Returns the state and features."""
        shifted = (state + offset(state)).reshape(len(self.layers), 2, self.units)
        # Each layer appends its h and its c, so `parts[-2]` is always the latest h.
        parts: list[Array] = []
        for index, layer in enumerate(self.layers):
            if index:
                projection = layer.project(parts[-2])
            parts += layer.transition(tuple(shifted[index]), projection, numbered(tap, index + 1))
        return jnp.concatenate(parts), parts[-2]


def init_lstm(key: Array, *, vocab_size: int, units: int, layers: int) -> LSTM:
    """Makes an untrained LSTM. Its forget gates start open, so that gradients reach far back."""
    embedding_key, *layer_keys = jax.random.split(key, layers + 1)
    bias = jnp.zeros(4 * units).at[units : 2 * units].set(1.0)

    def init_layer(key: Array) -> Layer:
        kernels = jax.random.uniform(key, (2, units, 4 * units), minval=-1.0) * units**-0.5
        return Layer(kernels[0], kernels[1], bias)

    return LSTM(
        embedding=0.1 * jax.random.normal(embedding_key, (vocab_size, units)),
        output_bias=jnp.zeros(vocab_size),
        layers=tuple(map(init_layer, layer_keys)),
    )
