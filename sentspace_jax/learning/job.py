"""One job of `learn`, from checked examples to a vector file, with work that can resume."""

import dataclasses
import functools
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import msgspec
import numpy as np

from sentspace_jax.jobs.job import start_record
from sentspace_jax.learning import inputs, own_text
from sentspace_jax.learning.arguments import Examples
from sentspace_jax.learning.avoidance import avoided_tokens
from sentspace_jax.learning.inputs import Prompting, Question
from sentspace_jax.learning.items import Dataset, Item
from sentspace_jax.learning.minibatches import Schedule, make_schedule, minibatches
from sentspace_jax.learning.runner import Runner
from sentspace_jax.learning.saved_work import SavedWork
from sentspace_jax.learning.selection import beats_no_vector, choose_blocks, choose_strength
from sentspace_jax.learning.start_token import start_is_optional
from sentspace_jax.learning.trainer import State, Trainer
from sentspace_jax.models.activation_norms import relative_size
from sentspace_jax.models.transformer.network import Transformer
from sentspace_jax.process.activity import activity
from sentspace_jax.process.progress import progress_bar
from sentspace_jax.space.chats import template_of
from sentspace_jax.space.facade import SentenceSpace
from sentspace_jax.space.prompts import record_without_rows
from sentspace_jax.storage.arithmetic import LEARNED
from sentspace_jax.storage.learning_report import Report
from sentspace_jax.storage.prompts import StoredPrompts
from sentspace_jax.storage.records import digest
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.display import counted
from sentspace_jax.text.examples import end_ids
from sentspace_jax.text.sentences import length_cap

logger = logging.getLogger(__name__)

# The tokens that the examples avoid are looked for in this many lanes of them.
_LANES_FOR_AVOIDANCE = 24


class NothingLearnedError(RuntimeError):
    """The error raised when the held-out examples find a learned vector no better than none.

    Attributes:
        vector: That vector, with its `report`.
    """

    vector: Vectors


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """The checked arguments of `learn`, which describes them.

    Attributes:
        space: The model at the site of the vector.
        chooses_blocks: Whether the held-out examples may leave out some of the site's blocks.
    """

    space: SentenceSpace
    examples: Examples
    dev: Examples | None
    keep: Sequence[Any] | None
    imitate: str | None
    prompting: Prompting
    chooses_blocks: bool
    steps: int | None
    seed: int
    progress: bool

    def identity(self) -> dict[str, Any]:
        """Returns everything that decides the vector. Texts appear only as digests."""
        settings = self.prompting.settings

        def digested(content: object) -> str | None:
            return f"sha256:{digest(content, 12)}" if content else None

        return {
            "method": LEARNED,
            "model": self.space.model.fingerprint[:12],
            "site": self.space.model.site,
            "chooses blocks": self.chooses_blocks,
            "input": digested(self.examples.content),
            "dev": digested(self.dev and self.dev.content),
            "keep": digested(self.keep),
            "imitate": digested(self.imitate),
            "chat": self.prompting.chat,
            "chat template": digested(self.prompting.chat and template_of(self.space.model).source),
            "system": digested(settings.system),
            "chat_template_kwargs": digested(settings.chat_template_kwargs),
            "end": self.prompting.end,
            "steps": self.steps,
            "seed": self.seed,
        }

    def run(self, work: SavedWork) -> Vectors:
        """Learns the vector, going on from any saved `work`.

        Raises:
            NothingLearnedError: If it is no better than none. It is then saved with the work.
        """
        dataset, schedule = self._dataset(work)
        runner = self._runner(dataset, schedule)
        norms = self.space.activation_norms
        trainer = Trainer(runner, dataset, schedule, norms, self.seed)
        state = self._train(trainer, schedule, work)

        with activity("choosing the vector's size"):
            z = state.best
            if self.chooses_blocks:
                z = choose_blocks(trainer.judge, z, len(norms))
            z = choose_strength(trainer.judge, z)
            rows = trainer.judge.report_rows(z)
        blocks = np.array(cast(Transformer, self.space.model.network).site.blocks)
        report = Report(
            source=dataset.source,
            examples=len(dataset.train),
            held_out=len(dataset.dev),
            steps=int(state.step),
            best_step=int(state.best_step),
            blocks=tuple(blocks[z.reshape(len(blocks), -1).any(axis=1)].tolist()),
            size=relative_size(z, norms),
            rows=rows,
        )
        vector = self._as_vectors(z, int(state.step), report)
        if not beats_no_vector(trainer.judge, z):
            work.save(state, vector)
            raise _nothing_learned(vector, work.best_path)
        return vector

    @functools.cached_property
    def _framing(self) -> StoredPrompts:
        """How the vector is prompted, as its file records that."""
        chat, settings, _, _ = self.prompting
        return record_without_rows(self.space.model, None, chat, settings, True)

    @property
    def _start_is_optional(self) -> bool:
        """Whether the vector must also work without the start token. In a chat it need not."""
        return not self.prompting.chat and start_is_optional(self.space.model)

    def _dataset(self, work: SavedWork) -> tuple[Dataset, Schedule]:
        """Tokenizes all the input, which refuses any fault, and then lets the model write."""
        space = self.space
        train: list[Any] = self._entries(self.examples)
        if self.dev is None:
            train, dev = inputs.hold_out(train, self.examples.subjects(), self.seed)
        else:
            dev = self._entries(self.dev)
            train = inputs.without_held_out(train, dev)
        kept = inputs.kept_prompts(space, self.keep, self.prompting) if self.keep else []

        if self.imitate is not None:
            answered = self._answered([*train, *dev], work)
            dev = answered[len(train) :]
            train = answered[: len(train)]
        schedule = make_schedule(train, self.steps, self.seed)
        neutral, neutral_dev = own_text.neutral_text(space, schedule, self.seed, self.progress)
        kept = inputs.shuffled(kept, self.seed)[: own_text.most_kept(schedule)]
        kept_items = own_text.continued(space, kept, self.seed, self.progress)
        items = train, dev, neutral, neutral_dev, kept_items
        return Dataset(self.examples.source, *items, self._start_is_optional), schedule

    def _runner(self, dataset: Dataset, schedule: Schedule) -> Runner:
        """Makes the runner, and tells it the tokens that the examples avoid."""
        lanes = schedule.example_lanes + schedule.neutral_lanes * (2 if dataset.kept else 1)
        runner = Runner(self.space, lanes)
        sample = next(minibatches(dataset.train, _LANES_FOR_AVOIDANCE, self.seed))
        with activity("reading the examples"):
            references = runner.references(sample)
        model = self.space.model
        ends = end_ids(model.tokenizer, self._framing)
        vocabulary = len(runner.avoided)
        runner.avoided = avoided_tokens(model.tokenizer, vocabulary, ends, sample, references)
        return runner

    def _entries(self, examples: Examples) -> list[Item] | list[Question]:
        if self.imitate is None:
            return inputs.answer_items(self.space, examples, self.prompting)
        return inputs.questions(self.space, examples, self.imitate, self.prompting)

    def _answered(self, questions: Sequence[Question], work: SavedWork) -> list[Item]:
        """Gives each question the answer of the imitated model."""
        teachers = [question.teacher for question in questions]
        answers = work.answers(
            own_text.blank_answers(len(questions)),
            lambda: own_text.prompted_answers(
                self.space, teachers, self.prompting.end, self.progress
            ),
        )
        return list(map(Question.with_answer, questions, answers))

    def _train(self, trainer: Trainer, schedule: Schedule, work: SavedWork) -> State:
        """Takes the remaining steps. It saves the state now and then, and on Ctrl-C."""
        first = work.restore(trainer.init(self.space.dim))
        done = int(first.step)
        if done:
            logger.info(f"resuming: {counted(done, 'step is', 'steps are')} done")
        state = first
        bar = progress_bar(
            "learning", unit="steps", shown=self.progress, total=schedule.steps, done=done
        )
        with bar:
            try:
                for state in trainer.run(first):
                    bar.set_postfix_str(_status(state), refresh=False)
                    bar.update()
                    if work.is_due:
                        work.save(state, self._as_vectors(state.best, int(state.step)))
            finally:
                if state is not first:
                    work.save(state, self._as_vectors(state.best, int(state.step)))
        return state

    def _as_vectors(self, z: np.ndarray, steps: int, report: Report | None = None) -> Vectors:
        """Wraps z [Z] as a learned vector, which holds none of the examples."""
        model = self.space.model
        fitting = {"method": LEARNED, "beam": 1, "steps": steps, "seed": self.seed}
        fitting |= start_record(model)
        if self._start_is_optional:
            fitting["start_is_optional"] = True
        if self.prompting.chat:
            fitting["place"] = inputs.usual_place(self.examples.texts).name
        if report is not None:
            fitting["report"] = json.loads(json.dumps(msgspec.to_builtins(report)))
        return dataclasses.replace(
            Vectors.unfitted(z[None], self.space.provenance, 1, length_cap(model, None)),
            evaluations=np.array([steps], np.int32),
            fitting=fitting,
            framing=self._framing,
            weights_signature=model.weights_signature,
        )


def _nothing_learned(vector: Vectors, kept_in: Path | None) -> NothingLearnedError:
    kept = "" if kept_in is None else f"; the output is not written, and the vector is in {kept_in}"
    error = NothingLearnedError(
        "the vector is no better than none on the held-out examples: give more examples, "
        f"or more alike ones, of something that the model does not do already{kept}"
    )
    error.vector = vector
    return error


def _status(state: State) -> str:
    held_out = f", best held-out {state.best_objective:.3g}"
    return f"loss {state.loss:.3g}{held_out if np.isfinite(state.best_objective) else ''}"
