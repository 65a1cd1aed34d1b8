"""Untrained transformers, for benchmarks and tests that have no checkpoint."""

import zlib
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from sentspace_jax.models.transformer.architecture import Architecture, LayerType
from sentspace_jax.models.transformer.network import Transformer
from sentspace_jax.models.transformer.weights import (
    abstract_transformer,
    fill,
    shapes_in,
    sharded_shapes,
)

GPT2 = Architecture(
    vocab_size=50257,
    positions=1024,
    depth=12,
    width=768,
    mlp_width=3072,
    heads=12,
    key_heads=12,
    head_size=64,
    activation="gelu_new",
    norm_epsilon=1e-5,
)


def _llama_like(rotary_base: float, **sizes: Any) -> Architecture:
    """Describes a model with Llama's blocks, 32 query heads and 8 key heads of size 128."""
    frequencies = rotary_base ** -(np.arange(64) / 64)
    return Architecture(
        heads=32,
        key_heads=8,
        head_size=128,
        activation="silu",
        norm_epsilon=1e-5,
        centred_norm=False,
        gated_mlp=True,
        attention_bias=False,
        attention_out_bias=False,
        mlp_bias=False,
        layer_types=(LayerType(tuple(frequencies.tolist())),),
        **sizes,
    )


LLAMA_8B = _llama_like(
    5e5, vocab_size=128_256, positions=131_072, depth=32, width=4096, mlp_width=14_336, tied=False
)
"""The sizes of Llama-3.1-8B."""

QWEN3_4B = _llama_like(
    1e6,
    vocab_size=151_936,
    positions=40_960,
    depth=36,
    width=2560,
    mlp_width=9728,
    query_key_norm="each head",
)
"""The sizes of Qwen3-4B."""


def random_transformer(
    architecture: Architecture, seed: int = 0, dtype: str = "float32", mesh: Mesh | None = None
) -> Transformer:
    """Makes an untrained network at the default site, with the variances that GPT-2 starts from.

    Args:
        architecture: The sizes of the network.
        seed: Decides the weights.
        dtype: The type of the embeddings and kernels, "float32" or "bfloat16".
        mesh: The devices over which the weights are split, if any.
    """

    def initial(layer: str, field: str, shape: tuple[int, ...], block: int | None) -> np.ndarray:
        if field in ("scale", "bias"):
            return np.full(shape, field == "scale", np.float32)
        deviation = 0.02
        if layer in ("attention_out", "mlp_out"):
            deviation /= (2 * architecture.depth) ** 0.5
        # Each matrix has a generator of its own, since several threads draw them.
        generator = np.random.default_rng([seed, zlib.crc32(layer.encode()), block or 0])
        # Uniform numbers are quicker to draw than normal ones. Their variance is 1/12.
        values = generator.random(shape, np.float32)
        values -= 0.5
        values *= 12**0.5 * deviation
        return values.astype(jnp.dtype(dtype), copy=False)

    abstract = shapes_in(dtype, abstract_transformer(architecture))
    return fill(sharded_shapes(abstract, mesh) if mesh else abstract, initial, "a random model")
