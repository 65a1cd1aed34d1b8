"""`learn`, the public function that makes a steering vector."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError, check_integer, check_seed
from sentspace_jax.learning.arguments import Examples, check_examples, columns_of
from sentspace_jax.learning.inputs import Prompting
from sentspace_jax.learning.job import Job
from sentspace_jax.learning.saved_work import check_may_be_finished, run_resumably
from sentspace_jax.limits import DEFAULT_MAX_SCORED_TOKENS, MAX_LEARNING_STEPS, MAX_TOKENS
from sentspace_jax.models.transformer.sites import parse_site
from sentspace_jax.space.facade import SentenceSpace
from sentspace_jax.space.loading import load
from sentspace_jax.space.outlines import read_outline
from sentspace_jax.space.prompts import Prompts, listed_prompts
from sentspace_jax.storage.files import PathLike, is_stream
from sentspace_jax.storage.outputs import VECTOR_SUFFIXES, check_file_output
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.display import counted
from sentspace_jax.text.messages import ChatSettings
from sentspace_jax.text.sentences import Texts, as_text, each_of

# A control vector of llama.cpp cannot reach the streams before blocks 0 and 1.
_LOWEST_BLOCK = 2


def learn(
    model: PathLike | LanguageModel | SentenceSpace,
    texts: Texts | Examples | None = None,
    *,
    prompts: Prompts | None = None,
    rejected: Texts | None = None,
    imitate: str | None = None,
    chat: bool = False,
    system: str | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    end: bool = True,
    dev: Any = None,
    keep: Prompts | None = None,
    site: str | int | None = None,
    steps: int | None = None,
    seed: int = 0,
    max_tokens: int = DEFAULT_MAX_SCORED_TOKENS,
    plan: Mapping[str, Any] | None = None,
    output: PathLike | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Vectors:
    """Learns one vector that changes how a model answers new prompts, and leaves the rest alone.

    It learns from examples, from preference pairs, or from a prompt that it imitates:

        vector = learn(model, answers, prompts=questions, chat=True)
        vector = learn(model, chosen, rejected=rejected, prompts=questions, chat=True)
        vector = learn(model, prompts=questions, imitate="Answer in French.", chat=True)
        print(vector.report)
        load_for(vector).decode(vector, prompts="What is snow?")

    Args:
        model: A transformer, as `load` takes it, or a space whose model and plan are to be used.
            The space's own site is not.
        texts: N answers, each a string or a list of token ids. With `imitate` there are none, and
            the prompts may be given here instead. The command passes whole `Examples`.
        prompts: What the model reads before each answer: one prompt for each, or one for all.
        rejected: N answers to steer away from, one for each of the `texts`.
        imitate: A system message. The vector is to make the model act as it would with it. Outside
            a chat this text goes before each prompt, so it may hold examples.
        chat: Whether each prompt is a user's message or a list of messages, which goes through the
            model's chat template.
        system: In a chat, a system message that goes before each prompt, with the vector too.
        chat_template_kwargs: Variables for the chat template, such as `enable_thinking`.
        end: Whether the model is also to learn to end its text after each answer.
        dev: Examples that choose the blocks, the size and when to stop. They are a dict with the
            keys `texts`, `prompts` and `rejected`, a tuple in that order, or one list if there is
            only one part. By default a fifth of the examples is held out, up to 64.
        keep: Texts, or in a chat prompts, on which the model must stay as it was. It is always held
            to text that it samples itself, too.
        site: The blocks to steer, as in "block:10-20", from block 2 up. By default they are chosen.
        steps: The most steps. By default there are 20, or more for many examples.
        seed: Decides what is held out, the order of the examples and the sampled text.
        max_tokens: The most tokens that a prompt and its answer may have together.
        plan: Settings of the `Plan` to override.
        output: A vector file to write. The work is saved beside it, so that the same call resumes
            after an interruption. If the file already holds this very job's vector, that is
            returned. Any other file of that name is refused.
        overwrite: Whether `output` may replace a file, or the unfinished work of another job.
        progress: Whether to show progress bars.

    Returns:
        `Vectors` with one row, whose `report` says what it gains and how far it moves the model.

    Raises:
        InputError: If an argument is not valid, or if `output` is refused.
        NothingLearnedError: If the vector is no better than none on the held-out examples. The
            error's `vector` holds it, and `output` is not written.
    """
    chat = bool(chat)
    settings = ChatSettings(system, chat_template_kwargs).checked(chat)
    check_seed("seed", seed)
    check_integer("max_tokens", max_tokens, 1, MAX_TOKENS)
    if steps is not None:
        check_integer("steps", steps, 1, MAX_LEARNING_STEPS)
    if jax.process_count() > 1:
        raise InputError("a vector is learned on one host, with all of its devices")
    for name, given in (("dev", dev), ("keep", keep)):
        if isinstance(given, str | os.PathLike):
            raise InputError(f"{name} takes a list; ss.read_sentences reads one from a file")
    imitates = imitate is not None
    if isinstance(imitate, str):
        as_text(imitate, "imitate")
    examples = _as_examples("", imitates, chat, texts, prompts, rejected)
    if dev is not None and not isinstance(dev, Examples):
        one_for_all = {"prompts": prompts} if isinstance(prompts, str) else {}
        dev = _as_examples("dev ", imitates, chat, **{**one_for_all, **columns_of(dev)})
    check_examples(examples, dev, imitate, chat)
    kept = None if keep is None else _as_kept(keep, chat)
    path = None if output is None else _as_output(output, bool(overwrite))

    job = Job(
        space=_space(model, site, plan),
        examples=examples,
        dev=dev,
        keep=kept,
        imitate=imitate,
        prompting=Prompting(chat, settings, bool(end), int(max_tokens)),
        chooses_blocks=site is None,
        steps=None if steps is None else int(steps),
        seed=int(seed),
        progress=progress,
    )
    return run_resumably(job.run, job.identity(), path, bool(overwrite))


def _as_examples(
    role: str,
    imitates: bool,
    chat: bool,
    texts: Any = None,
    prompts: Any = None,
    rejected: Any = None,
) -> Examples:
    """Lists and pairs the parts of some examples. Messages put their `role` before their names."""
    if isinstance(texts, Examples):
        return texts
    if imitates and prompts is None:
        prompts = texts
        texts = None

    def answers(given: Any, name: str) -> list[Any] | None:
        listed = None if given is None else enumerate(each_of(given, name))
        return None if listed is None else [as_text(text, f"{name}[{row}]") for row, text in listed]

    texts = answers(texts, f"{role}texts")
    rejected = answers(rejected, f"{role}rejected")
    prompts = None if prompts is None else listed_prompts(prompts, chat, f"{role}prompts")
    count = len(prompts or ()) if texts is None else len(texts)
    if prompts is not None and len(prompts) == 1:
        prompts *= count
    for name, given in (("prompt", prompts), ("rejected answer", rejected)):
        if texts is not None and given is not None and len(given) != count:
            raise InputError(
                f"{counted(count, f'{role}text')} cannot be paired with "
                f"{counted(len(given), name)}: give one for each"
            )
    kind = "prompts" if texts is None else "texts"
    return Examples(texts, prompts, rejected, [f"{role}{kind}[{row}]" for row in range(count)])


def _as_kept(keep: Prompts, chat: bool) -> list[Any]:
    kept = [entry for entry in listed_prompts(keep, chat, "keep") if entry]
    if not kept:
        raise InputError("there is no text to keep: give some, or leave out --keep (keep=)")
    return kept


def _as_output(output: PathLike, overwrite: bool) -> Path:
    # An existing file may pass here, because only the job can tell whether it is its own work.
    path = check_file_output(output, VECTOR_SUFFIXES, overwrite=True)
    if path.exists() and not is_stream(path) and not overwrite:
        check_may_be_finished(path)
    return path


def _space(
    model: PathLike | LanguageModel | SentenceSpace,
    site: str | int | None,
    plan: Mapping[str, Any] | None,
) -> SentenceSpace:
    """Loads the model at the site of the vector. An unsuitable one is refused before it loads."""
    if isinstance(model, SentenceSpace):
        plan = {**model.plan_overrides, **(plan or {})}
        model = model.model
    outline = read_outline(model)
    if outline is None:
        name = model.name if isinstance(model, LanguageModel) else model
        raise InputError(
            f"learn steers the blocks of a transformer, and {name} is not one: give a GGUF file, "
            "a folder or a Hugging Face id such as HuggingFaceTB/SmolLM2-135M-Instruct"
        )
    last = outline.depth - 1
    lowest = min(_LOWEST_BLOCK, last)
    widest = f"block:{lowest}-{last}"
    wanted = widest if site is None else site
    found = parse_site(wanted, depth=outline.depth, positions=outline.positions)
    if found.prefix or found.first_only:
        raise InputError(f"learn takes a site of blocks, such as {widest}, and not {found}")
    if found.lowest_block < lowest:
        raise InputError(
            f"learn steers from block {lowest} up, so that every export can hold its vector, and "
            f"the site {wanted} has block {found.lowest_block}: choose one within {widest}"
        )
    return load(model, site=str(found), plan=plan)
