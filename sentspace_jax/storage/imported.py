"""Reads vectors from GGUF control vectors, safetensors exports and .npy arrays.

Such a file holds offsets and no texts, and it may name neither its model nor its site.
`space/importing.py` checks it against a model. docs/reference/other-vectors.md has the rules.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from sentspace_jax.errors import InputError
from sentspace_jax.limits import DEFAULT_MODEL
from sentspace_jax.storage.arrays import read_array
from sentspace_jax.storage.gguf_file import GgufFile, is_gguf, read_gguf
from sentspace_jax.storage.model_paths import find_stored
from sentspace_jax.storage.outputs import EXPORT_MARK
from sentspace_jax.storage.provenance import Provenance
from sentspace_jax.storage.records import parse_json, validated
from sentspace_jax.storage.tensors import FLOATS, list_tensors, open_tensors
from sentspace_jax.storage.vector_formats import Format

# These name the parts of an export, for the code that writes it and for the readers here.
CONTROL_VECTOR = "controlvector"
MODEL_HINT = f"{CONTROL_VECTOR}.model_hint"
METADATA_PREFIX = "sentspace."
OFFSETS = "offsets"

# llama.cpp reads the number and ignores what follows it.
_DIRECTION = re.compile(r"direction\.(\d{1,4})(?:\D.*)?", re.ASCII)
_Id = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class Origin(NamedTuple):
    """What is known of imported vectors, beyond what their `Provenance` says.

    Attributes:
        format: The format of their file.
        width: The width of the model, if the file keeps the slices of an offset apart.
        model_hint: A control vector's name for the family of its model, such as "llama".
    """

    format: Format
    width: int | None = None
    model_hint: str | None = None


class Imported(NamedTuple):
    """The content of a file that is not a vector file of this library.

    Attributes:
        z: The vectors, float32 [N, Z].
        origin: The kind of file, and its hints about the model.
        space: As much of the vectors' space as the file names.
        end_of_turn: For an export of a chat's vector, the token that ends an answer.
        text_index: For an export of split texts, the index of each row's text.
    """

    z: np.ndarray
    origin: Origin
    space: Provenance
    end_of_turn: int | None = None
    text_index: list[int] | None = None


def read(path: Path, format: Format) -> Imported:
    """Reads and checks a file of any format but `Format.VECTOR_FILE`.

    Raises:
        InputError: If the file is a pickle or a model, is damaged, or holds anything but finite
            vectors.
    """
    if format == Format.PICKLE:
        raise _pickle_refusal(path)
    if format == Format.CONTROL_VECTOR:
        return _read_control_vector(path)
    if format == Format.SAFETENSORS:
        return _read_export(path)
    return _from_array(path, read_array(path), format)


def is_gguf_model(path: Path) -> bool:
    """Tells whether a path is a GGUF file that holds weights, and not a control vector."""
    return is_gguf(path) and not _is_control_vector(read_gguf(path))


def _is_control_vector(content: GgufFile) -> bool:
    """Tests the architecture and the tensors' names, of which llama.cpp reads only the names."""
    is_declared = content.metadata.get("general.architecture") == CONTROL_VECTOR
    return is_declared or any(map(_DIRECTION.fullmatch, content.tensors))


def _pickle_refusal(path: Path) -> InputError:
    """Returns the error for a pickle, with a program that converts the tensor in it."""
    name = str(path)
    if path.suffix.lower() in (".pkl", ".pickle"):
        way = "if you trust it, convert it in Python with"
        array = f"numpy.asarray(pickle.load(open({name!r}, 'rb')), 'float32')"
    else:
        way = "convert its tensor in Python with"
        array = f"torch.load({name!r}, 'cpu', weights_only=True).detach().float().numpy()"
    return InputError(
        f"{path} is a pickle, which can run code and so is never loaded; {way} "
        f"numpy.save({str(path.with_suffix('.npy'))!r}, {array}), and give that file with "
        "--model and --site"
    )


def _from_array(path: Path, array: np.ndarray, format: Format) -> Imported:
    """Takes an array [Z], [N, Z] or [N, slices, width], of which nothing else is known."""
    if array.ndim not in (1, 2, 3) or not array.size:
        raise InputError(
            f"{path} has shape {list(array.shape)}, and vectors have the shape [width], "
            "[N, width], [blocks, width] or [N, blocks, width]"
        )
    z = _finite_floats(path, array).reshape(len(array) if array.ndim > 1 else 1, -1)
    origin = Origin(format, width=array.shape[2] if array.ndim == 3 else None)
    return Imported(z, origin, Provenance.of_unknown_model({"dim": z.shape[1]}))


def _read_control_vector(path: Path) -> Imported:
    """Reads the one vector of a file that repeng, llama.cpp or `export_vectors` wrote."""
    content = read_gguf(path)
    metadata, tensors = content
    if not _is_control_vector(content):
        raise InputError(
            f"{path} holds the weights of a model or an adapter, and no control vector; give a "
            "model with --model"
        )
    if not tensors:
        raise InputError(f"{path} is a control vector without any direction")
    width = next(iter(tensors.values())).shape[-1]
    slices: dict[int, np.ndarray] = {}
    for name, tensor in tensors.items():
        found = _DIRECTION.fullmatch(name)
        if not found:
            raise InputError(
                f"{path} has the tensor {name!r:.60}, and a control vector has only tensors named "
                "direction.N, where N counts the blocks from 0"
            )
        if tensor.dtype not in FLOATS:
            raise InputError(f"{path}: {name} is {tensor.dtype}; write the directions as F32")
        values = tensor.values()
        if values.size != width or tensor.shape[-1] != width:
            raise InputError(
                f"{path}: {name} has shape {list(tensor.shape)}, and each direction must be one "
                f"vector, of the same width as the first ({width})"
            )
        # Both tools add direction.N to the output of block N, which is the input of block N + 1.
        # llama.cpp adds up the directions that have the same number.
        block = int(found[1]) + 1
        slices[block] = slices.get(block, 0) + values.reshape(width).astype(np.float64)
    blocks = sorted(slices)
    z = _finite_floats(path, np.concatenate([slices[block] for block in blocks]))[None]
    recorded = {
        key.removeprefix(METADATA_PREFIX): str(value)
        for key, value in metadata.items()
        if key.startswith(METADATA_PREFIX)
    }
    # The tensors' names decide the site, as they do in llama.cpp.
    recorded["site"] = f"block:{'+'.join(map(str, blocks))}"
    origin = Origin(Format.CONTROL_VECTOR, width, str(metadata.get(MODEL_HINT, "")) or None)
    return _with_metadata(path, z, origin, recorded)


def _read_export(path: Path) -> Imported:
    """Reads the tensor `offsets` of a safetensors file, with any metadata of `export_vectors`."""
    tensors = list_tensors(path)
    with open_tensors(path) as file:
        metadata = file.metadata() or {}
    is_export = EXPORT_MARK.items() <= metadata.items()
    if is_export and "prompt_embeddings" in tensors:
        raise InputError(
            f"{path} is a PEFT adapter, which holds embeddings and no vector; give the vector file "
            "that it was exported from, or an export with --format safetensors"
        )
    if set(tensors) != {OFFSETS}:
        names = ", ".join(f"{name!r:.40}" for name in sorted(tensors)[:3]) or "no tensor"
        raise InputError(
            f"{path} is no export of vectors, which has the one tensor {OFFSETS!r}: it holds "
            f"{names}{', ...' if len(tensors) > 3 else ''}; give a model's weights with --model, "
            "and save another tool's vector as a .npy array"
        )
    stored = tensors[OFFSETS]
    if stored.dtype not in FLOATS or 0 in stored.shape:
        raise InputError(
            f"{path}: {OFFSETS} must hold floats, and is {stored.dtype} {list(stored.shape)}"
        )
    plain = _from_array(path, stored.mapped(), Format.SAFETENSORS)
    return _with_metadata(path, plain.z, plain.origin, metadata) if is_export else plain


def _with_metadata(
    path: Path, z: np.ndarray, origin: Origin, metadata: Mapping[str, str]
) -> Imported:
    """Joins offsets [N, S] to whatever the `metadata` of an export says about them."""

    def number_or_list(key: str, kind: Any) -> Any:
        source = f"{path}: {key}"
        if key not in metadata:
            return None
        return validated(parse_json(f'{{"{key}": {metadata[key]}}}', source)[key], kind, source)

    # An export holds the offset itself, even if its vector was smaller and went through a matrix.
    injection: dict[str, Any] = {"kind": "identity", "dim": z.shape[1]}
    if "site" in metadata:
        injection["site"] = metadata["site"]
    space = Provenance.of_unknown_model(injection)
    if metadata.get("model") and metadata.get("fingerprint"):
        model = _find_model(metadata, path.resolve().parent)
        space = Provenance(model, metadata["fingerprint"], injection, metadata.get("revision"))
    text_index = number_or_list("text_index", list[_Id])
    if text_index is not None and len(text_index) != len(z):
        raise InputError(f"{path} is damaged: its text_index does not suit {len(z):,} vectors")
    return Imported(z, origin, space, number_or_list("end_of_turn_id", _Id), text_index)


def _find_model(metadata: Mapping[str, str], beside: Path) -> str:
    """Turns the model's name in an export into a `LanguageModel.name`.

    An export names a local model only by the last part of its path. Release 0.1.0 wrote it whole.
    """
    name = metadata["model"]
    is_whole_path = Path(name).is_absolute() and Path(name).exists()
    if metadata.get("revision") or name == DEFAULT_MODEL or is_whole_path:
        return name
    return find_stored(f"./{Path(name).name}", metadata["fingerprint"], beside)


def _finite_floats(path: Path, array: np.ndarray) -> np.ndarray:
    """Copies real numbers to float32, and refuses any other type and any value not finite."""
    if array.dtype.kind not in "fiu" and array.dtype.name != "bfloat16":
        # NumPy has no name for bfloat16, so it saves that type as raw bytes.
        raise InputError(
            f"{path} holds values of type {array.dtype.name}, and not real numbers; save it as "
            "float32"
        )
    with np.errstate(over="ignore"):
        values = np.array(array, np.float32, order="C")
    if not np.isfinite(values).all():
        raise InputError(f"{path} holds NaN or infinity, or a number that is too large for float32")
    return values
