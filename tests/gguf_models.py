"""Writes tiny GGUF models with seeded random weights, one for each way that llama.cpp runs them.

They use the `gguf` package alone, so that they owe nothing to the code that reads them.
"""

import string

import gguf
import numpy as np

WIDTH = 32
LETTERS = [*(string.ascii_letters + string.digits + string.punctuation), "Ġ", "Ċ"]
MERGES = ["Ġ t", "h e", "Ġt he"]
MARKERS = ["<s>", "<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TOKENS = [*LETTERS, *(merge.replace(" ", "") for merge in MERGES), *MARKERS]
START, END, TURN, END_OF_TURN = range(len(TOKENS) - 4, len(TOKENS))
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TOKENIZER = {
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "gpt-2",
    "tokenizer.ggml.tokens": TOKENS,
    "tokenizer.ggml.token_type": [3 if token in MARKERS else 1 for token in TOKENS],
    "tokenizer.ggml.merges": MERGES,
    "tokenizer.ggml.bos_token_id": START,
    "tokenizer.ggml.eos_token_id": END,
    "tokenizer.chat_template": TEMPLATE,
}

LINEAR = {"rope.scaling.type": "linear", "rope.scaling.factor": 2.0}
YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0}
YARN |= {"rope.scaling.original_context_length": 256}
WIDE_HEADS = {"attention.key_length": 16, "attention.value_length": 16}
WINDOW = {"attention.sliding_window": 5}
CAPS = {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 4.0}
# Each is an architecture, its own settings, and its features: see `_shapes`.
MODELS = {
    "gpt2": ("gpt2", {}, "gpt tied"),
    "neox": ("gptneox", {"use_parallel_residual": True, "rope.dimension_count": 4}, "gpt"),
    "neox-serial": ("gptneox", {"use_parallel_residual": False}, "gpt"),
    "llama": ("llama", {}, "tied"),
    "llama3": ("llama", WIDE_HEADS, "rope_freqs"),
    "llama-fused": ("llama", LINEAR, "fused qkv_bias biases"),
    "mistral": ("llama", WINDOW, ""),
    "ministral3": (
        "mistral3",
        YARN
        | {"rope.scaling.original_context_length": 6, "attention.temperature_scale": 0.5}
        | {"rope.scaling.yarn_beta_fast": 0.5, "rope.scaling.yarn_beta_slow": 0.1}
        | {"rope.scaling.yarn_log_multiplier": 0.5},
        "",
    ),
    "granite": (
        "granite",
        {"logit_scale": 2.0, "residual_scale": 0.5, "embedding_scale": 3.0, "attention.scale": 0.2},
        "tied",
    ),
    "granite4": (
        "granite",
        {"logit_scale": 2.0, "rope.scaling.finetuned": False, "attention.head_count_kv": [2] * 4},
        "tied",
    ),
    "qwen2": ("qwen2", YARN, "qkv_bias"),
    "qwen3": ("qwen3", WIDE_HEADS, "head_norms tied"),
    "gemma2": ("gemma2", WINDOW | WIDE_HEADS | CAPS | LINEAR, "post_norms tied"),
    "gemma2-27b": ("gemma2", WIDE_HEADS | {"block_count": 46}, "post_norms tied"),
    "gemma3": (
        "gemma3",
        WINDOW | WIDE_HEADS | LINEAR | {"block_count": 7},
        "post_norms head_norms tied",
    ),
    "phi3": (
        "phi3",
        WINDOW
        | {"rope.dimension_count": 4, "rope.scaling.attn_factor": 1.2}
        | {"rope.scaling.original_context_length": 512},
        "fused fused_mlp longrope",
    ),
    "olmo2": ("olmo2", {}, "post_norms no_pre_norms whole_norms"),
    "olmo3": (
        "olmo2",
        WINDOW | YARN | {"attention.sliding_window_pattern": [True, False] * 2},
        "post_norms no_pre_norms whole_norms",
    ),
    "smollm3": ("smollm3", {}, "tied"),
}


def describe(name, **changes):
    """Returns the metadata and the float32 tensors of one of `MODELS`, with changed settings."""
    architecture, own, features = MODELS[name]
    features = features.split()
    epsilon = "layer_norm_epsilon" if "gpt" in features else "layer_norm_rms_epsilon"
    settings = {
        "block_count": 4,
        "context_length": 1024,
        "embedding_length": WIDTH,
        "feed_forward_length": 64,
        "attention.head_count": 4,
        "attention.head_count_kv": 4 if "gpt" in features else 2,
        f"attention.{epsilon}": 1e-5,
        "rope.freq_base": 100.0,
        **own,
        **changes,
    }
    random = np.random.RandomState(0)
    tensors = {}
    for tensor, shape in _shapes(architecture, settings, features).items():
        values = random.normal(0, 0.25, shape).astype(np.float32)
        is_factor = len(shape) == 1 and tensor.endswith("weight")
        tensors[tensor] = np.exp(values) if is_factor else values
    metadata = {f"{architecture}.{key}": value for key, value in settings.items()}
    return {"general.architecture": architecture, **metadata, **TOKENIZER}, tensors


def _shapes(architecture, settings, features):
    width = settings["embedding_length"]
    inner = settings["feed_forward_length"]
    head = settings.get("attention.key_length", width // settings["attention.head_count"])
    queries = head * settings["attention.head_count"]
    keys = head * np.max(settings["attention.head_count_kv"])
    is_gpt = "gpt" in features

    outer = {"token_embd": (len(TOKENS), width), "output_norm": (width,)}
    if "tied" not in features:
        outer["output"] = (len(TOKENS), width)
    if architecture == "gpt2":
        outer["position_embd"] = (settings["context_length"], width)
    pairs = (settings.get("rope.dimension_count", head) // 2,)
    if "rope_freqs" in features:
        outer["rope_freqs"] = pairs
    if "longrope" in features:
        outer |= {"rope_factors_short": pairs, "rope_factors_long": pairs}

    attention = {"attn_q": (queries, width), "attn_k": (keys, width), "attn_v": (keys, width)}
    if is_gpt or "fused" in features:
        attention = {"attn_qkv": (queries + 2 * keys, width)}
    others = {"attn_output": (width, queries), "ffn_up": (inner, width), "ffn_down": (width, inner)}
    if "fused_mlp" in features:
        others["ffn_up"] = (2 * inner, width)
    elif not is_gpt:
        others["ffn_gate"] = (inner, width)
    norms = {} if "no_pre_norms" in features else {"attn_norm": (width,), "ffn_norm": (width,)}
    if "post_norms" in features:
        norms |= {"post_attention_norm": (width,), "post_ffw_norm": (width,)}
    if "head_norms" in features:
        norms |= {"attn_q_norm": (head,), "attn_k_norm": (head,)}
    if "whole_norms" in features:
        norms |= {"attn_q_norm": (queries,), "attn_k_norm": (keys,)}

    shapes = {f"{layer}.weight": shape for layer, shape in outer.items()}
    if is_gpt:
        shapes["output_norm.bias"] = (width,)
    for block in range(settings["block_count"]):
        for layers, bias in ((attention, "qkv_bias"), (others, "biases"), (norms, None)):
            for layer, shape in layers.items():
                shapes[f"blk.{block}.{layer}.weight"] = shape
                if is_gpt or bias in features:
                    shapes[f"blk.{block}.{layer}.bias"] = shape[:1]
    return shapes


def write(path, metadata, tensors, quantization="F32", **options):
    """Writes a GGUF file. A tensor is an array, or a pair of its packed bytes and its type."""
    writer = gguf.GGUFWriter(path, metadata["general.architecture"], **options)
    adders = {int: writer.add_uint32, float: writer.add_float32, bool: writer.add_bool}
    adders |= {str: writer.add_string, list: writer.add_array}
    for key, value in metadata.items():
        if key != "general.architecture" and value is not None:
            adders[type(value)](key, value)
    for name, tensor in tensors.items():
        if not isinstance(tensor, tuple):
            kind = gguf.GGMLQuantizationType[quantization if tensor.ndim > 1 else "F32"]
            tensor = gguf.quantize(tensor, kind), kind
        writer.add_tensor(name, tensor[0], raw_dtype=tensor[1])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def tiny_gguf(path, name="llama", quantization="F32", metadata=None, **changes):
    """Writes one of `MODELS`, with further `metadata` and changed settings."""
    usual, tensors = describe(name, **changes)
    return write(path, usual | (metadata or {}), tensors, quantization)
