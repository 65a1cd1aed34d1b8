"""One transformer block, which serves every family: the differences are weights and settings."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from sentspace_jax.base import Array, Tap

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
    **dict.fromkeys(
        ("gelu_new", "gelu_fast", "gelu_pytorch_tanh"),
        functools.partial(jax.nn.gelu, approximate=True),
    ),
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
    frequencies: tuple[float, ...] = ()  # of rotary positions; none where positions are learned


class Linear(struct.PyTreeNode):
    """A dense layer."""

    kernel: Array  # [outputs, inputs]
    bias: Array | None

    def __call__(self, inputs: Array) -> Array:
        # In a decoding step, a CPU is twice as fast with the weights on the left.
        outputs = (self.kernel @ inputs.T).T if len(inputs) == 1 else inputs @ self.kernel.T
        return outputs if self.bias is None else outputs + self.bias


class Norm(struct.PyTreeNode):
    """The weights of a LayerNorm or an RMSNorm."""

    scale: Array
    bias: Array | None


class Block(struct.PyTreeNode):
    """The weights of one block, or of all blocks along a leading axis."""

    attention_norm: Norm
    attention_in: Linear  # for each key head its queries, key and value, so shards hold whole heads
    attention_out: Linear
    mlp_norm: Norm
    mlp_gate: Linear | None
    mlp_in: Linear
    mlp_out: Linear


class Cache(NamedTuple):
    """All blocks' keys and values, each [depth, key heads, positions, head size]."""

    keys: Array
    values: Array


def normalize(architecture: Architecture, norm: Norm, hidden: Array) -> Array:
    """Normalises the last axis."""
    if architecture.centred_norm:
        hidden -= hidden.mean(axis=-1, keepdims=True)
    power = jnp.mean(hidden**2, axis=-1, keepdims=True)
    hidden = hidden * jax.lax.rsqrt(power + architecture.norm_epsilon) * norm.scale
    return hidden if norm.bias is None else hidden + norm.bias


def run_block(
    architecture: Architecture,
    blocks: Block,
    index: Array | int,
    hidden: Array,
    start: Array | int,
    cache: Cache | None,
    tap: Tap,
) -> tuple[Array, Cache | None]:
    """Takes the residual stream [T, width] of the positions from `start` on through one block.

    With a cache they also see the positions before `start`, and are added to it. `tap` sees the
    MLP's inner units as "mlp", and the new stream as "residual".
    """
    block = jax.tree.map(lambda stack: _at(stack, index), blocks)
    with jax.named_scope("attention"):
        attended, cache = _attend(architecture, block, index, hidden, start, cache)
    with jax.named_scope("mlp"):
        mlp_input = hidden if architecture.parallel else hidden + attended
        update = _feed_forward(architecture, block, mlp_input, tap)
    hidden = update + attended + hidden if architecture.parallel else mlp_input + update
    return tap("residual", hidden), cache


def _at(stack: Array, index: Array | int) -> Array:
    return jax.lax.dynamic_index_in_dim(stack, index, keepdims=False, allow_negative_indices=False)


def _feed_forward(architecture: Architecture, block: Block, hidden: Array, tap: Tap) -> Array:
    hidden = normalize(architecture, block.mlp_norm, hidden)
    activation, inner = ACTIVATIONS[architecture.activation], block.mlp_in(hidden)
    if block.mlp_gate is None:
        inner = activation(inner)
    else:
        inner *= activation(block.mlp_gate(hidden))
    return block.mlp_out(tap("mlp", inner))


def _attend(
    architecture: Architecture,
    block: Block,
    index: Array | int,
    hidden: Array,
    start: Array | int,
    cache: Cache | None,
) -> tuple[Array, Cache | None]:
    count, size, key_heads = len(hidden), architecture.head_size, architecture.key_heads
    positions = start + jnp.arange(count)
    heads = block.attention_in(normalize(architecture, block.attention_norm, hidden))
    heads = heads.reshape(count, key_heads, -1, size).transpose(1, 2, 0, 3)
    queries, keys, values = jnp.split(heads, heads.shape[1] - np.array([2, 1]), axis=1)
    queries, keys = (_rotate(architecture.frequencies, part, positions) for part in (queries, keys))
    keys, values = keys[:, 0], values[:, 0]
    if cache is not None:
        corner = index, 0, start, 0
        cache = Cache(
            jax.lax.dynamic_update_slice(cache.keys, keys[None], corner),
            jax.lax.dynamic_update_slice(cache.values, values[None], corner),
        )
        keys, values = _at(cache.keys, index), _at(cache.values, index)
    scores = jnp.einsum("kgtd,ksd->kgts", queries, keys)
    visible = jnp.arange(keys.shape[1]) <= positions[:, None]
    weights = jax.nn.softmax(jnp.where(visible, scores * size**-0.5, -jnp.inf))
    mixed = jnp.einsum("kgts,ksd->tkgd", weights, values)
    return block.attention_out(mixed.reshape(count, -1)), cache


def _rotate(frequencies: tuple[float, ...], heads: Array, positions: Array) -> Array:
    """Rotary positions on heads [..., T, size]. Coordinate i pairs with i + len(frequencies)."""
    if not frequencies:
        return heads
    angles = positions[:, None].astype(jnp.float32) * np.array(frequencies, np.float32)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    first, second, rest = jnp.split(heads, len(frequencies) * np.array([1, 2]), axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1)
