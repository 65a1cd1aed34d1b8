"""Editing sentences by moving their vectors: interpolation, directions and nearest neighbours.

`interpolate` decodes the points between the vectors of two texts. `direction` and
`paired_direction` find a direction that stands for a change, such as from negative to positive
reviews, and `steer` decodes vectors that were moved along it. A `Template` makes decoding keep most
of a sentence's words, and `Markers` chooses the words that may change.
"""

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
from sentspace_jax.text.display import counted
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

_COSINES_AT_ONCE = 1 << 24  # bounds the memory that `nearest_neighbours` takes


class Interpolation(NamedTuple):
    """The texts that are decoded along the straight line between two vectors.

    Attributes:
        shares: How far along the line each point lies, from 0 to 1, of shape [points].
        texts: The text that is decoded at each point.
        ends: The vectors that were fitted to the two given texts. If they were recovered, the first
            and the last of `texts` are those texts.
    """

    shares: np.ndarray
    texts: list[str]
    ends: Vectors


class Neighbours(NamedTuple):
    """The rows of a pool of vectors that are nearest to each query, the nearest first.

    Attributes:
        rows: The indices of the neighbours in the pool, of shape [queries, top].
        similarity: The cosine between each query and each of its neighbours, of the same shape.
    """

    rows: np.ndarray
    similarity: np.ndarray


def interpolate(
    space: SentenceSpace,
    first: str,
    last: str,
    *,
    points: int = 9,
    infill: bool = False,
    **options: Any,
) -> Interpolation:
    """Fits a vector to each of two texts, and decodes evenly spaced points between the vectors.

    The point at a share s of the way is (1 - s) z_first + s z_last.

    Args:
        space: The space in which the texts are fitted.
        first: The text at the start of the line.
        last: The text at the end of the line.
        points: The number of points to decode, including the two ends.
        infill: Whether the points between the ends must keep the words that the two texts share.
            The vector then decides only the other words.
        **options: Options of `SentenceSpace.encode`, for the two fits.

    Returns:
        The share and the text of each point, and the two fitted vectors.

    Raises:
        InputError: If a text cannot be fitted, if the options ask for a shared vector or for two
            different prompts, or if `infill` is combined with a prompt or `end=False`.
    """
    check_integer("points", points, 2, MAX_POINTS)
    ends = space.encode([first, last], split=False, **options)
    shares = np.linspace(0, 1, points)
    if ends.shared or (ends.prompts and ends.prompts[0] != ends.prompts[1]):
        raise InputError("interpolate needs a vector for each end, and at most one prompt")
    ends.check_fitted("the ends")
    z = np.outer(1 - shares, ends.z[0]) + np.outer(shares, ends.z[1])
    if not infill:
        texts = space.decode(dataclasses.replace(ends[[0] * points], z=z))
        return Interpolation(shares, texts, ends)
    ends.check_plain("for infill, the ends")
    ids = (sentence.ids.tolist() for sentence in space.fitted_examples([first, last], ends))
    templates = [common_template(space.model.tokenizer, *ids)] * (points - 2)
    between = fill(space, z[1:-1].astype(np.float32), templates, beam=ends.beam)
    start, stop = space.decode(ends)
    return Interpolation(shares, [start, *(decoded.text for decoded in between), stop], ends)


def direction(
    space: SentenceSpace, source: Vectors | ArrayLike, target: Vectors | ArrayLike
) -> np.ndarray:
    """Computes the direction from one group of vectors to another: mean(target) - mean(source).

    This is the offset vector of Subramani, Suresh and Peters 2022, "Extracting Latent Steering
    Vectors from Pretrained Language Models". A group that is given as `Vectors` is decoded first,
    and the rows that do not give their text back are left out. Shared vectors, imported ones and
    plain arrays are used as they are.

    Args:
        space: The space that the vectors belong to.
        source: The group to move away from, as `Vectors` or as an array of shape [N, dim].
        target: The group to move towards, as `Vectors` or as an array of shape [M, dim].

    Returns:
        The direction, a float32 array of shape [dim].

    Raises:
        InputError: If a group has no recovered vector, holds a split text or is of another space.
    """

    def mean(name: str, group: Vectors | ArrayLike) -> np.ndarray:
        _check_unsplit(f"the {name} group", group)
        z = space.as_array(name, group)
        if isinstance(group, Vectors) and group.has_texts and not group.shared:
            z = z[np.isin(space.verify(group), [Status.RECOVERED, Status.EMPTY, Status.CHANGED])]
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
    """Fits a direction d so that z + d says a sentence's rewrite, where z says the sentence.

    One direction serves all the pairs. It maximises the log-probability of the rewrites, with the
    most weight on the tokens that a rewrite adds to its sentence.

    Args:
        space: The space that the vectors belong to.
        pairs: Each sentence with its rewrite, as strings or token ids. `Markers.pairs` makes such
            pairs from two groups of sentences.
        vectors: What `encode` returned for the first text of each pair. A pair whose vector was not
            recovered is left out.
        seed: The seed of the order in which the pairs are used.
        progress: Whether to show a progress bar.

    Returns:
        The direction, a float32 array of shape [dim].

    Raises:
        InputError: If the vectors were fitted to other texts or after prompts, or if none of them
            was recovered.
    """
    check_seed("seed", seed)
    if any(isinstance(pair, str) or len(pair) != 2 for pair in pairs):
        raise InputError("pairs must each be a sentence and its rewrite")
    if not isinstance(vectors, Vectors):
        raise InputError("vectors must be what encode gives for the pairs' first texts")
    vectors.check_unsplit("vectors")
    vectors.check_plain("the vectors")
    sentences = space.fitted_examples([sentence for sentence, _ in pairs], vectors)
    rewrites = space.tokenize([rewrite for _, rewrite in pairs])
    rows = np.flatnonzero(vectors.recovered)
    if not len(rows):
        raise InputError("no pair has a recovered vector")
    check_lengths(space.model, [rewrites[row] for row in rows])
    ids = ([side[row].ids for row in rows] for side in (sentences, rewrites))
    z = vectors.z[rows]
    return fit_direction(space, space.preconditioner, z, *ids, seed=seed, progress=progress)


def check_strength(strength: float) -> None:
    """Refuses a strength that is not a finite number."""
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
    """Moves each vector z along a direction, and decodes z + strength * direction.

    `Vectors` are decoded with the prompts, the beam width and the length cap of their fit.

    Args:
        space: The space that the vectors belong to.
        vectors: The vectors to move, as `Vectors` or as an array of shape [N, dim].
        direction: One direction of shape [dim], or one for each vector, of shape [N, dim].
        strength: The multiple of the direction that is added.
        templates: One template for each vector, as `Markers.templates` returns them. Decoding then
            keeps each template's tokens, and the moved vector only fills its gaps.
        progress: Whether to show a progress bar.

    Returns:
        The N decoded texts. A row for which no vector was fitted gives the empty string.

    Raises:
        InputError: If the shapes do not match, a moved vector is not finite, or a template does not
            suit the model.
    """
    check_strength(strength)
    _check_unsplit("vectors", vectors)
    z, shift = space.as_array("vectors", vectors), space.as_array("direction", direction)
    if len(shift) not in (1, len(z)):
        raise InputError(
            f"direction has {counted(len(shift), 'row')} for {counted(len(z), 'vector')}"
        )
    with np.errstate(over="ignore", invalid="ignore"):  # such vectors are refused below
        moved: Any = z + strength * shift
    if templates is not None:
        if isinstance(vectors, Vectors):
            vectors.check_plain("for templates, the vectors")
        moved = space.as_array("the moved vectors", moved)
        beam = getattr(vectors, "beam", 1)
        found = fill(space, moved, templates, beam=beam, progress=progress)
    else:
        if isinstance(vectors, Vectors):
            moved = dataclasses.replace(vectors, z=moved)
        found = space.search(moved, progress=progress)
    missing = never_fitted(vectors, len(found), own_prompts=True)
    return [
        "" if is_missing else decoded.text
        for decoded, is_missing in zip(found, missing, strict=True)
    ]


def nearest_neighbours(
    queries: Vectors | ArrayLike, pool: Vectors | ArrayLike, *, top: int = 5
) -> Neighbours:
    """Finds the vectors of a pool that are most similar to each query.

    The similarity is the cosine between two vectors, after the pool's mean has been subtracted from
    both. If the pool has only one or two vectors, nothing is subtracted.

    Args:
        queries: The vectors to find neighbours for, as `Vectors` or as an array of shape [N, dim].
        pool: The vectors to search, as `Vectors` or as an array of shape [M, dim]. Rows for which
            no vector was fitted are left out.
        top: The number of neighbours for each query. A smaller pool gives fewer.

    Returns:
        The neighbours' rows in the pool and their cosines, each of shape [N, top].

    Raises:
        InputError: If no vector was fitted for a query, or the queries and the pool are of
            different spaces.
    """
    check_integer("top", top, 1)
    if isinstance(queries, Vectors):
        queries.check_fitted("the queries")
    if isinstance(queries, Vectors) and isinstance(pool, Vectors):
        queries.provenance.check(pool.provenance, "the queries were fitted")
    asked = _rows("queries", queries)
    held = _rows("pool", pool)
    if asked.shape[1] != held.shape[1]:
        raise InputError(f"the queries have dim {asked.shape[1]}, and the pool {held.shape[1]}")
    kept = np.flatnonzero(~pool.blank) if isinstance(pool, Vectors) else np.arange(len(held))
    held = held[kept]
    if not len(held):
        raise InputError("no vector of the pool was fitted")
    # Centring would turn a pool of one row into zero, and two rows into opposite directions.
    centre = held.mean(axis=0) if len(held) > 2 else 0.0
    asked = unit_rows(asked - centre)
    held = unit_rows(held - centre)
    parts = []
    stride = max(1, _COSINES_AT_ONCE // len(held))
    for first in range(0, len(asked), stride):
        cosines = asked[first : first + stride] @ held.T
        rows = np.argsort(-cosines, axis=1, kind="stable")[:, :top]
        parts.append((kept[rows], np.take_along_axis(cosines, rows, axis=1)))
    return Neighbours(*map(np.concatenate, zip(*parts, strict=True)))


def unit_rows(z: np.ndarray) -> np.ndarray:
    """Scales each row of z to length 1. A row of zeros stays as it is."""
    lengths = np.linalg.norm(z, axis=-1, keepdims=True)
    return z / np.where(lengths > 0, lengths, 1)


def _check_unsplit(name: str, vectors: object) -> None:
    if isinstance(vectors, Vectors):
        vectors.check_unsplit(name)


def _rows(name: str, vectors: Vectors | ArrayLike) -> np.ndarray:
    """Returns the vectors as a finite array [N, dim]. A refusal calls them `name`."""
    _check_unsplit(name, vectors)
    try:
        z = np.atleast_2d(as_floats(getattr(vectors, "z", vectors)))
    except (TypeError, ValueError) as error:
        raise InputError(f"the {name} must be Vectors or an array of numbers") from error
    if z.ndim != 2 or not z.size or not np.isfinite(z).all():
        raise InputError(f"the {name} must be finite numbers [N, dim], not {list(z.shape)}")
    return z
