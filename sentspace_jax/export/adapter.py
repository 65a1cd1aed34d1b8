"""Writes a vector that was fitted at a prefix as a prompt-tuning adapter for PEFT.

The adapter is a folder of two files, which `peft.PeftModel.from_pretrained` reads.
"""

import contextlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.models.sources import CONFIG
from sentspace_jax.models.transformer.network import Transformer
from sentspace_jax.models.transformer.sites import Site
from sentspace_jax.storage.files import PathLike, atomic_write, check_writable
from sentspace_jax.storage.model_paths import public_name
from sentspace_jax.storage.outputs import EXPORT_MARK, check_folder_output, is_export
from sentspace_jax.storage.tensors import write_tensors

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"


def check_site(site: Site) -> None:
    """Refuses a site that an adapter cannot express."""
    if not site.prefix:
        raise InputError(
            f"peft holds a prefix, not a vector at {site}; fit at --site prefix, or use "
            "sentspace_jax.torch.steered"
        )


def check_output(output: PathLike, overwrite: bool, sources: Sequence[Path]) -> Path:
    """Checks that an adapter may be written in a folder, and returns the folder's path.

    Args:
        output: The name that the user gave.
        overwrite: Whether the folder may hold other files, or an earlier export.
        sources: The files that the exported vectors came from.
    """
    files = ADAPTER_CONFIG, ADAPTER_WEIGHTS
    # What no flag allows is refused first, so that no message advises --overwrite in vain.
    folder = check_folder_output(output, files, overwrite=True, inputs=sources)
    # transformers applies an adapter that it finds beside a model's config.
    if (folder / CONFIG).exists():
        raise InputError(f"{output} is a model's folder; give the adapter one of its own")
    holds_adapter = any((folder / name).exists() for name in files)
    if holds_adapter and not is_export(folder / ADAPTER_WEIGHTS):
        raise InputError(f"{output} holds an adapter that is no export; choose another folder")
    check_writable(folder / ADAPTER_CONFIG if folder.exists() else folder)
    return check_folder_output(output, files, overwrite=overwrite)


def write_adapter(
    folder: Path, offset: np.ndarray, model: LanguageModel, metadata: Mapping[str, str]
) -> None:
    """Writes the adapter's two files, and leaves any other files in the folder alone.

    Args:
        folder: The adapter's folder, which is made if it does not exist.
        offset: The offset, of shape [prefix length * width]. Each of the adapter's embeddings is
            the start token's embedding plus one slice of the offset.
        model: The transformer that the vector was fitted on.
        metadata: What to record in the header of the weights' file.
    """
    network = model.network
    if not isinstance(network, Transformer):
        raise InputError(f"{model.name} is no Hugging Face model; use --format safetensors")
    sizes = network.architecture
    count = network.site.prefix
    starts = np.asarray(network.embed_tokens(jnp.full(count, model.tokenizer.start_id)))
    tensors = {"prompt_embeddings": starts + offset.reshape(starts.shape)}
    config = {
        "peft_type": "PROMPT_TUNING",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": public_name(model.name),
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
            write_tensors(folder / ADAPTER_WEIGHTS, tensors, format="pt", **metadata, **EXPORT_MARK)
    except BaseException:
        if is_new:
            with contextlib.suppress(OSError):
                folder.rmdir()
        raise
