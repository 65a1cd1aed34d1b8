"""Fits many tokenised sentences on this host: a plan, its tables, and their scheduler."""

import dataclasses
import functools
from collections.abc import Callable, Generator, Sequence
from typing import Any

import jax
import numpy as np

from sentspace_jax.base import Injection, LanguageModel
from sentspace_jax.decoding.verdict import Decoded, gives_text
from sentspace_jax.fitting.handle import Slots
from sentspace_jax.fitting.layout import TYPICAL_EVALUATIONS, Layout, table_width
from sentspace_jax.fitting.preconditioner import Preconditioner, blank_preconditioner
from sentspace_jax.fitting.problem import Problem, make_problem
from sentspace_jax.fitting.readouts import FullReadout
from sentspace_jax.fitting.recipes import Recipe
from sentspace_jax.fitting.scheduler import schedule
from sentspace_jax.fitting.slots import Arrivals, Departures, slot_shapes
from sentspace_jax.fitting.splitting import Piece
from sentspace_jax.fitting.step import DECODING_SLACK
from sentspace_jax.runtime import devices
from sentspace_jax.runtime.batching import pad_for, pad_rows
from sentspace_jax.runtime.footprint import count_bytes
from sentspace_jax.runtime.plan import Plan
from sentspace_jax.runtime.threads import ThreadPool
from sentspace_jax.runtime.trees import take
from sentspace_jax.status import Status
from sentspace_jax.storage.provenance import Provenance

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

    def problem(self) -> Problem:
        """What compiled code needs of it, on the plan's devices."""
        recipe = self.recipe
        problem = make_problem(
            self.model.network,
            self.injection,
            recipe,
            self.preconditioner() if recipe.precondition or recipe.regularizes else None,
            end_ids=self.model.tokenizer.end_ids,
            max_tokens=self.max_tokens,
            precision=self.plan.precision,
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
        lengths = [len(one.ids) + 1 for one in texts]
        width = table_width(max(lengths), self.max_tokens)
        slot = slot_shapes(rehearsal, width, plan.keep_precomputed)
        solving = max(TYPICAL_EVALUATIONS, 0 if recipe.early_stop else recipe.steps)
        if getattr(recipe.objective, "needs_all_logits", False):
            solving *= _LIKELIHOOD_COST
        layout = Layout(
            plan,
            lengths,
            width=width,
            slot_bytes=count_bytes(slot),
            beam=recipe.beam,
            max_tokens=self.max_tokens,
            evaluations=solving + recipe.regularizes * recipe.regularizing_steps,
            pooled=isinstance(rehearsal.policy, FullReadout) and rehearsal.policy.pooled,
        )

        def arrivals(share: Sequence[int]) -> Arrivals:
            chosen = [texts[index] for index in share]
            tokens = pad_for(self.model.tokenizer, [one.ids for one in chosen], width)
            rows = Arrivals(np.array(share, np.int32), tokens, *begin(chosen))
            return jax.tree.map(lambda leaf: pad_rows(leaf, layout.arrivals), rows)

        # Programs load or compile while others are traced, and the preconditioner is measured.
        with ThreadPool(2) as pool:
            early = Slots(rehearsal, layout, slot, arrivals)
            decoding = layout.decoding(min(max(lengths) + DECODING_SLACK, self.max_tokens))
            pool.submit(early.load_search, layout.shapes[-1])
            pool.submit(early.load_admit)
            pool.submit(early.load_verify, decoding.rows, decoding.positions)
            problem = self.problem()
            tables = [Slots(problem, layout, slot, arrivals) for _ in range(plan.streams)]
            for done in schedule(lengths, layout, tables):
                yield ([], {}) if done is None else self._judge_by_text(done, texts)

    def _judge_by_text(self, done: Departures, texts: Sequence[Piece]) -> Finished:
        """The device knows only tokens. Here other tokens that spell the text count too."""
        status = _STATUS_NAMES[done.fields["status"]]
        # Not the enum itself: NumPy would probe it, and drop a Ctrl-C that came meanwhile.
        for at in np.flatnonzero(status != Status.RECOVERED.value):
            found = Decoded.of(take(done.found, at), self.model.tokenizer, settled=False)
            if gives_text(found, texts[done.row[at]].text):
                status[at] = Status.RECOVERED
        return done.row, done.fields | {"status": status}
