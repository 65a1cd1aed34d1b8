"""One transformer block, which serves every family. They differ only in weights and settings.

It is the decoder block of Vaswani et al. (2017). On a residual stream x [T, width] it computes:

    q, k, v = attention_in(norm(x)), split by head; q and k are normalised and then rotated
    a = norm(attention_out(softmax(soft_cap(q k^T / sqrt(head_size)) + mask) v))
    u = norm(x + a), or norm(x) if `parallel`
    m = norm(mlp_out(f(mlp_in(u)))), with f(mlp_gate(u)) * mlp_in(u) inside if `gated_mlp`
    x' = x + a + m

Each norm is applied only if the `Architecture` has it, and so are its factors on q, on the scores,
and on a and m. The mask hides later positions, and those before the block's window. The weights of
all blocks are stacked, and each function takes the `index` of a block, so that one compiled loop
can run them all.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.ad_checkpoint import checkpoint_name

from sentspace_jax.base import Array, PyTree, Tap
from sentspace_jax.jax_utils.loops import map_in_chunks
from sentspace_jax.models.transformer.activations import ACTIVATIONS, soft_cap
from sentspace_jax.models.transformer.architecture import (
    NO_WINDOW,
    Architecture,
)
from sentspace_jax.models.transformer.products import block_of, one_row

Int = Array | int  # a block's index, which is traced inside a compiled loop

DENSE_OUTPUTS = "dense outputs"
"""The name by which a policy of `jax.checkpoint` can keep the results of the dense layers."""


class Linear(struct.PyTreeNode):
    """The stacked weights of one dense layer in every block."""

    kernel: Array  # [depth, outputs, inputs]
    bias: Array | None

    def __call__(self, index: Int, inputs: Array) -> Array:
        """Applies the layer of block `index` to rows [T, inputs], and returns [T, outputs]."""
        if len(inputs) == 1:
            outputs = one_row(self.kernel, jnp.asarray(index), inputs)
        else:
            outputs = inputs @ block_of(self.kernel, index).T
        outputs = checkpoint_name(outputs, DENSE_OUTPUTS)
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
    """The keys and values of the top blocks, each [blocks, key heads, positions, head size]."""

    keys: Array
    values: Array


Stream = tuple[Array, Cache | None]
"""The residual stream [T, width] at some positions, and any cache of the earlier positions."""


class Block(struct.PyTreeNode):
    """The weights of all blocks, stacked along a leading axis. An absent layer is None."""

    attention_norm: Norm | None
    # The outputs are ordered by key head, each with its queries, its key and its value. A device
    # that holds a shard of them then holds whole heads.
    attention_in: Linear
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
        self,
        sizes: Architecture,
        index: Int,
        positions: Array,
        stream: Stream,
        tap: Tap,
        ends: Array | None = None,
    ) -> Stream:
        """Runs the residual stream through one block.

        Args:
            sizes: The architecture.
            index: The block to run.
            positions: The position [T] of each row. Without a cache the rows may be several
                sentences laid end to end, each of which counts from 0.
            stream: The residual stream [T, width], and any key-value cache.
            tap: A function that sees the MLP's inner units as "mlp", and the result as "residual".
            ends: If the rows form a prefix tree, the `ends` [T] of `Transformer.tree_features`.

        Returns:
            The new residual stream [T, width], and the cache with these positions written into it.
        """
        hidden = stream[0]
        with jax.named_scope("attention"):
            attended, cache = _attend(sizes, self, index, positions, stream, ends)
            attended = scaled(attended, sizes.residual_multiplier)
        with jax.named_scope("mlp"):
            mlp_input = hidden if sizes.parallel else hidden + attended
            update = _feed_forward(sizes, self, index, mlp_input, tap)
            update = scaled(update, sizes.residual_multiplier)
        hidden = update + attended + hidden if sizes.parallel else mlp_input + update
        return tap("residual", hidden), cache


def scaled(values: Array, factor: float | None) -> Array:
    """Multiplies values by one of an architecture's optional factors, if it has that factor."""
    return values if factor is None else values * factor


def _at(stacks: PyTree, index: Int) -> PyTree:
    """Takes one block's weights from a tree of stacked weights."""
    return jax.tree.map(lambda stack: block_of(stack, index), stacks)


def _normed(sizes: Architecture, norm: Norm | None, index: Int, hidden: Array) -> Array:
    return hidden if norm is None else _at(norm, index)(sizes, hidden)


def _of_block(sizes: Architecture, index: Int, field: str, dtype: Any) -> Any:
    """Returns a field of a block's `LayerType`, by a look-up that allows a traced `index`."""
    table = np.array([getattr(kind, field) for kind in sizes.layer_types], dtype)
    if (table == table[0]).all():
        return table[0]
    return block_of(jnp.asarray(table[list(sizes.layer_pattern)]), index)


def _feed_forward(sizes: Architecture, block: Block, index: Int, hidden: Array, tap: Tap) -> Array:
    """Returns what a block's MLP adds to the stream [T, width]."""
    hidden = _normed(sizes, block.mlp_norm, index, hidden)
    activation = ACTIVATIONS[sizes.activation]
    inner = block.mlp_in(index, hidden)
    if block.mlp_gate is None:
        inner = activation(inner)
    else:
        inner *= activation(block.mlp_gate(index, hidden))
    return _normed(sizes, block.mlp_post_norm, index, block.mlp_out(index, tap("mlp", inner)))


def _attend(
    sizes: Architecture,
    block: Block,
    index: Int,
    positions: Array,
    stream: Stream,
    ends: Array | None,
) -> Stream:
    """Returns what a block's attention adds to the stream [T, width], and the updated cache."""
    hidden, cache = stream
    count = len(hidden)
    size = sizes.head_size
    key_heads = sizes.key_heads
    heads = block.attention_in(index, _normed(sizes, block.attention_norm, index, hidden))
    # The axes become [key heads, queries for each key + 2, T, head size].
    heads = heads.reshape(count, key_heads, -1, size).transpose(1, 2, 0, 3)
    queries, keys, values = jnp.split(heads, heads.shape[1] - np.array([2, 1]), axis=1)
    queries = _rotate(sizes, index, _norm_heads(sizes, block.query_norm, index, queries), positions)
    keys = _rotate(sizes, index, _norm_heads(sizes, block.key_norm, index, keys), positions)
    if sizes.query_growth:
        rate, period = sizes.query_growth
        queries *= 1 + rate * jnp.log1p((positions[:, None] // period).astype(queries.dtype))
    keys = keys[:, 0]
    values = values[:, 0]
    if cache is not None:
        # A cache may hold only the highest blocks.
        layer = index - (sizes.depth - len(cache.keys))
        corner = layer, 0, positions[0], 0
        cache = Cache(
            jax.lax.dynamic_update_slice(cache.keys, keys[None], corner),
            jax.lax.dynamic_update_slice(cache.values, values[None], corner),
        )
        keys, values = _at(cache, layer)

    def mix(queries: Array, query_places: Array, query_positions: Array) -> Array:
        """Attends from some of the queries, which lie at `query_places` among the keys."""
        distance = query_places[:, None] - jnp.arange(keys.shape[1])
        if ends is None:
            # A query looks back no further than its position, so packed sentences stay apart.
            visible = (distance >= 0) & (distance <= query_positions[:, None])
        else:
            visible = (distance == 0) | ((distance > 0) & (query_places[:, None] < ends))
            distance = query_positions[:, None] - positions
        if any(kind.window != NO_WINDOW for kind in sizes.layer_types):
            visible &= distance < _of_block(sizes, index, "window", np.int32)
        # In the products, k is a key head, g a query in its group, t and s the positions of a query
        # and a key, and d a coordinate of the head.
        scores = jnp.einsum("kgtd,ksd->kgts", jnp.moveaxis(queries, 0, 2), keys)
        scores *= sizes.score_multiplier or (sizes.score_size or size) ** -0.5
        weights = jax.nn.softmax(jnp.where(visible, soft_cap(scores, sizes.score_cap), -jnp.inf))
        return jnp.einsum("kgts,ksd->tkgd", weights, values)

    # The scores of a long text exist for one chunk of queries at a time, so that memory grows only
    # linearly with its length (Rabe and Staats 2021, https://arxiv.org/abs/2112.05682).
    places = jnp.arange(count) if cache is None else positions
    mixed = map_in_chunks(mix, jnp.moveaxis(queries, 2, 0), places, positions)
    attended = block.attention_out(index, mixed.reshape(count, -1))
    return _normed(sizes, block.attention_post_norm, index, attended), cache


def _norm_heads(sizes: Architecture, norm: Norm | None, index: Int, heads: Array) -> Array:
    """Normalises queries or keys [key heads, group, T, head size], if the architecture does."""
    if sizes.query_key_norm != "all heads":
        return _normed(sizes, norm, index, heads)
    rows = jnp.moveaxis(heads, 2, 0)
    normed = _normed(sizes, norm, index, rows.reshape(len(rows), -1))
    return jnp.moveaxis(normed.reshape(rows.shape), 0, 2)


def _rotate(sizes: Architecture, index: Int, heads: Array, positions: Array) -> Array:
    """Applies rotary positions (Su et al. 2021, RoFormer) to heads [..., T, head size].

    At position t, the coordinates i and i + len(frequencies) turn by the angle t * frequencies[i].
    """
    if not sizes.rotary:
        return heads
    frequencies = _of_block(sizes, index, "frequencies", np.float32)
    amplitude = _of_block(sizes, index, "amplitude", np.float32)
    angles = positions[:, None].astype(jnp.float32) * frequencies
    cos = amplitude * jnp.cos(angles)
    sin = amplitude * jnp.sin(angles)
    first, second, rest = jnp.split(heads, len(frequencies) * np.array([1, 2]), axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1)
