"""Untrained transformers, for benchmarks and tests that have no checkpoint."""

from typing import Any

import jax
import numpy as np

from sentspace_jax.models.transformer.architecture import Architecture
from sentspace_jax.models.transformer.network import Transformer
from sentspace_jax.models.transformer.weights import abstract_transformer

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


def random_transformer(architecture: Architecture, seed: int = 0) -> Transformer:
    """Makes an untrained network at the default site, with the variances that GPT-2 starts from."""
    generator = np.random.default_rng(seed)

    def initial(path: tuple[Any, ...], leaf: Any) -> jax.Array:
        names = [key.name for key in path]
        if names[-1] in ("scale", "bias"):
            value = 1 if names[-1] == "scale" else 0
            return jax.device_put(np.full(leaf.shape, value, np.float32))
        deviation = 0.02
        if "attention_out" in names or "mlp_out" in names:
            deviation /= (2 * architecture.depth) ** 0.5
        # Uniform numbers are quicker to draw than normal ones. Their variance is 1/12.
        values = generator.random(leaf.shape, np.float32)
        values -= 0.5
        values *= 12**0.5 * deviation
        return jax.device_put(values)

    return jax.tree.map_with_path(initial, abstract_transformer(architecture))
