"""The settings that make one kind of block serve every family of transformers."""

import dataclasses
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array


def _gelu(x: Array) -> Array:
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


_TANH_GELUS = "gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh"
# Those of `transformers` that have no weights, by its names.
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
NO_WINDOW = 2**31 - 1


class LayerType(NamedTuple):
    """How a block's attention treats positions. Nothing else but weights differs among blocks."""

    frequencies: tuple[float, ...] = ()  # of rotary positions; zeros turn nothing
    amplitude: float = 1.0  # scales the coordinates that turn
    window: int = NO_WINDOW  # how many positions a query sees, with its own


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
    pre_norms: bool = True  # on the inputs of attention and of the MLP
    post_norms: bool = False  # on their outputs
    query_key_norm: Literal["each head", "all heads"] | None = None
    gated_mlp: bool = False
    parallel: bool = False  # the MLP reads the block's input, not the attention's output
    tied: bool = True  # the embedding is the readout too
    scaled_embedding: bool = False  # by sqrt(width), on the way in only
    attention_bias: bool = True  # of queries, keys and values
    attention_out_bias: bool = True
    mlp_bias: bool = True
    score_size: float | None = None  # scores are divided by its root; None is `head_size`
    score_cap: float | None = None  # see `soft_cap`
    logit_cap: float | None = None
    layer_types: tuple[LayerType, ...] = (LayerType(),)
    layer_pattern: tuple[int, ...] = ()  # each block's index among them, if there are several

    @property
    def rotary(self) -> bool:
        """Whether positions are rotary, and not learned."""
        return bool(self.layer_types[0].frequencies)


def soft_cap(values: Array, cap: float | None) -> Array:
    """cap x tanh(values / cap), as in Gemma 2 (Gemma Team 2024). None caps nothing."""
    return values if cap is None else cap * jnp.tanh(values / cap)
