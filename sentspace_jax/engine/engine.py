"""The engine fits a vector for each of many examples, on the devices of one host.

`Engine.run` sizes the tables of slots, has their programs compiled, hands them to the scheduler and
reports the fits as they finish. The docstring of this package explains tables, slots and visits.
"""

import dataclasses
import functools
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from sentspace_jax.base import Injection, LanguageModel, Tokenizer
from sentspace_jax.decoding.beam import Hypotheses
from sentspace_jax.decoding.verdict import Decoded, judge
from sentspace_jax.engine.batching import pad_rows
from sentspace_jax.engine.footprint import count_bytes
from sentspace_jax.engine.handle import Slots
from sentspace_jax.engine.job_memory import layout_within_memory
from sentspace_jax.engine.layout import TYPICAL_EVALUATIONS, Layout, table_width
from sentspace_jax.engine.plan import Plan
from sentspace_jax.engine.scheduler import schedule
from sentspace_jax.engine.slots import Arrivals, Departures, Table, slot_shapes
from sentspace_jax.fit.algorithm import DECODING_SLACK
from sentspace_jax.fit.preconditioner import Preconditioner, blank_preconditioner
from sentspace_jax.fit.problem import Problem, make_problem
from sentspace_jax.fit.readouts import FullReadout
from sentspace_jax.fit.recipe import Recipe
from sentspace_jax.jax_utils import devices
from sentspace_jax.jax_utils.precision import supported_precision
from sentspace_jax.jax_utils.trees import take
from sentspace_jax.models.activation_norms import activation_norms, check_has_size
from sentspace_jax.models.capabilities import capabilities_of
from sentspace_jax.process.threads import ThreadPool
from sentspace_jax.status import Status
from sentspace_jax.storage.provenance import Provenance
from sentspace_jax.text.examples import Example, end_ids
from sentspace_jax.text.padding import pad_examples
from sentspace_jax.text.sentences import cap_with_prompts

Begin = Callable[[Sequence[Example]], tuple[np.ndarray, np.ndarray]]
"""A function that gives N examples their starting vectors [N, Z] and the seeds [N] of any noise."""

_STATUS_NAMES = np.array(list(Status), str)
# If a batch is much longer than most of its texts, logits are computed for this many positions at
# a time, so that the padding can be left out.
_TILE = 16
# A fit of the likelihood is about this many times as much work as a fit of the margin: it takes
# several times as many evaluations, and each takes twice as long.
_LIKELIHOOD_COST = 16


class Finished(NamedTuple):
    """The B fits that one visit finished.

    Attributes:
        indices: [B], the place of each example in the list that the engine was given.
        fields: The arrays `z` [B, Z], and `status`, `loss`, `margin` and `evaluations` [B], by
            their names in `Vectors`.
        found: [B, ...], the last decoding of each vector. A decoding that did not reach an end
            token may have been cut off at the length of its text, or a few tokens later.
    """

    indices: np.ndarray
    fields: dict[str, np.ndarray]
    found: Hypotheses


class Setup(NamedTuple):
    """All that one job's programs are compiled for.

    Attributes:
        problem: What the fits share, with a blank preconditioner.
        slot: The shapes of one slot of a table.
        layout: The sizes of the tables and of the batches, with the plan that they follow.
    """

    problem: Problem
    slot: Table
    layout: Layout


@dataclasses.dataclass(frozen=True, kw_only=True)
class Engine:
    """Fits examples under one model, injection, recipe and plan. `SentenceSpace.engine` makes one.

    Attributes:
        model: The frozen language model.
        injection: How a vector reaches the model.
        provenance: What the fitted vectors record about the model and the injection.
        recipe: What each fit computes.
        plan: How the work is laid out on this machine.
        preconditioner: A function that returns the preconditioner. Measuring one takes time, so
            the function is called only if the recipe needs it.
        max_tokens: The cap on the tokens of a text, not counting its prompt.
    """

    model: LanguageModel
    injection: Injection
    provenance: Provenance
    recipe: Recipe
    plan: Plan
    preconditioner: Callable[[], Preconditioner]
    max_tokens: int

    def __post_init__(self) -> None:
        if self.recipe.max_size is not None:
            check_has_size(self.model.network, self.injection)

    @property
    def _decoder_reuses(self) -> bool:
        """Whether the decoder can usually reuse what the table has precomputed for a text."""
        is_possible = capabilities_of(self.model.network).can_decode_above_site
        recipe = self.recipe
        # A logit bias needs to know which token a decoder says in place of the end token.
        is_usual = recipe.beam == 1 and recipe.early_stop and not recipe.logit_bias
        return is_possible and is_usual and self.plan.keep_precomputed

    def cap(self, examples: Sequence[Example]) -> int:
        """Returns the cap on a prompt and a text together: `max_tokens` plus room for prompts."""
        prompts = (example.prompt for example in examples)
        return cap_with_prompts(self.model, prompts, self.max_tokens)

    def problem(self, examples: Sequence[Example] = ()) -> Problem:
        """Returns what all fits share, placed on the plan's devices for compiled code to use.

        The `examples` matter only in a chat, where they say which token ends a turn.
        """
        return devices.resident(self._unplaced_problem(examples), self.plan.mesh)

    def set_up(self, examples: Sequence[Example]) -> Setup:
        """Works out all that a job's programs are compiled for, and computes nothing on the model.

        Args:
            examples: The examples to fit, of which there is at least one.

        Raises:
            InputError: If the job cannot fit in the plan's memory.
        """
        plan = dataclasses.replace(self.plan, streams=min(self.plan.streams, len(examples)))
        if len(examples) == 1:
            # One text has nothing to be packed with, and a padded batch compiles sooner.
            plan = dataclasses.replace(plan, packing=False)
        lengths = [example.positions for example in examples]
        cap = self.cap(examples)
        width = table_width(max(lengths), cap)

        # Compiling needs only shapes. With a blank preconditioner in place of the real one, it can
        # therefore begin at once, while the real one is still being measured.
        blank = functools.partial(blank_preconditioner, self.model.network, self.injection.dim)
        stand_in = dataclasses.replace(self, plan=plan, preconditioner=blank)
        problem = stand_in._unplaced_problem(examples)
        first = take(pad_examples(examples[:1], self.model.tokenizer, width), 0)
        slot = slot_shapes(problem, first, plan.keep_precomputed)
        lay_out = functools.partial(
            Layout,
            lengths=lengths,
            width=width,
            slot_bytes=count_bytes(slot),
            beam=self.recipe.beam,
            max_tokens=cap,
            evaluations=_expected_work(self.recipe),
            pooled=isinstance(problem.policy, FullReadout) and problem.policy.pooled,
            decoder_reuses=self._decoder_reuses,
        )
        return Setup(problem, slot, layout_within_memory(plan, lay_out, problem, slot))

    def run(
        self, examples: Sequence[Example], begin: Begin
    ) -> Generator[Finished | None, None, None]:
        """Fits a vector for each example.

        Args:
            examples: The examples to fit. None may have more than `max_tokens` tokens.
            begin: Gives the starting vectors. It is called for a few examples at a time, as slots
                become free, so the starts of a large job never have to be in memory together.

        Yields:
            After each visit, the fits that it finished, or None if it finished none. Fits finish
            in no particular order.
        """
        if not examples:
            return
        placeholder, slot, layout = self.set_up(examples)
        plan = layout.plan
        tokenizer = self.model.tokenizer
        [width] = slot.tokens.targets.shape

        def arrivals(indices: Sequence[int]) -> Arrivals:
            """Lays the chosen examples out as a batch for free slots, with empty spare rows."""
            chosen = [examples[index] for index in indices]
            # A device may get no example at all, and its batch must still have the usual arrays.
            tokens = pad_examples(chosen or examples[:1], tokenizer, width)
            tokens = take(tokens, slice(len(chosen)))
            rows = Arrivals(np.array(indices, np.int32), tokens, *begin(chosen))
            return jax.tree.map(lambda leaf: pad_rows(leaf, layout.arrivals), rows)

        with ThreadPool(2) as pool:
            early = Slots(devices.resident(placeholder, plan.mesh), layout, slot, arrivals)
            decoding = layout.decoding(layout.longest + DECODING_SLACK)
            pool.submit(early.load_search, layout.shapes[-1])
            pool.submit(early.load_admit)
            pool.submit(early.load_verify, decoding, layout.decoder_reuses)
            problem = dataclasses.replace(self, plan=plan).problem(examples)
            tables = [Slots(problem, layout, slot, arrivals) for _ in range(plan.streams)]
            for departures in schedule(layout.lengths, layout, tables):
                yield _as_finished(departures, examples, tokenizer)

    def _unplaced_problem(self, examples: Sequence[Example]) -> Problem:
        recipe = self.recipe
        prompt = examples[0].prompt if examples else None
        return make_problem(
            self.model.network,
            self.injection,
            recipe,
            self.preconditioner() if recipe.precondition or recipe.regularizes else None,
            end_ids=end_ids(self.model.tokenizer, prompt),
            max_tokens=self.max_tokens,
            precision=supported_precision(self.plan.precision, self.plan.devices[0]),
            tile=_TILE if self.plan.packs or self.plan.skip_padding else None,
            packs=self.plan.packs,
            skips_padding=self.plan.skip_padding,
            activation_norms=None if recipe.max_size is None else activation_norms(self.model),
        )


def final_statuses(
    codes: np.ndarray, found: Hypotheses, examples: Sequence[Example], tokenizer: Tokenizer
) -> np.ndarray:
    """Returns the names [B] of the statuses with which B fits end.

    The device compares tokens. A text that failed there may still have been spelled by other
    tokens, so each failure is judged again on the host.

    Args:
        codes: [B], each fit's `Status.code` on the device.
        found: [B, ...], each fit's last decoding.
        examples: The B examples.
        tokenizer: The model's tokenizer.
    """
    statuses = _STATUS_NAMES[codes]
    for row in np.flatnonzero(codes != Status.RECOVERED.code).tolist():
        decoded = Decoded.of(take(found, row), tokenizer, examples[row].prompt)
        statuses[row] = judge(decoded, examples[row], tokenizer, Status(statuses[row])).value
    return statuses


def _as_finished(
    departures: Departures | None, examples: Sequence[Example], tokenizer: Tokenizer
) -> Finished | None:
    if departures is None or not len(departures.row):
        return None
    ended = [examples[index] for index in departures.row.tolist()]
    statuses = final_statuses(departures.fields["status"], departures.found, ended, tokenizer)
    return Finished(departures.row, departures.fields | {"status": statuses}, departures.found)


def _expected_work(recipe: Recipe) -> int:
    """Estimates the work of one fit, in evaluations. It decides how much compiling is worth."""
    evaluations = TYPICAL_EVALUATIONS
    if not recipe.early_stop:
        evaluations = max(evaluations, recipe.steps)
    if recipe.traits.needs_all_logits:
        evaluations *= _LIKELIHOOD_COST
    if recipe.regularizes:
        evaluations += recipe.regularizing_steps
    return evaluations
