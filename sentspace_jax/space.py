"""The facade: a frozen model and an injection, with encoding, decoding and scoring."""

import dataclasses
import functools
import logging
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sentspace_jax import metrics
from sentspace_jax.base import LanguageModel, Objective, Solver, is_costly
from sentspace_jax.decoding.decoder import Decoded, Decoder, length_cap
from sentspace_jax.errors import InputError, check_integer, check_seed, describe_changes
from sentspace_jax.files import PathLike, check_writable
from sentspace_jax.fitting.encoder import Encoder, random_start
from sentspace_jax.fitting.preconditioner import Preconditioner, estimate_preconditioner
from sentspace_jax.fitting.recipes import Recipe, make_recipe
from sentspace_jax.injection import describe_injection, make_injection
from sentspace_jax.limits import DEFAULT_MAX_SCORED_TOKENS, MAX_BEAM, MAX_TOKENS
from sentspace_jax.models.loading import DEFAULT_MODEL, load_model
from sentspace_jax.progress import progress_bar
from sentspace_jax.scoring import Scores, score_sentences
from sentspace_jax.status import Status
from sentspace_jax.text.sentences import Sentence, as_texts, tokenize
from sentspace_jax.vectors import Vectors

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Recovery:
    """One text's round trip."""

    text: str  # what was fitted and scored: `original` after the model's preprocessing
    original: str
    decoded: str
    recovered: bool
    status: Status
    tokens: int  # without the end token
    exact_match: float
    prefix_match: float
    bleu: float
    margin: float
    evaluations: int


class SentenceSpace:
    """The vectors of one size that steer one frozen model. `load` makes one."""

    def __init__(
        self, model: LanguageModel, *, dim: int | None = None, projection_seed: int = 0
    ) -> None:
        self.model = model
        self.injection = make_injection(model.network.offset_dim, dim, projection_seed)
        self.described_injection = describe_injection(self.injection, projection_seed, model.site)

    @property
    def dim(self) -> int:
        """The size of a vector."""
        return self.injection.dim

    def __repr__(self) -> str:
        kind = self.described_injection["kind"]
        site = f" at {self.model.site}" if self.model.site else ""
        return f"<SentenceSpace: model {self.model.name}{site}, dim {self.dim} ({kind})>"

    def encode(
        self,
        texts: str | Iterable[str],
        *,
        recipe: str | Recipe = "fast",
        beam: int | None = None,
        steps: int | None = None,
        seed: int = 0,
        init: Vectors | ArrayLike | None = None,
        objective: str | Objective | None = None,
        solver: str | Solver | None = None,
        early_stop: bool | None = None,
        max_tokens: int | None = None,
        batch_size: int | None = None,
        output: PathLike | None = None,
        progress: bool = False,
    ) -> Vectors:
        """Fits one vector for each text, and confirms each by decoding it.

        Args:
          texts: the sentences.
          recipe: "fast", "paper" or a `Recipe`. The options left at None take its values.
          beam: the width that the vectors are fitted for, and later decoded with.
          steps: the cap on solver iterations for a sentence.
          seed: decides the random start.
          init: starting vectors [N, dim], or one [dim] for all, instead of a random start.
          objective: "margin", "likelihood" or a `base.Objective`.
          solver: "polyak", "adam", "cg" or a `base.Solver`.
          early_stop: whether a sentence stops as soon as it is recovered.
          max_tokens: the length cap: by default 256, or what the model's positions allow. A
            longer text gets the status `too_long`.
          batch_size: sentences in a batch; by default it suits the device.
          output: a vector file to write. Finished sentences are saved beside it as they come,
            and the same call after an interruption resumes.
          progress: whether to show a progress bar.
        """
        recipe = make_recipe(
            recipe,
            beam=beam,
            steps=steps,
            objective=objective,
            solver=solver,
            early_stop=early_stop,
            costly=is_costly(self.model.network),
        )
        check_seed("seed", seed)
        max_tokens = length_cap(self.model, max_tokens)
        if batch_size is not None:
            check_integer("batch_size", batch_size, 1)
        if output is not None:
            check_writable(output)
        sentences = self._tokenize(as_texts(texts))
        encoder = Encoder(
            model=self.model,
            injection=self.injection,
            described_injection=self.described_injection,
            recipe=recipe,
            preconditioner=lambda: self.preconditioner,
            seed=seed,
            init=None if init is None else self._starts(init, sentences, seed),
            max_tokens=max_tokens,
            batch_size=batch_size,
        )
        return encoder.encode(sentences, output=output, progress=progress)

    def search(
        self,
        vectors: Vectors | ArrayLike,
        *,
        beam: int | None = None,
        max_tokens: int | None = None,
        progress: bool = False,
    ) -> list[Decoded]:
        """`decode`, with each text's ids, log-probability and whether it reached an end token."""
        z = self._as_array("vectors", vectors)
        fitted = vectors if isinstance(vectors, Vectors) else None
        if beam is None:
            beam = 1 if fitted is None else fitted.beam
        if max_tokens is None and fitted is not None:
            max_tokens = fitted.max_tokens
        check_integer("beam", beam, 1, MAX_BEAM)
        max_tokens = length_cap(self.model, max_tokens)
        decoder = Decoder(
            self.model, self.injection, beam=beam, max_tokens=max_tokens, count=len(z)
        )
        found = []
        with progress_bar("decoding", unit="vectors", shown=progress, total=len(z)) as bar:
            for decoded in decoder.decode(z):
                found.append(decoded)
                bar.update()
        return found

    def decode(
        self,
        vectors: Vectors | ArrayLike,
        *,
        beam: int | None = None,
        max_tokens: int | None = None,
        progress: bool = False,
    ) -> list[str]:
        """The text for each vector. `Vectors` bring their width and cap; a bare array is greedy."""
        found = self.search(vectors, beam=beam, max_tokens=max_tokens, progress=progress)
        return [decoded.text for decoded in found]

    def recover(self, texts: str | Iterable[str], **options: Any) -> list[Recovery]:
        """Encodes, decodes and compares. It takes the options of `encode`."""
        originals = as_texts(texts)
        vectors = self.encode(originals, **options)
        found = self.search(vectors, progress=options.get("progress", False))
        return [
            Recovery(
                text=sentence.text,
                original=originals[sentence.row],
                decoded=decoded.text,
                recovered=bool(vectors.recovered[sentence.row]),
                status=Status(vectors.status[sentence.row]),
                tokens=len(sentence.ids),
                **metrics.match(sentence.ids, decoded.ids)._asdict(),
                margin=float(vectors.margin[sentence.row]),
                evaluations=int(vectors.evaluations[sentence.row]),
            )
            for sentence, decoded in zip(tokenize(self.model, originals), found, strict=True)
        ]

    def score(
        self,
        texts: str | Iterable[str],
        vectors: Vectors | ArrayLike | None = None,
        *,
        max_tokens: int = DEFAULT_MAX_SCORED_TOKENS,
        progress: bool = False,
    ) -> Scores:
        """How likely each text is under the plain model, or under its row of `vectors`."""
        check_integer("max_tokens", max_tokens, 1, MAX_TOKENS)
        if vectors is None and (plain := self.without_prefix()) is not self:
            return plain.score(texts, max_tokens=max_tokens, progress=progress)
        sentences = self._tokenize(as_texts(texts))
        given = np.zeros(self.dim) if vectors is None else vectors
        z = self._one_row_each("vectors", given, len(sentences))
        return score_sentences(
            self.model, self.injection, sentences, z, max_tokens=max_tokens, progress=progress
        )

    def without_prefix(self) -> "SentenceSpace":
        """A space in which z = 0 is the plain model: this one, unless its site is a prefix."""
        has_prefix = (self.model.site or "").startswith("prefix")
        return load(self.model, site="block") if has_prefix else self

    @functools.cached_property
    def preconditioner(self) -> Preconditioner:
        """The coordinates that the fast recipe works in, measured when first needed."""
        return estimate_preconditioner(self.model, self.injection)

    def _tokenize(self, texts: list[str]) -> list[Sentence]:
        sentences = tokenize(self.model, texts)
        if changed := sum(one.text != texts[one.row] for one in sentences):
            logger.warning(f"the model's preprocessing changed {changed} of {len(texts)} texts")
        return sentences

    def _as_array(self, name: str, vectors: Vectors | ArrayLike) -> np.ndarray:
        """Finite float32 [N, dim]. Refuses `Vectors` from another space."""
        if isinstance(vectors, Vectors):
            self._check_own(vectors)
            vectors = vectors.z
        try:
            z = np.asarray(vectors, np.float32)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be Vectors or an array of numbers") from error
        if z.shape == (0,):
            return z.reshape(0, self.dim)
        if z.ndim not in (1, 2) or z.shape[-1] != self.dim:
            raise InputError(f"{name} must have shape [N, {self.dim}], not {list(z.shape)}")
        if not np.isfinite(z).all():
            raise InputError(f"{name} holds NaN or infinity")
        return np.atleast_2d(z)

    def _one_row_each(self, name: str, vectors: Vectors | ArrayLike, count: int) -> np.ndarray:
        z = self._as_array(name, vectors)
        shared = not isinstance(vectors, Vectors) and np.ndim(vectors) == 1
        if len(z) != count and not shared:
            raise InputError(f"{name} has {len(z)} rows for {count} texts")
        return np.broadcast_to(z, (count, self.dim))

    def _check_own(self, vectors: Vectors) -> None:
        _check_model(vectors, self.model)
        if changes := describe_changes(vectors.injection, self.described_injection):
            raise InputError(f"these vectors were fitted for another injection: {changes}")

    def _starts(
        self, init: Vectors | ArrayLike, sentences: list[Sentence], seed: int
    ) -> np.ndarray:
        starts = self._one_row_each("init", init, len(sentences))
        if isinstance(init, Vectors):  # a row that was never fitted is zero, and no start
            starts = starts.copy()
            for row in np.flatnonzero(init.evaluations == 0):
                starts[row] = random_start(sentences[row].ids, self.dim, seed)
        return starts


def _check_model(vectors: Vectors, model: LanguageModel) -> None:
    if vectors.fingerprint != model.fingerprint and vectors.model == model.name:
        raise InputError(
            f"the model {model.name} has changed since these vectors were fitted: its fingerprint "
            f"was {vectors.fingerprint[:12]} and is now {model.fingerprint[:12]}"
        )
    if vectors.fingerprint != model.fingerprint:
        raise InputError(
            f"these vectors were fitted for the model {vectors.model} "
            f"(fingerprint {vectors.fingerprint[:12]}), not for {model.name} "
            f"({model.fingerprint[:12]})"
        )


def load(
    model: PathLike | LanguageModel = DEFAULT_MODEL,
    *,
    dim: int | None = None,
    projection_seed: int = 0,
    site: str | int | None = None,
) -> SentenceSpace:
    """The sentence space of a frozen model.

    Args:
      model: the bundled LSTM, a folder, a Hugging Face id as OWNER/NAME[@REVISION], or a
        `LanguageModel` of your own.
      dim: the size of a vector; by default, that of an LSTM's state or a transformer's site.
      projection_seed: decides the random projection used when `dim` is smaller than that.
      site: where a transformer takes the vector, as "block:6", "block:9-11", "first:6" or
        "prefix:2"; by default before its middle block, at every position.
    """
    return SentenceSpace(load_model(model, site=site), dim=dim, projection_seed=projection_seed)


def load_for(vectors: Vectors, model: PathLike | LanguageModel | None = None) -> SentenceSpace:
    """The space that `vectors` were fitted in. Give `model` if its folder has moved."""
    if not isinstance(vectors, Vectors):
        raise InputError(f"load_for takes Vectors, as from Vectors.load, not {vectors!r:.60}")
    if model is None:
        try:
            model = load_model(vectors.model + (f"@{vectors.revision}" if vectors.revision else ""))
        except InputError as error:
            if vectors.revision:
                raise
            raise InputError(f"{error}; if the vectors' model has moved, name it") from error
    loaded = load_model(model)
    _check_model(vectors, loaded)
    seed, site = vectors.injection.get("projection_seed", 0), vectors.injection.get("site")
    return load(loaded, dim=vectors.injection["dim"], projection_seed=seed, site=site)
