"""One transformer block, which serves every family: the differences are weights and settings.

It is the decoder block of Vaswani et al. (2017), with the norms first. On a stream x [T, width]:

    q, k, v = attention_in(norm(x)), by head, with q and k rotated
    a = attention_out(softmax(q k^T / sqrt(head_size) + causal mask) v)
    u = norm(x + a), or norm(x) if `parallel`
    m = mlp_out(f(mlp_in(u))), or mlp_out(f(mlp_gate(u)) * mlp_in(u)) if `gated_mlp`
    x' = x + a + m
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from sentspace_jax.base import Array, PyTree, Tap
from sentspace_jax.models.transformer.products import block_of, one_row

Int = Array | int  # traced or not

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), jax.nn.gelu),  # through tanh
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    """All of a transformer but its weights."""

    vocab_size: int
    positions: int
    depth: int  # the number of blocks
    width: int
    mlp_width: int
    heads: int
    key_heads: int  # fewer than `heads` where several queries share a key and a value
    head_size: int
    activation: str
    norm_epsilon: float
    centred_norm: bool = True  # LayerNorm, or else RMSNorm
    gated_mlp: bool = False
    parallel: bool = False  # the MLP reads the block's input, not the attention's output
    tied: bool = True  # the embedding is the readout too
    attention_bias: bool = True
    mlp_bias: bool = True
    frequencies: tuple[float, ...] = ()  # of rotary positions; none where positions are learned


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

    attention_norm: Norm
    attention_in: Linear  # for each key head its queries, key and value, so shards hold whole heads
    attention_out: Linear
    mlp_norm: Norm
    mlp_gate: Linear | None
    mlp_in: Linear
    mlp_out: Linear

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


def _feed_forward(sizes: Architecture, block: Block, index: Int, hidden: Array, tap: Tap) -> Array:
    hidden = _at(block.mlp_norm, index)(sizes, hidden)
    activation, inner = ACTIVATIONS[sizes.activation], block.mlp_in(index, hidden)
    if block.mlp_gate is None:
        inner = activation(inner)
    else:
        inner *= activation(block.mlp_gate(index, hidden))
    return block.mlp_out(index, tap("mlp", inner))


def _attend(
    sizes: Architecture, block: Block, index: Int, positions: Array, stream: Stream
) -> Stream:
    hidden, cache = stream
    count, size, key_heads = len(hidden), sizes.head_size, sizes.key_heads
    heads = block.attention_in(index, _at(block.attention_norm, index)(sizes, hidden))
    heads = heads.reshape(count, key_heads, -1, size).transpose(1, 2, 0, 3)
    queries, keys, values = jnp.split(heads, heads.shape[1] - np.array([2, 1]), axis=1)
    queries, keys = (_rotate(sizes.frequencies, part, positions) for part in (queries, keys))
    keys, values = keys[:, 0], values[:, 0]
    if cache is not None:
        corner = index, 0, positions[0], 0
        cache = Cache(
            jax.lax.dynamic_update_slice(cache.keys, keys[None], corner),
            jax.lax.dynamic_update_slice(cache.values, values[None], corner),
        )
        keys, values = _at(cache, index)
    scores = jnp.einsum("kgtd,ksd->kgts", queries, keys)
    back = (jnp.arange(count) if cache is None else positions)[:, None] - jnp.arange(keys.shape[1])
    visible = (back >= 0) & (back <= positions[:, None])
    weights = jax.nn.softmax(jnp.where(visible, scores * size**-0.5, -jnp.inf))
    mixed = jnp.einsum("kgts,ksd->tkgd", weights, values)
    return block.attention_out(index, mixed.reshape(count, -1)), cache


def _rotate(frequencies: tuple[float, ...], heads: Array, positions: Array) -> Array:
    """Rotary positions (Su et al. 2021, RoFormer) on heads [..., T, size].

    At position t, coordinates i and i + len(frequencies) turn by the angle t x frequencies[i].
    """
    if not frequencies:
        return heads
    angles = positions[:, None].astype(jnp.float32) * np.array(frequencies, np.float32)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    first, second, rest = jnp.split(heads, len(frequencies) * np.array([1, 2]), axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1)
