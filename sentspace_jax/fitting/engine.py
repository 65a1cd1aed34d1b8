"""Fits many tokenised sentences on this host: a plan, its tables, and their scheduler."""

import dataclasses
from collections.abc import Callable, Generator, Sequence

import jax
import numpy as np

from sentspace_jax.base import Injection, LanguageModel, Tokenizer
from sentspace_jax.decoding.verdict import Decoded, gives_text
from sentspace_jax.fitting.preconditioner import Preconditioner
from sentspace_jax.fitting.problem import Problem, make_problem
from sentspace_jax.fitting.recipes import Recipe
from sentspace_jax.fitting.results import Outcomes
from sentspace_jax.fitting.scheduler import schedule
from sentspace_jax.fitting.shapes import TYPICAL_EVALUATIONS, Layout, table_width
from sentspace_jax.fitting.slots import Arrivals, Departures, Slots, slot_shapes
from sentspace_jax.runtime import devices
from sentspace_jax.runtime.batching import pad_tokens
from sentspace_jax.runtime.footprint import count_bytes
from sentspace_jax.runtime.plan import Plan
from sentspace_jax.status import Status
from sentspace_jax.storage.provenance import Provenance
from sentspace_jax.text.sentences import Sentence

Begin = Callable[[Sequence[Sentence]], tuple[np.ndarray, np.ndarray]]
"""Gives sentences their starts [N, Z], and the seeds [N] of their noise."""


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
        )
        return devices.resident(problem, self.plan.mesh)

    def run(
        self, sentences: Sequence[Sentence], begin: Begin
    ) -> Generator[Outcomes | None, None, None]:
        """Yields sentences as they finish, and None after a visit that finished none."""
        if not sentences:
            return
        recipe, plan, tokenizer = self.recipe, self.plan, self.model.tokenizer
        problem = self.problem()
        lengths = [len(one.ids) + 1 for one in sentences]
        width = table_width(max(lengths), self.max_tokens)
        slot = slot_shapes(problem, width, plan.keep_precomputed)
        layout = Layout(
            plan,
            lengths,
            width=width,
            slot_bytes=count_bytes(slot),
            beam=recipe.beam,
            max_tokens=self.max_tokens,
            evaluations=_expected_evaluations(recipe),
        )

        def prepare(shares: Sequence[Sequence[int]]) -> Arrivals:
            return _arrivals(sentences, shares, layout.arrivals, width, tokenizer, begin)

        count = layout.slots * plan.row_shards
        tables = [Slots(problem, plan.mesh, slot, count, prepare) for _ in range(plan.streams)]
        rows = np.array([one.row for one in sentences])
        for done in schedule(lengths, layout, tables):
            yield done and Outcomes(
                rows[done.row],
                done.z,
                _judge_by_text(done, sentences, tokenizer),
                done.loss,
                done.margin,
                done.evaluations,
            )


def _expected_evaluations(recipe: Recipe) -> int:
    solving = TYPICAL_EVALUATIONS if recipe.early_stop else max(TYPICAL_EVALUATIONS, recipe.steps)
    return solving + recipe.regularizes * recipe.regularizing_steps


def _arrivals(
    sentences: Sequence[Sentence],
    shares: Sequence[Sequence[int]],
    size: int,
    width: int,
    tokenizer: Tokenizer,
    begin: Begin,
) -> Arrivals:
    """Each device's share, followed by empty rows up to `size`."""
    indices = [index for share in shares for index in share]
    chosen = [sentences[index] for index in indices]
    specials = {"start_id": tokenizer.start_id, "end_id": tokenizer.end_ids[0]}
    tokens = pad_tokens([one.ids for one in chosen], positions=width, **specials)
    z, seeds = begin(chosen)
    places = np.concatenate([size * at + np.arange(len(one)) for at, one in enumerate(shares)])

    def spread(leaf: np.ndarray) -> np.ndarray:
        rows = np.zeros((size * len(shares), *leaf.shape[1:]), leaf.dtype)
        rows[places] = leaf
        return rows

    arrivals = Arrivals(np.array(indices, np.int32), tokens, z, seeds.astype(np.uint32))
    return jax.tree.map(spread, arrivals)


def _judge_by_text(
    done: Departures, sentences: Sequence[Sentence], tokenizer: Tokenizer
) -> np.ndarray:
    """The statuses, after accepting other tokens that spell a sentence's text."""
    status = done.status.copy()
    for at in np.flatnonzero(status != Status.RECOVERED.code):
        ids, finished = done.ids[at, : done.length[at]].tolist(), bool(done.finished[at])
        found = Decoded(tokenizer.decode(ids), ids, np.nan, finished, settled=finished)
        if gives_text(found, sentences[done.row[at]].text):
            status[at] = Status.RECOVERED.code
    return status
