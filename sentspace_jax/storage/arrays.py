"""Reads and writes NumPy's .npy and .npz files.

A damaged header can claim a huge array, so no memory is allocated for a size that the file is too
small to hold.
"""

import math
import os
import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike, atomic_write
from sentspace_jax.storage.lfs import refuse_lfs_pointer

_ARCHIVE_START = b"PK\x03\x04"
# Our archives are not compressed, but a user's may be. So an archive may unpack to this many
# bytes, plus this multiple of its own size.
_SMALL_ARCHIVE = 1 << 26
_MOST_COMPRESSION = 100
_HEADER_READERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}


def as_floats(values: Any) -> np.ndarray:
    """Converts real numbers to a float32 array.

    A list or a table's column of arrays gives a row for each of them. A PyTorch tensor may have any
    type of float, lie on any device and need gradients.

    Raises:
        TypeError, ValueError: If the values are not real numbers in the shape of an array.
    """
    cells = np.asarray(_without_tensors(values))
    if cells.dtype == object:
        cells = np.asarray(_without_tensors(cells.tolist()))
    if cells.dtype.kind == "c":
        raise TypeError("the values are complex")
    with np.errstate(over="ignore"):  # Callers refuse the infinities.
        return np.asarray(cells, np.float32)


def _without_tensors(values: Any) -> Any:
    """Replaces each PyTorch tensor by an array. NumPy cannot convert most tensors by itself."""
    # Whoever holds a tensor has imported PyTorch, so it never has to be imported here.
    torch = sys.modules.get("torch")
    if torch is None:
        return values
    if isinstance(values, torch.Tensor):
        return (values if values.is_complex() else values.float()).numpy(force=True)
    if isinstance(values, list | tuple):
        return [_without_tensors(value) for value in values]
    return values


def read_array(path: PathLike) -> np.ndarray:
    """Reads what `numpy.save` wrote. The file is memory-mapped, so a false header costs nothing."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:  # NumPy raises many types for a damaged file
        if "Python objects" in str(error):
            raise InputError(
                f"{path} holds pickled Python objects, such as a dict, which can run code and so "
                "are never loaded; save a plain array, as in numpy.save(name, numpy.stack(rows))"
            ) from error
        refuse_lfs_pointer(Path(path))
        raise InputError(
            f"{path} is not an array of numbers (.npy), or is truncated: {error}"
        ) from error


def write_archive(path: PathLike, **arrays: ArrayLike) -> None:
    """Writes arrays to an .npz file atomically.

    It does not call `numpy.savez`, which before NumPy 2.2 leaves its archive open on a full disk.
    """
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def read_archive(path: PathLike, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Reads the named arrays from an .npz file. Names that the file lacks are left out."""
    try:
        file = Path(path).open("rb")  # noqa: SIM115 (closed below, under another handler)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    with file:
        start = file.peek(4)[:4]
        if start != _ARCHIVE_START:
            refuse_lfs_pointer(Path(path))
            wrong = "is not a vector file (.npz), a GGUF control vector, an export or a .npy array"
            raise InputError(f"{path} {wrong if start else 'is empty'}")
        try:
            with zipfile.ZipFile(file) as archive:
                return _read_arrays(archive, names, os.fstat(file.fileno()).st_size)
        except Exception as error:  # zipfile and NumPy raise a dozen types for a damaged archive
            raise InputError(f"{path} is damaged: {error or type(error).__name__}") from error


def _read_arrays(
    archive: zipfile.ZipFile, wanted: Sequence[str], file_size: int
) -> dict[str, np.ndarray]:
    names = {f"{name}.npy": name for name in wanted}
    members = [member for member in archive.infolist() if member.filename in names]
    claimed = sum(member.file_size for member in members)
    if claimed > _SMALL_ARCHIVE + _MOST_COMPRESSION * file_size:
        raise ValueError(f"it claims {claimed:,} bytes of arrays, and has {file_size:,}")
    arrays = {}
    for member in members:
        with archive.open(member) as stream:
            version = np.lib.format.read_magic(stream)
            shape, _, dtype = _HEADER_READERS[version](stream)
            if math.prod(shape) * max(1, dtype.itemsize) > member.file_size:
                raise ValueError(f"{member.filename} claims the shape {shape}, beyond its size")
            stream.seek(0)
            arrays[names[member.filename]] = np.lib.format.read_array(stream, allow_pickle=False)
            stream.read()  # zipfile checks the CRC only at the end
    return arrays
