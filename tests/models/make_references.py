"""Writes tiny random checkpoints with `transformers`, and the logits that it gives for them.

The tests compare against these, and so need no PyTorch. To write some:

    pip install '.[reference]' && python tests/models/make_references.py NAME ...
"""

import copy
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
import transformers

FOLDER = Path(__file__).parent / "pretrained"
INPUTS = [256, 72, 0, 105, 257, 33, 33, 200, 7, 256, 19, 64]
SHARED = {"vocab_size": 260, "bos_token_id": 256, "eos_token_id": 256, "num_attention_heads": 4}
SHARED |= {"hidden_size": 32, "num_hidden_layers": 3, "max_position_embeddings": 80}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0}
LLAMA3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
LINEAR = {"rope_type": "linear", "rope_theta": 300.0, "factor": 2.0, "partial_rotary_factor": 1.0}
YARN = {"rope_type": "yarn", "rope_theta": 50.0, "factor": 2.0}
YARN |= {"original_max_position_embeddings": 40, "beta_fast": 4.0}
LONGROPE = {"rope_type": "longrope", "rope_theta": 100.0, "partial_rotary_factor": 0.5}
LONGROPE |= {"short_factor": [1.7], "long_factor": [9.0]}
PER_TYPE = {
    "full_attention": {"rope_type": "linear", "rope_theta": 900.0, "factor": 2.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
}
# Windows are shorter than INPUTS, and caps low enough to bend the scores and the logits.
SMALL = {"hidden_size": 16, "intermediate_size": 24, "num_key_value_heads": 2, "head_dim": 8}
SMALL |= {"pad_token_id": None, "tie_word_embeddings": True}
WINDOW = SMALL | {"sliding_window": 5}
QWEN = WINDOW | {"use_sliding_window": True, "max_window_layers": 1}
GEMMA = WINDOW | {"query_pre_attn_scalar": 3}
GROWING = YARN | {
    "original_max_position_embeddings": 5,
    "factor": 16.0,
    "llama_4_scaling_beta": 0.4,
}
GRANITE = {"embedding_multiplier": 3.0, "residual_multiplier": 0.6, "attention_multiplier": 0.8}
MIXED = {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
VISION = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1}
VISION |= {"num_attention_heads": 1, "image_size": 4, "patch_size": 2}
SMALL_MODELS = {
    "mistral": WINDOW | {"rope_theta": 100.0, "tie_word_embeddings": False},
    "qwen2": QWEN | {"rope_theta": 100.0},
    "qwen3": QWEN | {"rope_parameters": YARN, "attention_bias": True},
    "gemma2": GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 4.0},
    "gemma3_text": GEMMA | {"sliding_window_pattern": 2, "rope_parameters": PER_TYPE},
    "phi3": WINDOW
    | {"head_dim": 4, "rope_parameters": LONGROPE, "original_max_position_embeddings": 40},
    "olmo2": SMALL | {"attention_bias": True},
    "smollm3": WINDOW | {"use_sliding_window": True, "no_rope_layer_interval": 2, "mlp_bias": True},
    "ministral": WINDOW | MIXED | {"rope_theta": 100.0},
    "ministral3": SMALL | {"rope_parameters": GROWING},
    "olmo3": WINDOW | MIXED | {"rope_parameters": PER_TYPE | {"full_attention": YARN}},
    "granite": SMALL | GRANITE | {"logits_scaling": 0.5, "mlp_bias": True},
    # Each of these also takes images, and the settings are those of its `text_config`.
    "gemma3": GEMMA | MIXED | {"model_type": "gemma3_text", "rope_parameters": PER_TYPE},
    "mistral3": SMALL
    | {"model_type": "mistral", "sliding_window": None, "tie_word_embeddings": False},
}
# Each is a family, its own settings, and the type in which it is stored.
MODELS = {
    "gpt2": ("gpt2", {"n_inner": 48}, torch.float32),
    "llama-tied": (
        "llama",
        {"num_key_value_heads": 2, "tie_word_embeddings": True, "rope_theta": 100.0},
        torch.float16,
    ),
    "llama-shards": (
        "llama",
        {"head_dim": 12, "attention_bias": True, "mlp_bias": True, "rope_parameters": LLAMA3},
        torch.bfloat16,
    ),
    "neox": ("gpt_neox", {"rotary_pct": 0.5, "rotary_emb_base": 100.0}, torch.float16),
    "neox-serial": (
        "gpt_neox",
        {"use_parallel_residual": False, "attention_bias": False, "rope_parameters": LINEAR},
        torch.float16,
    ),
    **{family: (family, settings, torch.bfloat16) for family, settings in SMALL_MODELS.items()},
}


def logits_at_sites(model, z):
    """With z [2, width] added by hooks and by embeddings, apart from the library's own code."""
    inputs = torch.tensor([INPUTS])
    blocks = getattr(model.base_model, "h", None) or model.get_decoder().layers
    found = {"plain": model(inputs).logits[0]}
    everywhere, first = torch.ones(len(INPUTS), 1), torch.eye(len(INPUTS), 1)
    for site, where in (("block:0+2", everywhere), ("first:0+2", first)):
        hooks = [
            blocks[index].register_forward_pre_hook(
                lambda _, given, shift=where * row: (given[0] + shift, *given[1:])
            )
            for index, row in zip((0, 2), z, strict=True)
        ]
        found[site] = model(inputs).logits[0]
        for hook in hooks:
            hook.remove()
    embedded = model.get_input_embeddings()(inputs[0])
    found["prefix:2"] = model(inputs_embeds=torch.cat([embedded[0] + z, embedded])[None]).logits
    found["prefix:2"] = found["prefix:2"][0, 2:]
    return {site: logits.numpy() for site, logits in found.items()}


@torch.no_grad()
def save_random(folder, family, settings, dtype):
    torch.manual_seed(0)
    sizes = {} if family == "gpt2" else {"intermediate_size": 48}
    settings = SHARED | sizes | settings
    if "model_type" in settings:
        outer = {"tie_word_embeddings": settings["tie_word_embeddings"], "mm_tokens_per_image": 1}
        settings = outer | {"text_config": settings, "vision_config": VISION}
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(settings))
    model = auto_class(config).from_config(config).eval()
    # The usual start has zero biases and unit norms, which would hide a mix-up among them.
    for key, weight in model.named_parameters():
        is_scale = weight.ndim == 1 and key.endswith("weight")
        weight.normal_(float(is_scale and not family.startswith("gemma")), 0.25)
    shard_size = "60KB" if folder.name.endswith("shards") else "1GB"
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)


def auto_class(config):
    if hasattr(config, "vision_config"):
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def load(folder):
    """With eager attention, since the others leave out Gemma 2's cap on the scores."""
    options = {"dtype": torch.float32, "attn_implementation": "eager"}
    models = auto_class(transformers.AutoConfig.from_pretrained(folder))
    return models.from_pretrained(folder, **options)


@torch.no_grad()
def write(name, *description):
    save_random(FOLDER / name, *description)
    model = load(FOLDER / name)
    z = torch.randn(2, model.config.get_text_config().hidden_size)
    found = logits_at_sites(model, z)
    np.savez(FOLDER / name / "reference.npz", inputs=INPUTS, z=z.numpy().ravel(), **found)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        shutil.rmtree(FOLDER / name, ignore_errors=True)
        write(name, *MODELS[name])
