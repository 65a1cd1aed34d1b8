"""Moving through the sentence space: interpolation, steering and nearest neighbours."""

import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sentspace_jax.analysis.directions import fit_direction
from sentspace_jax.analysis.markers import Markers
from sentspace_jax.analysis.templates import Template, common_template, fill
from sentspace_jax.errors import InputError, check_integer, check_seed
from sentspace_jax.limits import MAX_POINTS
from sentspace_jax.space import SentenceSpace
from sentspace_jax.space.checks import never_fitted
from sentspace_jax.status import Status
from sentspace_jax.storage.arrays import as_floats
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.sentences import Text, check_lengths

__all__ = [
    "Interpolation",
    "Markers",
    "Neighbours",
    "Template",
    "direction",
    "interpolate",
    "nearest_neighbours",
    "paired_direction",
    "steer",
]

_COSINES_AT_ONCE = 1 << 24


class Interpolation(NamedTuple):
    """The texts along a straight line between two vectors."""

    shares: np.ndarray  # [points]: of the way, from 0 to 1
    texts: list[str]
    ends: Vectors  # where they are `recovered`, the first and last text are the ones given


class Neighbours(NamedTuple):
    """For each query, its nearest rows of a pool, nearest first."""

    rows: np.ndarray  # [queries, top]
    similarity: np.ndarray  # [queries, top]: cosines


def interpolate(
    space: SentenceSpace,
    first: str,
    last: str,
    *,
    points: int = 9,
    infill: bool = False,
    **options: Any,
) -> Interpolation:
    """Fits both texts, with the options of `encode`, and decodes (1 - s) z_first + s z_last.

    With `infill`, the points between keep the words that the texts share, and say only the rest.
    """
    check_integer("points", points, 2, MAX_POINTS)
    ends, shares = space.encode([first, last], split=False, **options), np.linspace(0, 1, points)
    if ends.shared or (ends.prompts and ends.prompts[0] != ends.prompts[1]):
        raise InputError("interpolate needs a vector for each end, and at most one prompt")
    ends.check_fitted("the ends")
    z = np.outer(1 - shares, ends.z[0]) + np.outer(shares, ends.z[1])
    if not infill:
        texts = space.decode(dataclasses.replace(ends[[0] * points], z=z))
        return Interpolation(shares, texts, ends)
    ends.check_plain("for infill, the ends")
    ids = (one.ids.tolist() for one in space.fitted_sentences([first, last], ends))
    templates = [common_template(space.model.tokenizer, *ids)] * (points - 2)
    between = fill(space, z[1:-1].astype(np.float32), templates, beam=ends.beam)
    start, stop = space.decode(ends)
    return Interpolation(shares, [start, *(one.text for one in between), stop], ends)


def direction(
    space: SentenceSpace, source: Vectors | ArrayLike, target: Vectors | ArrayLike
) -> np.ndarray:
    """mean(target) - mean(source) [dim]. `Vectors` that miss their text are left out.

    It is the offset vector of Subramani, Suresh and Peters 2022, "Extracting Latent Steering
    Vectors from Pretrained Language Models".
    """

    def mean(name: str, group: Vectors | ArrayLike) -> np.ndarray:
        _check_unsplit(f"the {name} group", group)
        z = space.as_array(name, group)
        if isinstance(group, Vectors) and not group.shared:
            z = z[np.isin(space.verify(group), [Status.RECOVERED, Status.EMPTY])]
        if not len(z):
            raise InputError(f"the {name} group has no recovered vector")
        return z.mean(axis=0, dtype=np.float64)

    return (mean("target", target) - mean("source", source)).astype(np.float32)


def paired_direction(
    space: SentenceSpace,
    pairs: Sequence[tuple[Text, Text]],
    vectors: Vectors,
    *,
    seed: int = 0,
    progress: bool = False,
) -> np.ndarray:
    """The d [dim] under which z + d best says each pair's rewrite, where z says its sentence.

    `vectors` are those of the pairs' first texts. Any that was not recovered is left out.
    """
    check_seed("seed", seed)
    if any(isinstance(pair, str) or len(pair) != 2 for pair in pairs):
        raise InputError("pairs must each be a sentence and its rewrite")
    if not isinstance(vectors, Vectors):
        raise InputError("vectors must be what encode gives for the pairs' first texts")
    vectors.check_unsplit("vectors")
    vectors.check_plain("the vectors")
    sentences = space.fitted_sentences([sentence for sentence, _ in pairs], vectors)
    rewrites = space.tokenize([rewrite for _, rewrite in pairs])
    if not len(rows := np.flatnonzero(vectors.recovered)):
        raise InputError("no pair has a recovered vector")
    check_lengths(space.model, [rewrites[row] for row in rows])
    ids = ([side[row].ids for row in rows] for side in (sentences, rewrites))
    z = vectors.z[rows]
    return fit_direction(space, space.preconditioner, z, *ids, seed=seed, progress=progress)


def check_strength(strength: float) -> None:
    """Refuses anything but a finite number."""
    if not (isinstance(strength, numbers.Real) and math.isfinite(strength)):
        raise InputError(f"strength must be a finite number, not {strength!r}")


def steer(
    space: SentenceSpace,
    vectors: Vectors | ArrayLike,
    direction: ArrayLike,
    *,
    strength: float = 1.0,
    templates: Sequence[Template] | None = None,
    progress: bool = False,
) -> list[str]:
    """Decodes z + strength * direction for each vector z, under its own prompt, width and cap.

    With `templates`, one for each vector as from `Markers`, it says only what goes in their gaps.
    A row whose text was never fitted gives the empty text.
    """
    check_strength(strength)
    _check_unsplit("vectors", vectors)
    z, shift = space.as_array("vectors", vectors), space.as_array("direction", direction)
    if len(shift) not in (1, len(z)):
        raise InputError(f"direction has {len(shift)} rows for {len(z)} vectors")
    with np.errstate(over="ignore", invalid="ignore"):  # such vectors are refused below
        moved: Any = z + strength * shift
    if templates is not None:
        if isinstance(vectors, Vectors):
            vectors.check_plain("for templates, the vectors")
        moved, beam = space.as_array("the moved vectors", moved), getattr(vectors, "beam", 1)
        found = fill(space, moved, templates, beam=beam, progress=progress)
    else:
        if isinstance(vectors, Vectors):
            moved = dataclasses.replace(vectors, z=moved)
        found = space.search(moved, progress=progress)
    missing = never_fitted(vectors, len(found), own_prompts=True)
    return ["" if is_missing else one.text for one, is_missing in zip(found, missing, strict=True)]


def nearest_neighbours(
    queries: Vectors | ArrayLike, pool: Vectors | ArrayLike, *, top: int = 5
) -> Neighbours:
    """By the cosine of vectors less the pool's mean.

    A row of the pool that was never fitted is left out, and such a query is refused.
    """
    check_integer("top", top, 1)
    if isinstance(queries, Vectors):
        queries.check_fitted("the queries")
    if isinstance(queries, Vectors) and isinstance(pool, Vectors):
        queries.provenance.check(pool.provenance, "the queries were fitted")
    asked, held = _rows("queries", queries), _rows("pool", pool)
    if asked.shape[1] != held.shape[1]:
        raise InputError(f"the queries have dim {asked.shape[1]}, and the pool {held.shape[1]}")
    kept = np.flatnonzero(~pool.blank) if isinstance(pool, Vectors) else np.arange(len(held))
    if not len(held := held[kept]):
        raise InputError("no vector of the pool was fitted")
    # With fewer, the mean would be the row itself, or leave only two opposite directions.
    centre = held.mean(axis=0) if len(held) > 2 else 0.0
    asked, held = unit_rows(asked - centre), unit_rows(held - centre)
    parts, stride = [], max(1, _COSINES_AT_ONCE // len(held))
    for first in range(0, len(asked), stride):
        cosines = asked[first : first + stride] @ held.T
        rows = np.argsort(-cosines, axis=1, kind="stable")[:, :top]
        parts.append((kept[rows], np.take_along_axis(cosines, rows, axis=1)))
    return Neighbours(*map(np.concatenate, zip(*parts, strict=True)))


def unit_rows(z: np.ndarray) -> np.ndarray:
    """Each row at length 1, unless it is zero."""
    lengths = np.linalg.norm(z, axis=-1, keepdims=True)
    return z / np.where(lengths > 0, lengths, 1)


def _check_unsplit(name: str, vectors: object) -> None:
    if isinstance(vectors, Vectors):
        vectors.check_unsplit(name)


def _rows(name: str, vectors: Vectors | ArrayLike) -> np.ndarray:
    _check_unsplit(name, vectors)
    try:
        z = np.atleast_2d(as_floats(getattr(vectors, "z", vectors)))
    except (TypeError, ValueError) as error:
        raise InputError(f"the {name} must be Vectors or an array of numbers") from error
    if z.ndim != 2 or not z.size or not np.isfinite(z).all():
        raise InputError(f"the {name} must be finite numbers [N, dim], not {list(z.shape)}")
    return z
