"""The page that shows, token by token, how vectors hold their texts."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from sentspace_jax.analysis.neurons import markup
from sentspace_jax.analysis.neurons.markup import Markup, Page, element
from sentspace_jax.analysis.neurons.pieces import token_pieces
from sentspace_jax.analysis.tokenwise import Tokenwise, read_tokenwise
from sentspace_jax.base import Tokenizer
from sentspace_jax.decoding.verdict import Decoded, judge
from sentspace_jax.space import SentenceSpace
from sentspace_jax.status import Status
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.sentences import Sentence

_FULL_MARGIN, _FULL_BITS = 5.0, 20.0
_KEY = (
    "Margin is a token's logit less its best rival's: blue where it leads, and orange where it "
    "loses. Surprisal is in bits, and darker is higher. The square is the end token, and a box "
    "marks where decoding left the text. Hover for the values."
)


def recovery_page(space: SentenceSpace, texts: str | Iterable[str], vectors: Vectors) -> Page:
    """Each token's margin and surprisal, and where each failed text went wrong."""
    sentences = space.fitted_sentences(texts, vectors)
    fitted = [one for one in sentences if vectors.evaluations[one.row]]
    steered, plain = read_tokenwise(space, fitted, vectors), read_tokenwise(space, fitted)
    found = space.search(vectors)
    statuses = [
        judge(vectors, span, found[one.row], one.text)
        for span, one in zip(vectors.spans(), sentences, strict=True)
    ]
    count = statuses.count(Status.RECOVERED)
    parts = [element("p", f"Recovered {count} of {len(vectors)}. {_KEY}")]
    for one, status in zip(sentences, statuses, strict=True):
        facts = f"{status}: {len(one.ids)} tokens, {vectors.evaluations[one.row]} evaluations"
        rows = [markup.row(f"text {one.row + 1}", [facts])]
        if one.row in steered:
            readings = steered[one.row], plain[one.row]
            failure = None if status == Status.RECOVERED else found[one.row]
            rows += _rows(space.model.tokenizer, one, *readings, failure)
        else:
            rows += markup.row("not fitted", [status.message]), markup.row("text", [one.text])
        parts.append(element("div", *rows, class_="entry"))
    return Page(f"Recovery by {space.model.name}, dim {space.dim}, beam {vectors.beam}", parts)


def _rows(
    tokenizer: Tokenizer,
    sentence: Sentence,
    steered: Tokenwise,
    plain: Tokenwise,
    failure: Decoded | None,
) -> Iterator[Markup]:
    ids = sentence.ids.tolist()
    pieces = [*token_pieces(tokenizer, ids), ""]
    wrong = None if failure is None else _first_difference(ids, failure.ids)

    def line(label: str, values: np.ndarray, full: float) -> Markup:
        return markup.row(
            label,
            (
                markup.token(
                    piece,
                    value / full,
                    f"{value:.2f}",
                    *["end"] * (index == len(ids)),
                    *["wrong"] * (index == wrong),
                )
                for index, (piece, value) in enumerate(zip(pieces, values, strict=True))
            ),
        )

    yield line("margin", steered.margin, -_FULL_MARGIN)
    yield line("surprisal with z", -steered.log_prob / math.log(2), _FULL_BITS)
    yield line("surprisal without z", -plain.log_prob / math.log(2), _FULL_BITS)
    if failure is not None and wrong is not None:
        said = token_pieces(tokenizer, failure.ids)
        yield markup.row("decoded", ["".join(said[:wrong]), element("s", "".join(said[wrong:]))])
        margin = float(steered.margin[wrong])
        cause = f"it trails its best rival by {-margin:.2f}"
        if margin > 0:
            cause = f"it leads by {margin:.2f}, but the beam found a likelier text as a whole"
        yield markup.row("first error", [f"token {wrong + 1}: {cause}"])


def _first_difference(wanted: Sequence[int], found: Sequence[int]) -> int:
    differing = (i for i, pair in enumerate(zip(wanted, found, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(wanted), len(found)))
