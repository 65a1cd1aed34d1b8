"""What sets each family apart: the keys of its config.json, and its tensors' names and layouts."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from sentspace_jax.models.transformer.blocks import ACTIVATIONS, Architecture, Block, Linear, Norm
from sentspace_jax.models.transformer.config import Config, rotary_frequencies

_MOST_BLOCKS = 1000

Fetch = Callable[..., Any]
"""(name, *shape) -> that tensor, as float32."""


class Names(NamedTuple):
    """A family's tensors, without `.weight` and `.bias`. Those of a block follow `block`."""

    root: str  # what some checkpoints put before every name
    embedding: str
    position_embedding: str | None
    final_norm: str
    unembedding: str
    block: str
    attention_norm: str
    attention_in: tuple[str, ...]  # one fused tensor, or queries, keys and values
    attention_out: str
    mlp_norm: str
    mlp_in: str
    mlp_out: str
    mlp_gate: str | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """How one checkpoint's tensors make a `Transformer`."""

    architecture: Architecture
    names: Names
    tied: bool
    attention_bias: bool = True
    mlp_bias: bool = True
    inputs_first: bool = False  # kernels are [inputs, outputs], unlike PyTorch's Linear
    grouped_by_head: bool = False  # the fused tensor holds one head's q, k and v, then the next's

    def norm(self, fetch: Fetch, name: str) -> Norm:
        """Reads a norm."""
        width, centred = self.architecture.width, self.architecture.centred_norm
        bias = fetch(f"{name}.bias", width) if centred else None
        return Norm(fetch(f"{name}.weight", width), bias)

    def block(self, fetch: Fetch, index: int) -> Block:
        """Reads a block."""
        sizes, names, path = self.architecture, self.names, self.names.block.format(index)
        width, inner = sizes.width, sizes.mlp_width
        queries, keys = sizes.heads * sizes.head_size, sizes.key_heads * sizes.head_size

        def linear(parts: tuple[str, ...], inputs: int, outputs: list[int], bias: bool) -> Linear:
            outputs = outputs if len(parts) > 1 else [sum(outputs)]
            pairs = [(path + part, size) for part, size in zip(parts, outputs, strict=True)]
            kernels = [
                fetch(f"{name}.weight", inputs, size).T
                if self.inputs_first
                else fetch(f"{name}.weight", size, inputs)
                for name, size in pairs
            ]
            biases = [fetch(f"{name}.bias", size) for name, size in pairs if bias]
            return Linear(*cast(Any, (np.vstack(kernels), np.hstack(biases) if bias else None)))

        def mlp(name: str, inputs: int, outputs: int) -> Linear:
            return linear((name,), inputs, [outputs], self.mlp_bias)

        fused = linear(names.attention_in, width, [queries, keys, keys], self.attention_bias)
        if not self.grouped_by_head:
            parts = np.split(np.arange(queries + 2 * keys), [queries, queries + keys])
            order = np.hstack([part.reshape(sizes.key_heads, -1) for part in parts]).ravel()
            bias = None if fused.bias is None else fused.bias[order]
            fused = Linear(fused.kernel[order], bias)
        return Block(
            attention_norm=self.norm(fetch, path + names.attention_norm),
            attention_in=fused,
            attention_out=linear((names.attention_out,), queries, [width], self.attention_bias),
            mlp_norm=self.norm(fetch, path + names.mlp_norm),
            mlp_gate=mlp(names.mlp_gate, width, inner) if names.mlp_gate else None,
            mlp_in=mlp(names.mlp_in, width, inner),
            mlp_out=mlp(names.mlp_out, inner, width),
        )


def read_layout(config: Config) -> Layout:
    """Refuses, by name, an architecture or a setting that is not implemented."""
    family = config.choice("model_type", FAMILIES)
    config.require("quantization_config", None)
    config.require("auto_map", None)  # it names code in the repository, which is never run
    return FAMILIES[family](config)


def _gpt2(config: Config) -> Layout:
    config.require("scale_attn_weights", True)
    config.require("scale_attn_by_inverse_layer_idx", False)
    config.require("add_cross_attention", False)
    width, heads = config.size("n_embd"), config.size("n_head")
    return Layout(
        architecture=Architecture(
            vocab_size=config.size("vocab_size"),
            positions=config.size("n_positions"),
            depth=config.size("n_layer", most=_MOST_BLOCKS),
            width=width,
            mlp_width=config.size("n_inner", 4 * width),
            heads=heads,
            key_heads=heads,
            head_size=config.quotient("n_head", width, heads),
            activation=config.choice("activation_function", ACTIVATIONS, "gelu_new"),
            norm_epsilon=config.number("layer_norm_epsilon", 1e-5),
        ),
        names=Names(
            root="transformer.",
            embedding="wte",
            position_embedding="wpe",
            final_norm="ln_f",
            unembedding="lm_head",
            block="h.{}.",
            attention_norm="ln_1",
            attention_in=("attn.c_attn",),
            attention_out="attn.c_proj",
            mlp_norm="ln_2",
            mlp_in="mlp.c_fc",
            mlp_out="mlp.c_proj",
        ),
        tied=config.flag("tie_word_embeddings", True),
        inputs_first=True,
    )


def _llama(config: Config) -> Layout:
    config.require("rope_interleaved", False)
    width, heads = config.size("hidden_size"), config.size("num_attention_heads")
    key_heads = config.size("num_key_value_heads", heads)
    config.quotient("num_key_value_heads", heads, key_heads)
    head_size = config.size("head_dim", width // heads)
    base = config.number("rope_theta", 10_000)
    return Layout(
        architecture=Architecture(
            **_common_sizes(config),
            key_heads=key_heads,
            head_size=head_size,
            activation=config.choice("hidden_act", ACTIVATIONS, "silu"),
            norm_epsilon=config.number("rms_norm_eps", 1e-6),
            centred_norm=False,
            gated_mlp=True,
            frequencies=rotary_frequencies(config, head_size, base=base, share=1),
        ),
        names=Names(
            root="model.",
            embedding="embed_tokens",
            position_embedding=None,
            final_norm="norm",
            unembedding="lm_head",
            block="layers.{}.",
            attention_norm="input_layernorm",
            attention_in=("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
            attention_out="self_attn.o_proj",
            mlp_norm="post_attention_layernorm",
            mlp_gate="mlp.gate_proj",
            mlp_in="mlp.up_proj",
            mlp_out="mlp.down_proj",
        ),
        tied=config.flag("tie_word_embeddings", False),
        attention_bias=config.flag("attention_bias", False),
        mlp_bias=config.flag("mlp_bias", False),
    )


def _gpt_neox(config: Config) -> Layout:
    width, heads = config.size("hidden_size"), config.size("num_attention_heads")
    head_size = config.quotient("num_attention_heads", width, heads)
    base, share = config.number("rotary_emb_base", 10_000), config.number("rotary_pct", 0.25)
    return Layout(
        architecture=Architecture(
            **_common_sizes(config),
            key_heads=heads,
            head_size=head_size,
            activation=config.choice("hidden_act", ACTIVATIONS, "gelu"),
            norm_epsilon=config.number("layer_norm_eps", 1e-5),
            parallel=config.flag("use_parallel_residual", True),
            frequencies=rotary_frequencies(config, head_size, base=base, share=share),
        ),
        names=Names(
            root="gpt_neox.",
            embedding="embed_in",
            position_embedding=None,
            final_norm="final_layer_norm",
            unembedding="embed_out",
            block="layers.{}.",
            attention_norm="input_layernorm",
            attention_in=("attention.query_key_value",),
            attention_out="attention.dense",
            mlp_norm="post_attention_layernorm",
            mlp_in="mlp.dense_h_to_4h",
            mlp_out="mlp.dense_4h_to_h",
        ),
        tied=config.flag("tie_word_embeddings", False),
        attention_bias=config.flag("attention_bias", True),
        grouped_by_head=True,
    )


def _common_sizes(config: Config) -> dict[str, Any]:
    return {
        "vocab_size": config.size("vocab_size"),
        "positions": config.size("max_position_embeddings", 2048),
        "depth": config.size("num_hidden_layers", most=_MOST_BLOCKS),
        "width": config.size("hidden_size"),
        "mlp_width": config.size("intermediate_size"),
        "heads": config.size("num_attention_heads"),
    }


FAMILIES = {"gpt2": _gpt2, "llama": _llama, "gpt_neox": _gpt_neox}
