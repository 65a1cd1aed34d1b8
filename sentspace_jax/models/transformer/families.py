"""The families of Hugging Face transformers, and reading their config.json.

A family is one entry of `FAMILIES`: how a `model_type` spells its settings and its tensors.
"""

import math
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta

from sentspace_jax.errors import InputError, check_choice
from sentspace_jax.models.transformer.blocks import ACTIVATIONS, Architecture
from sentspace_jax.storage.records import validated

Size = Annotated[int, Meta(ge=1, le=1 << 24)]
Depth = Annotated[int, Meta(ge=1, le=1000)]
Positive = Annotated[float, Meta(gt=0, lt=1e300)]


class Key(NamedTuple):
    """A setting in config.json."""

    name: str
    kind: Any  # a type that msgspec checks, or the supported names
    default: Any = None


class Family(NamedTuple):
    """What sets one `model_type` apart."""

    # For each field of `Architecture`, a `Key` or a constant. Where they are left out or None,
    # mlp_width is 4 x width, key_heads is heads, and head_size is width / heads.
    # With rotary positions, also `rotary_base`, and the `rotary_share` of a head that turns.
    settings: dict[str, Any]
    required: dict[str, Any]  # keys that change the logits, with the one value that is implemented
    # For each layer of `Transformer` and `Block`, its name without `.weight` and `.bias`, and with
    # {} for a block's number. "queries", "keys" and "values" may stand in for "attention_in".
    tensors: dict[str, str]
    root: str  # what some checkpoints put before every name
    inputs_first: bool = False  # kernels are [inputs, outputs], unlike PyTorch's Linear
    grouped_by_head: bool = False  # attention_in holds one head's q, k and v, then the next's


_USUAL_SETTINGS = {
    "vocab_size": Key("vocab_size", Size),
    "positions": Key("max_position_embeddings", Size, 2048),
    "depth": Key("num_hidden_layers", Depth),
    "width": Key("hidden_size", Size),
    "mlp_width": Key("intermediate_size", Size),
    "heads": Key("num_attention_heads", Size),
    "tied": Key("tie_word_embeddings", bool, False),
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
            "activation": Key("activation_function", ACTIVATIONS, "gelu_new"),
            "norm_epsilon": Key("layer_norm_epsilon", Positive, 1e-5),
            "tied": Key("tie_word_embeddings", bool, True),
        },
        required={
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
    "llama": Family(
        settings={
            **_USUAL_SETTINGS,
            "key_heads": Key("num_key_value_heads", Size | None),
            "head_size": Key("head_dim", Size | None),
            "activation": Key("hidden_act", ACTIVATIONS, "silu"),
            "norm_epsilon": Key("rms_norm_eps", Positive, 1e-6),
            "centred_norm": False,
            "gated_mlp": True,
            "attention_bias": Key("attention_bias", bool, False),
            "mlp_bias": Key("mlp_bias", bool, False),
            "rotary_base": Key("rope_theta", Positive, 10_000),
        },
        required={"rope_interleaved": False},
        tensors={
            "embedding": "embed_tokens",
            "attention_norm": "layers.{}.input_layernorm",
            "queries": "layers.{}.self_attn.q_proj",
            "keys": "layers.{}.self_attn.k_proj",
            "values": "layers.{}.self_attn.v_proj",
            "attention_out": "layers.{}.self_attn.o_proj",
            "mlp_norm": "layers.{}.post_attention_layernorm",
            "mlp_gate": "layers.{}.mlp.gate_proj",
            "mlp_in": "layers.{}.mlp.up_proj",
            "mlp_out": "layers.{}.mlp.down_proj",
            "final_norm": "norm",
            "unembedding": "lm_head",
        },
        root="model.",
    ),
    "gpt_neox": Family(
        settings={
            **_USUAL_SETTINGS,
            "activation": Key("hidden_act", ACTIVATIONS, "gelu"),
            "norm_epsilon": Key("layer_norm_eps", Positive, 1e-5),
            "parallel": Key("use_parallel_residual", bool, True),
            "attention_bias": Key("attention_bias", bool, True),
            "rotary_base": Key("rotary_emb_base", Positive, 10_000),
            "rotary_share": Key("rotary_pct", Positive, 0.25),
        },
        required={},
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
}


class Config(NamedTuple):
    """A JSON object of settings."""

    values: Mapping[str, Any]
    source: str  # what messages call it

    def get(self, key: str, kind: Any = Any, default: Any = None) -> Any:
        """The value of a `Key`, or a refusal that names it. A null counts as absent."""
        value = default if self.values.get(key) is None else self.values[key]
        if not isinstance(kind, dict | tuple):
            return validated(value, kind, f"{self.source}: {key}")
        check_choice(f"{self.source}: {key}", value, kind)
        return value


def read_architecture(config: Config, family: Family) -> Architecture:
    """Refuses, by name, a setting that is wrong or not implemented."""
    # auto_map names code in the repository, which is never run.
    for key, only in {"quantization_config": None, "auto_map": None, **family.required}.items():
        if (value := config.get(key, default=only)) != only:
            raise InputError(f"{config.source}: {key} = {value!r:.80} is not supported")
    found = {
        field: config.get(*setting) if isinstance(setting, Key) else setting
        for field, setting in family.settings.items()
    }
    width, heads = found["width"], found["heads"]
    derived = {"mlp_width": 4 * width, "key_heads": heads, "head_size": width // heads}
    found |= {field: size for field, size in derived.items() if found.get(field) is None}

    def check_divides(field: str, whole: int) -> None:
        if whole % found[field]:
            key = family.settings[field].name
            raise InputError(f"{config.source}: {key} is {found[field]}, which must divide {whole}")

    check_divides("key_heads", heads)
    if "head_size" not in family.settings:
        check_divides("heads", width)
    if base := found.pop("rotary_base", None):
        share = found.pop("rotary_share", 1)
        found["frequencies"] = _rotary_frequencies(config, found["head_size"], base, share)
    return Architecture(**found)


def _rotary_frequencies(config: Config, size: int, base: float, share: float) -> tuple[float, ...]:
    """base^(-2i / r) for each pair i among the r = share x size coordinates of a head that turn.

    `rope_parameters`, or the older `rope_scaling`, may hold its own base and share, and may divide
    by a factor all frequencies ("linear") or only the low ones ("llama3").
    """
    key = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    rope = Config(config.get(key, dict, {}), f"{config.source}: {key}")
    kind = rope.get("rope_type", ("default", "linear", "llama3"), rope.get("type", Any, "default"))
    rotated = int(size * rope.get("partial_rotary_factor", Positive, share))
    if rotated % 2 or not 0 < rotated <= size:
        raise InputError(f"{config.source}: cannot rotate {rotated} of {size} in pairs")
    # Rounded where `transformers` rounds: late in a text, a last bit here shows in the logits.
    exponents = np.arange(0, rotated, 2, dtype=np.float32) / np.float32(rotated)
    powers = rope.get("rope_theta", Positive, base) ** exponents.astype(np.float64)
    frequencies: np.ndarray = 1 / powers.astype(np.float32)
    if kind == "linear":
        frequencies /= rope.get("factor", Positive)
    elif kind == "llama3":
        turns = rope.get("original_max_position_embeddings", Size) * frequencies / (2 * math.pi)
        bounds = rope.get("low_freq_factor", Positive), rope.get("high_freq_factor", Positive)
        frequencies *= np.interp(turns, bounds, (1 / rope.get("factor", Positive), 1))
    return tuple(frequencies.tolist())
