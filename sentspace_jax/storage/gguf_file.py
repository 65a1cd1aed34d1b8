"""Reads the metadata and the tensors of a GGUF file, the format of llama.cpp."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from sentspace_jax.errors import InputError, needs_extra
from sentspace_jax.storage.lfs import refuse_lfs_pointer

_MAGIC = b"GGUF"
# A quantised tensor is unpacked about this many values at a time, which bounds the temporaries.
_PIECE = 2**20


class GgufTensor(NamedTuple):
    """One tensor of a GGUF file, whose values are read only when they are asked for.

    Attributes:
        dtype: The tensor's type as llama.cpp names it, such as "F32" or "Q4_K".
        shape: The tensor's shape in NumPy's order, which is the reverse of the file's.
        packed: The tensor's data, mapped from the file.
    """

    dtype: str
    shape: tuple[int, ...]
    packed: np.ndarray

    @property
    def group_size(self) -> int:
        """The number of values that are quantised together, which is 1 for floats."""
        import gguf

        return gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[self.dtype]][0]

    def can_unpack(self) -> bool:
        """Tells whether the tensor holds floats, or is of a quantisation that `gguf` can unpack."""
        try:
            self._replace(shape=self.shape[-1:], packed=self._rows()[:1]).values()
        except NotImplementedError:
            return False
        return True

    def values(self) -> np.ndarray:
        """Returns the tensor's values: floats in their own type, and any others as float32."""
        import gguf

        if self.dtype == "BF16":
            return self.packed.view(ml_dtypes.bfloat16).reshape(self.shape)
        if self.packed.dtype.kind == "f":
            return self.packed.reshape(self.shape)
        kind = gguf.GGMLQuantizationType[self.dtype]
        rows = self._rows()
        values = np.empty((len(rows), self.shape[-1]), np.float32)
        step = max(1, _PIECE // self.shape[-1])
        # Damaged scales give NaN or infinity, which the caller refuses with a better message.
        with np.errstate(invalid="ignore", over="ignore"):
            for first in range(0, len(rows), step):
                values[first : first + step] = gguf.dequantize(rows[first : first + step], kind)
        return values.reshape(self.shape)

    def _rows(self) -> np.ndarray:
        return self.packed.reshape(-1, self.packed.shape[-1])


class GgufFile(NamedTuple):
    """The content of a GGUF file.

    Attributes:
        metadata: The value of each key, as a string, a number, a truth value or a list of those.
        tensors: Each tensor by its name.
    """

    metadata: Mapping[str, Any]
    tensors: Mapping[str, GgufTensor]


def is_gguf(path: Path) -> bool:
    """Tells whether a path is a regular file that begins as GGUF files do, whatever its name."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def read_gguf(path: Path) -> GgufFile:
    """Reads a GGUF file's metadata and lists its tensors, without unpacking any.

    Raises:
        InputError: If the file is not GGUF, is cut short or is damaged.
    """
    if not is_gguf(refuse_lfs_pointer(path)):
        raise InputError(f"{path} is not a GGUF file: it does not begin with the letters GGUF")
    with needs_extra("gguf", "reading GGUF"):
        import gguf

    class Reader(gguf.GGUFReader):
        # The library reads past the end of a file without an error. It also slices a `np.memmap`
        # twice for each token of a vocabulary, which is several times slower than this.
        def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
            if self.byte_order == "S":
                raise InputError("its bytes are in big-endian order")
            try:
                return np.frombuffer(self.data, dtype, int(count), offset)
            except (ValueError, OverflowError) as error:
                raise EOFError from error

    try:
        reader = Reader(path)
        metadata = {name: field.contents() for name, field in reader.fields.items()}
    except EOFError as error:
        raise InputError(
            f"{path} is truncated or damaged: its header describes more than its "
            f"{path.stat().st_size:,} bytes; download or copy it again"
        ) from error
    except (ValueError, KeyError, IndexError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged, or is a kind of GGUF that cannot be read here: {error!s:.200}"
        ) from error
    tensors = {}
    for tensor in reader.tensors:
        if not tensor.n_elements or not len(tensor.shape):
            raise InputError(f"{path} is damaged: its tensor {tensor.name} is empty")
        shape = tuple(reversed(tensor.shape.tolist()))
        tensors[tensor.name] = GgufTensor(tensor.tensor_type.name, shape, tensor.data)
    return GgufFile(metadata, tensors)
