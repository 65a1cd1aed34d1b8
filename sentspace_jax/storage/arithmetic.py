"""Multiples and sums of `Vectors`, and what such a result may still say about itself.

A result keeps its model and the way in which it is prompted. It loses each verdict of the fit,
because those were measured at another z. docs/reference/strength.md has the rules.
"""

import dataclasses
import enum
import math
import numbers
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from sentspace_jax.errors import InputError
from sentspace_jax.status import Status
from sentspace_jax.storage.common_space import WRAP_ADVICE, Offsets, in_common_space
from sentspace_jax.storage.imported import Origin
from sentspace_jax.storage.prompts import StoredPrompts
from sentspace_jax.storage.provenance import Provenance

# These are the values of `Vectors.fitting["method"]`, which a fit to exact texts does not have.
LEARNED = "learn"
SUM_OF_STYLES = "sum of styles"

_ROW_ARRAYS = "status", "evaluations", "text_index", "piece", "pieces", "line", "text_checksum"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Term(Protocol):
    """What this module reads of a `Vectors`, whose own module imports this one."""

    z: np.ndarray
    status: np.ndarray
    evaluations: np.ndarray
    piece: np.ndarray
    pieces: np.ndarray
    text_checksum: np.ndarray
    origin: Origin | None
    sources: tuple[Path, ...]
    weights_signature: dict[str, Any] | None
    fitting: dict[str, Any]
    framing: StoredPrompts
    beam: int
    max_tokens: int
    shared: bool

    @property
    def provenance(self) -> Provenance: ...
    @property
    def never_fitted(self) -> np.ndarray: ...
    @property
    def blank(self) -> np.ndarray: ...
    @property
    def has_space(self) -> bool: ...
    @property
    def has_texts(self) -> bool: ...
    @property
    def is_learned(self) -> bool: ...
    @property
    def is_style(self) -> bool: ...
    def check_fitted(self, name: object) -> None: ...


_T = TypeVar("_T", bound=Term)


class _Rank(enum.IntEnum):
    """How much a term says about its use. The higher term of a sum decides how that is prompted."""

    OFFSET = enum.auto()
    STYLE = enum.auto()
    TEXT = enum.auto()


def as_strength(value: Any) -> float:
    """Returns a finite number as a float. It may be a scalar of NumPy, JAX or PyTorch."""
    number = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(number, numbers.Real) and not isinstance(number, bool):
        try:
            if math.isfinite(number):
                return float(number)
        except OverflowError as error:
            raise InputError("a strength must be a number that a float can hold") from error
    raise InputError(
        f"a strength must be one finite number, not {' '.join(repr(value).split()):.60}"
    )


def scaled_array(z: np.ndarray, strength: float) -> np.ndarray:
    """Returns strength * z in float32, and refuses a result that float32 cannot hold."""
    with np.errstate(all="ignore"):
        return _finite(np.asarray(z, np.float32) * strength)


def scaled(vectors: _T, strength: object) -> _T:
    """Returns the vectors times a number. At 1 they are unchanged, and keep their verdicts."""
    factor = as_strength(strength)
    return vectors if factor == 1 else _changed(vectors, scaled_array(vectors.z, factor))


def divided(vectors: _T, divisor: object) -> _T:
    """Returns the vectors divided by a number."""
    number = as_strength(divisor)
    if number == 0:
        raise InputError("vectors cannot be divided by 0")
    with np.errstate(all="ignore"):
        z = _finite(np.asarray(vectors.z, np.float32) / number)
    return vectors if number == 1 else _changed(vectors, z)


def added(left: _T, right: Any) -> _T:
    """Returns the sum of two `Vectors`, row by row. A single row is added to all the other's rows.

    The number 0 may stand for `right`, because Python's `sum` begins with it.

    Raises:
        InputError: If the two do not share a space, do not pair, or are prompted in conflicting
            ways, or if a row that has no vector would get one.
    """
    if type(right) is int and right == 0:
        return left
    if not isinstance(right, type(left)):
        raise InputError(
            f"Vectors can be added only to Vectors, not to {type(right).__name__}; "
            "space.wrap(z) makes Vectors of an array"
        )
    terms = left, right
    space, first, second = in_common_space(*(Offsets(t.z, t.provenance, t.origin) for t in terms))
    longest = _with_all_rows(left, right)
    with np.errstate(all="ignore"):
        z = _finite(first + second)

    top = max(map(_rank, terms))
    leaders = [term for term in terms if _rank(term) == top]
    leaders = [term for term in leaders if len(term.z) == len(z)] or leaders
    framing = _framing(leaders, len(z))
    keeps_rows = len(leaders[0].z) == len(z) and _have_same_rows(leaders[0], leaders[-1])
    base = leaders[0] if keeps_rows else _without_texts(longest, framing)
    for term in terms:
        if term is not base:
            term.check_fitted("a term of the sum")
    # A text that was never fitted must not get the other term as its vector.
    z[base.blank & base.never_fitted.all() if base.shared else base.never_fitted] = 0

    placed = [term for term in terms if term.has_space]
    fields: dict[str, Any] = space._asdict() | {
        "framing": framing,
        "fitting": _fitting(terms, leaders),
        "beam": max(term.beam for term in leaders),
        "max_tokens": max((term.max_tokens for term in placed), default=None),
        "weights_signature": left.weights_signature or right.weights_signature,
        "sources": tuple(dict.fromkeys(left.sources + right.sources)),
        "origin": None if placed else _origin(left.origin, right.origin),
    }
    return dataclasses.replace(_changed(base, z), **fields)


def _finite(z: np.ndarray) -> np.ndarray:
    if not np.isfinite(z).all():
        raise InputError("the resulting vector is too large for float32; use a smaller strength")
    return z


def _changed(vectors: _T, z: np.ndarray) -> _T:
    """Returns the vectors with another z, and without anything that was measured at the old one."""
    count = len(vectors.status)
    missing = vectors.never_fitted
    keeps_status = missing | (vectors.status == Status.EMPTY.value)
    fields: dict[str, Any] = {
        "z": z,
        "status": np.where(keeps_status, vectors.status, Status.CHANGED.value),
        "recovered": np.zeros(count, bool),
        "margin": np.full(count, np.nan, np.float32),
        "loss": np.full(count, np.nan, np.float32),
        # Zeros after no evaluation mark a row without a vector, and 0 * v is a vector.
        "evaluations": np.where(missing, 0, np.maximum(vectors.evaluations, 1)),
        "fitting": {key: value for key, value in vectors.fitting.items() if key != "report"},
    }
    return dataclasses.replace(vectors, **fields)


def _rank(term: Term) -> _Rank:
    if term.is_style:
        return _Rank.STYLE
    if term.has_texts or term.framing.prompts is not None:
        return _Rank.TEXT
    return _Rank.STYLE if term.framing.chat else _Rank.OFFSET


def _with_all_rows(left: _T, right: _T) -> _T:
    """Returns a term that has as many rows as the sum, and refuses rows that do not pair."""
    if len(right.z) == 1:
        return left
    if len(left.z) == 1:
        return right
    if len(left.z) != len(right.z):
        raise InputError(
            f"{len(left.z):,} vectors cannot be added to {len(right.z):,}: give as many on both "
            "sides, or one on either"
        )
    if left.has_texts and right.has_texts and not np.array_equal(left.piece, right.piece):
        raise InputError("these vectors hold texts that were split differently, so no rows pair")
    return left


def _have_same_rows(first: Term, second: Term) -> bool:
    """Tells whether two terms stand for the same texts, after the same prompts."""
    return (
        first.has_texts == second.has_texts
        and np.array_equal(first.text_checksum, second.text_checksum)
        and first.framing == second.framing
    )


def _without_texts(term: _T, framing: StoredPrompts) -> _T:
    """Returns the term with rows that stand for no text: one for each vector or for each prompt."""
    count = len(term.z) if framing.prompts is None else len(framing.prompts)
    fields: dict[str, Any] = {name: getattr(term, name)[:count] for name in _ROW_ARRAYS}
    fields |= {
        "status": np.full(count, Status.EMPTY.value),
        "text_checksum": np.zeros(count, np.uint32),
        "by_ids": None,
        "text_length": None if framing.end else np.zeros(count, int),
        "shared": count > len(term.z),
    }
    return dataclasses.replace(term, **fields)


def _framing(leaders: Sequence[Term], count: int) -> StoredPrompts:
    """Returns how a sum of `count` vectors is prompted, from the one or two terms that decide."""
    first = leaders[0].framing
    second = leaders[-1].framing
    if first == second and len(leaders[0].z) == count:
        return first
    if first == second and not leaders[0].shared:
        return first.take([0] * count)

    kwargs = first.chat_template_kwargs | second.chat_template_kwargs
    conflicts = {
        "only one of them is for a chat": first.chat != second.chat,
        "their system messages differ": len({first.system, second.system} - {""}) > 1,
        "their chat_template_kwargs differ": kwargs | first.chat_template_kwargs != kwargs,
    }
    for conflict, holds in conflicts.items():
        if holds:
            raise InputError(
                f"the sum of these vectors could be prompted in two ways, since {conflict}; to "
                "prompt it as a, add load_for(b).wrap(b) in place of b"
            )
    return StoredPrompts(
        end=first.end or second.end,
        end_of_turn=first.end_of_turn,
        system=first.system or second.system,
        chat_template_kwargs=kwargs,
    )


def _fitting(terms: Sequence[Term], leaders: Sequence[Term]) -> dict[str, Any]:
    """Returns the record of a sum: what its deciding terms agree on, and any start token."""
    agreed = leaders[-1].fitting.items()
    fitting = {key: value for key, value in leaders[0].fitting.items() if (key, value) in agreed}
    fitting.pop("report", None)
    for term in terms:
        if "start_id" in term.fitting:
            fitting.setdefault("start_id", term.fitting["start_id"])
        if "start_is_optional" not in term.fitting:
            fitting.pop("start_is_optional", None)
    if any(term.is_style for term in leaders):
        is_learned = any(term.is_learned for term in leaders)
        fitting["method"] = LEARNED if is_learned else SUM_OF_STYLES
    return fitting


def _origin(first: Origin | None, second: Origin | None) -> Origin | None:
    """Joins the hints of two imported terms, which a model is still to be checked against."""
    if first is None or second is None:
        return first or second
    if len({first.model_hint, second.model_hint} - {None}) > 1:
        raise InputError(
            f"these vectors were made for a {first.model_hint!r:.40} and a "
            f"{second.model_hint!r:.40} model; {WRAP_ADVICE}"
        )
    return Origin(first.format, first.width or second.width, first.model_hint or second.model_hint)
