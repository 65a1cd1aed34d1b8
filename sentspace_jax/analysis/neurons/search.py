"""Units' activations over texts, and the units that best track a property."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from sentspace_jax.analysis.neurons.pieces import token_pieces
from sentspace_jax.analysis.neurons.properties import PROPERTIES, token_labels
from sentspace_jax.base import Array, Injection, Model, Tokens
from sentspace_jax.decoding.scoring import map_sentences
from sentspace_jax.errors import InputError, check_choice, check_integer
from sentspace_jax.models.units import Unit, UnitName, find_unit, record_units, unit_groups
from sentspace_jax.space import SentenceSpace
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.sentences import Sentence, check_lengths, tokenize


class UnitScore(NamedTuple):
    """Pearson correlations, over tokens, between a unit and a property."""

    unit: Unit
    correlation: float  # on the half of the texts that chose the unit
    held_out: float  # on the others; NaN where the property does not vary there


def activations(
    space: SentenceSpace,
    texts: str | Iterable[str],
    units: Sequence[UnitName],
    vectors: Vectors | ArrayLike | None = None,
) -> list[np.ndarray]:
    """For each text [tokens, units]: the values just after each token is read."""
    space = space.without_prefix() if vectors is None else space
    chosen = tuple(find_unit(space.model.network, name) for name in units)
    if not chosen:
        raise InputError("give at least one unit")
    sentences = _sentences(space, texts)
    z = space.rows_for(vectors, len(sentences))
    found = map_sentences(_some_units, space, sentences, z, units=chosen)
    return [values[1:] for _, values in sorted(found, key=lambda pair: pair[0].row)]


def find_units(
    space: SentenceSpace,
    texts: str | Iterable[str],
    tracked: str | Sequence[ArrayLike],
    *,
    top: int = 5,
    progress: bool = False,
) -> list[UnitScore]:
    """The plain model's units that correlate most with a property, in either direction.

    Args:
      space: its model is searched.
      texts: half of them choose the units, and the other half tests them.
      tracked: a name in `PROPERTIES`, or labels: for each text one number, or one for each word.
      top: how many units to return.
      progress: whether to show a progress bar.
    """
    check_integer("top", top, 1)
    space = space.without_prefix()
    model, sentences = space.model, _sentences(space, texts)
    targets = property_values(space, sentences, tracked)
    choosing = [target for row, target in enumerate(targets) if not is_held_out(row)]
    if len(np.unique(np.concatenate([[], *choosing]))) < 2:
        name = tracked if isinstance(tracked, str) else "the labels"
        raise InputError(f"no unit can track {name}: it never varies in the half that is searched")
    halves = _Moments(), _Moments()
    z = space.rows_for(None, len(sentences))
    for one, values in map_sentences(_all_units, space, sentences, z, progress=progress):
        halves[is_held_out(one.row)].add(values[1:], targets[one.row])
    chosen, held_out = np.broadcast_arrays(*(half.correlations() for half in halves))
    best = np.argsort(-np.abs(chosen), kind="stable")[:top]
    return [
        UnitScore(find_unit(model.network, index), float(chosen[index]), float(held_out[index]))
        for index in best.tolist()
    ]


def varied_first(
    space: SentenceSpace, texts: Sequence[str], tracked: str | Sequence[ArrayLike]
) -> list[int]:
    """The texts' rows, with those last in which the property is constant, as they show little."""
    values = property_values(space, tokenize(space.model, texts), tracked)
    return sorted(range(len(values)), key=lambda row: len(np.unique(values[row])) < 2)


def is_held_out(row: int) -> bool:
    """One of every two neighbours, in a pattern with no period that a file could share."""
    return row.bit_count() % 2 == 1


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


def _sentences(space: SentenceSpace, texts: str | Iterable[str]) -> list[Sentence]:
    sentences = space.tokenize(texts)
    check_lengths(space.model, sentences)
    return sentences


class _Moments:
    """Running sums, so that no activation is kept. The property is the last column."""

    def __init__(self) -> None:
        self._count = 0
        self._origin = self._sums = np.zeros(0)

    def add(self, values: np.ndarray, target: np.ndarray) -> None:
        if not len(target):
            return
        table = np.column_stack([values, target])
        if not self._count:  # measured from here, a constant column sums to exactly zero
            self._origin, self._sums = table[0].copy(), np.zeros((3, table.shape[1]))
        table -= self._origin
        self._count += len(table)
        self._sums += table.sum(axis=0), np.einsum("tu,tu->u", table, table), table[:, -1] @ table

    def correlations(self) -> np.ndarray:
        if not self._count:
            return np.array(np.nan)
        means, squares, products = self._sums / self._count
        variances = squares - means**2
        with np.errstate(invalid="ignore", divide="ignore"):
            return ((products - means * means[-1]) / np.sqrt(variances * variances[-1]))[:-1]


def _all_units(network: Model, injection: Injection, z: Array, tokens: Tokens) -> Array:
    recorded = record_units(network, injection(z), tokens.inputs)
    return jnp.concatenate([recorded[group] for group in unit_groups(network)], axis=1)


def _some_units(
    network: Model, injection: Injection, z: Array, tokens: Tokens, *, units: Sequence[Unit]
) -> Array:
    recorded = record_units(network, injection(z), tokens.inputs)
    return jnp.stack([recorded[group][:, number] for group, number in units], axis=1)
