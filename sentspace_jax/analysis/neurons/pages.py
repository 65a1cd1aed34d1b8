"""Self-contained HTML in which any text stays text. It has no script, and loads nothing."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import jinja2
import markupsafe
import numpy as np
from numpy.typing import ArrayLike

from sentspace_jax.analysis.neurons.units import UnitScore, activations
from sentspace_jax.analysis.tokenwise import read_tokenwise, token_pieces
from sentspace_jax.decoding.verdict import judge
from sentspace_jax.models.units import UnitName, find_unit
from sentspace_jax.space import SentenceSpace
from sentspace_jax.status import Status
from sentspace_jax.storage.files import PathLike, atomic_write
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

    def save(self, path: PathLike) -> None:
        """Writes the document atomically."""
        with atomic_write(path) as file:
            file.write(self.html.encode())


def unit_page(
    space: SentenceSpace,
    texts: Texts,
    units: UnitName | UnitScore | Sequence[UnitName | UnitScore],
    vectors: Vectors | ArrayLike | None = None,
) -> Page:
    """Each text under each unit: in the plain model and, given `vectors`, under its own z."""
    texts, model = as_texts(texts), space.model
    given: list[Any] = (
        [units] if isinstance(units, UnitName | UnitScore | np.integer) else list(units)
    )
    scores = [one if isinstance(one, UnitScore) else None for one in given]
    names = [find_unit(model.network, getattr(one, "unit", one)) for one in given]
    readings = {"without z": activations(space, texts, names)}
    if vectors is not None:
        readings["with z"] = activations(space, texts, names, vectors)
    scales = [_scale(readings.values(), column) for column in range(len(names))]
    body = _render(
        "units.html",
        units=zip(names, scores, scales, strict=True),
        texts=[token_pieces(model.tokenizer, one.ids.tolist()) for one in tokenize(model, texts)],
        readings=readings,
        statuses=vectors.status.tolist() if isinstance(vectors, Vectors) else None,
    )
    return Page(f"Units of {model.name}", [body])


def _scale(readings: Iterable[list[np.ndarray]], column: int) -> float:
    """One serves all of a unit's rows, so that their colours compare."""
    sizes = np.abs(np.concatenate([[], *(text[:, column] for one in readings for text in one)]))
    # Cells are unbounded, and one spike would bleach everything else.
    return float(np.quantile(sizes, 0.98) or sizes.max()) if sizes.any() else 1.0


def recovery_page(space: SentenceSpace, texts: Texts, vectors: Vectors) -> Page:
    """Each token's margin and surprisal, and where each failed text went wrong."""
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
        entries.append(entry)
    title = f"Recovery by {space.model.name}, dim {space.dim}, beam {vectors.beam}"
    return Page(title, [_render("recovery.html", entries=entries)])
