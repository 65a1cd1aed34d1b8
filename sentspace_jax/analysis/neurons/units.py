"""Units' activations over texts, and the units that best track a property of the tokens."""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from sentspace_jax.analysis.tokenwise import token_pieces
from sentspace_jax.base import Array, Injection, Model, Tokens
from sentspace_jax.engine.scoring import map_sentences
from sentspace_jax.errors import InputError, check_choice, check_integer
from sentspace_jax.models.units import Unit, UnitName, find_unit, record_units, unit_groups
from sentspace_jax.space import SentenceSpace
from sentspace_jax.storage.files import PathLike
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.reading import TextFile, iter_sentences
from sentspace_jax.text.sentences import Sentence, Texts, as_texts, check_lengths, tokenize

LABELS = "the labels"


class _Correlations(NamedTuple):
    unit: Unit
    correlation: float  # on the half of the texts that chose the unit
    held_out: float  # on the others; NaN where the property does not vary there


class UnitScore(_Correlations):
    """Pearson correlations, over tokens, between a unit and a property."""

    # A name in `PROPERTIES`, or `LABELS`. It is no field, since callers unpack the three.
    tracked: str | None = None


def activations(
    space: SentenceSpace,
    texts: Texts,
    units: Sequence[UnitName],
    vectors: Vectors | ArrayLike | None = None,
) -> list[np.ndarray]:
    """For each text [tokens, units]: the values just after each token is read."""
    space = space.without_prefix() if vectors is None else space
    chosen = tuple(find_unit(space.model.network, name) for name in units)
    if not chosen:
        raise InputError("give at least one unit")
    sentences = space.tokenize(texts)
    check_lengths(space.model, sentences)
    if isinstance(vectors, Vectors):
        vectors.check_plain("vectors")
    z = space.rows_for(vectors, len(sentences))
    found = map_sentences(_record, space, sentences, z, units=chosen)
    return [values[1:] for _, values in sorted(found, key=lambda pair: pair[0].row)]


def find_units(
    space: SentenceSpace,
    texts: Texts,
    tracked: str | Sequence[ArrayLike],
    *,
    top: int = 5,
    progress: bool = False,
) -> list[UnitScore]:
    """The plain model's units that correlate most with a property, in either direction.

    With means E over tokens, a unit's activation a and the property y have Pearson's

        r = (E[a y] - E[a] E[y]) / sqrt((E[a^2] - E[a]^2) (E[y^2] - E[y]^2))

    Args:
      space: its model is searched.
      texts: half of them choose the units, and the other half tests them.
      tracked: a name in `PROPERTIES`, or labels: for each text one number, or one for each word.
      top: how many units to return.
      progress: whether to show a progress bar.
    """
    check_integer("top", top, 1)
    space = space.without_prefix()
    sentences = space.tokenize(texts)
    check_lengths(space.model, sentences)
    targets = property_values(space, sentences, tracked)
    name = tracked if isinstance(tracked, str) else LABELS
    choosing = [target for row, target in enumerate(targets) if _half(row) == 0]
    if len(np.unique(np.concatenate([[], *choosing]))) < 2:
        raise InputError(f"no unit can track {name}: it never varies in the half that is searched")
    found = _correlations(space, sentences, targets, progress)
    best = np.argsort(-np.abs(found[0]), kind="stable")[:top].tolist()
    scores = [UnitScore(find_unit(space.model.network, i), *found[:, i].tolist()) for i in best]
    for score in scores:
        score.tracked = name
    return scores


def varied_first(
    space: SentenceSpace, texts: Texts, tracked: str | Sequence[ArrayLike]
) -> list[int]:
    """The texts' rows, with those last in which the property is constant, as they show little."""
    values = property_values(space, tokenize(space.model, as_texts(texts)), tracked)
    return sorted(range(len(values)), key=lambda row: len(np.unique(values[row])) < 2)


def _half(row: int) -> int:
    """1 for one of every two neighbours, in a pattern with no period that a file could share."""
    return row.bit_count() % 2


def _correlations(
    space: SentenceSpace, sentences: list[Sentence], targets: list[np.ndarray], progress: bool
) -> np.ndarray:
    """[halves, units], from running sums, so that no activation is kept."""
    columns = sum(unit_groups(space.model.network).values()) + 1  # the property is the last
    counts, sums = np.zeros((2, 1)), np.zeros((3, 2, columns))
    origins: dict[int, np.ndarray] = {}  # from its first value, a constant sums to exactly zero
    z = space.rows_for(None, len(sentences))
    for one, values in map_sentences(_record, space, sentences, z, progress=progress):
        if not len(one.ids):
            continue
        half, table = _half(one.row), np.column_stack([values[1:], targets[one.row]])
        table = table - origins.setdefault(half, table[0])
        counts[half] += len(table)
        sums[:, half] += table.sum(axis=0), (table**2).sum(axis=0), table[:, -1] @ table
    with np.errstate(invalid="ignore", divide="ignore"):
        means, squares, products = sums / counts
        variances, covariances = squares - means**2, products - means * means[:, -1:]
        return (covariances / np.sqrt(variances * variances[:, -1:]))[:, :-1]


def _record(
    network: Model, injection: Injection, z: Array, tokens: Tokens, units: Sequence[Unit] = ()
) -> Array:
    """[T, units]: these units, or else all."""
    recorded = record_units(network, injection(z), tokens.inputs)
    if units:
        return jnp.stack([recorded[group][:, number] for group, number in units], axis=1)
    return jnp.concatenate([recorded[group] for group in unit_groups(network)], axis=1)


def property_values(
    space: SentenceSpace, sentences: Sequence[Sentence], tracked: str | Sequence[ArrayLike]
) -> list[np.ndarray]:
    """For each sentence, the property at each token."""
    pieces = (token_pieces(space.model.tokenizer, one.ids.tolist()) for one in sentences)
    if isinstance(tracked, str):
        check_choice("the property", tracked, PROPERTIES)
        return list(map(PROPERTIES[tracked], pieces))
    if len(tracked) != len(sentences):
        raise InputError(f"there are {len(sentences):,} texts, but labels for {len(tracked):,}")
    return [token_labels(*pair, row) for row, pair in enumerate(zip(pieces, tracked, strict=True))]


def _inside(pieces: Sequence[str], opening: str, closing: str, either: str = "") -> np.ndarray:
    """1 where something is open once the token has been read."""
    depth, toggled, inside = 0, False, []
    for piece in pieces:
        for character in piece:
            depth = max(0, depth + (character in opening) - (character in closing))
            toggled ^= character in either
        inside.append(depth > 0 or toggled)
    return np.array(inside, float)


PROPERTIES: dict[str, Callable[[Sequence[str]], np.ndarray]] = {
    "quotes": lambda pieces: _inside(pieces, "“«", "”»", either='"'),
    "brackets": lambda pieces: _inside(pieces, "([{", ")]}"),
    "position": lambda pieces: np.arange(len(pieces), dtype=float),
}
MEANINGS = {
    "quotes": "being inside quotation marks (1) or outside (0)",
    "brackets": "being inside brackets (1) or outside (0)",
    "position": "a token's position in its text, from 0",
    LABELS: "the labels that were given for the texts",
}


def token_labels(pieces: Sequence[str], labels: ArrayLike, row: int) -> np.ndarray:
    """Spreads one number for the text, or one for each of its words, over its tokens."""
    try:
        numbers = np.asarray(labels, float).ravel()
    except (TypeError, ValueError) as error:
        raise InputError(f"the labels of text {row + 1} must be numbers") from error
    if not np.isfinite(numbers).all():
        raise InputError(f"the labels of text {row + 1} hold NaN or infinity")
    if len(numbers) == 1:
        return np.repeat(numbers, len(pieces))
    word_ends = [word.end() for word in re.finditer(r"\S+", "".join(pieces))]
    if len(numbers) != len(word_ends) or not word_ends:
        raise InputError(f"text {row + 1} has {len(word_ends)} words, but {len(numbers)} labels")
    starts = [0, *itertools.accumulate(map(len, pieces))][:-1]
    return numbers[np.searchsorted(word_ends, starts, "right").clip(max=len(numbers) - 1)]


def read_labels(source: PathLike) -> list[list[float]]:
    """The numbers on each line that is not blank."""
    file, labels = TextFile.of(source), []
    for line in iter_sentences(TextFile(file.path, format="text", encoding=file.encoding)):
        try:
            labels.append([float(word) for word in line.text.split()])
        except ValueError as error:
            place = f"{file}, line {line.number}"
            raise InputError(f"{place}: labels must be numbers, not {line.text!r:.40}") from error
    return labels
