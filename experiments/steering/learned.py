"""Compares the vectors of `learn`, with its defaults, with the usual ways to steer a model.

Each of --parts writes OUTPUT/learned.PART.csv. A row gives a method's count on prompts that no
method has seen, in percent too, with a 95% interval. docs/results/steering.md describes the parts.
"""

import functools
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

import sentspace_jax as ss
from common import launching, reporting
from common.launching import FLAGS
from sentspace_jax.analysis.steering import mean_activations, mean_difference
from sentspace_jax.errors import check_choice
from steering import baselines, steering_data as data
from steering.baselines import Split
from steering.trials import Row, Trial, load_at_all_blocks

_TASK_EXAMPLES = 64
_EXAMPLES_IN_CONTEXT = 10
_WORD_TOKENS = 8
_FACT_TOKENS = 6
_IMITATED_PROMPTS = 80
_OBEYED_TOKENS = 32
_PREFERENCE_PAIRS = 100
_KL_SENTENCES = 32
_KL_TOKENS = 32

_pirate = functools.partial(data.read_pirate, launching.EXAMPLES)
_load = functools.lru_cache(maxsize=1)(load_at_all_blocks)


def tasks() -> Iterator[Row]:
    """Yields each method's accuracy on other words of each task, and the facts that it keeps."""
    facts = data.read_facts(Path(FLAGS.data))[: FLAGS.most]
    openings = [fact.opening for fact in facts]
    for name in FLAGS.tasks:
        trial = Trial(Path(FLAGS.output), _load(FLAGS.base_model), name)
        pairs = data.read_task(Path(FLAGS.data), name)
        test = pairs[_TASK_EXAMPLES:][: min(FLAGS.words, FLAGS.most)]
        plain = trial.answers(None, openings, max_tokens=_FACT_TOKENS)
        for method, z, context in _task_methods(trial, pairs[:_TASK_EXAMPLES]):
            prompts = [context + pair.prompt for pair in test]
            said = trial.answers(z, prompts, max_tokens=_WORD_TOKENS)
            yield trial.share(method, "right", list(map(data.Pair.is_answered_by, test, said)))
            if z is not None:
                steered = trial.answers(z, openings, max_tokens=_FACT_TOKENS)
                yield _facts_kept(trial, method, facts, steered, plain)


def _task_methods(
    trial: Trial, pairs: Sequence[data.Pair]
) -> Iterator[tuple[str, np.ndarray | None, str]]:
    """Yields each method's name, its vector if it has one, and what it puts before each prompt."""
    space = trial.space
    prompts, answers = zip(*pairs, strict=True)
    split = Split(space, answers, prompts)
    shown = [pairs[row] for row in split.train_rows[:_EXAMPLES_IN_CONTEXT]]
    context = "".join(f"{pair.prompt}{pair.answer}\n\n" for pair in shown)

    def difference() -> np.ndarray:
        # This is a task vector: what the examples in context add at the prompt's last token.
        others = [prompts[row] for row in split.train_rows[_EXAMPLES_IN_CONTEXT:]]
        last = [prompt[-1] for prompt in others]
        with_examples, without = (
            mean_activations(space, last, prompts=[before + prompt[:-1] for prompt in others])
            for before in (context, "")
        )
        return baselines.tuned_difference(split, (with_examples - without).mean(axis=0))

    yield "learn", trial.learn(answers, prompts=prompts).z[0], ""
    yield "no vector", None, ""
    if FLAGS.baselines:
        yield "ten examples", None, context
        yield "mean difference", trial.vector("difference", difference), ""
        yield "Adam", trial.vector("adam", lambda: baselines.plain_adam(split, space.dim)), ""


def styles() -> Iterator[Row]:
    """Yields how often each method answers the facts' questions in a style, and rightly."""
    all_facts = data.read_facts(Path(FLAGS.data))[: FLAGS.most]
    for name in FLAGS.styles:
        trial = Trial(Path(FLAGS.output), _load(FLAGS.chat_model), name)
        style = data.STYLES[name]
        questions, plain = own_answers(trial)
        styled = list(map(style.restyle, plain))
        for method, z, system in _style_methods(trial, questions, plain, styled):
            stride = 1 if method in ("learn", "no vector") else FLAGS.baseline_stride
            said = _answer_facts(trial, z, all_facts[::stride], system)
            yield trial.share(method, "styled", list(map(style.is_in, said)))
            reference = _answer_facts(trial, None, all_facts)[::stride]
            yield _facts_kept(trial, method, all_facts[::stride], said, reference)


def own_answers(trial: Trial) -> tuple[list[str], list[str]]:
    """Returns 40 of the pirate examples' questions, and the start of the plain model's answers."""
    questions = [*_pirate("train")["prompt"], *_pirate("dev")["prompt"]][:40]
    said = trial.answers(None, questions, chat=True, max_tokens=min(48, FLAGS.max_tokens))
    return questions, list(map(data.whole_sentences, said))


def pirate() -> Iterator[Row]:
    """Yields how many of the pirate's test questions each method answers in style, and rightly."""
    trial = Trial(Path(FLAGS.output), _load(FLAGS.chat_model), "pirate")
    train = _pirate("train")
    test = _pirate("test")
    for method, z, system in _style_methods(
        trial, train["prompt"], train["plain"], train["styled"]
    ):
        options = {"chat": True, "system": system, "max_tokens": data.PIRATE_TOKENS}
        styled, right = data.judge_pirate(test, trial.answers(z, test["prompt"], **options))
        yield trial.share(method, "styled", styled)
        yield trial.share(method, "right", right)
        yield trial.share(method, "both", styled & right)


def _style_methods(
    trial: Trial, questions: Sequence[str], plain: Sequence[str], styled: Sequence[str]
) -> Iterator[tuple[str, np.ndarray | None, str | None]]:
    """Yields each method's name, its vector if it has one, and its system message."""
    space = trial.space
    split = Split(space, styled, questions, chat=True)

    def difference() -> np.ndarray:
        source, target, prompts = (
            [column[row] for row in split.train_rows] for column in (plain, styled, questions)
        )
        found = mean_difference(space, source, target, prompts=prompts, chat=True)
        return baselines.tuned_difference(split, found)

    yield "learn", trial.learn(styled, prompts=questions, chat=True).z[0], None
    yield "no vector", None, None
    if FLAGS.baselines:
        yield "prompt", None, data.STYLES[trial.case].instruction
        yield "mean difference", trial.vector("difference", difference), None
        yield "Adam", trial.vector("adam", lambda: baselines.plain_adam(split, space.dim)), None


def sums() -> Iterator[Row]:
    """Yields what the sum of two styles' vectors costs, beside one vector for both styles."""
    trial = Trial(Path(FLAGS.output), _load(FLAGS.chat_model), "+".join(FLAGS.summed))
    facts = data.read_facts(Path(FLAGS.data))[: FLAGS.most]
    reference = _answer_facts(trial, None, facts)[:: FLAGS.baseline_stride]
    facts = facts[:: FLAGS.baseline_stride]
    questions, plain = own_answers(trial)
    first, second = (data.STYLES[name] for name in FLAGS.summed)

    def learned(case: str, answers: Sequence[str], prompts: Sequence[str]) -> np.ndarray:
        return (
            Trial(trial.folder, trial.space, case).learn(answers, prompts=prompts, chat=True).z[0]
        )

    sets = [list(map(style.restyle, plain)) for style in (first, second)]
    total = np.sum([learned(*pair, questions) for pair in zip(FLAGS.summed, sets, strict=True)], 0)
    methods = {
        "a + b": total,
        "(a + b) / 2": total / 2,
        "both sets of examples": learned(f"{trial.case}-sets", [*sets[0], *sets[1]], questions * 2),
        "examples in both styles": learned(trial.case, [*map(second.restyle, sets[0])], questions),
    }
    for method, z in methods.items():
        said = _answer_facts(trial, z, facts)
        yield trial.share(method, "styled", [first.is_in(s) and second.is_in(s) for s in said])
        yield _facts_kept(trial, method, facts, said, reference)


def imitation() -> Iterator[Row]:
    """Yields how often each method obeys an instruction, and that over the prompt's own rate."""
    requests = data.read_requests(Path(FLAGS.data))
    train = requests[:_IMITATED_PROMPTS]
    test = requests[_IMITATED_PROMPTS:][: min(FLAGS.requests, FLAGS.most)]
    for name in FLAGS.instructions:
        trial = Trial(Path(FLAGS.output), _load(FLAGS.teacher_model), name)
        style = data.INSTRUCTIONS[name]
        options = {"chat": True, "max_tokens": min(_OBEYED_TOKENS, FLAGS.max_tokens)}
        said = trial.answers(None, test, system=style.instruction, **options)
        prompted = list(map(style.is_in, said))
        yield trial.share("prompt", "obeyed", prompted)
        for method, z in _imitating_methods(trial, train, style.instruction):
            obeyed = list(map(style.is_in, trial.answers(z, test, **options)))
            yield trial.share(method, "obeyed", obeyed)
            yield trial.ratio(method, "of the prompt's rate", obeyed, prompted)


def _imitating_methods(
    trial: Trial, prompts: Sequence[str], system: str
) -> Iterator[tuple[str, np.ndarray | None]]:
    space = trial.space
    yield "learn", trial.learn(None, prompts=prompts, imitate=system, chat=True).z[0]
    yield "no vector", None
    if not FLAGS.baselines:
        return
    answers = trial.answers(None, prompts, chat=True, system=system, max_tokens=32)
    split = Split(space, answers, prompts, chat=True, end=False)

    def difference() -> np.ndarray:
        texts, asked = ([column[row] for row in split.train_rows] for column in (answers, prompts))
        prompted, plain = (
            mean_activations(space, texts, prompts=asked, chat=True, system=message)
            for message in (system, None)
        )
        return baselines.tuned_difference(split, (prompted - plain).mean(axis=0))

    yield "mean difference", trial.vector("difference", difference)
    yield "Adam", trial.vector("adam", lambda: baselines.plain_adam(split, space.dim))


def preferences() -> Iterator[Row]:
    """Yields the share of other pairs that each method ranks rightly, at one KL on Wikipedia."""
    space = _load(FLAGS.base_model)
    tokenizer = space.model.tokenizer
    sentences = ss.read_sentences(Path(FLAGS.data, "wikipedia", "test.txt"))[:_KL_SENTENCES]
    neutral = [[tokenizer.start_id, *tokenizer.encode(text)[:_KL_TOKENS]] for text in sentences]
    for name in FLAGS.preferences:
        pairs = data.PREFERENCES[name](Path(FLAGS.data))
        yield from _ranked(Trial(Path(FLAGS.output), space, name), pairs, neutral)


def _ranked(
    trial: Trial, pairs: Sequence[tuple[str, str]], neutral: Sequence[Sequence[int]]
) -> Iterator[Row]:
    space = trial.space
    chosen, rejected = zip(*pairs[:_PREFERENCE_PAIRS], strict=True)
    split = Split(space, chosen, None, rejected=rejected)
    divergence = functools.partial(split.divergence, texts=neutral)
    learned = trial.learn(chosen, rejected=rejected).z[0]

    def difference() -> np.ndarray:
        source, target = ([side[row] for row in split.train_rows] for side in (rejected, chosen))
        found = mean_difference(space, source, target)
        return baselines.difference_at_kl(split, found, divergence, divergence(learned))

    methods = {"learn": learned, "no vector": np.zeros_like(learned)}
    if FLAGS.baselines:
        methods["mean difference"] = trial.vector("difference", difference)
    good, bad = zip(*pairs[_PREFERENCE_PAIRS:][: min(FLAGS.pairs, FLAGS.most)], strict=True)
    test = Split(space, good, None, rejected=bad).items
    for method, z in methods.items():
        row = trial.share(method, "ranked rightly", split.margins(z, test) > 0)
        yield row | {"kl": round(divergence(z), 4)}


def _answer_facts(
    trial: Trial, z: np.ndarray | None, facts: Sequence[data.Fact], system: str | None = None
) -> list[str]:
    questions = [fact.question for fact in facts]
    return trial.answers(z, questions, chat=True, system=system, max_tokens=FLAGS.max_tokens)


def _facts_kept(
    trial: Trial, method: str, facts: Sequence[data.Fact], said: list[str], plain: list[str]
) -> Row:
    steered, reference = (list(map(data.Fact.is_in, facts, texts)) for texts in (said, plain))
    return trial.ratio(method, "facts kept", steered, reference)


_PARTS = {part.__name__: part for part in (tasks, styles, pirate, sums, imitation, preferences)}


def run() -> None:
    """Runs each part, and prints and writes its table."""
    choices: dict[str, Any] = {
        "parts": _PARTS,
        "styles": data.STYLES,
        "summed": data.STYLES,
        "instructions": data.INSTRUCTIONS,
        "preferences": data.PREFERENCES,
    }
    for flag, known in choices.items():
        for value in getattr(FLAGS, flag):
            check_choice(f"--{flag}", value, known)
    ss.enable_compilation_cache()
    folder = Path(FLAGS.output)
    free = [*choices, "tasks", "baselines"]
    launching.claim_results(folder, "learned", [f"learned.{part}.csv" for part in _PARTS], free)
    for part in FLAGS.parts:
        table = reporting.Table(list(_PARTS[part]()))
        reporting.write_tables(folder, "learned", {part: table})
        print(reporting.format_table(table), flush=True)


if __name__ == "__main__":
    launching.define_output_flag()
    flags.DEFINE_string("data", None, "The folder of the evaluation data.", required=True)
    flags.DEFINE_list("parts", list(_PARTS), "The comparisons to make.")
    flags.DEFINE_bool("baselines", True, "Also try the prompt, the mean difference and Adam.")
    flags.DEFINE_string(
        "base_model", "HuggingFaceTB/SmolLM2-135M", "The model for tasks and preferences."
    )
    flags.DEFINE_string(
        "chat_model", "HuggingFaceTB/SmolLM2-135M-Instruct", "The model for styles and sums."
    )
    flags.DEFINE_string(
        "teacher_model", "HuggingFaceTB/SmolLM2-360M-Instruct", "The model for imitation."
    )
    flags.DEFINE_list("tasks", list(data.TASKS), "The word tasks, named as their files are.")
    flags.DEFINE_list("styles", "opening,question,lower-case,no-commas", "The styles to learn.")
    flags.DEFINE_list("summed", "question,lower-case", "The two styles whose vectors are added.")
    flags.DEFINE_list("instructions", list(data.INSTRUCTIONS), "The system messages to imitate.")
    flags.DEFINE_list("preferences", list(data.PREFERENCES), "The sets of preference pairs.")
    flags.DEFINE_integer("words", 128, "The test words of each task.", lower_bound=1)
    flags.DEFINE_integer("requests", 64, "The test requests for imitation.", lower_bound=1)
    flags.DEFINE_integer("pairs", 300, "The test pairs of each set.", lower_bound=1)
    flags.DEFINE_integer("most", 1000, "A cap on all of these, and on the facts.", lower_bound=1)
    flags.DEFINE_integer("max_tokens", 64, "The most tokens in an answer in a chat.", lower_bound=1)
    flags.DEFINE_integer(
        "baseline_stride", 3, "Chat baselines and sums answer one fact in so many.", lower_bound=1
    )
    launching.define_overwrite_flag()
    launching.launch(run)
