"""Fits many tokenised sentences on this host: a plan, its tables, and their scheduler."""

import dataclasses
import functools
from collections.abc import Callable, Generator, Sequence
from typing import Any

import jax
import numpy as np

from sentspace_jax.base import Injection, LanguageModel, Tokenizer, Tokens
from sentspace_jax.decoding.beam import Hypotheses
from sentspace_jax.decoding.verdict import Decoded, gives_text, openings
from sentspace_jax.engine.batching import pad_rows
from sentspace_jax.engine.footprint import count_bytes
from sentspace_jax.engine.handle import Slots
from sentspace_jax.engine.layout import TYPICAL_EVALUATIONS, Layout, table_width
from sentspace_jax.engine.plan import Plan
from sentspace_jax.engine.scheduler import schedule
from sentspace_jax.engine.slots import Arrivals, Departures, slot_shapes
from sentspace_jax.fit.algorithm import DECODING_SLACK
from sentspace_jax.fit.preconditioner import Preconditioner, blank_preconditioner
from sentspace_jax.fit.problem import Problem, make_problem
from sentspace_jax.fit.readouts import FullReadout
from sentspace_jax.fit.recipe import Recipe
from sentspace_jax.fit.traits import traits_of
from sentspace_jax.jax_utils import devices
from sentspace_jax.jax_utils.precision import supported_precision
from sentspace_jax.jax_utils.trees import take
from sentspace_jax.process.threads import ThreadPool
from sentspace_jax.status import Status
from sentspace_jax.storage.framing import PLAIN, Framing
from sentspace_jax.storage.provenance import Provenance
from sentspace_jax.text.continuation import tokenizer_after
from sentspace_jax.text.padding import pad_framed
from sentspace_jax.text.sentences import Piece, cap_with_prompts

Begin = Callable[[Sequence[Piece]], tuple[np.ndarray, np.ndarray]]
"""Gives texts their starts [N, Z], and the seeds [N] of their noise."""

Finished = tuple[Any, dict[str, np.ndarray]]
"""The indices of some texts, and their rows of `Vectors` by name."""

_STATUS_NAMES = np.array(list(Status), str)
# Where a program's length is far more than most sentences', they are read out this far at a time.
_TILE = 16
# The likelihood takes several times the evaluations of a margin, and each takes twice as long.
_LIKELIHOOD_COST = 16


@dataclasses.dataclass(frozen=True, kw_only=True)
class Engine:
    """Fits sentences under one model, injection, recipe and plan."""

    model: LanguageModel
    injection: Injection
    provenance: Provenance
    recipe: Recipe
    plan: Plan
    preconditioner: Callable[[], Preconditioner]  # called only if the recipe needs it
    max_tokens: int
    framing: Framing = PLAIN  # a text takes the row of its `text_index`

    @property
    def end_ids(self) -> tuple[int, ...]:
        """Any of these ends a text."""
        return self.framing.end_ids(self.model.tokenizer)

    @property
    def cap(self) -> int:
        """`max_tokens`, with room for the prompts."""
        return cap_with_prompts(self.model, self.framing, self.max_tokens)

    def pad(self, texts: Sequence[Piece], positions: int) -> Tokens:
        """Each after its prompt."""
        framing = self.framing.take(one.text_index for one in texts)
        return pad_framed(framing, self.model.tokenizer, [one.ids for one in texts], positions)

    def tokenizer_of(self, text: Piece) -> Tokenizer:
        """The tokenizer that spells the text as it stands after its prompt."""
        return tokenizer_after(self.framing, text.text_index, self.model.tokenizer)

    def judge_by_text(self, status: Status, found: Hypotheses, text: Piece) -> Status:
        """The device knows only tokens. Here other tokens that spell the text count too."""
        if status == Status.RECOVERED or text.by_ids:
            return status
        tokenizer = self.tokenizer_of(text)
        decoded = Decoded.of(found, tokenizer, settled=False)
        if self.framing.end:
            is_spelled = gives_text(decoded, text.text)
        else:
            is_spelled = text.text in openings(decoded, len(text.text), tokenizer)
        return Status.RECOVERED if is_spelled else status

    def problem(self) -> Problem:
        """What compiled code needs of it, on the plan's devices."""
        recipe = self.recipe
        precision = supported_precision(self.plan.precision, self.plan.devices[0].platform)
        problem = make_problem(
            self.model.network,
            self.injection,
            recipe,
            self.preconditioner() if recipe.precondition or recipe.regularizes else None,
            end_ids=self.end_ids,
            max_tokens=self.max_tokens,
            precision=precision,
            tile=_TILE if self.plan.packs or self.plan.skip_padding else None,
            skips_padding=self.plan.skip_padding,
        )
        return devices.resident(problem, self.plan.mesh)

    def run(self, texts: Sequence[Piece], begin: Begin) -> Generator[Finished, None, None]:
        """Yields after each visit to a device, with the texts that it finished, if any."""
        if not texts:
            return
        if len(texts) == 1 and self.plan.packing:  # a padded row compiles sooner
            alone = dataclasses.replace(self, plan=dataclasses.replace(self.plan, packing=False))
            yield from alone.run(texts, begin)
            return
        recipe, plan = self.recipe, self.plan
        blank = functools.partial(blank_preconditioner, self.model.network, self.injection.dim)
        rehearsal = dataclasses.replace(self, preconditioner=blank).problem()
        lengths, cap = [self.framing.positions(one.text_index, one.ids) for one in texts], self.cap
        width = table_width(max(lengths), cap)
        slot = slot_shapes(rehearsal, take(self.pad(texts[:1], width), 0), plan.keep_precomputed)
        solving = max(TYPICAL_EVALUATIONS, 0 if recipe.early_stop else recipe.steps)
        if traits_of(recipe.objective, recipe.solver).needs_all_logits:
            solving *= _LIKELIHOOD_COST
        layout = Layout(
            plan,
            lengths,
            width=width,
            slot_bytes=count_bytes(slot),
            beam=recipe.beam,
            max_tokens=cap,
            evaluations=solving + recipe.regularizes * recipe.regularizing_steps,
            pooled=isinstance(rehearsal.policy, FullReadout) and rehearsal.policy.pooled,
        )

        def arrivals(share: Sequence[int]) -> Arrivals:
            chosen = [texts[index] for index in share]
            rows = Arrivals(np.array(share, np.int32), self.pad(chosen, width), *begin(chosen))
            return jax.tree.map(lambda leaf: pad_rows(leaf, layout.arrivals), rows)

        # Programs load or compile while others are traced, and the preconditioner is measured.
        with ThreadPool(2) as pool:
            early = Slots(rehearsal, layout, slot, arrivals)
            decoding = layout.decoding(max(lengths) + DECODING_SLACK)
            pool.submit(early.load_search, layout.shapes[-1])
            pool.submit(early.load_admit)
            pool.submit(early.load_verify, decoding.rows, decoding.positions)
            problem = self.problem()
            tables = [Slots(problem, layout, slot, arrivals) for _ in range(plan.streams)]
            for done in schedule(lengths, layout, tables):
                yield ([], {}) if done is None else self._finished(done, texts)

    def _finished(self, done: Departures, texts: Sequence[Piece]) -> Finished:
        status = _STATUS_NAMES[done.fields["status"]]
        # Not the enum itself: NumPy would probe it, and drop a Ctrl-C that came meanwhile.
        for at in np.flatnonzero(status != Status.RECOVERED.value):
            found, text = take(done.found, at), texts[done.row[at]]
            status[at] = self.judge_by_text(Status(status[at]), found, text).value
        return done.row, done.fields | {"status": status}
