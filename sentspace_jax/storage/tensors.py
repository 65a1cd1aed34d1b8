"""Safetensors files of weights, with a checksum of their values."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import atomic_write
from sentspace_jax.storage.lfs import refuse_lfs_pointer

Tensors = dict[str, np.ndarray]
FLOATS: dict[str, Any] = {"F16": "<f2", "BF16": ml_dtypes.bfloat16, "F32": "<f4", "F64": "<f8"}


def fingerprint(tensors: Mapping[str, Any], tokenizer: bytes = b"") -> str:
    """Hashes values rather than files, so the dtype on disk and the folder's name do not count."""
    digest = hashlib.sha256(tokenizer)
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(tensors[name], "<f4").data)
    return digest.hexdigest()


def write_tensors(path: Path, tensors: Mapping[str, Any], **metadata: str) -> None:
    """Writes them atomically, each in its own dtype."""
    contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    with atomic_write(path) as file:
        file.write(safetensors.numpy.save(contiguous, metadata or None))


def open_tensors(path: Path) -> safetensors.safe_open:
    """For reading tensors one at a time."""
    try:
        return safetensors.safe_open(refuse_lfs_pointer(path), framework="numpy")
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged or is not a safetensors file: {error}") from error


class Stored(NamedTuple):
    """Where a file holds one tensor."""

    path: Path
    dtype: str  # as safetensors names it
    shape: tuple[int, ...]
    offset: int

    def mapped(self) -> np.ndarray:
        """A view of the file. The library's own reader would fill new memory with a copy."""
        return np.asarray(np.memmap(self.path, FLOATS[self.dtype], "r", self.offset, self.shape))


def list_tensors(path: Path) -> dict[str, Stored]:
    """By name, from a header that the library has checked."""
    with open_tensors(path) as checked, path.open("rb") as file:
        names = checked.keys()
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        entries, start = {name: header[name] for name in names}, file.tell()
    return {
        name: Stored(path, entry["dtype"], tuple(entry["shape"]), start + entry["data_offsets"][0])
        for name, entry in entries.items()
    }


def read_tensors(
    path: Path, shapes: Mapping[str, tuple[int, ...]] | None = None
) -> tuple[Tensors, dict[str, str]]:
    """All tensors, finite and in float32, and the metadata. With `shapes`, exactly those."""
    with open_tensors(path) as file:
        names, metadata = file.keys(), file.metadata() or {}
        try:
            tensors = {name: file.get_tensor(name).astype(np.float32) for name in names}
        except (safetensors.SafetensorError, TypeError) as error:
            raise InputError(f"{path} is damaged: {error}") from error
    if shapes:
        check_shapes(path, tensors, shapes)
    for name, tensor in tensors.items():
        if not np.isfinite(tensor).all():
            raise InputError(f"{path}: {name} holds NaN or infinity")
    return tensors, metadata


def check_shapes(
    path: Path, tensors: Mapping[str, np.ndarray | Stored], shapes: Mapping[str, tuple[int, ...]]
) -> None:
    """Refuses any tensors but exactly those."""
    for name, shape in shapes.items():
        if name not in tensors:
            raise InputError(f"{path} lacks the tensor {name}")
        if tensors[name].shape != shape:
            raise InputError(f"{path}: {name} has shape {tensors[name].shape}, expected {shape}")
    if unused := sorted(tensors.keys() - shapes.keys()):
        raise InputError(f"{path} has the tensor {unused[0]}, which config.json has no place for")
