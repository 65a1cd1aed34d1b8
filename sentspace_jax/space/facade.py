"""`SentenceSpace`, the one object that most programs need.

This file holds its signatures and their documentation. The modules beside it do the work.
"""

import copy
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sentspace_jax.base import LanguageModel, Tokens
from sentspace_jax.decoding.verdict import Decoded
from sentspace_jax.engine.cache.preconditioners import find_preconditioner
from sentspace_jax.engine.engine import Engine
from sentspace_jax.engine.generation import Generated, make_strategy
from sentspace_jax.engine.plan import Plan, check_settings, make_plan
from sentspace_jax.engine.scoring import Scores
from sentspace_jax.fit.preconditioner import Preconditioner
from sentspace_jax.fit.recipe import Recipe
from sentspace_jax.limits import DEFAULT_MAX_SCORED_TOKENS
from sentspace_jax.models.activation_norms import activation_norms, check_has_size, relative_size
from sentspace_jax.models.capabilities import capabilities_of
from sentspace_jax.models.injection import describe_injection, make_injection
from sentspace_jax.models.loading import load_model
from sentspace_jax.space import checks, encoding, scoring, wrapping
from sentspace_jax.space.encoding import Start
from sentspace_jax.space.examples import (
    examples_behind,
)
from sentspace_jax.space.generating import generate_rows
from sentspace_jax.space.prompts import Prompts
from sentspace_jax.space.recovery import Recovery, RoundTrip, verify_texts
from sentspace_jax.space.searching import join_pieces, search_rows
from sentspace_jax.status import Status
from sentspace_jax.storage.files import PathLike
from sentspace_jax.storage.provenance import Provenance
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.examples import Example
from sentspace_jax.text.messages import ChatSettings
from sentspace_jax.text.sentences import Texts, as_texts, length_cap, notice_surprises, tokenize


class SentenceSpace:
    """A frozen language model, together with the vectors of one size that steer it.

    `encode` finds, for each text, a vector z under which the model says that text, and `decode`
    lets the model say it. The model's weights never change. `load` and `load_for` make a space:

        space = sentspace_jax.load()
        vectors = space.encode(["A sentence.", "Another."])
        space.decode(vectors)

    In the shapes below, N is the number of texts and Z is the size of a vector, `dim`.

    Attributes:
        model: The `LanguageModel`, with its network and its tokenizer.
        injection: Turns a vector into the offset that is added inside the network.
        described_injection: The injection as JSON values, as a vector file records it.
        plan_overrides: The settings of the plan that the caller chose.
    """

    def __init__(
        self,
        model: LanguageModel,
        *,
        dim: int | None = None,
        projection_seed: int = 0,
        plan: Mapping[str, Any] | None = None,
    ) -> None:
        """Makes the space of a model that is already loaded. `load` describes the arguments."""
        self._use(model, plan)
        self.injection = make_injection(model.network.offset_dim, dim, projection_seed)
        self.described_injection = describe_injection(self.injection, projection_seed, model.site)

    def __repr__(self) -> str:
        kind = self.described_injection["kind"]
        site = f" at {self.model.site}" if self.model.site else ""
        return f"<SentenceSpace: model {self.model.name}{site}, dim {self.dim} ({kind})>"

    @property
    def dim(self) -> int:
        """The size Z of a vector."""
        return self.injection.dim

    @property
    def provenance(self) -> Provenance:
        """What vectors and encoders record about this space, so that they can find it again."""
        model = self.model
        return Provenance(model.name, model.fingerprint, self.described_injection, model.revision)

    @functools.cached_property
    def plan(self) -> Plan:
        """How the work is laid out on this machine. Printing the plan shows its settings."""
        return make_plan(self.model.network, self.dim, **self.plan_overrides)

    @functools.cached_property
    def preconditioner(self) -> Preconditioner:
        """The coordinates in which the recipe "fast" searches. They are measured on first use."""
        return find_preconditioner(self.model, self.injection, self.provenance)

    @functools.cached_property
    def activation_norms(self) -> np.ndarray:
        """The typical length [slices] of the activation that each slice of a vector is added to.

        They are the units of `sizes` and of `max_size`, and are measured on first use.

        Raises:
            InputError: If a vector has no size in this space, as at a prefix or under a projection.
        """
        check_has_size(self.model.network, self.injection)
        return activation_norms(self.model)

    def sizes(self, vectors: Vectors | ArrayLike) -> np.ndarray:
        """Returns the size [N] of each vector: its length in units of `activation_norms`."""
        norms = self.activation_norms
        return np.array([relative_size(z, norms) for z in self.as_array("vectors", vectors)])

    def with_plan(self, **settings: Any) -> "SentenceSpace":
        """Returns the same space under another plan, and leaves this one as it is.

        Args:
            **settings: Settings of `Plan` to override, as in `batch_size=8`. They are added to any
                that this space already overrides.
        """
        space = copy.copy(self)
        vars(space).pop("plan", None)  # The copy must not keep the cached plan.
        space._use(self.model, self.plan_overrides | settings)
        return space

    def encode(
        self,
        texts: Texts,
        *,
        prompts: Prompts | None = None,
        chat: bool = False,
        system: str | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        shared: bool = False,
        end: bool = True,
        recipe: str | Recipe = "fast",
        seed: int = 0,
        init: Start | None = None,
        max_tokens: int | None = None,
        split: bool = False,
        batch_size: int | None = None,
        precision: str | None = None,
        lines: ArrayLike | None = None,
        output: PathLike | None = None,
        overwrite: bool = False,
        progress: bool = False,
        _round_trip: RoundTrip | None = None,
        **options: Any,
    ) -> Vectors:
        """Fits a vector for each text, and confirms each fit by decoding the vector.

        A text that is not recovered raises no error. Its row has a `status` that says why.

        Args:
            texts: N texts, each a string or a list of token ids. A single string is one text.
            prompts: What the model reads before each text: one prompt for each, or one for all.
                A prompt carries no loss.
            chat: Whether each prompt is a user's message or a list of messages, which goes through
                the model's chat template. The text is then the assistant's answer.
            system: In a chat, a system message that goes before each prompt.
            chat_template_kwargs: Variables for the chat template, such as `enable_thinking`.
            shared: Whether to fit one vector that says all the texts exactly. Each text still gets
                its own status. To change how the model answers other prompts, use `ss.learn`.
            end: Whether an end token must follow each text. If not, the text only has to be the
                start of what the model says.
            recipe: What a fit computes: "fast", "paper" or a `Recipe`.
            seed: Decides the random starts, and any noise in the recipe.
            init: Where the fits begin, in place of random starts: vectors [N, Z], one vector [Z]
                for all, or an encoder, which is any function from the list of texts to [N, Z].
            max_tokens: The cap on a text's tokens. By default it is 256, or fewer if the model has
                fewer positions. A longer text gets the status `too_long`.
            split: Whether a text that is too long for one vector, or whose fit fails, is cut into
                pieces that each get a vector.
            batch_size: The number of texts in a batch. By default the plan chooses it.
            precision: The precision of matrix products during the search: "highest",
                "tensorfloat32" or "bfloat16". By default the plan chooses it.
            lines: [N], the line on which each text began in its file, for the vectors to record.
            output: A vector file to write. Finished fits are saved beside it, so that the same
                call resumes after an interruption. If the file already holds this very job's
                vectors, they are returned. Any other file of that name is refused.
            overwrite: Whether `output` may replace a file, or the unfinished work of another job.
            progress: Whether to show a progress bar.
            _round_trip: Not public. `recover` passes one to receive the tokenized texts and the
                decodings that confirmed the fits.
            **options: Changes to the recipe, which go to `make_recipe`. The commonest are `beam`,
                the width that the vectors are fitted for and decoded with; `steps`, the cap on a
                fit's iterations; and `margin`, the lead in logits that every token must reach.

        Returns:
            `Vectors` in the order of the texts. Their `z` is [N, Z]. It is [1, Z] if the vector is
            shared, and has a row for each piece if texts were split.

        Raises:
            InputError: If an argument is not valid, or if `output` is refused.
        """
        return encoding.encode(
            self,
            texts,
            prompts=prompts,
            chat=chat,
            settings=ChatSettings(system, chat_template_kwargs),
            shared=bool(shared),
            end=end,
            recipe=recipe,
            options=options,
            seed=seed,
            init=init,
            max_tokens=max_tokens,
            split=bool(split),
            plan={"batch_size": batch_size, "precision": precision},
            lines=lines,
            output=output,
            overwrite=bool(overwrite),
            progress=progress,
            round_trip=_round_trip,
        )

    def decode(
        self,
        vectors: Vectors | ArrayLike,
        *,
        strength: float = 1.0,
        prompts: Prompts | None = None,
        chat: bool | None = None,
        system: str | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        beam: int | None = None,
        max_tokens: int | None = None,
        progress: bool = False,
    ) -> list[str]:
        """Returns the text that the model says under each vector.

        Args:
            vectors: `Vectors`, an array [N, Z] or a single vector [Z].
            strength: The number by which the vectors are multiplied, as in `strength * vectors`.
            prompts: Prompts to decode after, in place of any that the vectors were fitted with.
                A single vector serves all prompts, and a single prompt serves all vectors.
            chat: Whether the prompts go through the model's chat template. By default they do if
                the vectors were fitted in a chat.
            system: In a chat, a system message that goes before each prompt. By default it is any
                that the vectors were fitted with, and "" stands for none.
            chat_template_kwargs: Variables for the chat template, such as `enable_thinking`. By
                default they are any that the vectors were fitted with.
            beam: The beam width. By default it is the width that `Vectors` were fitted for. A bare
                array is decoded greedily.
            max_tokens: The cap on a text's tokens, not counting its prompt. By default it is the
                cap that `Vectors` were fitted with, or for an array the default of `encode`.
            progress: Whether to show a progress bar.

        Returns:
            The texts, without their prompts. The pieces of a split text are joined, unless other
            prompts are given. A text that was never fitted, such as one that was too long, is "".

        Raises:
            InputError: If the vectors are from another space, or do not pair with the prompts.
        """
        found = self.search_texts(
            vectors,
            strength=strength,
            prompts=prompts,
            chat=chat,
            system=system,
            chat_template_kwargs=chat_template_kwargs,
            beam=beam,
            max_tokens=max_tokens,
            progress=progress,
        )
        return [decoded.text for decoded in found]

    def search(
        self,
        vectors: Vectors | ArrayLike,
        *,
        strength: float = 1.0,
        prompts: Prompts | None = None,
        chat: bool | None = None,
        system: str | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        beam: int | None = None,
        max_tokens: int | None = None,
        progress: bool = False,
    ) -> list[Decoded]:
        """Decodes each row, and returns more than its text. The arguments are those of `decode`.

        Returns:
            For each row, a `Decoded` with its `text`, its `ids`, its `log_prob` and whether it
            `finished` with an end token. The pieces of a split text stay separate.
        """
        return search_rows(
            self,
            checks.at_strength(vectors, strength, self.provenance),
            prompts=prompts,
            chat=chat,
            settings=ChatSettings(system, chat_template_kwargs),
            beam=beam,
            max_tokens=max_tokens,
            progress=progress,
        )

    def search_texts(self, vectors: Vectors | ArrayLike, **options: Any) -> list[Decoded]:
        """Calls `search` with these options, and joins split texts as `decode` does."""
        found = self.search(vectors, **options)
        if isinstance(vectors, Vectors) and options.get("prompts") is None:
            return join_pieces(vectors, found, self.model.tokenizer)
        return found

    def recover(self, texts: Texts, **options: Any) -> list[Recovery]:
        """Encodes texts, and compares each with what its vector decodes to.

        Every fit ends by decoding its vector. Where that decoding is complete it is used here, and
        the other vectors are decoded afresh.

        Args:
            texts: N texts, each a string or a list of token ids.
            **options: Any options of `encode`.

        Returns:
            A `Recovery` for each text, with its decoding, its status and the paper's measures.
        """
        round_trip = RoundTrip()
        vectors = self.encode(texts, _round_trip=round_trip, **options)
        batch_size = options.get("batch_size")
        space = self.with_plan(batch_size=batch_size) if batch_size else self
        return round_trip.finish(space, vectors, options.get("progress", False))

    def compare(self, texts: Texts, vectors: Vectors, *, progress: bool = False) -> list[Recovery]:
        """Decodes vectors that are already fitted, and compares the results with their texts.

        Args:
            texts: The texts that the vectors were fitted to, in the same order.
            vectors: The result of `encode` or `wrap`.
            progress: Whether to show a progress bar.

        Returns:
            A `Recovery` for each text, as from `recover`.

        Raises:
            InputError: If the vectors are from another space, or were fitted to other texts.
        """
        return RoundTrip(self.fitted_examples(texts, vectors)).finish(self, vectors, progress)

    def verify(self, vectors: Vectors, *, progress: bool = False) -> list[Status]:
        """Decodes vectors now, and checks each result against the stored checksum of its text.

        `vectors.recovered` only records how the fits ended. This method finds out whether the
        vectors still give their texts back, for example after z was rounded or edited.

        Args:
            vectors: The result of `encode` or `wrap`.
            progress: Whether to show a progress bar.

        Returns:
            A `Status` for each text. A text that was recovered when it was fitted, and is not
            now, gets `DECODED_DIFFERENTLY`. Under a scaled or summed vector, a text that does not
            come back gets `CHANGED`.
        """
        return verify_texts(self, vectors, progress)

    def wrap(
        self,
        z: ArrayLike,
        texts: Texts | None = None,
        *,
        prompts: Prompts | None = None,
        chat: bool = False,
        system: str | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        end: bool = True,
        beam: int = 1,
        max_tokens: int | None = None,
    ) -> Vectors:
        """Turns an array of your own into `Vectors`, which can be saved or exported.

        Args:
            z: An array [N, Z], or a single vector [Z]. Its values are not changed. A single vector
                with several texts or prompts becomes a shared vector.
            texts: The texts that the rows stand for. Each row is then measured and decoded, as by
                a fit of no steps. Without texts, every row has the status `empty`.
            prompts: One prompt for each row or text, or one for all.
            chat: Whether the prompts go through the model's chat template.
            system: In a chat, a system message that goes before each prompt.
            chat_template_kwargs: Variables for the chat template, such as `enable_thinking`.
            end: Whether an end token must follow each text.
            beam: The beam width to decode with.
            max_tokens: The cap on a text's tokens, with the default of `encode`.

        Returns:
            `Vectors` of this space that hold a float32 copy of z.
        """
        settings = ChatSettings(system, chat_template_kwargs)
        return wrapping.wrap(self, z, texts, prompts, chat, settings, end, beam, max_tokens)

    def score(
        self,
        texts: Texts,
        vectors: Vectors | ArrayLike | None = None,
        *,
        strength: float = 1.0,
        prompts: Prompts | None = None,
        chat: bool | None = None,
        system: str | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        end: bool | None = None,
        max_tokens: int = DEFAULT_MAX_SCORED_TOKENS,
        progress: bool = False,
    ) -> Scores:
        """Computes how likely each text is, under its vector or under the plain model.

        Args:
            texts: N texts, each a string or a list of token ids.
            vectors: One vector for each text, or one for all. By default the model is not steered.
            strength: The number by which the vectors are multiplied, as in `strength * vectors`.
            prompts: One prompt for each text, or one for all. A prompt is read but not scored. By
                default the prompts are any that the vectors were fitted with.
            chat: Whether the prompts go through the model's chat template. By default they do if
                the vectors were fitted in a chat.
            system: In a chat, a system message that goes before each prompt. By default it is any
                that the vectors were fitted with, and "" stands for none.
            chat_template_kwargs: Variables for the chat template, such as `enable_thinking`. By
                default they are any that the vectors were fitted with.
            end: Whether the end token after each text is scored too. By default it is, unless the
                vectors were fitted without one.
            max_tokens: The most tokens that a text may have.
            progress: Whether to show a progress bar.

        Returns:
            `Scores`, with the log-probability [N] and the perplexity [N] of the texts.

        Raises:
            InputError: If a text is too long, or if the texts, prompts and vectors do not pair.
        """
        vectors = checks.at_strength(vectors, strength, self.provenance)
        settings = ChatSettings(system, chat_template_kwargs)
        paired = scoring.pair(self, texts, vectors, prompts, chat, settings, end, max_tokens)
        return paired.scores(progress)

    def generate(
        self,
        prompts: Prompts | None = None,
        vectors: Vectors | ArrayLike | None = None,
        *,
        strength: float = 1.0,
        chat: bool | None = None,
        system: str | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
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
        """Samples texts from the model, or searches for its likeliest ones.

        Args:
            prompts: What the texts begin with. By default the prompts are any that the vectors
                were fitted with. A single prompt serves all vectors.
            vectors: Vectors [N, Z] that steer the model. A single vector serves all prompts. By
                default the model is not steered.
            strength: The number by which the vectors are multiplied, as in `strength * vectors`.
            chat: Whether the prompts are messages to answer, through the model's chat template.
                By default they are if the vectors were fitted in a chat.
            system: In a chat, a system message that goes before each prompt. By default it is any
                that the vectors were fitted with, and "" stands for none.
            chat_template_kwargs: Variables for the chat template, such as `enable_thinking`. By
                default they are any that the vectors were fitted with.
            samples: The number of texts for each prompt or vector: that many draws, or that many
                of a beam's best.
            seed: Decides the draws. A draw depends only on the seed, its prompt, its vector and
                its number, and not on the other rows of the call.
            temperature: The logits are divided by this. At 0 the likeliest token is always taken.
            top_k: Draws only from this many of the likeliest tokens.
            top_p: Draws only from the fewest tokens that together have this probability.
            beam: Runs a beam search of this width, in place of sampling.
            length_penalty: A beam ranks its texts by their log-probability, divided by their
                length to this power.
            clean: Whether a text with stray characters, such as a word in a script that the model
                hardly knows, is drawn again. By default this is done for a model that was trained
                with byte noise. False samples the model as it is.
            clamp: Values at which to hold some of the network's units, as in `{"c2:17": 3.0}`.
            max_tokens: The cap on the tokens after the prompt. By default it is 256, or fewer if
                the model's positions leave less room.
            progress: Whether to show a progress bar.

        Returns:
            A flat list of `Generated`, with `samples` texts for each prompt or vector in turn. With
            neither prompts nor vectors there are `samples` texts in all.

        Raises:
            InputError: If an option is out of range, or a beam is given options for sampling.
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
        return generate_rows(
            self,
            checks.at_strength(vectors, strength, self.provenance),
            strategy,
            prompts=prompts,
            chat=chat,
            settings=ChatSettings(system, chat_template_kwargs),
            clamp=clamp,
            max_tokens=max_tokens,
            progress=progress,
        )

    def tokens(
        self,
        texts: Texts,
        *,
        prompts: Prompts | None = None,
        chat: bool = False,
        system: str | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        end: bool = True,
    ) -> Tokens:
        """Lays texts out for `ss.fit`, `ss.log_prob` and `ss.logits`, as `encode` does for itself.

        Args:
            texts: N texts, each a string or a list of token ids.
            prompts: One prompt for each text, or one for all. A prompt carries no loss.
            chat: Whether the prompts go through the model's chat template. The text is then the
                assistant's answer, and the end token is the one that ends its turn.
            system: In a chat, a system message that goes before each prompt.
            chat_template_kwargs: Variables for the chat template, such as `enable_thinking`.
            end: Whether an end token follows each text.

        Returns:
            `Tokens` with a row for each text, padded to the longest. Those functions take one row.

        Raises:
            InputError: If there is no text, if a text is too long for the model, or if the texts
                and prompts do not pair.
        """
        settings = ChatSettings(system, chat_template_kwargs)
        return scoring.padded_tokens(self, texts, prompts, chat, settings, end)

    # The methods below serve the library's other layers, such as the studies in `analysis`.

    def engine(self, recipe: Recipe, max_tokens: int | None, **settings: Any) -> Engine:
        """Returns an engine that fits examples in this space.

        Args:
            recipe: What each fit computes.
            max_tokens: The cap on a text's tokens, or None for the default cap.
            **settings: Changes to the plan. Those that are None are ignored.
        """
        changes = {name: value for name, value in settings.items() if value is not None}
        if not recipe.traits.tokenwise:
            # Both settings show the objective a few positions at a time, and it needs all of them.
            changes |= {"packing": False, "skip_padding": False}
        return Engine(
            model=self.model,
            injection=self.injection,
            provenance=self.provenance,
            recipe=recipe,
            plan=dataclasses.replace(self.plan, **changes),
            preconditioner=lambda: self.preconditioner,
            max_tokens=length_cap(self.model, max_tokens),
        )

    def without_prefix(self) -> "SentenceSpace":
        """Returns a space of this model in which z = 0 gives the plain model.

        That is this space itself, unless its site is a prefix. A prefix adds positions, which the
        model attends to even when z is zero.
        """
        capabilities = capabilities_of(self.model.network)
        if not (capabilities.prefix_length and capabilities.can_change_site):
            return self
        return SentenceSpace(load_model(self.model, site="block"), plan=self.plan_overrides)

    def tokenize(self, texts: Texts) -> list[Example]:
        """Turns texts into examples without prompts, and warns if preprocessing changed any."""
        examples = tokenize(self.model, as_texts(texts))
        notice_surprises(self.model, examples)
        return examples

    def fitted_examples(self, texts: Texts, vectors: Vectors) -> list[Example]:
        """Returns the examples that `vectors` were fitted to, and refuses any other texts."""
        plain = tokenize(self.model, as_texts(texts))
        return examples_behind(self.model, self.provenance, plain, vectors)

    def as_array(self, name: str, vectors: Vectors | ArrayLike) -> np.ndarray:
        """Returns vectors of this space as finite float32 [N, Z]. Errors call them `name`."""
        return checks.as_array(name, vectors, self.provenance)

    def rows_for(self, vectors: Vectors | ArrayLike | None, count: int) -> np.ndarray:
        """Returns z [count, Z] from that many vectors or from one for all. None gives zeros."""
        given = np.zeros(self.dim) if vectors is None else vectors
        return checks.one_row_each("vectors", given, self.provenance, count)

    def _use(self, model: LanguageModel, plan: Mapping[str, Any] | None) -> None:
        """Stores these overrides of the plan, and the model with its weights placed to suit."""
        check_settings({} if plan is None else plan)
        self.model = load_model(model, plan=plan)
        self.plan_overrides = dict(plan or {})
