"""A prompt-tuning adapter, as `peft.PeftModel.from_pretrained` reads it."""

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.export.outputs import ADAPTER_CONFIG, ADAPTER_WEIGHTS, MARK
from sentspace_jax.models.transformer.network import Transformer
from sentspace_jax.models.transformer.sites import Site
from sentspace_jax.storage.files import atomic_write
from sentspace_jax.storage.tensors import write_tensors


def check_site(site: Site) -> None:
    """Refuses a site that an adapter cannot express."""
    if not site.prefix:
        raise InputError(
            f"peft holds a prefix, not a vector at {site}; fit at --site prefix, or use "
            "sentspace_jax.torch.steered"
        )


def write_adapter(
    folder: Path, offset: np.ndarray, model: LanguageModel, metadata: Mapping[str, str]
) -> None:
    """Writes one offset [S] as the adapter's two files, and leaves any others alone."""
    network = model.network
    if not isinstance(network, Transformer):
        raise InputError(f"{model.name} is no Hugging Face model; use --format safetensors")
    sizes, count = network.architecture, network.site.prefix
    starts = np.asarray(network.embed_tokens(jnp.full(count, model.tokenizer.start_id)))
    tensors = {"prompt_embeddings": starts + offset.reshape(starts.shape)}
    config = {
        "peft_type": "PROMPT_TUNING",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": model.name,
        "revision": model.revision,
        "inference_mode": True,
        "num_virtual_tokens": count,
        "token_dim": sizes.width,
        "num_transformer_submodules": 1,
        "num_attention_heads": sizes.heads,
        "num_layers": sizes.depth,
    }
    is_new = not folder.exists()
    folder.resolve().mkdir(exist_ok=True)
    try:
        # The config makes the folder an adapter, so it is written first and takes its place last.
        with atomic_write(folder / ADAPTER_CONFIG) as file:
            file.write(json.dumps(config, indent=2).encode() + b"\n")
            file.flush()
            write_tensors(folder / ADAPTER_WEIGHTS, tensors, format="pt", **metadata, **MARK)
    except BaseException:
        if is_new:
            with contextlib.suppress(OSError):
                folder.rmdir()
        raise
