"""One transformer block, which serves every family: the differences are weights and settings.

It is the decoder block of Vaswani et al. (2017). On a stream x [T, width]:

    q, k, v = attention_in(norm(x)), by head; q and k are normed, and then rotated
    a = norm(attention_out(softmax(soft_cap(q k^T / sqrt(head_size)) + mask) v))
    u = norm(x + a), or norm(x) if `parallel`
    m = norm(mlp_out(f(mlp_in(u)))), with f(mlp_gate(u)) * mlp_in(u) inside if `gated_mlp`
    x' = x + a + m

Each norm is there only if the `Architecture` has it. The mask hides later positions, and those
before the block's window.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from sentspace_jax.base import Array, PyTree, Tap
from sentspace_jax.models.transformer.activations import ACTIVATIONS, soft_cap
from sentspace_jax.models.transformer.architecture import (
    NO_WINDOW,
    Architecture,
)
from sentspace_jax.models.transformer.products import block_of, one_row

Int = Array | int  # traced or not


class Linear(struct.PyTreeNode):
    """A dense layer of every block."""

    kernel: Array  # [depth, outputs, inputs]
    bias: Array | None

    def __call__(self, index: Int, inputs: Array) -> Array:
        if len(inputs) == 1:
            outputs = one_row(self.kernel, jnp.asarray(index), inputs)
        else:
            outputs = inputs @ block_of(self.kernel, index).T
        return outputs if self.bias is None else outputs + block_of(self.bias, index)


class Norm(struct.PyTreeNode):
    """A LayerNorm or an RMSNorm over the last axis."""

    scale: Array
    bias: Array | None

    def __call__(self, sizes: Architecture, hidden: Array) -> Array:
        if sizes.centred_norm:
            hidden -= hidden.mean(axis=-1, keepdims=True)
        power = jnp.mean(hidden**2, axis=-1, keepdims=True)
        hidden = hidden * jax.lax.rsqrt(power + sizes.norm_epsilon) * self.scale
        return hidden if self.bias is None else hidden + self.bias


class Cache(NamedTuple):
    """All blocks' keys and values, each [depth, key heads, positions, head size]."""

    keys: Array
    values: Array


Stream = tuple[Array, Cache | None]
"""The residual stream [T, width] of some positions, and any cache of those before them."""


class Block(struct.PyTreeNode):
    """The weights of all blocks, along a leading axis."""

    attention_norm: Norm | None
    attention_in: Linear  # for each key head its queries, key and value, so shards hold whole heads
    query_norm: Norm | None
    key_norm: Norm | None
    attention_out: Linear
    attention_post_norm: Norm | None
    mlp_norm: Norm | None
    mlp_gate: Linear | None
    mlp_in: Linear
    mlp_out: Linear
    mlp_post_norm: Norm | None

    def run(
        self, sizes: Architecture, index: Int, positions: Array, stream: Stream, tap: Tap
    ) -> Stream:
        """Takes the `positions` [T] through block `index`, and adds them to any cache.

        Without a cache they may be of several sentences, each of which counts from 0.
        `tap` sees the MLP's inner units as "mlp", and the new residual stream as "residual".
        """
        hidden = stream[0]
        with jax.named_scope("attention"):
            attended, cache = _attend(sizes, self, index, positions, stream)
        with jax.named_scope("mlp"):
            mlp_input = hidden if sizes.parallel else hidden + attended
            update = _feed_forward(sizes, self, index, mlp_input, tap)
        hidden = update + attended + hidden if sizes.parallel else mlp_input + update
        return tap("residual", hidden), cache


def _at(stacks: PyTree, index: Int) -> PyTree:
    return jax.tree.map(lambda stack: block_of(stack, index), stacks)


def _normed(sizes: Architecture, norm: Norm | None, index: Int, hidden: Array) -> Array:
    return hidden if norm is None else _at(norm, index)(sizes, hidden)


def _of_block(sizes: Architecture, index: Int, field: str, dtype: Any) -> Any:
    """A field of a block's `LayerType`. It is looked up, so that one loop runs all the blocks."""
    table = np.array([getattr(kind, field) for kind in sizes.layer_types], dtype)
    if (table == table[0]).all():
        return table[0]
    return block_of(jnp.asarray(table[list(sizes.layer_pattern)]), index)


def _feed_forward(sizes: Architecture, block: Block, index: Int, hidden: Array, tap: Tap) -> Array:
    hidden = _normed(sizes, block.mlp_norm, index, hidden)
    activation, inner = ACTIVATIONS[sizes.activation], block.mlp_in(index, hidden)
    if block.mlp_gate is None:
        inner = activation(inner)
    else:
        inner *= activation(block.mlp_gate(index, hidden))
    return _normed(sizes, block.mlp_post_norm, index, block.mlp_out(index, tap("mlp", inner)))


def _attend(
    sizes: Architecture, block: Block, index: Int, positions: Array, stream: Stream
) -> Stream:
    hidden, cache = stream
    count, size, key_heads = len(hidden), sizes.head_size, sizes.key_heads
    heads = block.attention_in(index, _normed(sizes, block.attention_norm, index, hidden))
    heads = heads.reshape(count, key_heads, -1, size).transpose(1, 2, 0, 3)
    queries, keys, values = jnp.split(heads, heads.shape[1] - np.array([2, 1]), axis=1)
    queries, keys = (
        _rotate(sizes, index, _norm_heads(sizes, norm, index, part), positions)
        for norm, part in ((block.query_norm, queries), (block.key_norm, keys))
    )
    keys, values = keys[:, 0], values[:, 0]
    if cache is not None:
        corner = index, 0, positions[0], 0
        cache = Cache(
            jax.lax.dynamic_update_slice(cache.keys, keys[None], corner),
            jax.lax.dynamic_update_slice(cache.values, values[None], corner),
        )
        keys, values = _at(cache, index)
    scores = jnp.einsum("kgtd,ksd->kgts", queries, keys) * (sizes.score_size or size) ** -0.5
    back = (jnp.arange(count) if cache is None else positions)[:, None] - jnp.arange(keys.shape[1])
    visible = (back >= 0) & (back <= positions[:, None])
    if any(kind.window != NO_WINDOW for kind in sizes.layer_types):
        visible &= back < _of_block(sizes, index, "window", np.int32)
    weights = jax.nn.softmax(jnp.where(visible, soft_cap(scores, sizes.score_cap), -jnp.inf))
    mixed = jnp.einsum("kgts,ksd->tkgd", weights, values)
    attended = block.attention_out(index, mixed.reshape(count, -1))
    return _normed(sizes, block.attention_post_norm, index, attended), cache


def _norm_heads(sizes: Architecture, norm: Norm | None, index: Int, heads: Array) -> Array:
    """Norms queries or keys [key heads, group, T, size]."""
    if sizes.query_key_norm != "all heads":
        return _normed(sizes, norm, index, heads)
    rows = jnp.moveaxis(heads, 2, 0)
    normed = _normed(sizes, norm, index, rows.reshape(len(rows), -1))
    return jnp.moveaxis(normed.reshape(rows.shape), 0, 2)


def _rotate(sizes: Architecture, index: Int, heads: Array, positions: Array) -> Array:
    """Rotary positions (Su et al. 2021, RoFormer) on heads [..., T, size].

    At position t, coordinates i and i + len(frequencies) turn by the angle t x frequencies[i].
    """
    if not sizes.rotary:
        return heads
    frequencies = _of_block(sizes, index, "frequencies", np.float32)
    amplitude = _of_block(sizes, index, "amplitude", np.float32)
    angles = positions[:, None].astype(jnp.float32) * frequencies
    cos, sin = amplitude * jnp.cos(angles), amplitude * jnp.sin(angles)
    first, second, rest = jnp.split(heads, len(frequencies) * np.array([1, 2]), axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1)
