"""Fitted vectors, and their file."""

import copy
import dataclasses
import itertools
import json
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import msgspec
import numpy as np

from sentspace_jax.errors import InputError, needs_extra
from sentspace_jax.limits import MAX_BEAM, MAX_TOKENS
from sentspace_jax.status import Status
from sentspace_jax.storage.arrays import read_archive, write_archive
from sentspace_jax.storage.files import PathLike, expand_home, is_stream
from sentspace_jax.storage.framing import PLAIN, Framing
from sentspace_jax.storage.model_paths import find_stored, name_to_store
from sentspace_jax.storage.outputs import VECTOR_SUFFIXES, check_file_output
from sentspace_jax.storage.provenance import Provenance
from sentspace_jax.storage.records import (
    check_format_version,
    describe_changes,
    parse_json,
    validated,
)

if TYPE_CHECKING:
    import pandas as pd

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
# Those that only some files have, from version 2 on.
_OPTIONAL_ARRAYS = {"by_ids": "b", "text_length": "i"}
_RECORDS = "format_version", "metadata", "framing"
_FORMAT_VERSION = 3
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
    shared: bool = False
    weights_signature: dict[str, Any] | None = None


def text_checksum(text: str | Sequence[int], before: int = 0) -> int:
    """Lets `decode` tell whether it produced the right text, though the file holds no text.

    A piece's goes on from the one `before`, so the last piece has that of the whole text.
    """
    content = text.encode() if isinstance(text, str) else np.array(text, "<i4").tobytes()
    return zlib.crc32(content, before)


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Vectors:
    """One vector for each text, or for each piece of a split one, in input order.

    If it is `shared`, one vector serves all N texts. Lengths and indices count vectors.
    """

    z: np.ndarray  # float32 [N, Z], or [1, Z] if it is shared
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
    shared: bool = False
    framing: Framing = PLAIN  # the prompts and the end token that they were fitted with
    by_ids: np.ndarray | None = None  # bool [N]: the text was given as ids, and is known by them
    text_length: np.ndarray | None = None  # int [N], without an end token: characters, or ids
    weights_signature: dict[str, Any] | None = None  # see `LanguageModel.weights_signature`
    source: Path | None = None  # the file that they were loaded from, which no output may replace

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

    @classmethod
    def concatenate(cls, parts: Iterable["Vectors"]) -> "Vectors":
        """All their rows in order, with `text_index` counting the texts anew from 0.

        It has the largest of their length caps, and those entries of `fitting` that all share.
        """
        if isinstance(parts, Vectors):
            raise InputError("concatenate takes a list of Vectors, as in concatenate([a, b])")
        parts = list(parts)
        _check_joinable(parts)
        _check_joined_alike(parts)
        first, held = parts[0], [one._arrays() for one in parts]
        arrays: dict[str, Any] = {}
        for name in _ARRAYS | _OPTIONAL_ARRAYS:
            if any(name in one for one in held):
                # Only `by_ids` can be absent from some: none of their texts was given as ids.
                columns = [one.get(name, np.zeros(len(one["z"]), bool)) for one in held]
                arrays[name] = np.concatenate(columns)
        arrays["text_index"] = np.cumsum(arrays["piece"] == 0) - 1
        framing = first.framing
        if framing.prompts is not None:
            prompts = [prompt for one in parts for prompt in one.framing.prompts or ()]
            joined = any(one.framing.joined for one in parts)
            framing = dataclasses.replace(framing, prompts=prompts, joined=joined)
        fitting = {
            key: value
            for key, value in first.fitting.items()
            if all((key, value) in one.fitting.items() for one in parts)
        }
        cap = max(one.max_tokens for one in parts)
        return dataclasses.replace(
            first, **arrays, framing=framing, fitting=fitting, max_tokens=cap
        )

    def __len__(self) -> int:
        return len(self.z)

    def __getitem__(self, rows: int | slice | list[int] | np.ndarray) -> "Vectors":
        """The chosen rows, which keep their `text_index`."""
        if self.shared:
            if np.size(cast(Any, rows)) != 1 or np.arange(1)[rows].size != 1:
                raise InputError("a shared vector is one row, which serves all its texts")
            return self
        chosen = np.atleast_1d(np.arange(len(self))[rows])
        arrays: dict[str, Any] = {name: array[chosen] for name, array in self._arrays().items()}
        return dataclasses.replace(self, framing=self.framing.take(chosen), **arrays)

    def __repr__(self) -> str:
        texts = f" shared by {len(self.status)} texts" if self.shared else ""
        return (
            f"<Vectors: {len(self)} of dim {self.z.shape[1]}{texts}, "
            f"{self.recovered.sum()} recovered, "
            f"model {self.model}, beam {self.beam}>"
        )

    @property
    def provenance(self) -> Provenance:
        """The space that they were fitted in."""
        return Provenance(self.model, self.fingerprint, self.injection, self.revision)

    @property
    def prompts(self) -> list[Any] | None:
        """Each text's, as it was given."""
        return self.framing.given

    @property
    def chat(self) -> bool:
        """Whether the prompts went through the model's chat template."""
        return self.framing.chat

    @property
    def end(self) -> bool:
        """Whether an end token must follow each text."""
        return self.framing.end

    @property
    def blank(self) -> np.ndarray:
        """bool [N]: the rows that hold no vector, because their text could not be fitted."""
        untried = self.evaluations == 0
        return (untried.all() if self.shared else untried) & ~self.z.any(axis=1)

    @property
    def never_fitted(self) -> np.ndarray:
        """bool [N]: the texts or pieces that no vector was fitted to, as they were too long or so.

        Decoding such a row would only give the plain model's own text.
        """
        left_out = (self.evaluations == 0) & (self.status != Status.EMPTY.value)
        return left_out if self.shared else left_out & self.blank

    def check_fitted(self, name: object) -> None:
        """Refuses rows that hold no vector, for work in which they would act as the plain model."""
        rows = np.flatnonzero(self.never_fitted & self.blank)
        if len(rows):
            first = rows[0]
            place = f"line {self.line[first]}" if self.line[first] else f"row {first}"
            raise InputError(
                f"{name}: no vector was fitted for {len(rows):,} of the texts, the first in "
                f"{place} ({self.status[first]}); encode with --split or a higher --max-tokens, "
                "or in Python take vectors[~vectors.blank]"
            )

    def spans(self) -> list[slice]:
        """The rows of each text. There are several where consecutive pieces follow each other."""
        follows = (np.diff(self.piece) == 1) & (np.diff(self.text_index) == 0)
        count = len(self.status)
        edges = [0, *(np.flatnonzero(~follows) + 1).tolist(), count] if count else []
        return list(itertools.starmap(slice, itertools.pairwise(edges)))

    def status_of(self, span: slice) -> Status:
        """A text's: that of its first piece that was not recovered, if there is one."""
        return Status(self.status[span][np.argmin(self.recovered[span])])

    def known_by(self, row: int, text: str, ids: Sequence[int]) -> str | Sequence[int]:
        """Whichever of the two that row's checksum is of."""
        return ids if self.by_ids is not None and self.by_ids[row] else text

    def stands_for(self, row: int, text: str | Sequence[int]) -> bool:
        """Whether this row ends a text, and `text` has that text's checksum."""
        is_last = self.piece[row] == self.pieces[row] - 1 and self.status[row] != Status.EMPTY
        return bool(is_last and self.text_checksum[row] == text_checksum(text))

    def check_unsplit(self, name: object) -> None:
        """Refuses split texts, for work that takes a vector to stand for a whole one."""
        if (self.pieces > 1).any():
            raise InputError(
                f"{name} holds split texts, and this needs one vector for each text: "
                "encode them without --split, or in Python take vectors[vectors.pieces == 1]"
            )

    def check_plain(self, name: object) -> None:
        """Refuses prompts and a shared vector, for work that takes a vector to be a sentence."""
        if self.shared or self.framing != PLAIN:
            raise InputError(
                f"{name} were fitted with prompts, --shared or --no-end, "
                "and this needs one vector for each whole sentence"
            )

    def to_dataframe(self) -> "pd.DataFrame":
        """A row for each vector: the arrays, any `prompt`, and `z` as an array [dim] in one cell.

        A shared vector has a row for each of its texts.
        """
        with needs_extra("study", "to_dataframe"):
            import pandas as pd

        columns: dict[str, Any] = self._arrays()
        z = np.broadcast_to(columns.pop("z"), (len(self.status), self.z.shape[1])).copy()
        if self.framing.prompts is not None:
            columns["prompt"] = pd.Series(copy.deepcopy(self.prompts), dtype=object)
        return pd.DataFrame(columns | {"z": pd.Series(list(z), dtype=object)})

    def save(self, path: PathLike) -> None:
        """Writes an .npz file atomically. It replaces a vector file, and no other kind of file."""
        path = check_file_output(path, VECTOR_SUFFIXES, overwrite=True)
        has_content = path.is_file() and not is_stream(path) and path.stat().st_size
        if has_content and not is_vector_file(path):
            raise InputError(f"{path} exists and is no vector file; choose another name")
        self.write(path)

    def write(self, path: Path, **notes: str) -> None:
        """Writes the file, with any `notes` as further arrays, for a caller that checked `path`."""
        arrays: dict[str, Any] = {name: np.asarray(one) for name, one in self._arrays().items()}
        arrays = _with_float32(arrays)
        metadata = {name: getattr(self, name) for name in _Metadata.__struct_fields__}
        _check_arrays(arrays, metadata, self.framing, f"the vectors for {path}")
        metadata["model"] = name_to_store(self.model, self.fingerprint, path.resolve().parent)
        records = {"metadata": json.dumps(metadata), "framing": self.framing.to_json()}
        write_archive(path, format_version=_FORMAT_VERSION, **records, **notes, **arrays)

    @classmethod
    def load(cls, path: PathLike) -> "Vectors":
        """Reads and checks a file that `save` wrote."""
        path = expand_home(path)
        content = read_archive(path, [*_RECORDS, *_ARRAYS, *_OPTIONAL_ARRAYS])
        if "format_version" not in content or content["format_version"].size != 1:
            raise InputError(f"{path} is not a vector file: it has no format_version")
        check_format_version(path, version := content["format_version"].item(), _FORMAT_VERSION)
        for name in ("metadata", *_ARRAYS, *["framing"] * (version > 1)):
            if name not in content:
                raise InputError(
                    f"{path} is damaged: it has no {name}, which format version {version} holds"
                )
        metadata, framing = _read_records(content, path)
        known = _ARRAYS | _OPTIONAL_ARRAYS
        arrays = _with_float32({name: content[name] for name in known if name in content})
        _check_arrays(arrays, metadata, framing, path)
        source = path.resolve()
        metadata["model"] = find_stored(metadata["model"], metadata["fingerprint"], source.parent)
        return cls(**arrays, **metadata, framing=framing, source=source)

    def _arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: getattr(self, name) for name in _ARRAYS | _OPTIONAL_ARRAYS}
        return {name: array for name, array in arrays.items() if array is not None}


def is_vector_file(path: Path) -> bool:
    """Whether the file is one that `Vectors.save` wrote, in any release."""
    try:
        return len(read_archive(path, ["format_version", "text_checksum"])) == 2
    except InputError:
        return False


def _read_records(content: dict[str, np.ndarray], path: PathLike) -> tuple[dict[str, Any], Framing]:
    """The metadata and the framing among a file's arrays."""
    source = f"{path}: metadata"
    parsed = validated(parse_json(str(content["metadata"]), source), _Metadata, source)
    metadata, framing = msgspec.structs.asdict(parsed), PLAIN
    if content["format_version"].item() > 1:
        framing = Framing.from_json(str(content["framing"]), f"{path}: framing")
    return metadata, framing


def _check_joinable(parts: Sequence[Vectors]) -> None:
    if not parts:
        raise InputError("concatenate needs at least one part")
    for at, one in enumerate(parts):
        name = f"parts[{at}]"
        if not isinstance(one, Vectors):
            raise InputError(f"{name} must be Vectors, not {one!r:.60}")
        if one.shared:
            raise InputError(f"{name} is a shared vector, which has no row for each text to join")
        one.provenance.check(parts[0].provenance, f"unlike parts[0], {name} was fitted")
        if changes := describe_changes(_decoding(parts[0]), _decoding(one)):
            raise InputError(f"parts[0] and {name} do not decode alike: {changes}")
        if any(span.stop - span.start != one.pieces[span.start] for span in one.spans()):
            raise InputError(
                f"{name} holds only some pieces of a split text: choose rows by their text_index"
            )


def _check_joined_alike(parts: Sequence[Vectors]) -> None:
    """Files of format 2 hold texts that were tokenized apart from their prompts."""
    prompted = [
        one for one in parts if any(len(prompt.ids) > 1 for prompt in one.framing.prompts or ())
    ]
    if len({one.framing.joined for one in prompted}) > 1:
        raise InputError(
            "release 0.1.0 fitted some of these parts, with a space after each prompt, so they do "
            "not decode like the others: encode their texts again"
        )


def _decoding(vectors: Vectors) -> dict[str, Any]:
    """What one file says for all its rows."""
    framing = vectors.framing
    return {
        "beam": vectors.beam,
        "with prompts": framing.prompts is not None,
        "chat": framing.chat,
        "end": framing.end,
        "end_of_turn": framing.end_of_turn,
    }


def _with_float32(arrays: dict[str, Any]) -> dict[str, Any]:
    """Floats of any width, as the format has them. One that is too large becomes infinite."""
    with np.errstate(over="ignore"):
        return {
            name: one.astype(np.float32, copy=False)
            if one.dtype.kind == "f" or one.dtype.name == "bfloat16"
            else one
            for name, one in arrays.items()
        }


def _check_arrays(
    arrays: dict[str, np.ndarray], metadata: dict[str, Any], framing: Framing, source: object
) -> None:
    z, dim = arrays["z"], metadata["injection"].get("dim")
    if z.ndim != 2 or z.shape[1] != dim:
        raise InputError(f"{source}: z has shape {z.shape}, but the metadata says dim {dim}")
    if metadata["shared"] and len(z) != 1:
        raise InputError(f"{source}: z has {len(z)} rows, but a shared vector is one")
    count = arrays["status"].size if metadata["shared"] else len(z)
    for name, array in arrays.items():
        kind = (_ARRAYS | _OPTIONAL_ARRAYS)[name]
        if array.dtype.kind != kind or (name != "z" and array.shape != (count,)):
            raise InputError(
                f"{source}: {name} is {array.dtype} {array.shape}, "
                f"which does not suit {count} vectors"
            )
    if framing.prompts is not None and len(framing.prompts) != count:
        raise InputError(f"{source}: {len(framing.prompts)} prompts do not suit {count} texts")
    if not framing.end and "text_length" not in arrays:
        raise InputError(f"{source}: its texts have no end token, and it has no text_length")
    if unknown := set(arrays["status"].tolist()) - _SAVED_STATUSES:
        raise InputError(f"{source}: unknown status {min(unknown)!r}")
    if (arrays["recovered"] != (arrays["status"] == Status.RECOVERED.value)).any():
        raise InputError(f"{source}: recovered and status disagree")
    piece = arrays["piece"]
    if ((arrays["text_index"] < 0) | (piece < 0) | (piece >= arrays["pieces"])).any():
        raise InputError(f"{source}: text_index, piece or pieces is out of range")
    if not np.isfinite(z).all():
        raise InputError(f"{source}: z holds NaN or infinity")
