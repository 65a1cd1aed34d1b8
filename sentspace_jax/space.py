"""The facade: a frozen model and an injection, with encoding, decoding and scoring."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from sentspace_jax import hosts, metrics
from sentspace_jax.base import LanguageModel, Objective, Solver
from sentspace_jax.decoding.decoder import Decoded, Decoder
from sentspace_jax.errors import InputError, check_integer, check_seed, describe_changes
from sentspace_jax.files import PathLike, check_writable, is_stream
from sentspace_jax.fitting.encoder import Encoder
from sentspace_jax.fitting.journal import Journal
from sentspace_jax.fitting.preconditioner import Preconditioner, estimate_preconditioner
from sentspace_jax.fitting.recipes import Recipe, make_recipe
from sentspace_jax.injection import describe_injection, make_injection
from sentspace_jax.limits import DEFAULT_MAX_SCORED_TOKENS, DEFAULT_MAX_TOKENS, MAX_BEAM, MAX_TOKENS
from sentspace_jax.models.loading import DEFAULT_MODEL, load_model
from sentspace_jax.progress import progress_bar
from sentspace_jax.scoring import Scores, score_sentences
from sentspace_jax.status import Status
from sentspace_jax.text.sentences import Sentence, as_texts, tokenize
from sentspace_jax.vectors import Vectors, text_checksum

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
        self._described_injection = describe_injection(self.injection, projection_seed)

    @property
    def dim(self) -> int:
        """The size of a vector."""
        return self.injection.dim

    def __repr__(self) -> str:
        kind = self._described_injection["kind"]
        return f"<SentenceSpace: model {self.model.name}, dim {self.dim} ({kind})>"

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
        max_tokens: int = DEFAULT_MAX_TOKENS,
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
          max_tokens: the length cap. A longer text gets the status `too_long`.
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
        )
        check_seed("seed", seed)
        check_integer("max_tokens", max_tokens, 1, MAX_TOKENS)
        if batch_size is not None:
            check_integer("batch_size", batch_size, 1)
        if output is not None:
            check_writable(output)
        sentences = self._tokenize(as_texts(texts))
        encoder = Encoder(
            model=self.model,
            injection=self.injection,
            recipe=recipe,
            preconditioner=lambda: self._preconditioner,
            seed=seed,
            init=None if init is None else self._one_row_each("init", init, len(sentences)),
            max_tokens=max_tokens,
            batch_size=batch_size,
        )
        fitting = recipe.describe() | {"seed": int(seed)}
        with self._journal(encoder, sentences, fitting, output) as journal:
            results = encoder.run(sentences, journal, progress)
            vectors = Vectors(
                z=results.z,
                recovered=results.status == Status.RECOVERED.code,
                status=np.array([status.value for status in Status])[results.status],
                margin=results.margin,
                loss=results.loss,
                evaluations=results.evaluations,
                text_index=np.arange(len(sentences)),
                text_checksum=np.array([text_checksum(one.text) for one in sentences], np.uint32),
                model=self.model.name,
                fingerprint=self.model.fingerprint,
                injection=dict(self._described_injection),
                beam=int(recipe.beam),
                max_tokens=int(max_tokens),
                fitting=fitting,
            )
            if output is not None and jax.process_index() == 0:
                vectors.save(output)
        return vectors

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
        if max_tokens is None:
            max_tokens = DEFAULT_MAX_TOKENS if fitted is None else fitted.max_tokens
        check_integer("beam", beam, 1, MAX_BEAM)
        check_integer("max_tokens", max_tokens, 1, MAX_TOKENS)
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
        sentences = self._tokenize(as_texts(texts))
        given = np.zeros(self.dim) if vectors is None else vectors
        z = self._one_row_each("vectors", given, len(sentences))
        return score_sentences(
            self.model, self.injection, sentences, z, max_tokens=max_tokens, progress=progress
        )

    @functools.cached_property
    def _preconditioner(self) -> Preconditioner:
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
        if changes := describe_changes(vectors.injection, self._described_injection):
            raise InputError(f"these vectors were fitted for another injection: {changes}")

    @contextlib.contextmanager
    def _journal(
        self,
        encoder: Encoder,
        sentences: list[Sentence],
        fitting: dict[str, Any],
        output: PathLike | None,
    ) -> Iterator[Journal | None]:
        """The journal beside `output`, which is removed when the block ends well."""
        texts = hashlib.sha256()
        for sentence in sentences:
            texts.update(json.dumps(sentence.text).encode())
        init = encoder.init
        identity = fitting | {
            "input": f"{len(sentences)} texts, sha256:{texts.hexdigest()[:12]}",
            "model": self.model.fingerprint[:12],
            "init": None if init is None else hashlib.sha256(init.tobytes()).hexdigest()[:12],
            "max_tokens": int(encoder.max_tokens),
            "hosts": jax.process_count(),
            **self._described_injection,
        }
        hosts.check_same_on_all(
            "texts or settings", hashlib.sha256(repr(identity).encode()).digest()
        )
        if output is None or is_stream(Path(output)):
            yield None
            return
        suffix = f"-{jax.process_index()}" if jax.process_index() else ""
        with Journal.open(Path(f"{output}.partial{suffix}"), self.dim, identity) as journal:
            yield journal
            hosts.wait_for_all()
            journal.remove()


def _check_model(vectors: Vectors, model: LanguageModel) -> None:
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
) -> SentenceSpace:
    """The sentence space of a bundled model, a model folder or a `LanguageModel` of your own.

    Args:
      model: by default, the bundled LSTM.
      dim: the size of a vector; by default, that of the model's state.
      projection_seed: decides the random projection used when `dim` is smaller than the state.
    """
    loaded = model if isinstance(model, LanguageModel) else load_model(model)
    return SentenceSpace(loaded, dim=dim, projection_seed=projection_seed)


def load_for(vectors: Vectors, model: PathLike | LanguageModel | None = None) -> SentenceSpace:
    """The space that `vectors` were fitted in. Give `model` if its folder has moved."""
    if model is None:
        try:
            model = load_model(vectors.model)
        except InputError as error:
            raise InputError(f"{error}; if the vectors' model has moved, name it") from error
    loaded = model if isinstance(model, LanguageModel) else load_model(model)
    _check_model(vectors, loaded)
    seed = vectors.injection.get("projection_seed", 0)
    return SentenceSpace(loaded, dim=vectors.injection["dim"], projection_seed=seed)
