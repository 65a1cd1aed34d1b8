"""The settings that make one kind of block serve every family of transformers."""

import dataclasses
from typing import Literal, NamedTuple

# Those of `transformers` that have no weights. Their functions need JAX, and reading a config none.
ACTIVATION_NAMES = (
    *("gelu", "gelu_python", "gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh"),
    *("gelu_python_tanh", "silu", "swish", "gelu_10", "quick_gelu", "hardswish", "laplace"),
    *("leaky_relu", "linear", "mish", "relu", "relu2", "relu6", "sigmoid", "sqrtsoftplus", "tanh"),
)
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
    score_cap: float | None = None  # see `activations.soft_cap`
    logit_cap: float | None = None
    layer_types: tuple[LayerType, ...] = (LayerType(),)
    layer_pattern: tuple[int, ...] = ()  # each block's index among them, if there are several

    @property
    def rotary(self) -> bool:
        """Whether positions are rotary, and not learned."""
        return bool(self.layer_types[0].frequencies)
