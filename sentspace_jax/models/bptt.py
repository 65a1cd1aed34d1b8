"""The gradient of an LSTM's features with respect to its offset, written out to skip padding.

Reverse-mode autodiff needs loops of a fixed length. It would either work through the padding or
need a program for each length. Here backpropagation through time (Werbos 1990) is written by hand,
with loops that stop at the batch's longest sentence.

Going backwards through the positions t, each layer computes:

    (dgates, dc) <- the pullback of the gates at (dh + cotangent_t, dc)
    dh <- U dgates

The offset is added to h and c before every step, so its gradient is the sum of (dh, dc) over t.

A vector that is attended to gives an offset that depends on the previous state of all layers. The
layers then take each step together, and (dh, dc) also flows back through the attention.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array, Injection, PyTree
from sentspace_jax.jax_utils.loops import map_tiles, scan_up_to, untile

Gates = Callable[[Array, Array], tuple[Array, Array]]
"""Maps a layer's gates [4d] and its c [d] to its next h and c."""

# The products between layers run on this many positions at a time, so that they too can stop soon
# after the sentence's end.
_TILE = 16


def features_and_pullback(
    layers: Sequence[Any], apply_gates: Gates, projections: Array, offsets: Array, length: Array
) -> tuple[Array, Callable[[Array], Array]]:
    """Runs an LSTM over the start of a padded sentence, and prepares the backward pass.

    Args:
        layers: The `lstm.Layer`s, lowest first.
        apply_gates: The function from a layer's gates and c to its next h and c.
        projections: The first layer's input projections [T, 4d].
        offsets: The offset of each layer's h and c [layers, 2, d].
        length: The number of positions to run. Under `vmap`, all rows run as far as the longest.

    Returns:
        The last layer's h [T, d], which is zero at the positions that were not run, and a function
        from its cotangent [T, d] to the gradient [layers, 2, d] with respect to `offsets`.
    """

    def by_tiles(function: Callable[[Array], Array], rows: Array) -> Array:
        return untile(map_tiles(function, (rows,), length, _TILE), len(rows))

    def forward(layer: Any, offset: Array, projections: Array) -> tuple[Array, PyTree]:
        """Returns a layer's h [T, d], and the inputs of `apply_gates` at each position."""
        kernels = _by_gate(layer.recurrent_kernel)

        def advance(state: PyTree, projection: Array) -> PyTree:
            hidden, cell = state
            hidden = jnp.tile(hidden + offset[0], (4, 1))
            gates = projection + _each_gate(hidden, kernels).ravel()
            gate_inputs = gates, cell + offset[1]
            hidden, cell = apply_gates(*gate_inputs)
            return (hidden, cell), (hidden, gate_inputs)

        return scan_up_to(advance, tuple(jnp.zeros_like(offset)), projections, length)[1]

    def backward(layer: Any, saved: PyTree, cotangents: Array) -> tuple[Array, Array]:
        """Returns the gradients of a layer's offset [2, d] and of its gates [T, 4d]."""
        kernels = _by_gate(layer.recurrent_kernel, transposed=True)

        def retreat(carry: PyTree, step: PyTree) -> PyTree:
            (d_hidden, d_cell), total = carry
            gate_inputs, cotangent = step
            _, gates_pullback = jax.vjp(apply_gates, *gate_inputs)
            d_gates, d_cell = gates_pullback((d_hidden + cotangent, d_cell))
            d_hidden = _each_gate(d_gates.reshape(4, -1), kernels).sum(axis=0)
            return ((d_hidden, d_cell), total + jnp.stack([d_hidden, d_cell])), d_gates

        zero = jnp.zeros_like(offsets[0])
        steps = saved, cotangents
        (_, total), gates = scan_up_to(retreat, (tuple(zero), zero), steps, length, reverse=True)
        return total, gates

    hidden, kept = forward(layers[0], offsets[0], projections)
    saved = [kept]
    for layer, offset in zip(layers[1:], offsets[1:], strict=True):
        hidden, kept = forward(layer, offset, by_tiles(layer.project, hidden))
        saved.append(kept)

    def pullback(cotangents: Array) -> Array:
        totals: list[Array] = []
        for index, layer in reversed(list(enumerate(layers))):
            total, gates = backward(layer, saved[index], cotangents)
            totals.insert(0, total)
            if index:
                kernel = _transposed(layer.input_kernel)
                cotangents = by_tiles(functools.partial(_times, kernel=kernel), gates)
        return jnp.stack(totals)

    return hidden, pullback


def attended_features_and_pullback(
    layers: Sequence[Any],
    apply_gates: Gates,
    projections: Array,
    injection: Injection,
    z: Array,
    length: Array,
) -> tuple[Array, Callable[[Array], Array]]:
    """Runs an LSTM whose offset depends on its state, and prepares the backward pass.

    Args:
        layers: The `lstm.Layer`s, lowest first.
        apply_gates: The function from a layer's gates and c to its next h and c.
        projections: The first layer's input projections [T, 4d].
        injection: The map from z to a function of the state [S], which gives the offset [S].
        z: The vector [Z].
        length: The number of positions to run. Under `vmap`, all rows run as far as the longest.

    Returns:
        The last layer's h [T, d], which is zero at the positions that were not run, and a function
        from its cotangent [T, d] to the gradient [Z] with respect to z.
    """
    # Above the first layer, one product serves both h and the input: [h, x] [U; W].
    kernels = [layers[0].recurrent_kernel]
    kernels += [jnp.vstack([layer.recurrent_kernel, layer.input_kernel]) for layer in layers[1:]]
    zero_state = jnp.zeros((len(layers), 2, len(kernels[0])), z.dtype)
    forward_kernels = [_by_gate(kernel) for kernel in kernels]

    def shift(z: Array, state: Array) -> Array:
        return state + injection(z)(state.ravel()).reshape(state.shape)

    def advance(state: Array, projection: Array) -> PyTree:
        stepped: list[tuple[Array, Array]] = []
        gate_inputs = []
        for index, (hidden, cell) in enumerate(shift(z, state)):
            inputs = jnp.concatenate([hidden, stepped[-1][0]]) if index else hidden
            gates = _each_gate(jnp.tile(inputs, (4, 1)), forward_kernels[index]).ravel()
            gate_inputs.append((gates + (layers[index].bias if index else projection), cell))
            stepped.append(apply_gates(*gate_inputs[-1]))
        return jnp.array(stepped), (stepped[-1][0], (state, gate_inputs))

    features, saved = scan_up_to(advance, zero_state, projections, length)[1]

    def pullback(cotangents: Array) -> Array:
        backward_kernels = [_by_gate(kernel, transposed=True) for kernel in kernels]

        def retreat(carry: PyTree, step: PyTree) -> PyTree:
            d_state, total = carry
            (state, gate_inputs), from_above = step
            d_shifted: list[tuple[Array, Array]] = []
            for index in reversed(range(len(layers))):
                d_hidden, d_cell = d_state[index]
                _, gates_pullback = jax.vjp(apply_gates, *gate_inputs[index])
                d_gates, d_cell = gates_pullback((d_hidden + from_above, d_cell))
                d_inputs = _each_gate(d_gates.reshape(4, -1), backward_kernels[index]).sum(axis=0)
                d_hidden, from_above = jnp.split(d_inputs, [len(d_cell)])
                d_shifted.insert(0, (d_hidden, d_cell))
            d_z, d_state = jax.vjp(shift, z, state)[1](jnp.array(d_shifted))
            return (d_state, total + d_z), None

        first = zero_state, jnp.zeros_like(z)
        (_, total), _ = scan_up_to(retreat, first, (saved, cotangents), length, reverse=True)
        return total

    return features, pullback


def _by_gate(kernel: Array, transposed: bool = False) -> Array:
    """Splits a kernel [d, 4d] into one matrix for each gate [4, d, d].

    The barrier makes XLA rearrange the weights once, and not in every iteration of a loop.
    """
    kernels = kernel.reshape(len(kernel), 4, -1).swapaxes(0, 1)
    return jax.lax.optimization_barrier(kernels.mT if transposed else kernels)


def _each_gate(inputs: Array, kernels: Array) -> Array:
    """Multiplies each gate's row of `inputs` [4, d] by that gate's matrix in `kernels` [4, d, d].

    For a batch of few rows, a CPU computes four narrow products faster than one wide product.
    """
    return jnp.einsum("gi,gio->go", jax.lax.optimization_barrier(inputs), kernels)


def _transposed(kernel: Array) -> Array:
    """Transposes a kernel. The barrier keeps XLA from doing so in every iteration of a loop."""
    return jax.lax.optimization_barrier(kernel.T)


def _times(rows: Array, kernel: Array) -> Array:
    return rows @ kernel
