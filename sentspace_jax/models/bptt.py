"""Backpropagation through time for an LSTM's offset (Werbos 1990), which skips a batch's padding.

Autodiff needs loops of a fixed length, and so a program for each length. Written out, one program
serves all. With o the offset of h and c, a layer's backward step takes

    (dgates, dc) = pullback of the gates at (dh + cotangent_t, dc),    dh = U dgates

and the gradient with respect to o is the sum of (dh, dc) over the steps.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array, PyTree
from sentspace_jax.jax_utils.loops import map_tiles, scan_up_to, untile

Gates = Callable[[Array, Array], tuple[Array, Array]]
"""(gates [4d], c [d]) -> the next h and c."""

_TILE = 16


def features_and_pullback(
    layers: Sequence[Any], apply_gates: Gates, projections: Array, offsets: Array, length: Array
) -> tuple[Array, Callable[[Array], Array]]:
    """The last layer's h [T, d], and a function from its cotangent to that of the `offsets`.

    `projections` [T, 4d] are the first layer's, and `offsets` are [layers, 2, d].
    """

    def by_tiles(function: Callable[[Array], Array], rows: Array) -> Array:
        return untile(map_tiles(function, (rows,), length, _TILE), len(rows))

    def forward(layer: Any, offset: Array, projections: Array) -> tuple[Array, PyTree]:
        kernels = _by_gate(layer.recurrent_kernel)

        def advance(state: PyTree, projection: Array) -> PyTree:
            hidden = jnp.tile(state[0] + offset[0], (4, 1))
            given = projection + _each_gate(hidden, kernels).ravel(), state[1] + offset[1]
            state = apply_gates(*given)
            return state, (state[0], given)

        return scan_up_to(advance, tuple(jnp.zeros_like(offset)), projections, length)[1]

    def backward(layer: Any, saved: PyTree, cotangents: Array) -> tuple[Array, Array]:
        kernels = _by_gate(layer.recurrent_kernel, transposed=True)

        def retreat(carry: PyTree, step: PyTree) -> PyTree:
            (hidden, cell), total = carry
            gates, cell = jax.vjp(apply_gates, *step[0])[1]((hidden + step[1], cell))
            hidden = _each_gate(gates.reshape(4, -1), kernels).sum(axis=0)
            return ((hidden, cell), total + jnp.stack([hidden, cell])), gates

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


def _by_gate(kernel: Array, transposed: bool = False) -> Array:
    """[d, 4d] -> [4, d, d], once, and not within each product of a loop."""
    kernels = kernel.reshape(len(kernel), 4, -1).swapaxes(0, 1)
    return jax.lax.optimization_barrier(kernels.mT if transposed else kernels)


def _each_gate(inputs: Array, kernels: Array) -> Array:
    """[4, d] by [4, d, d]. For a few rows, a CPU takes half the time of one wide product."""
    return jnp.einsum("gi,gio->go", jax.lax.optimization_barrier(inputs), kernels)


def _transposed(kernel: Array) -> Array:
    """Once, and not within each product of a loop."""
    return jax.lax.optimization_barrier(kernel.T)


def _times(rows: Array, kernel: Array) -> Array:
    return rows @ kernel
