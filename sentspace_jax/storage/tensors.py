"""Reads and writes safetensors files of weights, and computes the fingerprint of their values."""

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
    """Returns the SHA-256 of a serialized tokenizer and of the tensors' names and values.

    The values are hashed as float32, so the files' layout and the folder's name do not count, and
    neither does a change of dtype that keeps the values.
    """
    digest = hashlib.sha256(tokenizer)
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(tensors[name], "<f4").data)
    return digest.hexdigest()


def write_tensors(path: Path, tensors: Mapping[str, Any], **metadata: str) -> None:
    """Writes tensors to a safetensors file atomically, each in its own dtype."""
    contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    with atomic_write(path) as file:
        file.write(safetensors.numpy.save(contiguous, metadata or None))


def open_tensors(path: Path) -> safetensors.safe_open:
    """Opens a safetensors file for reading one tensor at a time, and refuses a damaged file."""
    try:
        return safetensors.safe_open(refuse_lfs_pointer(path), framework="numpy")
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged or is not a safetensors file: {error}") from error


class Stored(NamedTuple):
    """The place at which a safetensors file holds one tensor.

    Attributes:
        path: The file.
        dtype: The tensor's dtype, as safetensors names it.
        shape: The tensor's shape.
        offset: The position of its first byte in the file.
    """

    path: Path
    dtype: str
    shape: tuple[int, ...]
    offset: int

    def mapped(self) -> np.ndarray:
        """Returns the tensor as a memory-mapped view, whereas safetensors' reader would copy it."""
        return np.asarray(np.memmap(self.path, FLOATS[self.dtype], "r", self.offset, self.shape))


def list_tensors(path: Path) -> dict[str, Stored]:
    """Returns the place of each tensor in a file by its name, without reading any values."""
    # Opening the file with safetensors first checks the header that is parsed here.
    with open_tensors(path) as checked, path.open("rb") as file:
        names = checked.keys()
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        entries = {name: header[name] for name in names}
        start = file.tell()
    return {
        name: Stored(path, entry["dtype"], tuple(entry["shape"]), start + entry["data_offsets"][0])
        for name, entry in entries.items()
    }


def read_tensors(
    path: Path, shapes: Mapping[str, tuple[int, ...]] | None = None
) -> tuple[Tensors, dict[str, str]]:
    """Reads all the tensors of a file as float32, and refuses values that are not finite.

    Args:
        path: The safetensors file.
        shapes: If given, the file must hold exactly the tensors with these names and shapes.

    Returns:
        The tensors by name, and the file's metadata.
    """
    with open_tensors(path) as file:
        names = file.keys()
        metadata = file.metadata() or {}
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
    """Refuses the tensors of a file unless they have exactly the names and shapes in `shapes`."""
    for name, shape in shapes.items():
        if name not in tensors:
            raise InputError(f"{path} lacks the tensor {name}")
        if tensors[name].shape != shape:
            raise InputError(f"{path}: {name} has shape {tensors[name].shape}, expected {shape}")
    unused = sorted(tensors.keys() - shapes.keys())
    if unused:
        raise InputError(f"{path} has the tensor {unused[0]}, which config.json has no place for")
