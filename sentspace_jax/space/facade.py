"""`SentenceSpace`, the one object that most programs need."""

import copy
import dataclasses
import functools
import logging
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import optax
from numpy.typing import ArrayLike

from sentspace_jax.base import LanguageModel, Objective, Solver, declares
from sentspace_jax.decoding.decoder import decode
from sentspace_jax.decoding.generation import Generated, generate, make_strategy
from sentspace_jax.decoding.scoring import Scores, score_sentences
from sentspace_jax.decoding.verdict import Decoded, judge
from sentspace_jax.errors import check_integer, check_seed
from sentspace_jax.fitting.engine import Engine
from sentspace_jax.fitting.job import Job
from sentspace_jax.fitting.preconditioner import Preconditioner
from sentspace_jax.fitting.preconditioner_cache import find_preconditioner
from sentspace_jax.fitting.recipes import Recipe, make_recipe
from sentspace_jax.models.injection import describe_injection, make_injection
from sentspace_jax.models.loading import load_model
from sentspace_jax.models.units import Clamped
from sentspace_jax.runtime import hosts
from sentspace_jax.runtime.limits import DEFAULT_MAX_SCORED_TOKENS, MAX_BEAM, MAX_TOKENS
from sentspace_jax.runtime.plan import Plan, make_plan, mesh_for_weights
from sentspace_jax.runtime.progress import progress_bar
from sentspace_jax.space import checks
from sentspace_jax.space.checks import Start
from sentspace_jax.space.contracts import naming_a_broken_contract
from sentspace_jax.space.recovery import Recovery, compare_texts, join_pieces
from sentspace_jax.status import Status
from sentspace_jax.storage.files import PathLike, check_writable
from sentspace_jax.storage.provenance import Provenance
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.sentences import Sentence, as_texts, length_cap, tokenize

logger = logging.getLogger(__name__)


class SentenceSpace:
    """The vectors of one size that steer one frozen model. `load` makes one."""

    def __init__(
        self,
        model: LanguageModel,
        *,
        dim: int | None = None,
        projection_seed: int = 0,
        plan: Mapping[str, Any] | None = None,
    ) -> None:
        self._use(model, plan)
        self.injection = make_injection(model.network.offset_dim, dim, projection_seed)
        self.described_injection = describe_injection(self.injection, projection_seed, model.site)

    @property
    def dim(self) -> int:
        """The size of a vector."""
        return self.injection.dim

    @property
    def provenance(self) -> Provenance:
        """What vectors and encoders record of this space."""
        model = self.model
        return Provenance(model.name, model.fingerprint, self.described_injection, model.revision)

    @functools.cached_property
    def plan(self) -> Plan:
        """How its work runs on this machine. Print it to see."""
        return make_plan(self.model.network, self.dim, **self._overrides)

    def with_plan(self, **settings: Any) -> "SentenceSpace":
        """The same space, with these settings of its `Plan` overridden."""
        space = copy.copy(self)
        vars(space).pop("plan", None)
        space._use(self.model, self._overrides | settings)
        return space

    def engine(self, recipe: Recipe, max_tokens: int | None, **settings: Any) -> Engine:
        """What fits sentences here, with those `settings` of the plan that are not None."""
        changes = {name: value for name, value in settings.items() if value is not None}
        if not declares(recipe.objective, "tokenwise", "__call__"):
            changes |= {"packing": False, "skip_padding": False}  # they read out a tile at a time
        return Engine(
            model=self.model,
            injection=self.injection,
            provenance=self.provenance,
            recipe=recipe,
            plan=dataclasses.replace(self.plan, **changes),
            preconditioner=lambda: self.preconditioner,
            max_tokens=length_cap(self.model, max_tokens),
        )

    def __repr__(self) -> str:
        kind = self.described_injection["kind"]
        site = f" at {self.model.site}" if self.model.site else ""
        return f"<SentenceSpace: model {self.model.name}{site}, dim {self.dim} ({kind})>"

    @hosts.together()
    def encode(
        self,
        texts: str | Iterable[str],
        *,
        recipe: str | Recipe = "fast",
        beam: int | None = None,
        steps: int | None = None,
        seed: int = 0,
        init: Start | None = None,
        objective: str | Objective | None = None,
        solver: str | Solver | optax.GradientTransformation | None = None,
        early_stop: bool | None = None,
        norm_penalty: float | None = None,
        noise: float | None = None,
        margin: float | None = None,
        max_tokens: int | None = None,
        split: bool = False,
        batch_size: int | None = None,
        precision: str | None = None,
        lines: ArrayLike | None = None,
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
          init: instead of a random start: vectors [N, dim], one [dim] for all, or an encoder,
            which is any function from the list of texts to [N, dim].
          objective: "margin", "likelihood" or a `base.Objective`.
          solver: "polyak", "adam", "cg", an optax optimiser or a `base.Solver`.
          early_stop: whether a sentence stops as soon as it is recovered.
          norm_penalty: the weight of a penalty on the vector's squared length.
          noise: the size of noise on the vector while it is fitted, in about logits.
          margin: the lead, in logits, that every token must have before a fit stops.
          max_tokens: the length cap: by default 256, or what the model's positions allow. A
            longer text gets the status `too_long`.
          split: whether a text that one vector cannot hold, or fails to, is cut into several.
          batch_size: sentences in a batch; by default, as the plan says.
          precision: of the search, "highest", "tensorfloat32" or "bfloat16"; likewise.
          lines: where each text began in its file, for the vectors to record.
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
            norm_penalty=norm_penalty,
            noise=noise,
            margin=margin,
            model=self.model,
        )
        check_seed("seed", seed)
        if output is not None:
            check_writable(output)
        numbers = checks.as_lines(lines, len(texts := as_texts(texts)))
        with naming_a_broken_contract(self.model, recipe):
            engine = self.engine(recipe, max_tokens, batch_size=batch_size, precision=precision)
            sentences = self.tokenize(texts)
            z = None if init is None else checks.as_starts(init, engine, texts, sentences, seed)
            return Job(engine, seed, z, bool(split)).encode(sentences, numbers, output, progress)

    def wrap(
        self,
        z: ArrayLike,
        texts: str | Iterable[str] | None = None,
        *,
        beam: int = 1,
        max_tokens: int | None = None,
    ) -> Vectors:
        """An array [N, dim] of your own as `Vectors`, to save or to pass on. It is not changed.

        With `texts`, each row is measured and decoded, as by a fit of no steps. Without, the rows
        stand for no text: their status is `empty`.
        """
        given = self.as_array("z", z).copy()
        recipe = make_recipe(beam=beam, steps=0, model=self.model)
        recipe = dataclasses.replace(recipe, precondition=False, shortlist=0, logit_bias=0.0)
        engine = self.engine(recipe, max_tokens, precision="highest")
        if texts is None:
            return Vectors.unfitted(given, self.provenance, beam, engine.max_tokens)
        sentences = self.tokenize(texts)
        given = checks.one_row_each("z", given, self.provenance, len(sentences)).copy()
        return dataclasses.replace(Job(engine, init=given).encode_alone(sentences), z=given)

    def search(
        self,
        vectors: Vectors | ArrayLike,
        *,
        beam: int | None = None,
        max_tokens: int | None = None,
        progress: bool = False,
    ) -> list[Decoded]:
        """For each row, its text, ids and log-probability, and whether it reached an end token."""
        z = self.as_array("vectors", vectors)
        usual = (vectors.beam, vectors.max_tokens) if isinstance(vectors, Vectors) else (1, None)
        check_integer("beam", beam := usual[0] if beam is None else beam, 1, MAX_BEAM)
        max_tokens = length_cap(self.model, usual[1] if max_tokens is None else max_tokens)
        return decode(self, z, beam=beam, max_tokens=max_tokens, progress=progress)

    def search_texts(self, vectors: Vectors | ArrayLike, **options: Any) -> list[Decoded]:
        """`search`, with its options, but with the pieces of each split text joined."""
        found = self.search(vectors, **options)
        if isinstance(vectors, Vectors):
            return join_pieces(vectors, found, self.model.tokenizer)
        return found

    def decode(
        self,
        vectors: Vectors | ArrayLike,
        *,
        beam: int | None = None,
        max_tokens: int | None = None,
        progress: bool = False,
    ) -> list[str]:
        """The texts. `Vectors` bring their width and cap, and their split texts are joined.

        A bare array is decoded greedily, row by row.
        """
        found = self.search_texts(vectors, beam=beam, max_tokens=max_tokens, progress=progress)
        return [decoded.text for decoded in found]

    def recover(self, texts: str | Iterable[str], **options: Any) -> list[Recovery]:
        """Encodes, decodes and compares. It takes the options of `encode`."""
        originals = as_texts(texts)
        vectors = self.encode(originals, **options)
        size = options.get("batch_size")
        space = self.with_plan(batch_size=size) if size else self
        return space.compare(originals, vectors, progress=options.get("progress", False))

    def verify(self, vectors: Vectors, *, progress: bool = False) -> list[Status]:
        """Each text's status, from decoding its z now and holding that to its checksum."""
        checks.check_is_vectors(vectors)
        found = self.search_texts(vectors, progress=progress)
        return [judge(vectors, *pair) for pair in zip(vectors.spans(), found, strict=True)]

    def compare(
        self, texts: str | Iterable[str], vectors: Vectors, *, progress: bool = False
    ) -> list[Recovery]:
        """`recover`, for texts whose vectors are already fitted."""
        sentences = self.fitted_sentences(originals := as_texts(texts), vectors)
        found = self.search_texts(vectors, progress=progress)
        return compare_texts(originals, sentences, vectors, found)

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
        space, sentences = self.without_prefix() if vectors is None else self, self.tokenize(texts)
        z = space.rows_for(vectors, len(sentences))
        return score_sentences(space, sentences, z, max_tokens, progress)

    def generate(
        self,
        prompts: str | Iterable[str] | None = None,
        vectors: Vectors | ArrayLike | None = None,
        *,
        samples: int = 1,
        seed: int = 0,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        beam: int | None = None,
        clamp: Mapping[Any, float] | None = None,
        max_tokens: int | None = None,
        progress: bool = False,
    ) -> list[Generated]:
        """`samples` texts for each prompt or vector in turn, or for neither.

        Args:
          prompts: what the texts begin with. A single one serves every vector.
          vectors: what steers the model. A single one serves every prompt.
          samples: how many draws, or how many of a beam's best.
          seed: with its prompt, its vector and its number, it decides each draw.
          temperature: divides the logits; 0 is greedy.
          top_k: draws only from this many of the likeliest tokens.
          top_p: draws only from the fewest that together have this probability.
          beam: searches with this width instead of sampling.
          clamp: values to hold units at, as in `{"c2:17": 3.0}`.
          max_tokens: the cap on tokens after the prompt: by default 256, or what fits.
          progress: whether to show a progress bar.
        """
        strategy = make_strategy(
            samples=samples, seed=seed, temperature=temperature, top_k=top_k, top_p=top_p, beam=beam
        )
        space = self.without_prefix() if vectors is None else self
        network, texts = space.model.network, as_texts("" if prompts is None else prompts)
        network = Clamped.of(network, clamp) if clamp else network
        z = space.as_array("vectors", np.zeros(space.dim) if vectors is None else vectors)
        texts *= len(z) if len(texts) == 1 else 1
        z = space.rows_for(z[0] if len(z) == 1 else z, len(texts))
        found = generate(space, network, self.tokenize(texts), z, strategy, max_tokens)
        total = len(z) * samples
        return [*progress_bar("generating", found, unit="texts", shown=progress, total=total)]

    def without_prefix(self) -> "SentenceSpace":
        """A space in which z = 0 is the plain model: this one, unless its site is a prefix."""
        network = self.model.network
        if not (getattr(network, "prefix_length", 0) and hasattr(network, "at_site")):
            return self
        return SentenceSpace(load_model(self.model, site="block"), plan=self._overrides)

    @functools.cached_property
    def preconditioner(self) -> Preconditioner:
        """The coordinates that the fast recipe works in, measured when first needed."""
        return find_preconditioner(self.model, self.injection, self.provenance)

    def fitted_sentences(self, texts: str | Iterable[str], vectors: Vectors) -> list[Sentence]:
        """The texts as the model reads them. Refuses vectors that were fitted to other texts."""
        sentences = tokenize(self.model, as_texts(texts))
        checks.check_fitted_to(sentences, vectors, self.provenance)
        return sentences

    def rows_for(self, vectors: Vectors | ArrayLike | None, count: int) -> np.ndarray:
        """Checked z [count, dim], from as many vectors, from one [dim] for all, or else zero."""
        given = np.zeros(self.dim) if vectors is None else vectors
        return checks.one_row_each("vectors", given, self.provenance, count)

    def tokenize(self, texts: str | Iterable[str]) -> list[Sentence]:
        """Each text as the model reads it, with a warning if preprocessing changed any."""
        texts = as_texts(texts)
        sentences = tokenize(self.model, texts)
        if changed := sum(one.text != texts[one.row] for one in sentences):
            logger.warning(f"the model's preprocessing changed {changed} of {len(texts)} texts")
        return sentences

    def as_array(self, name: str, vectors: Vectors | ArrayLike) -> np.ndarray:
        """Finite float32 [N, dim]. Refuses `Vectors` from another space, calling them `name`."""
        return checks.as_array(name, vectors, self.provenance)

    def _use(self, model: LanguageModel, plan: Mapping[str, Any] | None) -> None:
        self.model = load_model(model, shard_over=mesh_for_weights(plan))
        self._overrides = dict(plan or {})
