"""HTML pages that colour each token by a unit's activation, or by how firmly a vector holds it.

A page is self-contained: it has no script and loads nothing. All of the user's text is escaped.
"""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2
import markupsafe
import numpy as np
from numpy.typing import ArrayLike

from sentspace_jax.analysis.neurons import scales
from sentspace_jax.analysis.neurons.units import (
    LABELS,
    MEANINGS,
    PROPERTIES,
    UnitScore,
    activations,
    property_values,
)
from sentspace_jax.analysis.tokens import TokenRow, fitted_table
from sentspace_jax.analysis.tokenwise import token_pieces
from sentspace_jax.decoding.verdict import judge
from sentspace_jax.models.units import UnitName, find_unit
from sentspace_jax.space import SentenceSpace
from sentspace_jax.status import Status
from sentspace_jax.storage.files import PathLike, atomic_write
from sentspace_jax.storage.model_paths import public_name
from sentspace_jax.storage.outputs import PAGE_SUFFIXES, check_file_output
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.continuation import tokenizer_after
from sentspace_jax.text.display import printable, shared_length
from sentspace_jax.text.examples import end_ids
from sentspace_jax.text.sentences import Texts, as_texts, tokenize

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    finalize=lambda value: value if hasattr(value, "__html__") else printable(str(value)),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
# This tag stands near the start of page.html, and marks a file as a page that we wrote.
_GENERATOR = b'<meta name="generator" content="sentspace">'
_MOST_CONTESTS = 5  # the number of tokens of one text that are listed with their rivals


class Markup(markupsafe.Markup):
    """HTML that one of our templates rendered. A page escapes every other string."""


def _render(template: str, **context: Any) -> Markup:
    return Markup(_TEMPLATES.get_template(template).render(context))


@dataclasses.dataclass(frozen=True, repr=False)
class Page:
    """An HTML page, which can be saved as a file and which a notebook shows inline.

    Attributes:
        title: The title of the page.
        parts: The rendered sections of its body.
    """

    title: str
    parts: Sequence[Markup]

    def __repr__(self) -> str:
        return f"<Page: {self.title}>"

    def _repr_html_(self) -> str:
        return str(_render("page.html", page=self, inline=True))

    @property
    def html(self) -> str:
        """The page as a complete HTML document."""
        return str(_render("page.html", page=self, inline=False))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Writes the page to a file atomically.

        Args:
            path: The name of the HTML file.
            overwrite: Whether any existing file may be replaced. A page that this library wrote is
                replaced even without it.

        Raises:
            InputError: If the name has the wrong suffix, or the file may not be replaced.
        """
        path = check_file_output(path, PAGE_SUFFIXES, overwrite=True)
        is_own = path.is_file() and _GENERATOR in path.read_bytes()[:1000]
        check_file_output(path, PAGE_SUFFIXES, overwrite=overwrite or is_own)
        with atomic_write(path) as file:
            file.write(self.html.encode())


def unit_page(
    space: SentenceSpace,
    texts: Texts,
    units: UnitName | UnitScore | Sequence[UnitName | UnitScore],
    vectors: Vectors | ArrayLike | None = None,
    *,
    tracked: str | Sequence[ArrayLike] | None = None,
) -> Page:
    """Makes a page on which the tokens of each text are coloured by each unit's activation.

    Args:
        space: The space whose model is inspected.
        texts: The N texts to show.
        units: One unit or several, each as `activations` takes it or as `find_units` returned it.
        vectors: One vector for each text, of shape [N, dim], or one for all. If they are given,
            each text is shown both without and with its vector.
        tracked: A property to show above the units, as `find_units` takes it. By default it is the
            named property for which the units were found, if there is one.

    Returns:
        The page.
    """
    texts = as_texts(texts)
    model = space.model
    given: list[Any] = (
        [units] if isinstance(units, UnitName | UnitScore | np.integer) else list(units)
    )
    scores = [unit if isinstance(unit, UnitScore) else None for unit in given]
    names = [find_unit(model.network, getattr(unit, "unit", unit)) for unit in given]
    readings = {"without z": activations(space, texts, names)}
    if vectors is not None:
        readings["with z"] = activations(space, texts, names, vectors)
    sentences = tokenize(model, texts)
    title = f"Units of {public_name(model.name)}"
    shown = None
    sought = {score.tracked for score in scores if score}
    if tracked is None and len(sought) == 1 and sought <= PROPERTIES.keys():
        [tracked] = sought
    if tracked is not None:
        values = property_values(space, sentences, tracked)
        name = tracked if isinstance(tracked, str) else LABELS
        shown = _Property(name, MEANINGS.get(name, name), values, scales.property_scale(values))
        title += f", beside {name}"
    unit_scales = [
        scales.unit_scale(text[:, column] for reading in readings.values() for text in reading)
        for column in range(len(names))
    ]
    statuses = None
    if isinstance(vectors, Vectors) and vectors.has_texts:
        statuses = vectors.status.tolist()
    body = _render(
        "units.html",
        units=zip(names, scores, unit_scales, strict=True),
        texts=[token_pieces(model.tokenizer, sentence.ids.tolist()) for sentence in sentences],
        readings=readings,
        tracked=shown,
        statuses=statuses,
    )
    return Page(title, [body])


class _Property(NamedTuple):
    """A property of the tokens, as a page shows it above the units."""

    name: str
    meaning: str
    values: list[np.ndarray]  # one array of shape [tokens] for each text
    scale: scales.Scale


def recovery_page(space: SentenceSpace, texts: Texts, vectors: Vectors) -> Page:
    """Makes a page that shows how firmly each vector holds its text, token by token.

    The page shows each token's lead, which is its logit minus the best other logit, and its
    surprisal. For a text that is not recovered, it also shows where decoding went wrong and which
    token won there.

    Args:
        space: The space that the vectors belong to.
        texts: The texts that the vectors were fitted to.
        vectors: What `encode` returned for those texts.

    Returns:
        The page.

    Raises:
        InputError: If the vectors were fitted to other texts, or a text was split over several.
    """
    sentences = space.fitted_examples(texts, vectors)
    tokenizer = space.model.tokenizer
    vectors.check_unsplit("vectors")
    rated = collections.defaultdict(list)
    for token in fitted_table(space, sentences, vectors):
        rated[token.text_index].append(token)
    decodings = space.search(vectors)
    entries = []
    for sentence, span, found in zip(sentences, vectors.spans(), decodings, strict=True):
        row = sentence.text_index
        ids = sentence.ids.tolist()
        status = judge(found, sentence, tokenizer, vectors.status_of(span))
        entry = {"sentence": sentence, "status": status, "evaluations": vectors.evaluations[row]}
        if sentence.prompt is not None:
            first = 0 if vectors.chat else 1  # outside a chat, the start token comes first
            entry["prompt"] = tokenizer.decode(sentence.prompt.ids[first:])
        if row in rated:
            tokens = rated[row]
            entry["tokens"] = tokens
            entry["pieces"] = [token.token for token in tokens[: len(ids)]]
            entry["end_ids"] = end_ids(tokenizer, sentence.prompt)
            if status != Status.RECOVERED:
                entry["wrong"] = shared_length(ids, found.ids)
                entry["decoded"] = token_pieces(
                    tokenizer_after(sentence.prompt, tokenizer), found.ids
                )
            contests = _contests(tokens, entry.get("wrong"))
            entry["contests"] = contests[:_MOST_CONTESTS]
            entry["unlisted"] = len(contests[_MOST_CONTESTS:])
        entries.append(entry)
    title = f"Recovery by {public_name(space.model.name)}, dim {space.dim}, beam {vectors.beam}"
    legends = {"margins": scales.MARGINS, "surprisals": scales.SURPRISALS}
    return Page(title, [_render("recovery.html", entries=entries, **legends)])


def _contests(tokens: list[TokenRow], wrong: int | None) -> list[TokenRow]:
    """Chooses the tokens of a text that are listed with their rivals.

    They are the token at the position `wrong` of the first error in decoding, and then every token
    that its rival beats. If there are none, the token with the least lead is chosen.
    """
    first = [token for token in tokens if token.position == wrong]
    beaten = [token for token in tokens if token.margin < 0 and token.position != wrong]
    return first + beaten or [min(tokens, key=lambda token: token.margin)]
