"""Turns a caller's examples and kept text into items, and holds some of the examples out."""

import collections
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sentspace_jax.errors import InputError
from sentspace_jax.learning.arguments import Examples, same_answers
from sentspace_jax.learning.items import Item
from sentspace_jax.learning.lanes import Passage
from sentspace_jax.learning.minibatches import LANE_PLACES
from sentspace_jax.space.examples import examples_to_fit, notice_missing_spaces
from sentspace_jax.space.facade import SentenceSpace
from sentspace_jax.space.prompts import notice_trailing_spaces, read_prompts
from sentspace_jax.text.answer_place import Place
from sentspace_jax.text.display import counted
from sentspace_jax.text.examples import Prompt, end_ids
from sentspace_jax.text.messages import ChatSettings
from sentspace_jax.text.sentences import longest_sentence, tokenize

logger = logging.getLogger(__name__)

_Entry = TypeVar("_Entry")

_HELD_OUT_SHARE = 0.2
# More held-out examples than this would slow every check, and hardly change what it finds.
_MOST_HELD_OUT = 64
# A long text to keep is cut into parts of this many tokens, so that each fits in a lane.
_KEPT_PART = LANE_PLACES // 4


class Prompting(NamedTuple):
    """How the model reads every example.

    Attributes:
        chat: Whether the prompts go through the chat template.
        settings: In a chat, the system message and the template's variables.
        end: Whether an end token follows each answer.
        max_tokens: The most tokens in a prompt and its answer together.
    """

    chat: bool
    settings: ChatSettings
    end: bool
    max_tokens: int


class Question(NamedTuple):
    """A prompt as the steered model will read it, and as the imitated model reads it."""

    student: Prompt
    teacher: Prompt

    def with_answer(self, padded: np.ndarray) -> Item:
        """Makes the item for the teacher's answer, whose ids are padded with -1."""
        answer = padded[padded >= 0].tolist()
        student, teacher = (Passage((*prompt.ids, *answer), len(answer)) for prompt in self)
        return Item((student,), teacher)


def answer_items(space: SentenceSpace, examples: Examples, prompting: Prompting) -> list[Item]:
    """Tokenizes examples with answers, or preference pairs."""
    sides = [_passages(space, examples.texts or (), examples.prompts, examples.names, prompting)]
    if examples.rejected is not None:
        prompts = examples.rejected_prompts or examples.prompts
        sides.append(_passages(space, examples.rejected, prompts, examples.names, prompting))
        for name, chosen, rejected in zip(examples.names, *sides, strict=True):
            if chosen.ids == rejected.ids:
                raise same_answers(name)
    return list(map(Item, zip(*sides, strict=True)))


def questions(
    space: SentenceSpace, examples: Examples, imitate: str, prompting: Prompting
) -> list[Question]:
    """Tokenizes prompts, each without and with the text `imitate` before it."""
    model = space.model
    chat = prompting.chat
    settings = prompting.settings
    given = list(examples.prompts or ())
    students = read_prompts(model, given, chat, settings) or []
    notice_trailing_spaces(model, students)
    if chat:
        system = "\n\n".join(filter(None, [settings.system, imitate]))
        teachers = read_prompts(model, given, chat, settings._replace(system=system)) or []
    else:
        before = imitate if imitate[-1].isspace() else f"{imitate}\n"
        [spelled] = tokenize(model, [before])
        longer = [
            before + prompt.given
            if isinstance(prompt.given, str)
            else [*spelled.ids.tolist(), *prompt.ids[1:]]
            for prompt in students
        ]
        teachers = read_prompts(model, longer, chat) or []
    for name, teacher in zip(examples.names, teachers, strict=True):
        _check_length(space, name, len(teacher.ids), prompting)
    return list(map(Question, students, teachers))


def kept_prompts(space: SentenceSpace, keep: Sequence[Any], prompting: Prompting) -> list[Prompt]:
    """Tokenizes what the user asked to keep. Outside a chat, a long text is cut into parts."""
    prompts = read_prompts(space.model, keep, prompting.chat, prompting.settings) or []
    if prompting.chat:
        for index, prompt in enumerate(prompts):
            _check_length(space, f"prompt {index + 1} to keep", len(prompt.ids), prompting)
        return prompts
    size = max(1, min(_KEPT_PART, longest_sentence(space.model) // 2))
    parts = []
    for prompt in prompts:
        start, *ids = prompt.ids
        for first in range(0, len(ids), size):
            part = ids[first : first + size]
            parts.append(prompt._replace(given=part, ids=(start, *part)))
    return parts


def hold_out(
    entries: Sequence[_Entry], subjects: Sequence[str], seed: int
) -> tuple[list[_Entry], list[_Entry]]:
    """Splits entries into those to train on and those to hold out, by their `Examples.subjects`."""
    sizes = collections.Counter(subjects)
    room = max(1, min(round(_HELD_OUT_SHARE * len(entries)), _MOST_HELD_OUT))
    held = set()
    for subject in shuffled(list(sizes), seed):
        if sizes[subject] <= room:
            held.add(subject)
            room -= sizes[subject]
    held = held or {min(sizes, key=sizes.__getitem__)}
    pairs = list(zip(entries, subjects, strict=True))
    return (
        [entry for entry, subject in pairs if subject not in held],
        [entry for entry, subject in pairs if subject in held],
    )


def without_held_out(train: Sequence[_Entry], dev: Sequence[_Entry]) -> list[_Entry]:
    """Leaves out of the items or questions to train on those that the caller also held out."""

    def key(entry: Any) -> object:
        return entry.student.ids if isinstance(entry, Question) else entry

    held = set(map(key, dev))
    rest = [entry for entry in train if key(entry) not in held]
    if not rest:
        raise InputError("every example is also a held-out one: give others as --dev, or none")
    if len(rest) < len(train):
        count = counted(len(train) - len(rest), "example is", "examples are")
        logger.warning(f"{count} also held out (dev), and so not trained on")
    return rest


def shuffled(entries: Sequence[_Entry], seed: int) -> list[_Entry]:
    """Returns the entries in a random order."""
    return [entries[index] for index in np.random.default_rng(seed).permutation(len(entries))]


def usual_place(texts: Sequence[Any] | None) -> Place:
    """Returns where in the assistant's turn most of the answers begin."""
    places = [Place.of(text) for text in texts or () if isinstance(text, str)]
    return max(Place, key=places.count)


def _passages(
    space: SentenceSpace,
    texts: Sequence[Any],
    prompts: Sequence[Any] | None,
    names: Sequence[str],
    prompting: Prompting,
) -> list[Passage]:
    tokenizer = space.model.tokenizer
    chat, settings, end, _ = prompting
    # Under a cap of 0 no text is checked for room, which is done below in the example's own name.
    examples = examples_to_fit(space.model, space.tokenize(texts), prompts, chat, end, 0, settings)
    notice_missing_spaces(examples)
    passages = []
    for name, example in zip(names, examples, strict=True):
        before = example.prompt.ids if example.prompt else (tokenizer.start_id,)
        answer = (*example.ids.tolist(), *end_ids(tokenizer, example.prompt)[:end])
        _check_length(space, name, len(before) + len(example.ids) - 1, prompting)
        passages.append(Passage((*before, *answer), len(answer)))
    return passages


def _check_length(space: SentenceSpace, name: str, length: int, prompting: Prompting) -> None:
    most = longest_sentence(space.model, prompting.max_tokens)
    if length > most:
        can_be_raised = length <= longest_sentence(space.model)
        raise InputError(
            f"{name} has {length:,} tokens in all, and the most is {most:,}: "
            f"shorten it{', or raise --max-tokens' if can_be_raised else ''}"
        )
