"""The format of a vector file: an .npz archive of arrays, and of two records in JSON.

The functions here read and write the fields of `Vectors` by name. The format is described in
docs/reference/formats.md.
"""

import json
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from sentspace_jax.errors import InputError
from sentspace_jax.limits import MAX_BEAM, MAX_TOKENS
from sentspace_jax.status import Status
from sentspace_jax.storage.arrays import read_archive, write_archive
from sentspace_jax.storage.model_paths import find_stored, name_to_store
from sentspace_jax.storage.prompts import NO_PROMPTS, StoredPrompts
from sentspace_jax.storage.records import check_format_version, parse_json, validated

_FORMAT_VERSION = 3

# These map the name of each array to its `dtype.kind`.
_REQUIRED_ARRAYS = {
    "z": "f",
    "recovered": "b",
    "status": "U",
    "margin": "f",
    "loss": "f",
    "evaluations": "i",
    "text_index": "i",
    "piece": "i",
    "pieces": "i",
    "line": "i",
    "text_checksum": "u",
}
_OPTIONAL_ARRAYS = {"by_ids": "b", "text_length": "i"}
_KINDS = _REQUIRED_ARRAYS | _OPTIONAL_ARRAYS
ARRAY_NAMES = tuple(_KINDS)

_SAVED_STATUSES = set(Status) - {Status.DECODED_DIFFERENTLY}


class _Metadata(msgspec.Struct):
    model: str
    fingerprint: str
    injection: dict[str, Any]
    beam: Annotated[int, msgspec.Meta(ge=1, le=MAX_BEAM)]
    max_tokens: Annotated[int, msgspec.Meta(ge=1, le=MAX_TOKENS)]
    fitting: dict[str, Any]
    revision: str | None = None
    shared: bool = False
    weights_signature: dict[str, Any] | None = None


def text_checksum(text: str | Sequence[int], before: int = 0) -> int:
    """Returns the CRC-32 of a text, by which a decoding is checked although the file has no text.

    Args:
        text: A string, which is read as UTF-8, or token ids, which are read as little-endian int32.
        before: For a piece of a split text, the checksum of the preceding piece. The last piece
            then has the checksum of the whole text.
    """
    content = text.encode() if isinstance(text, str) else np.array(text, "<i4").tobytes()
    return zlib.crc32(content, before)


def z_checksum(z: np.ndarray) -> int:
    """Returns the CRC-32 of z, by which a job knows that its finished file has not been edited."""
    return zlib.crc32(np.ascontiguousarray(z, "<f4").data)


def is_vector_file(path: Path) -> bool:
    """Tells whether the file is a vector file of any version."""
    try:
        return len(read_archive(path, ["format_version", "text_checksum"])) == 2
    except InputError:
        return False


def write(path: Path, fields: Mapping[str, Any], notes: Mapping[str, str]) -> None:
    """Checks the `fields` of a `Vectors` and writes them, with the `notes` as further arrays."""
    present = [name for name in ARRAY_NAMES if fields[name] is not None]
    arrays: dict[str, Any] = {name: _as_stored(np.asarray(fields[name])) for name in present}
    metadata = {name: fields[name] for name in _Metadata.__struct_fields__}
    prompts = fields["framing"]
    _check_content(arrays, metadata, prompts, f"the vectors for {path}")
    folder = path.resolve().parent
    metadata["model"] = name_to_store(metadata["model"], metadata["fingerprint"], folder)
    records = {"metadata": json.dumps(metadata), "framing": prompts.to_json()}
    write_archive(path, format_version=_FORMAT_VERSION, **records, **notes, **arrays)


def read(path: Path) -> dict[str, Any]:
    """Reads and checks a vector file, and returns the fields of its `Vectors` by name."""
    content = read_archive(path, ["format_version", "metadata", "framing", *ARRAY_NAMES])
    if "format_version" not in content or content["format_version"].size != 1:
        raise InputError(
            f"{path} is not a vector file: it has no format_version; save an array of your own "
            "alone, with numpy.save"
        )
    version = content["format_version"].item()
    check_format_version(path, version, _FORMAT_VERSION)
    required = ["metadata", *_REQUIRED_ARRAYS]
    if version > 1:
        required.append("framing")
    for name in required:
        if name not in content:
            raise InputError(
                f"{path} is damaged: it has no {name}, which format version {version} holds"
            )

    source = f"{path}: metadata"
    parsed = validated(parse_json(str(content["metadata"]), source), _Metadata, source)
    metadata = msgspec.structs.asdict(parsed)
    prompts = NO_PROMPTS
    if version > 1:
        prompts = StoredPrompts.from_json(str(content["framing"]), f"{path}: framing")
    arrays = {name: _as_stored(content[name]) for name in ARRAY_NAMES if name in content}
    _check_content(arrays, metadata, prompts, path)
    folder = path.resolve().parent
    metadata["model"] = find_stored(metadata["model"], metadata["fingerprint"], folder)
    return arrays | metadata | {"framing": prompts}


def _as_stored(array: np.ndarray) -> np.ndarray:
    """Converts floats of any width to float32. A value that is too large becomes infinite."""
    if array.dtype.kind != "f" and array.dtype.name != "bfloat16":
        return array
    with np.errstate(over="ignore"):
        return array.astype(np.float32, copy=False)


def _check_content(
    arrays: dict[str, np.ndarray], metadata: dict[str, Any], stored: StoredPrompts, source: object
) -> None:
    """Refuses arrays and records that contradict each other. Errors name the `source`."""
    z = arrays["z"]
    dim = metadata["injection"].get("dim")
    if z.ndim != 2 or z.shape[1] != dim:
        raise InputError(f"{source}: z has shape {z.shape}, but the metadata says dim {dim}")
    if metadata["shared"] and len(z) != 1:
        raise InputError(f"{source}: z has {len(z)} rows, but a shared vector is one")
    count = arrays["status"].size if metadata["shared"] else len(z)
    for name, array in arrays.items():
        if array.dtype.kind != _KINDS[name] or (name != "z" and array.shape != (count,)):
            raise InputError(
                f"{source}: {name} is {array.dtype} {array.shape}, "
                f"which does not suit {count} vectors"
            )
    if stored.prompts is not None and len(stored.prompts) != count:
        raise InputError(f"{source}: {len(stored.prompts)} prompts do not suit {count} texts")
    if not stored.end and "text_length" not in arrays:
        raise InputError(f"{source}: its texts have no end token, and it has no text_length")
    unknown = set(arrays["status"].tolist()) - _SAVED_STATUSES
    if unknown:
        raise InputError(f"{source}: unknown status {min(unknown)!r}")
    if (arrays["recovered"] != (arrays["status"] == Status.RECOVERED.value)).any():
        raise InputError(f"{source}: recovered and status disagree")
    piece = arrays["piece"]
    if ((arrays["text_index"] < 0) | (piece < 0) | (piece >= arrays["pieces"])).any():
        raise InputError(f"{source}: text_index, piece or pieces is out of range")
    if not np.isfinite(z).all():
        raise InputError(f"{source}: z holds NaN or infinity")
