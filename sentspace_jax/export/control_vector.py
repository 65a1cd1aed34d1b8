"""Writes a vector that was fitted at a transformer's blocks as a GGUF control vector.

llama.cpp and repeng read such files. They add the tensor `direction.N` to the output of block N,
which is the input of block N + 1. llama.cpp has no `direction.0`, so it cannot add a vector before
blocks 0 and 1.
"""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from sentspace_jax.errors import InputError, needs_extra
from sentspace_jax.models.transformer.sites import Site
from sentspace_jax.storage.files import atomic_write
from sentspace_jax.storage.imported import CONTROL_VECTOR, METADATA_PREFIX, MODEL_HINT


def check_site(site: Site) -> None:
    """Refuses a site that a control vector cannot express."""
    if site.prefix:
        raise InputError(f"gguf cannot hold a vector at {site}; use --format peft")
    if site.first_only or site.lowest_block < 2:
        raise InputError(
            f"gguf acts at every position, from block 2 up, so it cannot hold a vector at {site}; "
            "fit at such a --site block:K, or use sentspace_jax.torch.steered"
        )


def write_control_vector(
    path: Path, offset: np.ndarray, site: Site, model_type: str, metadata: Mapping[str, str]
) -> None:
    """Writes one offset as a control vector, atomically.

    Args:
        path: The GGUF file.
        offset: The offset, of shape [blocks * width], with one slice for each of the site's blocks.
        site: The site at which the vector was fitted.
        model_type: The `model_type` in the model's config.json.
        metadata: What to record in the file, under keys that begin with "sentspace.".
    """
    with needs_extra("gguf", "writing GGUF"):
        import gguf
    # gguf's writer takes a path and not an open file, so it writes a draft that is then copied.
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder) / "vector.gguf"
        writer = gguf.GGUFWriter(draft, CONTROL_VECTOR)
        # llama.cpp ignores the hint, and repeng takes it for Hugging Face's model_type.
        writer.add_string(MODEL_HINT, model_type)
        writer.add_uint32(f"{CONTROL_VECTOR}.layer_count", site.slices)
        for key, value in metadata.items():
            writer.add_string(METADATA_PREFIX + key, value)
        for block, direction in zip(site.blocks, offset.reshape(site.slices, -1), strict=True):
            writer.add_tensor(f"direction.{block - 1}", direction.astype(np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        content = draft.read_bytes()
    with atomic_write(path) as file:
        file.write(content)
