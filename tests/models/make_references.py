"""Writes tiny random checkpoints with `transformers`, and the logits that it gives for them.

The tests compare against these, and so need no PyTorch. To write them again:

    pip install '.[reference]' && python tests/models/make_references.py
"""

import shutil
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
}


def logits_at_sites(model, z):
    """With z [2, width] added by hooks and by embeddings, apart from the library's own code."""
    inputs = torch.tensor([INPUTS])
    blocks = getattr(model.base_model, "h", None) or model.base_model.layers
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
def write(name, family, settings, dtype):
    torch.manual_seed(0)
    sizes = {} if family == "gpt2" else {"intermediate_size": 48}
    config = transformers.AutoConfig.for_model(family, **SHARED, **sizes, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    # The usual start has zero biases and unit norms, which would hide a mix-up among them.
    for key, weight in model.named_parameters():
        weight.normal_(float(weight.ndim == 1 and key.endswith("weight")), 0.25)
    shard_size = "60KB" if name.endswith("shards") else "1GB"
    model.to(dtype).save_pretrained(FOLDER / name, max_shard_size=shard_size)
    model = transformers.AutoModelForCausalLM.from_pretrained(FOLDER / name, dtype=torch.float32)
    z = torch.randn(2, config.hidden_size)
    found = logits_at_sites(model, z)
    np.savez(FOLDER / name / "reference.npz", inputs=INPUTS, z=z.numpy().ravel(), **found)


if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    for name, description in MODELS.items():
        write(name, *description)
