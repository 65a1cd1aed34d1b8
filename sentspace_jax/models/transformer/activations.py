"""The elementwise functions of a transformer: its MLP's activations, and the soft cap."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array


def _gelu(x: Array) -> Array:
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


_TANH_GELUS = "gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh"
# There is a function for each of `architecture.ACTIVATION_NAMES`.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    **dict.fromkeys(("gelu", "gelu_python"), _gelu),
    **dict.fromkeys(_TANH_GELUS, jax.nn.gelu),
    **dict.fromkeys(("silu", "swish"), jax.nn.silu),
    "gelu_10": lambda x: jnp.clip(_gelu(x), -10, 10),
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
    "hardswish": jax.nn.hard_swish,
    "laplace": lambda x: 0.5 * (1 + jax.lax.erf((x - 0.707107) / (0.282095 * 2**0.5))),
    "leaky_relu": jax.nn.leaky_relu,
    "linear": lambda x: x,
    "mish": jax.nn.mish,
    "relu": jax.nn.relu,
    "relu2": lambda x: jax.nn.relu(x) ** 2,
    "relu6": jax.nn.relu6,
    "sigmoid": jax.nn.sigmoid,
    "sqrtsoftplus": lambda x: jnp.sqrt(jax.nn.softplus(x)),
    "tanh": jnp.tanh,
}


def soft_cap(values: Array, cap: float | None) -> Array:
    """Computes cap * tanh(values / cap), as in Gemma 2 (Gemma Team 2024). None applies no cap."""
    return values if cap is None else cap * jnp.tanh(values / cap)
