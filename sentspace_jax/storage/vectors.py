"""Fitted vectors, and their file."""

import dataclasses
import itertools
import json
import zlib
from collections.abc import Sequence
from typing import Annotated, Any, cast

import msgspec
import numpy as np

from sentspace_jax.errors import InputError
from sentspace_jax.runtime.limits import MAX_BEAM, MAX_TOKENS
from sentspace_jax.status import Status
from sentspace_jax.storage.arrays import read_archive, write_archive
from sentspace_jax.storage.files import PathLike
from sentspace_jax.storage.provenance import Provenance
from sentspace_jax.storage.records import check_format_version, parse_json, validated

# Each array's name, and its kind in NumPy's letters.
_ARRAYS = {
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
_SAVED_STATUSES = set(Status) - {Status.DECODED_DIFFERENTLY}
# Wide enough for any status, so that rows can be filled in place.
_STATUS_TYPE = np.array(list(Status), str).dtype


class _Metadata(msgspec.Struct):
    model: str
    fingerprint: str
    injection: dict[str, Any]
    beam: Annotated[int, msgspec.Meta(ge=1, le=MAX_BEAM)]
    max_tokens: Annotated[int, msgspec.Meta(ge=1, le=MAX_TOKENS)]
    fitting: dict[str, Any]
    revision: str | None = None


def text_checksum(text: str, before: int = 0) -> int:
    """Lets `decode` tell whether it produced the right text, though the file holds no text.

    A piece's goes on from the one `before`, so the last piece has that of the whole text.
    """
    return zlib.crc32(text.encode(), before)


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Vectors:
    """One vector for each text, or for each piece of a split one, in input order."""

    z: np.ndarray  # float32 [N, Z]
    recovered: np.ndarray  # bool [N]: when it was fitted; `SentenceSpace.verify` decodes it again
    status: np.ndarray  # str [N]: values of `Status`
    margin: np.ndarray  # float32 [N]: the least lead of a target's logit over the best other
    loss: np.ndarray  # float32 [N]: the objective at z
    evaluations: np.ndarray  # int [N]: losses and gradients computed
    text_index: np.ndarray  # int [N]: the input that each row belongs to
    piece: np.ndarray  # int [N]: its place in a split text, from 0
    pieces: np.ndarray  # int [N]: how many that text has
    line: np.ndarray  # int [N]: where the text began in its file; 0 if that is not known
    text_checksum: np.ndarray  # uint32 [N]
    model: str
    fingerprint: str
    injection: dict[str, Any]
    beam: int
    max_tokens: int
    fitting: dict[str, Any]  # how they were fitted; decoding does not read it
    revision: str | None = None  # the model's commit, if it came from Hugging Face

    @classmethod
    def unfitted(cls, z: np.ndarray, space: Provenance, beam: int, max_tokens: int) -> "Vectors":
        """Rows z [N, Z] that stand for no text, until a job fills them in."""
        count = len(z)
        return cls(
            z=z,
            recovered=np.zeros(count, bool),
            status=np.full(count, Status.EMPTY.value, _STATUS_TYPE),
            margin=np.full(count, np.nan, np.float32),
            loss=np.full(count, np.nan, np.float32),
            evaluations=np.zeros(count, np.int32),
            text_index=np.arange(count),
            piece=np.zeros(count, int),
            pieces=np.ones(count, int),
            line=np.zeros(count, int),
            text_checksum=np.zeros(count, np.uint32),
            **space._replace(injection=dict(space.injection))._asdict(),
            beam=int(beam),
            max_tokens=int(max_tokens),
            fitting={"beam": int(beam)},
        )

    def __len__(self) -> int:
        return len(self.z)

    def __getitem__(self, rows: int | slice | list[int] | np.ndarray) -> "Vectors":
        """The chosen rows, which keep their `text_index`."""
        chosen = np.atleast_1d(np.arange(len(self))[rows])
        return dataclasses.replace(self, **{name: getattr(self, name)[chosen] for name in _ARRAYS})

    def __repr__(self) -> str:
        return (
            f"<Vectors: {len(self)} of dim {self.z.shape[1]}, {self.recovered.sum()} recovered, "
            f"model {self.model}, beam {self.beam}>"
        )

    @property
    def provenance(self) -> Provenance:
        """The space that they were fitted in."""
        return Provenance(self.model, self.fingerprint, self.injection, self.revision)

    @property
    def blank(self) -> np.ndarray:
        """bool [N]: the rows that hold no vector, because their text could not be fitted."""
        return (self.evaluations == 0) & ~self.z.any(axis=1)

    def spans(self) -> list[slice]:
        """The rows of each text. There are several where consecutive pieces follow each other."""
        follows = (np.diff(self.piece) == 1) & (np.diff(self.text_index) == 0)
        edges = [0, *(np.flatnonzero(~follows) + 1).tolist(), len(self)] if len(self) else []
        return list(itertools.starmap(slice, itertools.pairwise(edges)))

    def status_of(self, span: slice) -> Status:
        """A text's: that of its first piece that was not recovered, if there is one."""
        return Status(self.status[span][np.argmin(self.recovered[span])])

    def stands_for(self, row: int, text: str) -> bool:
        """Whether this row ends a text, and `text` has that text's checksum."""
        is_last = self.piece[row] == self.pieces[row] - 1 and self.status[row] != Status.EMPTY
        return bool(is_last and self.text_checksum[row] == text_checksum(text))

    def check_unsplit(self, name: object) -> None:
        """Refuses split texts, for work that takes a vector to stand for a whole one."""
        if (self.pieces > 1).any():
            raise InputError(f"{name} holds split texts, and this needs one vector for each text")

    def save(self, path: PathLike) -> None:
        """Writes an .npz file atomically, at exactly this path."""
        arrays: dict[str, Any] = {name: np.asarray(getattr(self, name)) for name in _ARRAYS}
        metadata = {name: getattr(self, name) for name in _Metadata.__struct_fields__}
        _check_arrays(arrays, metadata, f"the vectors for {path}")
        write_archive(path, format_version=1, metadata=json.dumps(metadata), **arrays)

    @classmethod
    def load(cls, path: PathLike) -> "Vectors":
        """Reads and checks a file that `save` wrote."""
        content = read_archive(path, ["format_version", "metadata", *_ARRAYS])
        if "format_version" not in content or content["format_version"].size != 1:
            raise InputError(f"{path} is not a vector file: it has no format_version")
        check_format_version(path, content["format_version"].item())
        for name in ("metadata", *_ARRAYS):
            if name not in content:
                raise InputError(f"{path} is damaged: it has no {name}")
        source = f"{path}: metadata"
        parsed = validated(parse_json(str(content["metadata"]), source), _Metadata, source)
        metadata = msgspec.structs.asdict(parsed)
        if content["z"].dtype.kind == "f":
            with np.errstate(over="ignore"):
                content["z"] = content["z"].astype(np.float32, copy=False)
        _check_arrays(content, metadata, path)
        arrays: dict[str, Any] = {name: content[name] for name in _ARRAYS}
        return cls(**arrays, **metadata)


def concatenate(parts: Sequence[Vectors]) -> Vectors:
    """The rows of several parts of one job."""
    arrays = {name: np.concatenate([getattr(one, name) for one in parts]) for name in _ARRAYS}
    return dataclasses.replace(parts[0], **cast(Any, arrays))


def _check_arrays(arrays: dict[str, np.ndarray], metadata: dict[str, Any], source: object) -> None:
    z, dim = arrays["z"], metadata["injection"].get("dim")
    if z.ndim != 2 or z.shape[1] != dim:
        raise InputError(f"{source}: z has shape {z.shape}, but the metadata says dim {dim}")
    for name, kind in _ARRAYS.items():
        array = arrays[name]
        if array.dtype.kind != kind or (name != "z" and array.shape != (len(z),)):
            raise InputError(
                f"{source}: {name} is {array.dtype} {array.shape}, "
                f"which does not suit {len(z)} vectors"
            )
    if unknown := set(arrays["status"].tolist()) - _SAVED_STATUSES:
        raise InputError(f"{source}: unknown status {min(unknown)!r}")
    if (arrays["recovered"] != (arrays["status"] == Status.RECOVERED.value)).any():
        raise InputError(f"{source}: recovered and status disagree")
    piece = arrays["piece"]
    if ((arrays["text_index"] < 0) | (piece < 0) | (piece >= arrays["pieces"])).any():
        raise InputError(f"{source}: text_index, piece or pieces is out of range")
    if not np.isfinite(z).all():
        raise InputError(f"{source}: z holds NaN or infinity")
