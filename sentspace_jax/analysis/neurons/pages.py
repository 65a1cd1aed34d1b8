"""Self-contained HTML in which any text stays text. It has no script, and loads nothing."""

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
from sentspace_jax.analysis.tokenwise import Tokenwise, read_tokenwise, token_pieces
from sentspace_jax.base import Tokenizer
from sentspace_jax.decoding.verdict import judge
from sentspace_jax.models.units import UnitName, find_unit
from sentspace_jax.space import SentenceSpace
from sentspace_jax.status import Status
from sentspace_jax.storage.files import PathLike, atomic_write
from sentspace_jax.storage.model_paths import public_name
from sentspace_jax.storage.outputs import PAGE_SUFFIXES, check_file_output
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.display import printable, shared_length
from sentspace_jax.text.sentences import Texts, as_texts, tokenize

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    finalize=lambda value: value if hasattr(value, "__html__") else printable(str(value)),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_GENERATOR = b'<meta name="generator" content="sentspace">'  # near the start of page.html
_MOST_CONTESTS = 5  # listed for one text


class Markup(markupsafe.Markup):
    """HTML from a template. Any other string is text."""


def _render(template: str, **context: Any) -> Markup:
    return Markup(_TEMPLATES.get_template(template).render(context))


@dataclasses.dataclass(frozen=True, repr=False)
class Page:
    """A page to save, which a notebook also shows inline."""

    title: str
    parts: Sequence[Markup]

    def __repr__(self) -> str:
        return f"<Page: {self.title}>"

    def _repr_html_(self) -> str:
        return str(_render("page.html", page=self, inline=True))

    @property
    def html(self) -> str:
        """The whole document."""
        return str(_render("page.html", page=self, inline=False))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Writes the document atomically. It replaces any file but such a page only on request."""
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
    """Each text under each unit: in the plain model and, given `vectors`, under its own z.

    Above them stands the property `tracked`, as `find_units` takes it. By default it is the named
    one that the units were found for.
    """
    texts, model = as_texts(texts), space.model
    given: list[Any] = (
        [units] if isinstance(units, UnitName | UnitScore | np.integer) else list(units)
    )
    scores = [one if isinstance(one, UnitScore) else None for one in given]
    names = [find_unit(model.network, getattr(one, "unit", one)) for one in given]
    readings = {"without z": activations(space, texts, names)}
    if vectors is not None:
        readings["with z"] = activations(space, texts, names, vectors)
    sentences, title, shown = tokenize(model, texts), f"Units of {public_name(model.name)}", None
    sought = {one.tracked for one in scores if one}
    if tracked is None and len(sought) == 1 and sought <= PROPERTIES.keys():
        [tracked] = sought
    if tracked is not None:
        values = property_values(space, sentences, tracked)
        name = tracked if isinstance(tracked, str) else LABELS
        shown = _Property(name, MEANINGS.get(name, name), values, scales.property_scale(values))
        title += f", beside {name}"
    unit_scales = [
        scales.unit_scale(text[:, column] for one in readings.values() for text in one)
        for column in range(len(names))
    ]
    body = _render(
        "units.html",
        units=zip(names, scores, unit_scales, strict=True),
        texts=[token_pieces(model.tokenizer, one.ids.tolist()) for one in sentences],
        readings=readings,
        tracked=shown,
        statuses=vectors.status.tolist() if isinstance(vectors, Vectors) else None,
    )
    return Page(title, [body])


class _Property(NamedTuple):
    name: str
    meaning: str
    values: list[np.ndarray]  # for each text [tokens]
    scale: scales.Scale


def recovery_page(space: SentenceSpace, texts: Texts, vectors: Vectors) -> Page:
    """Each token's margin and surprisal, where each failed text went wrong, and to which token."""
    sentences, tokenizer = space.fitted_sentences(texts, vectors), space.model.tokenizer
    vectors.check_unsplit("vectors")
    fitted = [one for one in sentences if vectors.evaluations[one.row]]
    steered, plain = (read_tokenwise(space, fitted, z, vectors.framing) for z in (vectors, None))
    entries = []
    for one, span, found in zip(sentences, vectors.spans(), space.search(vectors), strict=True):
        ids, status = one.ids.tolist(), judge(vectors, span, found, tokenizer, one.text)
        entry = {"sentence": one, "status": status, "evaluations": vectors.evaluations[one.row]}
        if vectors.framing.prompts is not None:
            entry["prompt"] = tokenizer.decode(
                vectors.framing.prompts[one.row].ids[not vectors.chat :]
            )
        if one.row in steered:
            entry["pieces"] = token_pieces(tokenizer, ids)
            entry["steered"], entry["plain"] = steered[one.row], plain[one.row]
            if status != Status.RECOVERED:
                entry["wrong"] = shared_length(ids, found.ids)
                entry["decoded"] = token_pieces(tokenizer, found.ids)
            places = _telling_places(steered[one.row].margin, entry.get("wrong"))
            listed = places[:_MOST_CONTESTS]
            entry["contests"] = [_contest(tokenizer, ids, steered[one.row], at) for at in listed]
            entry["unlisted"] = len(places) - len(listed)
        entries.append(entry)
    title = f"Recovery by {public_name(space.model.name)}, dim {space.dim}, beam {vectors.beam}"
    legends = {"margins": scales.MARGINS, "surprisals": scales.SURPRISALS}
    return Page(title, [_render("recovery.html", entries=entries, **legends)])


def _telling_places(margins: np.ndarray, wrong: int | None) -> list[int]:
    """The first error, and then every token that is beaten. Without either, the closest call."""
    first = [wrong] if wrong is not None and wrong < len(margins) else []
    beaten = [place for place in np.flatnonzero(margins < 0).tolist() if place != wrong]
    return first + beaten or np.argsort(margins)[:1].tolist()


def _contest(tokenizer: Tokenizer, ids: list[int], rated: Tokenwise, place: int) -> dict[str, Any]:
    """The target at one place, and its best rival."""
    before = tokenizer.decode(ids[:place])

    def described(token: int) -> dict[str, str]:
        if token in tokenizer.end_ids:
            return {"piece": "", "kind": "the end token"}
        text = tokenizer.decode([*ids[:place], token])
        piece = text[shared_length(before, text) :]
        if "\ufffd" in piece:
            return {"piece": "", "kind": f"part of a character (id {token})"}
        return {"piece": piece, "kind": f"a token without text (id {token})"}

    target, rival = [*ids, tokenizer.end_ids[0]][place], int(rated.rival[place])
    tokens = {"target": described(target), "rival": described(rival)}
    return tokens | {"place": place, "margin": rated.margin[place]}
