"""The settings that let one kind of block serve every family of transformers."""

import dataclasses
from typing import Literal, NamedTuple

# The activations of `transformers` that have no weights. The functions are in `activations.py`.
# Their names are here so that a config can be checked without importing JAX.
ACTIVATION_NAMES = (
    *("gelu", "gelu_python", "gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh"),
    *("gelu_python_tanh", "silu", "swish", "gelu_10", "quick_gelu", "hardswish", "laplace"),
    *("leaky_relu", "linear", "mish", "relu", "relu2", "relu6", "sigmoid", "sqrtsoftplus", "tanh"),
)
# The window of a block that sees all earlier positions.
NO_WINDOW = 2**31 - 1


class LayerType(NamedTuple):
    """How a block's attention treats positions. Blocks differ only in this and in their weights.

    Attributes:
        frequencies: The rotary frequency of each pair of coordinates, in radians for each position.
            They are all zero in a block that does not rotate, and absent if positions are learned.
        amplitude: The factor that scales the rotated coordinates.
        window: The number of positions that a query sees, including its own.
    """

    frequencies: tuple[float, ...] = ()
    amplitude: float = 1.0
    window: int = NO_WINDOW


class QueryGrowth(NamedTuple):
    """A factor on queries that sharpens attention late in a long text, as in Ministral 3.

    At position t the factor is 1 + rate * ln(1 + floor(t / period)).
    """

    rate: float
    period: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    """Everything about a transformer except its weights. `blocks.py` gives the formulas.

    Attributes:
        vocab_size: The number of tokens.
        positions: The length of the context.
        depth: The number of blocks.
        width: The size of the residual stream.
        mlp_width: The number of inner units in an MLP.
        heads: The number of query heads.
        key_heads: The number of key and value heads. It is below `heads` if queries share them.
        head_size: The size of each head.
        activation: The MLP's activation, one of `ACTIVATION_NAMES`.
        norm_epsilon: The constant that a norm adds to the mean square.
        centred_norm: True for LayerNorm, and False for RMSNorm.
        pre_norms: Whether the inputs of attention and of the MLP are normalised.
        post_norms: Whether their outputs are normalised.
        query_key_norm: Whether queries and keys are normalised within each head, over all heads
            together, or not at all.
        gated_mlp: Whether the MLP multiplies its inner units by a gate.
        parallel: Whether the MLP reads the block's input, rather than the stream after attention.
        tied: Whether the embedding also serves as the readout.
        scaled_embedding: Whether input embeddings are multiplied by sqrt(width).
        attention_bias: Whether queries, keys and values have a bias.
        attention_out_bias: Whether the output projection of attention has a bias.
        mlp_bias: Whether the MLP's layers have biases.
        score_size: The number by whose root attention scores are divided, or None for `head_size`.
        score_cap: The `activations.soft_cap` on attention scores, or None for no cap.
        logit_cap: The `activations.soft_cap` on logits, or None for no cap.
        score_multiplier: A factor on attention scores that replaces the division, or None.
        input_multiplier: A factor on all that enters the first block, a prefix included, or None.
        residual_multiplier: A factor on what attention and the MLP add to the stream, or None.
        logit_divisor: The number by which logits are divided, or None.
        query_growth: How queries grow with their position, or None if they do not.
        layer_types: The distinct ways in which blocks treat positions.
        layer_pattern: Each block's index into `layer_types`. It is empty if there is only one type.
    """

    vocab_size: int
    positions: int
    depth: int
    width: int
    mlp_width: int
    heads: int
    key_heads: int
    head_size: int
    activation: str
    norm_epsilon: float
    centred_norm: bool = True
    pre_norms: bool = True
    post_norms: bool = False
    query_key_norm: Literal["each head", "all heads"] | None = None
    gated_mlp: bool = False
    parallel: bool = False
    tied: bool = True
    scaled_embedding: bool = False
    attention_bias: bool = True
    attention_out_bias: bool = True
    mlp_bias: bool = True
    score_size: float | None = None
    score_cap: float | None = None
    logit_cap: float | None = None
    score_multiplier: float | None = None
    input_multiplier: float | None = None
    residual_multiplier: float | None = None
    logit_divisor: float | None = None
    query_growth: QueryGrowth | None = None
    layer_types: tuple[LayerType, ...] = (LayerType(),)
    layer_pattern: tuple[int, ...] = ()

    @property
    def rotary(self) -> bool:
        """Whether positions are encoded by rotation, rather than by a learned embedding."""
        return bool(self.layer_types[0].frequencies)
