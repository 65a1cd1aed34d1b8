"""Records the activations of a model's units, and finds the units that track a property."""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from sentspace_jax.analysis.tokenwise import token_pieces
from sentspace_jax.base import Array, Injection, Model, Tokens
from sentspace_jax.engine.scoring import map_examples
from sentspace_jax.errors import InputError, check_choice, check_integer
from sentspace_jax.models.units import Unit, UnitName, find_unit, record_units, unit_groups
from sentspace_jax.space import SentenceSpace
from sentspace_jax.storage.files import PathLike
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.display import counted
from sentspace_jax.text.examples import Example
from sentspace_jax.text.reading import TextFile, iter_sentences
from sentspace_jax.text.sentences import Texts, as_texts, check_lengths, tokenize

LABELS = "the labels"  # the name of a property that the user gave as numbers


class _Correlations(NamedTuple):
    unit: Unit
    correlation: float
    held_out: float


class UnitScore(_Correlations):
    """How well one unit tracks a property, as Pearson correlations over tokens.

    It unpacks as the tuple `(unit, correlation, held_out)`.

    Attributes:
        unit: The unit, which prints as GROUP:NUMBER.
        correlation: The correlation on the half of the texts that was used to choose the unit.
        held_out: The correlation on the other half. It is NaN if the property does not vary there.
        tracked: The name of the property in `PROPERTIES`, or "the labels" if labels were given.
    """

    # This is not a field of the tuple, because callers unpack the other three.
    tracked: str | None = None


def activations(
    space: SentenceSpace,
    texts: Texts,
    units: Sequence[UnitName],
    vectors: Vectors | ArrayLike | None = None,
) -> list[np.ndarray]:
    """Records the values of some units just after the model has read each token of each text.

    Args:
        space: The space whose model is inspected.
        texts: The N texts.
        units: The units, each as a name such as "c2:17", as a number that counts through all the
            model's groups of units, or as the `unit` of a `UnitScore`.
        vectors: One vector for each text, of shape [N, dim], or one for all. By default the model
            runs without a vector.

    Returns:
        For each text, an array of shape [tokens, units].

    Raises:
        InputError: If the model has no such unit, or a text is too long for it.
    """
    space = space.without_prefix() if vectors is None else space
    chosen = tuple(find_unit(space.model.network, name) for name in units)
    if not chosen:
        raise InputError("give at least one unit")
    sentences = space.tokenize(texts)
    check_lengths(space.model, sentences)
    if isinstance(vectors, Vectors):
        vectors.check_plain("vectors")
    z = space.rows_for(vectors, len(sentences))
    found = map_examples(_record, space, sentences, z, units=chosen)
    return [values[1:] for _, values in sorted(found, key=lambda pair: pair[0].text_index)]


def find_units(
    space: SentenceSpace,
    texts: Texts,
    tracked: str | Sequence[ArrayLike],
    *,
    top: int = 5,
    progress: bool = False,
) -> list[UnitScore]:
    """Finds the units whose activations correlate most with a property of the tokens.

    The model runs without a vector. With E the mean over tokens, the Pearson correlation between a
    unit's activation a and the property y is

        r = (E[a y] - E[a] E[y]) / sqrt((E[a^2] - E[a]^2) (E[y^2] - E[y]^2))

    Args:
        space: The space whose model is searched.
        texts: The texts. Half of them are used to choose the units, and the other half to test
            them.
        tracked: The property. It is either a name in `PROPERTIES` or a list with the labels of each
            text: one number for the whole text, or one number for each of its words.
        top: The number of units to return.
        progress: Whether to show a progress bar.

    Returns:
        The scores of the units with the largest |r|, the best first.

    Raises:
        InputError: If the labels do not match the texts, or the property never varies.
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
    """Orders the texts' indices so that texts in which the property is constant come last.

    Such texts show little on a page. The arguments are those of `find_units`.
    """
    values = property_values(space, tokenize(space.model, as_texts(texts)), tracked)
    return sorted(range(len(values)), key=lambda row: len(np.unique(values[row])) < 2)


def _half(row: int) -> int:
    """Assigns a text to half 0 or half 1, by the Thue-Morse sequence.

    That sequence has no period, so it cannot fall in step with a pattern in the user's file.
    """
    return row.bit_count() % 2


def _correlations(
    space: SentenceSpace, sentences: list[Example], targets: list[np.ndarray], progress: bool
) -> np.ndarray:
    """Returns each unit's correlation with the property in each half, of shape [2, units].

    It keeps running sums, so that the activations of all the texts are never in memory at once.
    """
    columns = sum(unit_groups(space.model.network).values()) + 1  # the property is the last
    counts = np.zeros((2, 1))
    sums = np.zeros((3, 2, columns))  # of the values, their squares and their products with y
    # Each half's first row is subtracted, so that a constant column sums to exactly zero.
    origins: dict[int, np.ndarray] = {}
    z = space.rows_for(None, len(sentences))
    for sentence, values in map_examples(_record, space, sentences, z, progress=progress):
        if not len(sentence.ids):
            continue
        half = _half(sentence.text_index)
        table = np.column_stack([values[1:], targets[sentence.text_index]])
        table = table - origins.setdefault(half, table[0])
        counts[half] += len(table)
        sums[:, half] += table.sum(axis=0), (table**2).sum(axis=0), table[:, -1] @ table
    with np.errstate(invalid="ignore", divide="ignore"):
        means, squares, products = sums / counts
        variances = squares - means**2
        covariances = products - means * means[:, -1:]
        return (covariances / np.sqrt(variances * variances[:, -1:]))[:, :-1]


def _record(
    network: Model, injection: Injection, z: Array, tokens: Tokens, units: Sequence[Unit] = ()
) -> Array:
    """Returns one text's activations [T, units] of the given units, or of all if none is given."""
    recorded = record_units(network, injection(z), tokens.inputs)
    if units:
        return jnp.stack([recorded[group][:, number] for group, number in units], axis=1)
    return jnp.concatenate([recorded[group] for group in unit_groups(network)], axis=1)


def property_values(
    space: SentenceSpace, sentences: Sequence[Example], tracked: str | Sequence[ArrayLike]
) -> list[np.ndarray]:
    """Returns the value of a property at each token, as one array [tokens] for each text."""
    pieces = (token_pieces(space.model.tokenizer, sentence.ids.tolist()) for sentence in sentences)
    if isinstance(tracked, str):
        check_choice("the property", tracked, PROPERTIES)
        return list(map(PROPERTIES[tracked], pieces))
    if len(tracked) != len(sentences):
        raise InputError(f"got {counted(len(sentences), 'text')}, but labels for {len(tracked):,}")
    return [token_labels(*pair, row) for row, pair in enumerate(zip(pieces, tracked, strict=True))]


def _inside(pieces: Sequence[str], opening: str, closing: str, either: str = "") -> np.ndarray:
    """Returns 1 for each token after which a bracket or a quotation is open, and 0 for the others.

    Args:
        pieces: The text that each token spells.
        opening: The characters that open one level.
        closing: The characters that close one level.
        either: The characters that open and close in turn, such as the straight quotation mark.
    """
    depth = 0
    toggled = False
    inside = []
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
"""The properties of tokens that `find_units` knows by name.

"quotes" and "brackets" are 1 inside quotation marks or brackets and 0 outside, and "position"
counts a text's tokens from 0. Each is a function from the strings that a text's tokens spell to an
array of shape [tokens].
"""

MEANINGS = {
    "quotes": "being inside quotation marks (1) or outside (0)",
    "brackets": "being inside brackets (1) or outside (0)",
    "position": "a token's position in its text, from 0",
    LABELS: "the labels that were given for the texts",
}


def token_labels(pieces: Sequence[str], labels: ArrayLike, row: int) -> np.ndarray:
    """Gives each token of a text its label, from one number for the text or one for each word.

    Args:
        pieces: The text that each token spells.
        labels: The numbers that the user gave for this text.
        row: The index of the text, for the message of a refusal.
    """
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
    """Reads a file of labels for `find_units`, which has a line of numbers for each text.

    Args:
        source: The path of the file. Spaces separate its numbers, and blank lines are skipped.

    Returns:
        The numbers on each line.

    Raises:
        InputError: If the file cannot be read, or a line holds anything but numbers.
    """
    file = TextFile.of(source)
    labels = []
    for line in iter_sentences(TextFile(file.path, format="text", encoding=file.encoding)):
        try:
            labels.append([float(word) for word in line.text.split()])
        except ValueError as error:
            place = f"{file}, line {line.number}"
            raise InputError(f"{place}: labels must be numbers, not {line.text!r:.40}") from error
    return labels
