"""The page that colours texts by units' activations."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sentspace_jax.analysis.neurons import markup
from sentspace_jax.analysis.neurons.markup import Markup, Page, element
from sentspace_jax.analysis.neurons.pieces import token_pieces
from sentspace_jax.analysis.neurons.search import UnitScore, activations
from sentspace_jax.models.units import UnitName, find_unit
from sentspace_jax.space import SentenceSpace
from sentspace_jax.status import Status
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.sentences import as_texts, tokenize


def unit_page(
    space: SentenceSpace,
    texts: str | Iterable[str],
    units: UnitName | UnitScore | Sequence[UnitName | UnitScore],
    vectors: Vectors | ArrayLike | None = None,
) -> Page:
    """Each text under each unit: in the plain model and, given `vectors`, under its own z."""
    texts = as_texts(texts)
    given = [units] if isinstance(units, UnitName | UnitScore | np.integer) else list(units)
    names: list[Any] = [one.unit if isinstance(one, UnitScore) else one for one in given]
    readings = {"without z": activations(space, texts, names)}
    if vectors is not None:
        readings["with z"] = activations(space, texts, names, vectors)
    tokenizer = space.model.tokenizer
    pieces = [token_pieces(tokenizer, one.ids.tolist()) for one in tokenize(space.model, texts)]
    parts = [element("p", "Each token shows the unit just after reading it. Hover for the value.")]
    notes = [""] * len(texts)
    if isinstance(vectors, Vectors):
        notes = ["" if status == Status.RECOVERED else str(status) for status in vectors.status]
    for index, (name, one) in enumerate(zip(names, given, strict=True)):
        parts.append(element("h3", f"Unit {find_unit(space.model.network, name)}"))
        if isinstance(one, UnitScore):
            facts = f"Correlation {one.correlation:.2f}; on held-out texts {one.held_out:.2f}."
            parts.append(element("p", facts))
        values = {label: [text[:, index] for text in found] for label, found in readings.items()}
        parts += _entries(pieces, values, notes)
    return Page(f"Units of {space.model.name}", parts)


def _entries(
    pieces: Sequence[Sequence[str]],
    values: Mapping[str, Sequence[np.ndarray]],
    notes: Sequence[str],
) -> Iterator[Markup]:
    """One scale serves a unit's rows, so that their colours compare."""
    sizes = np.abs(np.concatenate([[], *(text for found in values.values() for text in found)]))
    # Cells are unbounded, and one spike would bleach everything else.
    scale = float(np.quantile(sizes, 0.98) or sizes.max()) if sizes.any() else 1.0

    def coloured(piece: str, value: float) -> Markup:
        return markup.token(piece, value / scale, f"{value:.3f}")

    yield markup.row("scale", (coloured(f" {x:.2g} ", x) for x in np.linspace(-scale, scale, 5)))
    for index, text in enumerate(pieces):
        rows = (markup.row(name, map(coloured, text, one[index])) for name, one in values.items())
        failure = [markup.row("not recovered", [notes[index]])] if notes[index] else []
        yield element("div", *rows, *failure, class_="entry")
