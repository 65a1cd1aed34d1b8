"""The supported families of Hugging Face transformers.

Each entry of `FAMILIES` says how one `model_type` spells its settings and names its tensors.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from sentspace_jax.errors import InputError
from sentspace_jax.models.transformer import layers
from sentspace_jax.models.transformer.architecture import ACTIVATION_NAMES
from sentspace_jax.models.transformer.config import Config, Depth, Key, Positive, Size

# An `auto_map` names code in the model's repository. That code is never run, so it is refused.
_NO_CODE = {"auto_map": None}
_OLMO3_BASE = 500_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family:
    """The description of one `model_type`: how to read its config.json and its tensors.

    Attributes:
        settings: For each field of `Architecture`, the `Key` to read or a constant. If they are
            absent or None, `mlp_width` is 4 x width, `key_heads` is `heads`, `head_size` is width /
            heads, and `attention_out_bias` is `attention_bias`. A family with rotary positions also
            gives `rotary_base`. It may give `sliding_base`, the base for blocks with a window, and
            `rotary_share`, the share of each head that rotates.
        defaults: The values that the config's class in `transformers` gives to keys that are left
            out. They do not replace an explicit null.
        required: Keys that would change the logits, each with the only value that is implemented.
        check: A function that refuses what else is wrong with a config, or None.
        windows: The rule from `layers.py` that gives each block's sliding window.
        rotations: The rule from `layers.py` that says which blocks have rotary positions.
        former_scalings: The current name for each older name of a rotary scaling.
        growing_queries: Whether the rotary settings also give a `QueryGrowth`.
        tensors: For each layer of `Transformer` and `Block`, its name in the checkpoint, without
            `.weight` or `.bias`, and with {} for the block's number. The three entries "queries",
            "keys" and "values" may stand in for "attention_in". If "mlp_gate" and "mlp_in" have the
            same name, they are the two halves of that tensor.
        root: The prefix that some checkpoints put before the names of their tensors.
        inputs_first: Whether kernels are stored as [inputs, outputs], unlike PyTorch's `Linear`.
        grouped_by_head: Whether "attention_in" holds the query, key and value of one head, and then
            those of the next, rather than all the queries first.
        scales_less_one: Whether a norm's scale is 1 plus its stored weight.
        ties_if_absent: Whether the embedding stands in for a readout that the checkpoint lacks.
    """

    settings: dict[str, Any]
    defaults: dict[str, Any] = dataclasses.field(default_factory=dict)
    required: dict[str, Any] = dataclasses.field(default_factory=_NO_CODE.copy)
    check: Callable[[Config], None] | None = None
    windows: Callable[[Config, int], layers.Windows] = layers.no_windows
    rotations: Callable[[Config, int], list[bool]] = layers.all_rotate
    former_scalings: dict[str, str] = dataclasses.field(default_factory=dict)
    growing_queries: bool = False
    tensors: dict[str, str]
    root: str = "model."
    inputs_first: bool = False
    grouped_by_head: bool = False
    scales_less_one: bool = False
    ties_if_absent: bool = False


def _sizes(*sizes: int | None) -> dict[str, Any]:
    """Names the default sizes: vocabulary, positions, depth, width, MLP, heads and key heads."""
    keys = "vocab_size", "max_position_embeddings", "num_hidden_layers", "hidden_size"
    more = "intermediate_size", "num_attention_heads", "num_key_value_heads"
    return dict(zip(keys + more, sizes, strict=True))


def _ids(start: int | None, end: int) -> dict[str, Any]:
    return {"bos_token_id": start, "eos_token_id": end}


def _check_olmo3_rotations(config: Config) -> None:
    """Refuses rotary settings that leave open whether they hold for the blocks with a window.

    Versions of `transformers` disagree on that, so a guess could silently give other logits.
    """
    rope = config.section("rope_parameters")
    has_other_base = config.get("rope_theta", default=_OLMO3_BASE) != _OLMO3_BASE
    is_flat = bool(rope.values.keys() - {layers.FULL, layers.SLIDING})
    if (is_flat or has_other_base) and not rope.section(layers.SLIDING).get("rope_theta"):
        raise InputError(
            f"{config.source}: versions of transformers disagree on whether its "
            f"{'rope_parameters hold' if is_flat else 'rope_theta holds'} for blocks with a "
            f"window; give rope_parameters a section each for {layers.FULL} and {layers.SLIDING}"
        )


_USUAL_SETTINGS = {
    "vocab_size": Key("vocab_size", Size),
    "positions": Key("max_position_embeddings", Size, 2048),
    "depth": Key("num_hidden_layers", Depth),
    "width": Key("hidden_size", Size),
    "mlp_width": Key("intermediate_size", Size),
    "heads": Key("num_attention_heads", Size),
    "tied": Key("tie_word_embeddings", bool, False),
}
_ATTENTION_BIAS = {"attention_bias": Key("attention_bias", bool, False)}
_BIASES = _ATTENTION_BIAS | {"mlp_bias": Key("mlp_bias", bool, False)}
_LLAMA_SETTINGS: dict[str, Any] = {
    **_USUAL_SETTINGS,
    "key_heads": Key("num_key_value_heads", Size | None),
    "head_size": Key("head_dim", Size | None),
    "activation": Key("hidden_act", ACTIVATION_NAMES, "silu"),
    "norm_epsilon": Key("rms_norm_eps", Positive, 1e-6),
    "centred_norm": False,
    "gated_mlp": True,
    "attention_bias": False,
    "mlp_bias": False,
    "rotary_base": Key("rope_theta", Positive, 10_000),
}
_LLAMA_TENSORS = {
    "embedding": "embed_tokens",
    "attention_norm": "layers.{}.input_layernorm",
    "queries": "layers.{}.self_attn.q_proj",
    "keys": "layers.{}.self_attn.k_proj",
    "values": "layers.{}.self_attn.v_proj",
    "query_norm": "layers.{}.self_attn.q_norm",
    "key_norm": "layers.{}.self_attn.k_norm",
    "attention_out": "layers.{}.self_attn.o_proj",
    "mlp_norm": "layers.{}.post_attention_layernorm",
    "mlp_gate": "layers.{}.mlp.gate_proj",
    "mlp_in": "layers.{}.mlp.up_proj",
    "mlp_out": "layers.{}.mlp.down_proj",
    "final_norm": "norm",
    "unembedding": "lm_head",
}
_POST_NORM_TENSORS = _LLAMA_TENSORS | {
    "attention_post_norm": "layers.{}.post_attention_layernorm",
    "mlp_norm": "layers.{}.pre_feedforward_layernorm",
    "mlp_post_norm": "layers.{}.post_feedforward_layernorm",
}
_QWEN_DEFAULTS = _sizes(151_936, 32_768, 32, 4096, 22_016, 32, 32) | {"sliding_window": 4096}
_GEMMA_SETTINGS = {
    **_LLAMA_SETTINGS,
    **_ATTENTION_BIAS,
    "activation": Key("hidden_activation", ACTIVATION_NAMES, "gelu_pytorch_tanh"),
    "post_norms": True,
    "scaled_embedding": True,
    "score_size": Key("query_pre_attn_scalar", Positive, 256),
    "logit_cap": Key("final_logit_softcapping", Positive | None),
}
_GEMMA_DEFAULTS = _ids(2, 1) | {
    "head_dim": 256,
    "sliding_window": 4096,
    "tie_word_embeddings": True,
}
_GEMMA_REQUIRED = _NO_CODE | {"use_bidirectional_attention": False}
_MISTRAL = Family(
    settings=_LLAMA_SETTINGS,
    defaults={
        **_sizes(32_000, 131_072, 32, 4096, 14_336, 32, 8),
        **_ids(1, 2),
        "sliding_window": 4096,
    },
    windows=layers.mistral_windows,
    tensors=_LLAMA_TENSORS,
)
_OLMO_SETTINGS = {
    **_LLAMA_SETTINGS,
    **_ATTENTION_BIAS,
    "pre_norms": False,
    "post_norms": True,
    "query_key_norm": "all heads",
}
_OLMO_DEFAULTS = {
    **_sizes(50_304, 2048, 32, 4096, 11_008, 32, None),
    **_ids(None, 50_279),
    "rms_norm_eps": 1e-5,
}

FAMILIES = {
    "gpt2": Family(
        settings={
            "vocab_size": Key("vocab_size", Size),
            "positions": Key("n_positions", Size),
            "depth": Key("n_layer", Depth),
            "width": Key("n_embd", Size),
            "mlp_width": Key("n_inner", Size | None),
            "heads": Key("n_head", Size),
            "activation": Key("activation_function", ACTIVATION_NAMES, "gelu_new"),
            "norm_epsilon": Key("layer_norm_epsilon", Positive, 1e-5),
            "tied": Key("tie_word_embeddings", bool, True),
        },
        required={
            **_NO_CODE,
            "scale_attn_weights": True,
            "scale_attn_by_inverse_layer_idx": False,
            "add_cross_attention": False,
        },
        tensors={
            "embedding": "wte",
            "position_embedding": "wpe",
            "attention_norm": "h.{}.ln_1",
            "attention_in": "h.{}.attn.c_attn",
            "attention_out": "h.{}.attn.c_proj",
            "mlp_norm": "h.{}.ln_2",
            "mlp_in": "h.{}.mlp.c_fc",
            "mlp_out": "h.{}.mlp.c_proj",
            "final_norm": "ln_f",
            "unembedding": "lm_head",
        },
        root="transformer.",
        inputs_first=True,
    ),
    "gpt_neox": Family(
        settings={
            **_USUAL_SETTINGS,
            "activation": Key("hidden_act", ACTIVATION_NAMES, "gelu"),
            "norm_epsilon": Key("layer_norm_eps", Positive, 1e-5),
            "parallel": Key("use_parallel_residual", bool, True),
            "attention_bias": Key("attention_bias", bool, True),
            "rotary_base": Key("rotary_emb_base", Positive, 10_000),
            "rotary_share": Key("rotary_pct", Positive, 0.25),
        },
        tensors={
            "embedding": "embed_in",
            "attention_norm": "layers.{}.input_layernorm",
            "attention_in": "layers.{}.attention.query_key_value",
            "attention_out": "layers.{}.attention.dense",
            "mlp_norm": "layers.{}.post_attention_layernorm",
            "mlp_in": "layers.{}.mlp.dense_h_to_4h",
            "mlp_out": "layers.{}.mlp.dense_4h_to_h",
            "final_norm": "final_layer_norm",
            "unembedding": "embed_out",
        },
        root="gpt_neox.",
        grouped_by_head=True,
    ),
    "llama": Family(
        settings=_LLAMA_SETTINGS | _BIASES | {"rotary_share": 1},
        required=_NO_CODE | {"rope_interleaved": False},
        tensors=_LLAMA_TENSORS,
    ),
    "mistral": _MISTRAL,
    # `transformers` itself loads a Mistral whose config has `layer_types` as a Ministral.
    "ministral": _MISTRAL,
    "ministral3": Family(
        settings=_LLAMA_SETTINGS,
        defaults={
            **_sizes(131_072, 262_144, 34, 4096, 14_336, 32, 8),
            **_ids(1, 2),
            "head_dim": 128,
            "rms_norm_eps": 1e-5,
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 1_000_000,
                "factor": 16,
                "original_max_position_embeddings": 16_384,
                "mscale": 1,
                "mscale_all_dim": 1,
                "llama_4_scaling_beta": 0.1,
            },
        },
        windows=layers.one_window,
        growing_queries=True,
        tensors=_LLAMA_TENSORS,
    ),
    "qwen2": Family(
        settings=_LLAMA_SETTINGS | {"attention_bias": True, "attention_out_bias": False},
        defaults=_QWEN_DEFAULTS,
        windows=layers.qwen_windows,
        tensors=_LLAMA_TENSORS,
    ),
    "qwen3": Family(
        settings=_LLAMA_SETTINGS | _ATTENTION_BIAS | {"query_key_norm": "each head"},
        defaults=_QWEN_DEFAULTS | {"head_dim": 128},
        windows=layers.qwen_windows,
        tensors=_LLAMA_TENSORS,
    ),
    "gemma2": Family(
        settings=_GEMMA_SETTINGS | {"score_cap": Key("attn_logit_softcapping", Positive | None)},
        defaults={
            **_sizes(256_000, 8192, 26, 2304, 9216, 8, 4),
            **_GEMMA_DEFAULTS,
            "attn_logit_softcapping": 50,
            "final_logit_softcapping": 30,
        },
        required=_GEMMA_REQUIRED,
        windows=layers.gemma2_windows,
        tensors=_POST_NORM_TENSORS,
        scales_less_one=True,
    ),
    # Gemma 3's config has attn_logit_softcapping too, which `transformers` does not apply.
    "gemma3_text": Family(
        settings={
            **_GEMMA_SETTINGS,
            "query_key_norm": "each head",
            "rotary_base": Key("rope_theta", Positive, 1_000_000),
            "sliding_base": Key("rope_local_base_freq", Positive, 10_000),
        },
        defaults=_sizes(262_208, 131_072, 26, 2304, 9216, 8, 4) | _GEMMA_DEFAULTS,
        required=_GEMMA_REQUIRED,
        windows=layers.gemma3_windows,
        tensors=_POST_NORM_TENSORS,
        scales_less_one=True,
    ),
    "phi3": Family(
        settings=_LLAMA_SETTINGS | {"rotary_share": Key("partial_rotary_factor", Positive, 1)},
        defaults={
            **_sizes(32_064, 4096, 32, 3072, 8192, 32, None),
            **_ids(1, 32_000),
            "rms_norm_eps": 1e-5,
            "original_max_position_embeddings": 4096,
        },
        # The published checkpoints have an `auto_map`, which `transformers` also ignores.
        required={},
        windows=layers.one_window,
        former_scalings={"su": "longrope", "yarn": "longrope"},
        tensors={
            **_LLAMA_TENSORS,
            "attention_in": "layers.{}.self_attn.qkv_proj",
            **dict.fromkeys(("mlp_gate", "mlp_in"), "layers.{}.mlp.gate_up_proj"),
        },
    ),
    "olmo2": Family(settings=_OLMO_SETTINGS, defaults=_OLMO_DEFAULTS, tensors=_POST_NORM_TENSORS),
    "olmo3": Family(
        settings={
            **_OLMO_SETTINGS,
            "rotary_base": Key("rope_theta", Positive, _OLMO3_BASE),
            "sliding_base": _OLMO3_BASE,
        },
        defaults=_OLMO_DEFAULTS | {"sliding_window": 4096},
        check=_check_olmo3_rotations,
        windows=layers.olmo3_windows,
        tensors=_POST_NORM_TENSORS,
    ),
    "granite": Family(
        settings={
            **_LLAMA_SETTINGS,
            **_BIASES,
            "score_multiplier": Key("attention_multiplier", Positive, 1),
            "input_multiplier": Key("embedding_multiplier", Positive, 1),
            "residual_multiplier": Key("residual_multiplier", Positive, 1),
            "logit_divisor": Key("logits_scaling", Positive, 1),
        },
        defaults=_sizes(32_000, 2048, 32, 4096, 11_008, 32, None) | _ids(1, 2),
        tensors=_LLAMA_TENSORS,
    ),
    "smollm3": Family(
        settings=_LLAMA_SETTINGS | _BIASES,
        defaults={
            **_sizes(128_256, 32_768, 36, 2048, 11_008, 16, 4),
            **_ids(128_000, 128_001),
            "rope_theta": 2_000_000,
            "tie_word_embeddings": True,
        },
        windows=layers.smollm3_windows,
        rotations=layers.smollm3_rotations,
        tensors=_LLAMA_TENSORS,
    ),
}
