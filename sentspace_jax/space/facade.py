"""`SentenceSpace`, the one object that most programs need."""

import copy
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import optax
from numpy.typing import ArrayLike

from sentspace_jax.base import LanguageModel, Objective, Solver
from sentspace_jax.decoding.verdict import NOTHING, Decoded, judge
from sentspace_jax.engine.cache.preconditioners import find_preconditioner
from sentspace_jax.engine.decoding import decode
from sentspace_jax.engine.engine import Engine
from sentspace_jax.engine.generation import Generated, generate, make_strategy
from sentspace_jax.engine.plan import Plan, check_settings, make_plan
from sentspace_jax.engine.scoring import Scores, score_sentences
from sentspace_jax.errors import check_integer, check_seed
from sentspace_jax.fit.preconditioner import Preconditioner
from sentspace_jax.fit.presets import make_recipe
from sentspace_jax.fit.recipe import Recipe
from sentspace_jax.fit.traits import traits_of
from sentspace_jax.jobs.job import Job
from sentspace_jax.jobs.job_output import JobOutput
from sentspace_jax.jobs.shared_job import SharedJob
from sentspace_jax.jobs.splitting import as_pieces
from sentspace_jax.limits import DEFAULT_MAX_SCORED_TOKENS, MAX_BEAM, MAX_TOKENS
from sentspace_jax.models.capabilities import capabilities_of
from sentspace_jax.models.injection import describe_injection, make_injection
from sentspace_jax.models.loading import load_model
from sentspace_jax.models.units import Clamped
from sentspace_jax.space import checks, wrapping
from sentspace_jax.space.checks import Start
from sentspace_jax.space.contracts import naming_a_broken_contract
from sentspace_jax.space.joining import frame_job, join_to_prompts, notice_missing_spaces
from sentspace_jax.space.prompts import (
    Prompts,
    check_room,
    frame_scored,
    frame_texts,
    frame_vectors,
    notice_trailing_spaces,
)
from sentspace_jax.space.recovery import (
    Recovery,
    as_said,
    compare_texts,
    join_pieces,
    notice_margin,
)
from sentspace_jax.status import Status
from sentspace_jax.storage.files import PathLike
from sentspace_jax.storage.framing import PLAIN, Framing
from sentspace_jax.storage.provenance import Provenance
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.sentences import (
    Sentence,
    Texts,
    as_texts,
    check_lengths,
    length_cap,
    notice_surprises,
    tokenize,
)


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

    def engine(
        self, recipe: Recipe, max_tokens: int | None, framing: Framing = PLAIN, **settings: Any
    ) -> Engine:
        """What fits sentences here, with those `settings` of the plan that are not None."""
        changes = {name: value for name, value in settings.items() if value is not None}
        if not traits_of(recipe.objective, recipe.solver).tokenwise:
            changes |= {"packing": False, "skip_padding": False}  # they read out a tile at a time
        return Engine(
            model=self.model,
            injection=self.injection,
            provenance=self.provenance,
            recipe=recipe,
            plan=dataclasses.replace(self.plan, **changes),
            preconditioner=lambda: self.preconditioner,
            max_tokens=length_cap(self.model, max_tokens),
            framing=framing,
        )

    def __repr__(self) -> str:
        kind = self.described_injection["kind"]
        site = f" at {self.model.site}" if self.model.site else ""
        return f"<SentenceSpace: model {self.model.name}{site}, dim {self.dim} ({kind})>"

    def encode(
        self,
        texts: Texts,
        *,
        prompts: Prompts | None = None,
        chat: bool = False,
        shared: bool = False,
        end: bool = True,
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
        corruption: float | None = None,
        margin: float | None = None,
        max_norm: float | None = None,
        max_tokens: int | None = None,
        split: bool = False,
        batch_size: int | None = None,
        precision: str | None = None,
        lines: ArrayLike | None = None,
        output: PathLike | None = None,
        overwrite: bool = False,
        progress: bool = False,
    ) -> Vectors:
        """Fits one vector for each text, and confirms each by decoding it.

        Args:
          texts: the sentences, each as a string or as token ids.
          prompts: what comes before each text, or one for all. Only the text carries loss.
          chat: whether each prompt is a user's message or a list of messages, for the model's
            chat template. The text is then the assistant's answer.
          shared: whether one vector serves all texts. The verdict is still given for each.
          end: whether an end token must follow a text. If not, it is the start of what is said.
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
          corruption: the share of input tokens that are replaced while it is fitted.
          margin: the lead, in logits, that every token must have before a fit stops.
          max_norm: a cap on the vector's Euclidean length.
          max_tokens: the length cap: by default 256, or what the model's positions allow. A
            longer text gets the status `too_long`.
          split: whether a text that one vector cannot hold, or fails to, is cut into several.
          batch_size: sentences in a batch; by default, as the plan says.
          precision: of the search, "highest", "tensorfloat32" or "bfloat16"; likewise.
          lines: where each text began in its file, for the vectors to record.
          output: a vector file to write. Finished sentences are saved beside it as they come,
            and the same call after an interruption resumes. If the file holds this very job's
            vectors, they are returned. Any other file of that name is refused.
          overwrite: whether `output` may replace a file, or the unfinished work of another job.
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
            corruption=corruption,
            margin=margin,
            max_norm=max_norm,
            model=self.model,
        )
        check_seed("seed", seed)
        job_output = None
        if output is not None:
            job_output = JobOutput(checks.as_output(output, init), bool(overwrite), self.verify)
        numbers = checks.as_lines(lines, len(texts := as_texts(texts)))
        with naming_a_broken_contract(self.model, recipe):
            sentences, cap = self.tokenize(texts), length_cap(self.model, max_tokens)
            framing = frame_texts(self.model, sentences, prompts, chat, end, cap)
            if split:
                checks.check_splittable(texts, framing, shared)
            z = None
            if init is not None and shared:
                z = checks.as_shared_start(init, self.provenance)
            elif init is not None:
                z = checks.as_starts(init, self.provenance, cap, texts, sentences, seed)
            engine = self.engine(recipe, cap, framing, batch_size=batch_size, precision=precision)
            job = (SharedJob if shared else Job)(engine, seed, z, bool(split))
            job, pieces = frame_job(job, texts, sentences, job_output)
            vectors = job.encode(pieces, numbers, job_output, progress)
        if margin or (margin is None and recipe.early_stop and self.model.default_margin):
            notice_margin(vectors, recipe.safe_margin)
        return vectors

    def wrap(
        self,
        z: ArrayLike,
        texts: Texts | None = None,
        *,
        prompts: Prompts | None = None,
        chat: bool = False,
        end: bool = True,
        beam: int = 1,
        max_tokens: int | None = None,
    ) -> Vectors:
        """An array [N, dim] of your own as `Vectors`, to save or to pass on. It is not changed.

        With `texts`, each row is measured and decoded, as by a fit of no steps. Without, the rows
        stand for no text: their status is `empty`. One vector for several texts or prompts is
        `shared`.
        """
        given, cap = self.as_array("z", z).copy(), length_cap(self.model, max_tokens)
        recipe = wrapping.measuring_recipe(self.model, beam)
        if texts is None:
            rows, framing = frame_vectors(self, given, prompts, chat)
            unfitted = Vectors.unfitted(rows, self.provenance, beam, cap)
            return wrapping.without_texts(unfitted, given, self.model, framing, bool(end))
        sentences = self.tokenize(texts := as_texts(texts))
        framing = frame_texts(self.model, sentences, prompts, chat, end, cap)
        sentences = join_to_prompts(self.model, texts, sentences, framing)
        engine = self.engine(recipe, cap, framing, precision="highest")
        return wrapping.measured(engine, given, as_pieces(texts, sentences))

    def search(
        self,
        vectors: Vectors | ArrayLike,
        *,
        prompts: Prompts | None = None,
        chat: bool | None = None,
        beam: int | None = None,
        max_tokens: int | None = None,
        progress: bool = False,
    ) -> list[Decoded]:
        """For each row, its text, ids and log-probability, and whether it reached an end token.

        A row whose text was never fitted, such as one that was too long, gives the empty text.
        """
        z, framing = frame_vectors(self, vectors, prompts, chat)
        usual = (vectors.beam, vectors.max_tokens) if isinstance(vectors, Vectors) else (1, None)
        check_integer("beam", beam := usual[0] if beam is None else beam, 1, MAX_BEAM)
        max_tokens = length_cap(self.model, usual[1] if max_tokens is None else max_tokens)
        check_room(self.model, framing, [int(prompts is not None)] * len(z))
        if prompts is not None:
            notice_trailing_spaces(self.model, framing)
        never_fitted = checks.never_fitted(vectors, len(z), own_prompts=prompts is None)
        rows = np.flatnonzero(~never_fitted).tolist()
        framing = framing.take(rows)
        found = decode(self, z[rows], framing, beam=beam, max_tokens=max_tokens, progress=progress)
        said = dict(zip(rows, as_said(found, framing, self.model.tokenizer), strict=True))
        return [said.get(row, NOTHING) for row in range(len(z))]

    def search_texts(self, vectors: Vectors | ArrayLike, **options: Any) -> list[Decoded]:
        """`search`, with its options, but with the pieces of each split text joined."""
        found = self.search(vectors, **options)
        if isinstance(vectors, Vectors) and options.get("prompts") is None:
            return join_pieces(vectors, found, self.model.tokenizer)
        return found

    def decode(
        self,
        vectors: Vectors | ArrayLike,
        *,
        prompts: Prompts | None = None,
        chat: bool | None = None,
        beam: int | None = None,
        max_tokens: int | None = None,
        progress: bool = False,
    ) -> list[str]:
        """The texts. `Vectors` bring their prompts, width and cap, and split texts are joined.

        Other `prompts` take the place of their own: one vector serves all prompts, and one prompt
        all vectors. A bare array is decoded greedily, row by row.
        """
        options = {"beam": beam, "max_tokens": max_tokens, "progress": progress}
        return [
            one.text for one in self.search_texts(vectors, prompts=prompts, chat=chat, **options)
        ]

    def recover(self, texts: Texts, **options: Any) -> list[Recovery]:
        """Encodes, decodes and compares. It takes the options of `encode`."""
        originals = as_texts(texts)
        vectors = self.encode(originals, **options)
        size = options.get("batch_size")
        space = self.with_plan(batch_size=size) if size else self
        return space.compare(originals, vectors, progress=options.get("progress", False))

    def verify(self, vectors: Vectors, *, progress: bool = False) -> list[Status]:
        """Each text's status, from decoding its z now and holding that to its checksum."""
        checks.check_is_vectors(vectors)
        pairs = zip(vectors.spans(), self.search_texts(vectors, progress=progress), strict=True)
        return [judge(vectors, *pair, self.model.tokenizer) for pair in pairs]

    def compare(self, texts: Texts, vectors: Vectors, *, progress: bool = False) -> list[Recovery]:
        """`recover`, for texts whose vectors are already fitted."""
        sentences = self.fitted_sentences(originals := as_texts(texts), vectors)
        found = self.search_texts(vectors, progress=progress)
        return compare_texts(originals, sentences, vectors, found, self.model.tokenizer)

    def score(
        self,
        texts: Texts,
        vectors: Vectors | ArrayLike | None = None,
        *,
        prompts: Prompts | None = None,
        chat: bool | None = None,
        end: bool | None = None,
        max_tokens: int = DEFAULT_MAX_SCORED_TOKENS,
        progress: bool = False,
    ) -> Scores:
        """How likely each text is under the plain model, or under its row of `vectors`.

        Prompts are read, but not scored. `prompts`, `chat` and `end` default to the vectors' own.
        One vector serves all texts, and so does one prompt. A text of more than `max_tokens`
        tokens is refused.
        """
        check_integer("max_tokens", max_tokens, 1, MAX_TOKENS)
        space, texts = self.without_prefix() if vectors is None else self, as_texts(texts)
        sentences = self.tokenize(texts)
        z, framing = frame_scored(space, sentences, vectors, prompts, chat, end, max_tokens)
        sentences = join_to_prompts(self.model, texts, sentences, framing)
        check_lengths(space.model, sentences, max_tokens, advice="raise --max-tokens")
        if prompts is not None:
            notice_missing_spaces(texts, framing)
        return score_sentences(space, sentences, z, framing, progress)

    def generate(
        self,
        prompts: Prompts | None = None,
        vectors: Vectors | ArrayLike | None = None,
        *,
        chat: bool | None = None,
        samples: int = 1,
        seed: int = 0,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        beam: int | None = None,
        length_penalty: float = 0.0,
        clean: bool | None = None,
        clamp: Mapping[Any, float] | None = None,
        max_tokens: int | None = None,
        progress: bool = False,
    ) -> list[Generated]:
        """`samples` texts for each prompt or vector in turn, or for neither.

        Args:
          prompts: what the texts begin with; by default, the vectors' own. One serves every vector.
          vectors: what steers the model. A single one serves every prompt.
          chat: whether the prompts are messages to answer; by default, as the vectors' were.
          samples: how many draws, or how many of a beam's best.
          seed: with its prompt, its vector and its number, it decides each draw.
          temperature: divides the logits; 0 is greedy.
          top_k: draws only from this many of the likeliest tokens.
          top_p: draws only from the fewest that together have this probability.
          beam: searches with this width instead of sampling.
          length_penalty: a beam ranks its texts by log-probability over length to this power.
          clean: whether a text with stray characters is made again; by default, if the model
            was trained with byte noise. False samples the model as it is.
          clamp: values to hold units at, as in `{"c2:17": 3.0}`.
          max_tokens: the cap on tokens after the prompt: by default 256, or what fits.
          progress: whether to show a progress bar.
        """
        strategy = make_strategy(
            samples=samples,
            seed=seed,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            beam=beam,
            length_penalty=length_penalty,
            clean=clean,
        )
        if isinstance(vectors, Vectors):
            vectors.check_fitted("vectors")
        space = self.without_prefix() if vectors is None else self
        network = Clamped.of(space.model.network, clamp) if clamp else space.model.network
        z, framing = frame_vectors(space, vectors, prompts, chat)
        fitted = vectors.framing if isinstance(vectors, Vectors) else PLAIN
        return generate(space, network, framing, z, strategy, max_tokens, fitted, progress)

    def without_prefix(self) -> "SentenceSpace":
        """A space in which z = 0 is the plain model: this one, unless its site is a prefix."""
        network = self.model.network
        if not (
            capabilities_of(network).prefix_length and capabilities_of(network).can_change_site
        ):
            return self
        return SentenceSpace(load_model(self.model, site="block"), plan=self._overrides)

    @functools.cached_property
    def preconditioner(self) -> Preconditioner:
        """The coordinates that the fast recipe works in, measured when first needed."""
        return find_preconditioner(self.model, self.injection, self.provenance)

    def fitted_sentences(self, texts: Texts, vectors: Vectors) -> list[Sentence]:
        """The texts as the model reads them. Refuses vectors that were fitted to other texts."""
        sentences = tokenize(self.model, texts := as_texts(texts))
        checks.check_is_vectors(vectors)
        if len(sentences) == len(vectors.status):
            sentences = join_to_prompts(self.model, texts, sentences, vectors.framing)
        checks.check_fitted_to(sentences, vectors, self.provenance)
        return sentences

    def rows_for(self, vectors: Vectors | ArrayLike | None, count: int) -> np.ndarray:
        """Checked z [count, dim], from as many vectors, from one [dim] for all, or else zero."""
        given = np.zeros(self.dim) if vectors is None else vectors
        return checks.one_row_each("vectors", given, self.provenance, count)

    def tokenize(self, texts: Texts) -> list[Sentence]:
        """Each text as the model reads it, with a warning if preprocessing changed any."""
        texts = as_texts(texts)
        sentences = tokenize(self.model, texts)
        notice_surprises(self.model, texts, sentences)
        return sentences

    def as_array(self, name: str, vectors: Vectors | ArrayLike) -> np.ndarray:
        """Finite float32 [N, dim]. Refuses `Vectors` from another space, calling them `name`."""
        return checks.as_array(name, vectors, self.provenance)

    def _use(self, model: LanguageModel, plan: Mapping[str, Any] | None) -> None:
        check_settings({} if plan is None else plan)
        self.model = load_model(model, plan=plan)
        self._overrides = dict(plan or {})
