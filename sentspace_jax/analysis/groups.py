"""Groups of sentences, each given as text or as saved vectors, brought into one space."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sentspace_jax.analysis import editing
from sentspace_jax.analysis.directions import PAIRS_A_STEP
from sentspace_jax.analysis.templates import check_templates
from sentspace_jax.space import SentenceSpace
from sentspace_jax.status import Status
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.reading import Line
from sentspace_jax.text.sentences import Text

logger = logging.getLogger(__name__)

Given = list[Line] | Vectors


class Group:
    """Vectors, whether each gives its text back, and that text's line in its file, if any."""

    def __init__(self, vectors: Vectors, recovered: list[bool], texts: list[str] | None) -> None:
        self.vectors, self.recovered, self._texts = vectors, recovered, texts
        self.lines = [number or None for number in vectors.line.tolist()]

    def texts(self, space: SentenceSpace, rows: list[int] | None = None) -> list[str]:
        """Of these rows, or of all: as they were given or, for saved vectors, as they decode."""
        rows = list(range(len(self.vectors))) if rows is None else rows
        if self._texts is None:
            return space.decode(self.vectors[rows])
        return [self._texts[row] for row in rows]


class Move(NamedTuple):
    """What `editing.steer` takes, and whether each vector that went into it was recovered."""

    moved: Group
    direction: np.ndarray
    templates: list[editing.Template] | None
    recovered: list[bool]
    averaged: Sequence[Group] = ()  # the source and the target, if their means give the direction


def prepare_move(
    space: SentenceSpace, texts: Given, source: Given, target: Given, options: dict[str, Any]
) -> Move:
    """Along the difference of the groups' means. The `options` are those of `encode`."""
    moved, away, towards = fit_groups(space, [texts, source, target], **options)
    direction = editing.direction(space, away.vectors, towards.vectors)
    recovered = moved.recovered + away.recovered + towards.recovered
    return Move(moved, direction, None, recovered, (away, towards))


def prepare_infill(
    space: SentenceSpace, texts: Given, source: Given, target: Given, options: dict[str, Any]
) -> Move:
    """Along a direction learned from pairs. Of the two groups, only those pairs are fitted."""

    def read(group: Given) -> list[Text]:
        if isinstance(group, Vectors):
            group.check_plain("the vectors")
            # As ids, because decoded text is already preprocessed.
            return [space.model.tokenizer.encode(text) for text in space.decode(group)]
        return [line.text for line in group]

    markers = editing.Markers(space, read(source), read(target))
    pairs, templates = markers.pairs(), markers.templates(read(texts))
    check_templates(space, len(templates), templates)  # now, and not after the fits
    if len(pairs) < PAIRS_A_STEP:
        logger.warning(f"the groups make only {len(pairs)} pairs to learn from; give larger ones")
    [moved] = fit_groups(space, [texts], **options)
    alike = _like(moved.vectors, options)
    alike.pop("init", None)  # those starts are the texts'
    paired = space.encode([sentence for sentence, _ in pairs], **alike)
    settings = {name: options[name] for name in ("seed", "progress") if name in options}
    direction = editing.paired_direction(space, pairs, paired, **settings)
    return Move(moved, direction, templates, moved.recovered + paired.recovered.tolist())


def _like(vectors: Vectors, options: dict[str, Any]) -> dict[str, Any]:
    """Vectors compare only if they were fitted alike, so these fill what the options leave open."""
    names = "beam", "norm_penalty", "noise", "corruption"
    return options | {one: vectors.fitting.get(one) for one in names if options.get(one) is None}


def fit_groups(space: SentenceSpace, given: Sequence[Given], **options: Any) -> list[Group]:
    """Fits all the texts in one job, with the options of `encode`, and verifies saved vectors."""
    saved = [one for one in given if isinstance(one, Vectors)]
    for vectors in saved:
        space.as_array("vectors", vectors)  # refuses those of another space
        vectors.check_plain("the vectors")
    options = _like(saved[0], options) if saved else options
    lines = [line for one in given if isinstance(one, list) for line in one]
    texts = [line.text for line in lines]
    fitted = space.encode(texts, lines=[line.number for line in lines], **options)
    groups, first = [], 0
    for one in given:
        if isinstance(one, Vectors):  # a file's own statuses may be out of date
            statuses = space.verify(one, progress=options.get("progress", False))
            groups.append(Group(one, [status == Status.RECOVERED for status in statuses], None))
        else:
            rows = slice(first, first + len(one))
            groups.append(Group(fitted[rows], fitted.recovered[rows].tolist(), texts[rows]))
            first = rows.stop
    return groups
