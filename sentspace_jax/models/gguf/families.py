"""The supported architectures of llama.cpp, and the names that GGUF gives to their tensors."""

import dataclasses
from collections.abc import Collection
from typing import Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class GgufFamily:
    """What llama.cpp's code fixes for one `general.architecture`, and so no file records.

    Attributes:
        model_type: The name of the same family in a Hugging Face config.json.
        settings: The fields of `Architecture` that are constants.
        rotary: Whether positions are encoded by rotation, rather than by a learned embedding.
        rotates_neighbours: Whether a rotation pairs neighbouring coordinates of a head. Otherwise
            it pairs each coordinate of the first half with one of the second, as this library does.
        window_period: If the file has a sliding window, every block has it except the last in each
            run of this many. It is None where llama.cpp ignores the window, as for Mistral.
        window_base: The rotary base in blocks with a window, or None if it is the usual one.
        scales_windows: Whether rotary scaling also applies in blocks with a window.
        unrotated_period: The last block in each run of this many has no rotary positions.
        depth_of_27b: The depth of Gemma's 27B model. That model divides attention scores by the
            root of width / heads, and not by the root of the head's size.
    """

    model_type: str
    settings: dict[str, Any]
    rotary: bool = True
    rotates_neighbours: bool = False
    window_period: int | None = None
    window_base: float | None = None
    scales_windows: bool = False
    unrotated_period: int | None = None
    depth_of_27b: int | None = None


# llama.cpp's GELU is always the approximation by tanh.
_GPT = {"activation": "gelu_new", "centred_norm": True}
_LLAMA = {"activation": "silu", "centred_norm": False, "gated_mlp": True}
_GEMMA = _LLAMA | {"activation": "gelu_pytorch_tanh", "post_norms": True, "scaled_embedding": True}

FAMILIES = {
    "gpt2": GgufFamily(model_type="gpt2", settings=_GPT, rotary=False),
    "gptneox": GgufFamily(model_type="gpt_neox", settings=_GPT),
    "llama": GgufFamily(model_type="llama", settings=_LLAMA, rotates_neighbours=True),
    "mistral3": GgufFamily(model_type="mistral3", settings=_LLAMA, rotates_neighbours=True),
    "granite": GgufFamily(model_type="granite", settings=_LLAMA, rotates_neighbours=True),
    "qwen2": GgufFamily(model_type="qwen2", settings=_LLAMA),
    "qwen3": GgufFamily(model_type="qwen3", settings=_LLAMA | {"query_key_norm": "each head"}),
    "gemma2": GgufFamily(
        model_type="gemma2", settings=_GEMMA, window_period=2, scales_windows=True, depth_of_27b=46
    ),
    "gemma3": GgufFamily(
        model_type="gemma3_text",
        settings=_GEMMA | {"query_key_norm": "each head"},
        window_period=6,
        window_base=10_000,
        depth_of_27b=62,
    ),
    "phi3": GgufFamily(model_type="phi3", settings=_LLAMA),
    # OLMo 3 is an "olmo2" with a sliding window.
    "olmo2": GgufFamily(
        model_type="olmo2",
        settings=_LLAMA | {"pre_norms": False, "post_norms": True, "query_key_norm": "all heads"},
        window_period=4,
    ),
    "smollm3": GgufFamily(
        model_type="smollm3", settings=_LLAMA, rotates_neighbours=True, unrotated_period=4
    ),
}

EMBEDDING = "token_embd.weight"
UNEMBEDDING = "output.weight"
# Each of these holds a divisor for every rotary frequency. They are settings rather than weights.
ROPE_FACTORS = "rope_freqs.weight"
SHORT_ROPE_FACTORS = "rope_factors_short.weight"
LONG_ROPE_FACTORS = "rope_factors_long.weight"

_TENSORS = {
    "embedding": "token_embd",
    "position_embedding": "position_embd",
    "attention_norm": "blk.{}.attn_norm",
    "queries": "blk.{}.attn_q",
    "keys": "blk.{}.attn_k",
    "values": "blk.{}.attn_v",
    "query_norm": "blk.{}.attn_q_norm",
    "key_norm": "blk.{}.attn_k_norm",
    "attention_out": "blk.{}.attn_output",
    "attention_post_norm": "blk.{}.post_attention_norm",
    "mlp_norm": "blk.{}.ffn_norm",
    "mlp_gate": "blk.{}.ffn_gate",
    "mlp_in": "blk.{}.ffn_up",
    "mlp_out": "blk.{}.ffn_down",
    "mlp_post_norm": "blk.{}.post_ffw_norm",
    "final_norm": "output_norm",
    "unembedding": "output",
}


def tensor_names(family: GgufFamily, present: Collection[str]) -> dict[str, str]:
    """Returns a file's name for each layer, in the form of `Family.tensors`.

    Args:
        family: The model's family.
        present: The names of the file's tensors.
    """
    names = dict(_TENSORS)
    if "blk.0.attn_qkv.weight" in present:
        names["attention_in"] = "blk.{}.attn_qkv"
    if family.model_type == "phi3":
        names["mlp_gate"] = names["mlp_in"]
    return names
