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
    """The weights of one block."""

    attention_norm: Norm
    attention_in: Linear  # all queries, then all keys, then all values
    attention_out: Linear
    mlp_norm: Norm
    mlp_in: Linear  # in a gated MLP, the gates and then the values
    mlp_out: Linear


class Cache(NamedTuple):
    """One block's keys and values, each [key heads, positions, head size]."""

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
    block: Block,
    hidden: Array,
    start: Array | int,
    cache: Cache | None,
    tap: Tap,
) -> tuple[Array, Cache | None]:
    """Advances the residual stream [T, width] of the T positions from `start` on.

    With a cache they also see the positions before `start`, and are added to it. `tap` sees the
    MLP's inner units as "mlp", and the new stream as "residual".
    """
    attended, cache = _attend(
        architecture, block, normalize(architecture, block.attention_norm, hidden), start, cache
    )
    mlp_input = hidden if architecture.parallel else hidden + attended
    inner = block.mlp_in(normalize(architecture, block.mlp_norm, mlp_input))
    activation = ACTIVATIONS[architecture.activation]
    if architecture.gated_mlp:
        gates, values = jnp.split(inner, 2, axis=-1)
        inner = activation(gates) * values
    else:
        inner = activation(inner)
    update = block.mlp_out(tap("mlp", inner))
    hidden = update + attended + hidden if architecture.parallel else mlp_input + update
    return tap("residual", hidden), cache


def _attend(
    architecture: Architecture, block: Block, hidden: Array, start: Array | int, cache: Cache | None
) -> tuple[Array, Cache | None]:
    count, size, key_heads = len(hidden), architecture.head_size, architecture.key_heads
    positions = start + jnp.arange(count)
    heads = block.attention_in(hidden).reshape(count, -1, size).swapaxes(0, 1)
    queries, keys, values = jnp.split(heads, architecture.heads + np.array([0, key_heads]))
    queries, keys = (_rotate(architecture.frequencies, part, positions) for part in (queries, keys))
    if cache is not None:
        keys = jax.lax.dynamic_update_slice_in_dim(cache.keys, keys, start, axis=1)
        values = jax.lax.dynamic_update_slice_in_dim(cache.values, values, start, axis=1)
        cache = Cache(keys, values)
    scores = jnp.einsum("kgtd,ksd->kgts", queries.reshape(key_heads, -1, count, size), keys)
    visible = jnp.arange(keys.shape[1]) <= positions[:, None]
    weights = jax.nn.softmax(jnp.where(visible, scores * size**-0.5, -jnp.inf))
    mixed = jnp.einsum("kgts,ksd->tkgd", weights, values)
    return block.attention_out(mixed.reshape(count, -1)), cache


def _rotate(frequencies: tuple[float, ...], heads: Array, positions: Array) -> Array:
    """Rotary positions on heads [H, T, size]. Coordinate i pairs with i + len(frequencies)."""
    if not frequencies:
        return heads
    angles = positions[:, None].astype(jnp.float32) * np.array(frequencies, np.float32)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    first, second, rest = jnp.split(heads, len(frequencies) * np.array([1, 2]), axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1)
