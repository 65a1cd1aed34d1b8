"""Turning the checked prompts of a chat into ids, through the model's chat template."""

import contextlib
import json
import logging
import weakref
from collections.abc import Sequence
from typing import Any

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.storage.prompts import Seam, StoredPrompts
from sentspace_jax.text.answer_place import Place
from sentspace_jax.text.chat import ChatTemplate
from sentspace_jax.text.continuation import adds_a_space, tokenizer_after
from sentspace_jax.text.display import counted, shared_length
from sentspace_jax.text.examples import Prompt
from sentspace_jax.text.messages import (
    ChatSettings,
    Message,
    as_messages,
    continues_a_turn,
    in_turns,
    is_conversation,
    with_system,
)
from sentspace_jax.text.sentences import notice_markers, tokenize

logger = logging.getLogger(__name__)

Places = Place | Sequence[Place]
"""Where prompts end in the assistant's turn: the place of each text, or one if there are no texts.

Without texts, vectors that were fitted in a chat overrule that one with the place of their own.
"""

_SAMPLE_ANSWER = "Hello"
_TEMPLATES: weakref.WeakKeyDictionary[LanguageModel, ChatTemplate] = weakref.WeakKeyDictionary()


def template_of(model: LanguageModel) -> ChatTemplate:
    """Returns the model's chat template, which is read only once."""
    if model not in _TEMPLATES:
        _TEMPLATES[model] = ChatTemplate(model)
    return _TEMPLATES[model]


def chat_prompts(
    model: LanguageModel,
    given: Sequence[Any],
    settings: ChatSettings,
    places: Places,
    known: StoredPrompts,
) -> list[Prompt]:
    """Renders and tokenizes the prompts of a chat, as `prompts.read_prompts` describes.

    Args:
        model: The model whose template is used.
        given: The checked prompts, each a string, token ids or a list of messages.
        settings: The checked system message and variables for the template.
        places: Where in the assistant's turn the prompts end.
        known: The prompts that some vectors were fitted with.
    """
    template = template_of(model)
    end_of_turn = known.end_of_turn if known.chat else template.end_of_turn
    answer_seam = _answer_seam(model, settings, known)
    known_prompts = {}
    if known.chat and known.chat_template_kwargs == settings.chat_template_kwargs:
        known_prompts = {_lookup_key(stored.given): stored for stored in known.prompts or ()}
        if isinstance(places, Place):
            places = _fitted_place(model, known, places)
    if isinstance(places, Place):
        places = [places] * len(given)
    if len(given) == 1 and len(set(places)) > 1:
        given = [given[0]] * len(places)
    notice_markers(model, given, "prompts")
    _notice_two_systems(settings.system, given)

    def read(prompt: Any, place: Place) -> Prompt:
        turns = _turns_of(model, prompt)
        if settings.system:
            if turns is None:
                raise InputError(
                    'these ids are a whole chat, which takes no system message: give --system ""'
                )
            prompt = turns = with_system(settings.system, turns)
        stored = known_prompts.get(_lookup_key(prompt))
        if stored is not None:
            _, ids, seam = stored
        elif turns is None:
            ids = tuple(prompt)
            seam = answer_seam
        else:
            ids = tuple(template(turns, settings.chat_template_kwargs, place))
            seam = _seam_in_turn(model, turns[-1]) if continues_a_turn(turns) else answer_seam
        return Prompt(prompt, ids, end_of_turn, seam == "joined", seam == "spaced", settings)

    distinct: dict[tuple[str, Place], Prompt] = {}
    prompts = []
    for row, prompt in enumerate(given):
        # Prompts that do not pair with the texts are refused later.
        place = places[row] if row < len(places) else Place.ANSWER
        key = json.dumps(prompt), place
        if key not in distinct:
            try:
                distinct[key] = read(prompt, place)
            except InputError as error:
                raise InputError(f"prompts[{row}]: {error}") from error
        prompts.append(distinct[key])
    _notice_lost_reasoning(template, prompts)
    return prompts


def first_release_prompts(model: LanguageModel, prompts: Sequence[Prompt]) -> list[Prompt]:
    """Returns the prompts of a chat without settings as release 0.1.0 recorded them.

    That release kept messages as they were spelled, and always put the generation prompt last.

    Raises:
        InputError: If the template fails on messages that are not tidied.
    """
    template = template_of(model)
    earlier: dict[int, Prompt] = {}
    for identity, prompt in {id(prompt): prompt for prompt in prompts}.items():
        given = prompt.spelling or prompt.given
        turns = _turns_of(model, given)
        ids = prompt.ids if turns is None else tuple(template.generation_ids(turns))
        earlier[identity] = prompt._replace(given=given, ids=ids)
    return [earlier[id(prompt)] for prompt in prompts]


def _lookup_key(prompt: Any) -> str:
    """Returns a string that is the same for all spellings of a prompt, stored or given."""
    # Release 0.1.0 stored null fields, and roles that no prompt may have today.
    with contextlib.suppress(InputError):
        prompt = as_messages(prompt) if is_conversation(prompt) else prompt
    return json.dumps(prompt, sort_keys=True)


def _turns_of(model: LanguageModel, prompt: Any) -> list[Message] | None:
    """Returns a prompt's messages, or None for ids that have been through the template already."""
    if isinstance(prompt, str) or is_conversation(prompt):
        return in_turns(prompt)
    [spelled] = tokenize(model, [prompt])
    return None if template_of(model).special_ids.intersection(prompt) else in_turns(spelled.text)


def _answer_seam(model: LanguageModel, settings: ChatSettings, known: StoredPrompts) -> Seam:
    """Returns the way of tokenizing an answer that gives the ids which it has in a whole chat."""
    for stored in known.prompts or ():
        if known.chat and not continues_a_turn(stored.given):
            return stored.seam  # Vectors are always decoded in the way that they were fitted.
    before, answer = template_of(model).sample_chat_ids(
        _SAMPLE_ANSWER, settings.chat_template_kwargs
    )
    seams: tuple[Seam, ...] = None, "joined", "spaced"
    for seam in seams:
        prompt = Prompt("", tuple(before), joined=seam == "joined", spaced=seam == "spaced")
        if tokenizer_after(prompt, model.tokenizer).encode(_SAMPLE_ANSWER) == answer:
            return seam
    return None


def _seam_in_turn(model: LanguageModel, turn: Message) -> Seam:
    """Returns the way of tokenizing a text that goes on with this turn."""
    ids = model.tokenizer.encode(turn["content"])
    return "joined" if adds_a_space(model.tokenizer, ids) else None


def _fitted_place(model: LanguageModel, known: StoredPrompts, default: Place) -> Place:
    """Returns the place at which the first prompt of some vectors ends, so that new ones do too.

    Only the ends of the ids are compared, because a template may begin with today's date.
    """
    template = template_of(model)
    for stored in known.prompts or ():
        turns = _turns_of(model, stored.given)
        if turns is None:
            continue
        if turns[-1]["role"] == "assistant":
            return Place.ANSWER
        try:
            rendered = {
                place: template(turns, known.chat_template_kwargs, place) for place in Place
            }
        except InputError:
            break  # The template has changed since, and says nothing about the stored ids.
        return max(Place, key=lambda place: shared_length(rendered[place][::-1], stored.ids[::-1]))
    return default


def _notice_lost_reasoning(template: ChatTemplate, prompts: Sequence[Prompt]) -> None:
    count = sum(
        template.leaves_out_reasoning(prompt.given, prompt.settings.chat_template_kwargs)
        for prompt in prompts
        if is_conversation(prompt.given)
    )
    if count:
        logger.warning(
            f"the chat template leaves out the reasoning of {counted(count, 'answer')}; "
            "to keep it, write it into the answer's text"
        )


def _notice_two_systems(system: str | None, given: Sequence[Any]) -> None:
    firsts = [prompt[0] for prompt in given if system and is_conversation(prompt)]
    count = sum(turn["role"] == "system" and turn["content"] != system for turn in firsts)
    if count:
        logger.warning(
            f"{count:,} of {len(given):,} prompts have a system message of their own, "
            "which now follows that of --system"
        )
