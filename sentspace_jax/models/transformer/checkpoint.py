"""Reading named tensors from one safetensors file or several shards."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy as np
import safetensors

from sentspace_jax.errors import InputError

_FLOAT_TYPES = ("F16", "BF16", "F32", "F64")
# Older checkpoints store causal masks and rotary frequencies, which follow from the config.
_BUFFER = re.compile(r".*\.((attn|attention)\.(masked_)?bias|rotary_emb\.inv_freq)")


class Checkpoint:
    """Hands out tensors one at a time, so that loading needs little more than the model's size."""

    def __init__(self, files: Sequence[Path], *, root: str, source: str) -> None:
        """`root` is dropped from the start of any name; `source` is what messages call it."""
        self._source = source
        self._digests: dict[str, str] = {}
        self._places: dict[str, tuple[Path, str]] = {}
        for path in files:
            with _open(path) as file:
                names = file.keys()
                self._places |= {name.removeprefix(root): (path, name) for name in names}

    def fetch(self, name: str, *shape: int) -> np.ndarray:
        """A finite float32 tensor of this shape."""
        if name not in self._places:
            raise InputError(f"{self._source} lacks the tensor {name}")
        path, stored_name = self._places[name]
        with _open(path) as file:
            header = file.get_slice(stored_name)
            if (dtype := header.get_dtype()) not in _FLOAT_TYPES:
                raise InputError(f"{self._source}: {name} is {dtype}, which is not supported")
            if (found := tuple(header.get_shape())) != shape:
                raise InputError(f"{self._source}: {name} has shape {found}, expected {shape}")
            tensor = np.ascontiguousarray(file.get_tensor(stored_name), "<f4")
        if not np.isfinite(tensor).all():
            raise InputError(f"{self._source}: {name} holds NaN or infinity")
        self._digests[name] = hashlib.sha256(tensor.data).hexdigest()
        return tensor

    def drop_copy(self, name: str, original: str) -> None:
        """Forgets a tensor that is tied to one already fetched. Refuses it if they differ."""
        if name in self._places:
            path, stored_name = self._places[original]
            with _open(path) as file:
                self.fetch(name, *file.get_slice(stored_name).get_shape())
            if self._digests.pop(name) != self._digests[original]:
                raise InputError(
                    f"{self._source}: tie_word_embeddings is true, but {name} is not {original}"
                )
            del self._places[name]

    def finish(self) -> dict[str, str]:
        """Each fetched tensor's SHA-256. Refuses any that was left, but buffers."""
        for name in sorted(self._places.keys() - self._digests.keys()):
            if not _BUFFER.fullmatch(name):
                raise InputError(
                    f"{self._source} has the tensor {name}, which its config.json has no place for"
                )
        return self._digests


def _open(path: Path) -> safetensors.safe_open:
    try:
        return safetensors.safe_open(path, framework="numpy")
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged or is not a safetensors file: {error}") from error
