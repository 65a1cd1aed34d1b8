"""`Vectors`: fitted vectors, with all that is needed to decode them again."""

import copy
import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from sentspace_jax.errors import InputError, needs_extra
from sentspace_jax.status import Status
from sentspace_jax.storage import arithmetic, imported, vector_file
from sentspace_jax.storage.files import PathLike, expand_home, is_stream
from sentspace_jax.storage.learning_report import Report
from sentspace_jax.storage.outputs import VECTOR_SUFFIXES, check_file_output
from sentspace_jax.storage.prompts import NO_PROMPTS, StoredPrompts
from sentspace_jax.storage.provenance import Provenance
from sentspace_jax.storage.records import describe_changes, validated
from sentspace_jax.storage.vector_formats import Format, format_of

if TYPE_CHECKING:
    import pandas as pd

# This string type is wide enough for any status, so that rows can be filled in place.
_STATUS_TYPE = np.array(list(Status), str).dtype


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Vectors:
    """The result of `SentenceSpace.encode`: vectors, how each fit ended, and how to decode them.

    There are N rows in input order: one for each text, or one for each piece of a text that was
    split. A *shared* vector serves all N texts, so its `z` has one row while the other arrays have
    N. `len` and indexing count vectors. The texts themselves are not kept, only their checksums.

    *Imported* vectors come from a control vector, an export or an array. They stand for no text, so
    each row has the status `empty`. Where their file names no model, `model` and `fingerprint` are
    "". Their `max_tokens` is None until a model is known.

    Vectors can be scaled and added, as in `0.5 * v`, `-v`, `a - b` and `sum([a, b])`. The result is
    prompted as its terms are, and has no verdict: a row with a text gets the status `changed`.
    docs/reference/strength.md has the rules.

    Attributes:
        z: The vectors, float32 [N, Z], or [1, Z] if the vector is shared.
        recovered: bool [N], whether decoding gave the text back when the vector was fitted.
            `SentenceSpace.verify` decodes the vectors again to find out whether it still does.
        status: str [N], how each fit ended, as a value of `Status`.
        margin: float32 [N], the least amount by which the logit of one of the text's tokens exceeds
            the best other logit. It is NaN for a text that was not fitted.
        loss: float32 [N], the objective at z. It is NaN for a text that was not fitted.
        evaluations: int [N], the forward and backward passes that each fit took.
        text_index: int [N], the place of each row's text in the input, from 0.
        piece: int [N], the place of each row among the pieces of its text, from 0.
        pieces: int [N], the number of pieces of each row's text, which is 1 unless it was split.
        line: int [N], the line on which each text began in its file, or 0 if that is not known.
        text_checksum: uint32 [N], the CRC-32 of each text up to the end of the row's piece.
        model: The name or the folder of the model.
        fingerprint: A digest of the model's weights and tokenizer.
        injection: How z reaches the model: its `kind`, its `dim`, and any site or projection.
        beam: The beam width that the vectors were fitted for, and are decoded with.
        max_tokens: The cap on a text's tokens that they were fitted and are decoded with.
        fitting: The recipe and the seed of the fit. Decoding does not need them.
        revision: The model's commit, if the model came from Hugging Face.
        shared: Whether one vector serves all N texts.
        framing: The file's record of the prompts with their ids, and of the end token. The
            properties `prompts`, `chat` and `end` read from it.
        by_ids: bool [N], whether each text was given as token ids, so that its checksum is of the
            ids. It is None if no text was.
        text_length: int [N], the length of each text in characters, or in ids if it is known by
            them. It is None unless the texts have no end token.
        weights_signature: Values by which other libraries' copies of the model are recognised.
            See `LanguageModel.weights_signature`.
        sources: The files that the vectors, or their parts or terms, were loaded from. No output
            may replace them.
        origin: For imported vectors, the kind of their file and its hints about the model.
    """

    z: np.ndarray
    recovered: np.ndarray
    status: np.ndarray
    margin: np.ndarray
    loss: np.ndarray
    evaluations: np.ndarray
    text_index: np.ndarray
    piece: np.ndarray
    pieces: np.ndarray
    line: np.ndarray
    text_checksum: np.ndarray
    model: str
    fingerprint: str
    injection: dict[str, Any]
    beam: int
    max_tokens: int
    fitting: dict[str, Any]
    revision: str | None = None
    shared: bool = False
    framing: StoredPrompts = NO_PROMPTS
    by_ids: np.ndarray | None = None
    text_length: np.ndarray | None = None
    weights_signature: dict[str, Any] | None = None
    sources: tuple[Path, ...] = ()
    origin: imported.Origin | None = None

    # NumPy would otherwise take the vectors for a sequence, in `np.float32(2) * vectors`.
    __array_ufunc__ = None

    @classmethod
    def unfitted(cls, z: np.ndarray, space: Provenance, beam: int, max_tokens: int) -> "Vectors":
        """Wraps z [N, Z] in rows that stand for no text, for a job to fill in."""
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
        """Joins the rows of several `Vectors`, in order.

        Args:
            parts: `Vectors` from one space. They must agree in `beam`, in `end`, in the options of
                a chat, and in whether they have prompts.

        Returns:
            All the rows, with `text_index` counting the texts anew from 0. The result has the
            largest `max_tokens` of the parts, and the entries of `fitting` that they all share.

        Raises:
            InputError: If the parts disagree, or if one is a shared vector or holds only some
                pieces of a split text.
        """
        if isinstance(parts, Vectors):
            raise InputError("concatenate takes a list of Vectors, as in concatenate([a, b])")
        parts = list(parts)
        _check_joinable(parts)
        _check_tokenized_alike(parts)
        first = parts[0]
        tables = [part._arrays() for part in parts]
        arrays: dict[str, Any] = {}
        for name in vector_file.ARRAY_NAMES:
            if any(name in table for table in tables):
                # Only `by_ids` can be absent from a part, if none of its texts was given as ids.
                columns = [table.get(name, np.zeros(len(table["z"]), bool)) for table in tables]
                arrays[name] = np.concatenate(columns)
        arrays["text_index"] = np.cumsum(arrays["piece"] == 0) - 1
        stored = first.framing
        if stored.prompts is not None:
            prompts = [prompt for part in parts for prompt in part.framing.prompts or ()]
            joined = any(part.framing.joined for part in parts)
            stored = dataclasses.replace(stored, prompts=prompts, joined=joined)
        fitting = {
            key: value
            for key, value in first.fitting.items()
            if all((key, value) in part.fitting.items() for part in parts)
        }
        cap = max(part.max_tokens for part in parts)
        sources = tuple(dict.fromkeys(path for part in parts for path in part.sources))
        return dataclasses.replace(
            first,
            **arrays,
            framing=stored,
            fitting=fitting,
            max_tokens=cap,
            sources=sources,
            origin=None,
        )

    def __len__(self) -> int:
        return len(self.z)

    def __getitem__(self, rows: int | slice | list[int] | np.ndarray) -> "Vectors":
        """Selects rows by an index, a slice, a list or a mask. They keep their `text_index`."""
        if self.shared:
            if np.size(cast(Any, rows)) != 1 or np.arange(1)[rows].size != 1:
                raise InputError("a shared vector is one row, which serves all its texts")
            return self
        chosen = np.atleast_1d(np.arange(len(self))[rows])
        arrays: dict[str, Any] = {name: array[chosen] for name, array in self._arrays().items()}
        return dataclasses.replace(self, framing=self.framing.take(chosen), **arrays)

    def __mul__(self, strength: float) -> "Vectors":
        return arithmetic.scaled(self, strength)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Vectors":
        return arithmetic.divided(self, divisor)

    def __neg__(self) -> "Vectors":
        return arithmetic.scaled(self, -1)

    def __add__(self, other: "Vectors | int") -> "Vectors":
        return arithmetic.added(self, other)

    __radd__ = __add__

    def __sub__(self, other: "Vectors") -> "Vectors":
        return arithmetic.added(self, -other if isinstance(other, Vectors) else other)

    def __rsub__(self, other: int) -> "Vectors":
        return arithmetic.added(-self, other)

    def __repr__(self) -> str:
        texts = f" shared by {len(self.status)} texts" if self.shared else ""
        verdict = f"{self.recovered.sum()} recovered" if self.has_texts else "without texts"
        if self.is_style:
            verdict = "learned" if self.is_learned else "for a style"
        elif self.is_changed and not self.recovered.any():
            verdict = "scaled or summed"
        return (
            f"<Vectors: {len(self)} of dim {self.z.shape[1]}{texts}, {verdict}, "
            f"model {self.model or 'unknown'}, beam {self.beam}>"
        )

    @property
    def provenance(self) -> Provenance:
        """The model and the injection that the vectors were fitted with."""
        return Provenance(self.model, self.fingerprint, self.injection, self.revision)

    @property
    def prompts(self) -> list[Any] | None:
        """Each row's prompt as it was given, or None if the texts have no prompts."""
        stored = self.framing.prompts
        return None if stored is None else [prompt.given for prompt in stored]

    @property
    def chat(self) -> bool:
        """Whether the prompts went through the model's chat template."""
        return self.framing.chat

    @property
    def end(self) -> bool:
        """Whether an end token must follow each text."""
        return self.framing.end

    @property
    def has_texts(self) -> bool:
        """Whether the rows stand for texts, so that it makes sense to ask if they are recovered."""
        return not len(self.status) or bool((self.status != Status.EMPTY.value).any())

    @property
    def is_learned(self) -> bool:
        """Whether this is a steering vector from `learn`, or a multiple or a sum of such."""
        return self.fitting.get("method") == arithmetic.LEARNED

    @property
    def report(self) -> Report | None:
        """What `learn` measured with this vector. Other vectors, and scaled ones, have None."""
        stored = self.fitting.get("report") if self.is_learned else None
        return None if stored is None else validated(stored, Report, "the vector's report")

    @property
    def is_style(self) -> bool:
        """Whether the vector is to change how the model answers, and not to say given texts.

        That holds for a learned vector, for a shared one that was fitted on the likelihood, and for
        their multiples and sums.
        """
        if self.fitting.get("method") in (arithmetic.LEARNED, arithmetic.SUM_OF_STYLES):
            return True
        return self.shared and self.fitting.get("objective") == "Likelihood"

    @property
    def is_changed(self) -> bool:
        """Whether the vector of any text was scaled or added to after its fit."""
        return bool((self.status == Status.CHANGED.value).any())

    @property
    def has_space(self) -> bool:
        """Whether the vectors belong to a known space, which freshly imported ones do not."""
        return self.max_tokens is not None

    @property
    def blank(self) -> np.ndarray:
        """For each row of z, whether it is all zeros because no fit was made for it."""
        untried = (self.evaluations == 0) & (self.origin is None)
        return (untried.all() if self.shared else untried) & ~self.z.any(axis=1)

    @property
    def never_fitted(self) -> np.ndarray:
        """For each of the N rows, whether its text was left out of the fit, as a long text may be.

        Decoding such a row would only give the plain model's own text.
        """
        left_out = (self.evaluations == 0) & (self.status != Status.EMPTY.value)
        return left_out if self.shared else left_out & self.blank

    def check_fitted(self, name: object) -> None:
        """Refuses rows without a vector, which would silently act as the plain model.

        Here and in the other checks, `name` is what the error message calls the vectors.
        """
        rows = np.flatnonzero(self.never_fitted & self.blank)
        if len(rows):
            first = rows[0]
            place = f"line {self.line[first]}" if self.line[first] else f"row {first}"
            raise InputError(
                f"{name}: no vector was fitted for {len(rows):,} of the texts, the first in "
                f"{place} ({self.status[first]}); encode with --split or a higher --max-tokens, "
                "or in Python take vectors[~vectors.blank]"
            )

    def check_has_space(self, name: object) -> None:
        """Refuses imported vectors that no model has been checked against yet."""
        if not self.has_space:
            raise InputError(
                f"{name} were imported, and must first be checked against their model: "
                "take load_for(vectors, model).wrap(vectors)"
            )

    def spans(self) -> list[slice]:
        """Returns the rows of each text. The consecutive pieces of a split text make one span."""
        follows = (np.diff(self.piece) == 1) & (np.diff(self.text_index) == 0)
        count = len(self.status)
        edges = [0, *(np.flatnonzero(~follows) + 1).tolist(), count] if count else []
        return list(itertools.starmap(slice, itertools.pairwise(edges)))

    def status_of(self, span: slice) -> Status:
        """Returns the stored status of the text in `span`, or of its first piece that failed."""
        return Status(self.status[span][np.argmin(self.recovered[span])])

    def check_unsplit(self, name: object) -> None:
        """Refuses split texts, for work that needs one vector for each whole text."""
        if (self.pieces > 1).any():
            raise InputError(
                f"{name} holds split texts, and this needs one vector for each text: "
                "encode them without --split, or in Python take vectors[vectors.pieces == 1]"
            )

    def check_plain(self, name: object) -> None:
        """Refuses prompts, a shared vector and texts without an end token."""
        if self.shared or self.framing != NO_PROMPTS:
            raise InputError(
                f"{name} were fitted with prompts, --shared or --no-end, "
                "and this needs one vector for each whole sentence"
            )

    def to_dataframe(self) -> "pd.DataFrame":
        """Returns the N rows as a pandas table. It needs the `study` extra.

        There is a column for each array, and a column `prompt` if there are prompts. Each cell of
        the column `z` holds an array [Z]. A shared vector is repeated for each of its texts.
        """
        with needs_extra("study", "to_dataframe"):
            import pandas as pd

        columns: dict[str, Any] = self._arrays()
        z = np.broadcast_to(columns.pop("z"), (len(self.status), self.z.shape[1])).copy()
        if self.framing.prompts is not None:
            columns["prompt"] = pd.Series(copy.deepcopy(self.prompts), dtype=object)
        return pd.DataFrame(columns | {"z": pd.Series(list(z), dtype=object)})

    def save(self, path: PathLike) -> None:
        """Writes the vectors to an .npz file, atomically.

        Args:
            path: The file to write. An existing vector file is replaced.

        Raises:
            InputError: If the name does not suit a vector file, if another kind of file has that
                name, or if the arrays are not valid.
        """
        path = check_file_output(path, VECTOR_SUFFIXES, overwrite=True)
        has_content = path.is_file() and not is_stream(path) and path.stat().st_size
        if has_content and not vector_file.is_vector_file(path):
            raise InputError(f"{path} exists and is no vector file; choose another name")
        self.write(path)

    def write(self, path: Path, **notes: str) -> None:
        """Writes the file to a path that the caller has checked. `notes` become further arrays."""
        self.check_has_space(f"the vectors for {path}")
        vector_file.write(path, vars(self), notes)

    @classmethod
    def load(cls, path: PathLike) -> "Vectors":
        """Reads vectors from a file, whose content tells its format. It needs no model.

        Args:
            path: A vector file of any version, which `save` or `SentenceSpace.encode` wrote. It may
                also be a GGUF control vector, a safetensors export or a .npy array, which
                docs/reference/other-vectors.md describes.

        Returns:
            The vectors. `load_for` gives the space that decodes them.

        Raises:
            InputError: If the file holds no vectors, is a pickle, is damaged or has a newer format.
        """
        path = expand_home(path)
        format = format_of(path)
        if format is None or format == Format.VECTOR_FILE:
            return cls(**vector_file.read(path), sources=(path.resolve(),))
        content = imported.read(path, format)
        fields: dict[str, Any] = {
            "framing": StoredPrompts(end_of_turn=content.end_of_turn),
            "max_tokens": None,
            "sources": (path.resolve(),),
            "origin": content.origin,
        }
        if content.text_index is not None:
            runs = [len(list(rows)) for _, rows in itertools.groupby(content.text_index)]
            fields["text_index"] = np.array(content.text_index)
            fields["piece"] = np.concatenate([np.arange(count) for count in runs])
            fields["pieces"] = np.repeat(runs, runs)
        rows = cls.unfitted(content.z, content.space, beam=1, max_tokens=1)
        return dataclasses.replace(rows, **fields)

    def _arrays(self) -> dict[str, np.ndarray]:
        """Returns the arrays that have a row for each text, by name."""
        arrays = {name: getattr(self, name) for name in vector_file.ARRAY_NAMES}
        return {name: array for name, array in arrays.items() if array is not None}


def _check_joinable(parts: Sequence[Vectors]) -> None:
    """Refuses parts whose rows cannot stand in one file."""
    if not parts:
        raise InputError("concatenate needs at least one part")
    for index, part in enumerate(parts):
        name = f"parts[{index}]"
        if not isinstance(part, Vectors):
            raise InputError(f"{name} must be Vectors, not {part!r:.60}")
        part.check_has_space(f"the rows of {name}")
        if part.shared:
            raise InputError(f"{name} is a shared vector, which has no row for each text to join")
        part.provenance.check(parts[0].provenance, f"unlike parts[0], {name} was fitted")
        changes = describe_changes(_decoding_settings(parts[0]), _decoding_settings(part))
        if changes:
            raise InputError(f"parts[0] and {name} do not decode alike: {changes}")
        if any(span.stop - span.start != part.pieces[span.start] for span in part.spans()):
            raise InputError(
                f"{name} holds only some pieces of a split text: choose rows by their text_index"
            )


def _check_tokenized_alike(parts: Sequence[Vectors]) -> None:
    """Refuses a mix of texts that were joined to their prompts and texts that were not.

    Files of format 2 hold texts that were tokenized apart from their prompts.
    """
    if len({part.framing.joined for part in parts if part.framing.has_prompt_tokens}) > 1:
        raise InputError(
            "release 0.1.0 fitted some of these parts, with a space after each prompt, so they do "
            "not decode like the others: encode their texts again"
        )


def _decoding_settings(vectors: Vectors) -> dict[str, Any]:
    """Returns the settings of decoding that a file states once for all its rows."""
    return {
        "beam": vectors.beam,
        "with prompts": vectors.framing.prompts is not None,
        "chat": vectors.chat,
        "system": vectors.framing.system,
        "chat_template_kwargs": vectors.framing.chat_template_kwargs,
        "end": vectors.end,
        "end_of_turn": vectors.framing.end_of_turn,
    }
