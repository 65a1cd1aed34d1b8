"""Reading a caller's prompts: checking them, and turning each into the ids that precede a text."""

import itertools
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.space.chats import Places, chat_prompts, template_of
from sentspace_jax.storage.prompts import NO_PROMPTS, StoredPrompts
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.answer_place import Place
from sentspace_jax.text.continuation import adds_a_space
from sentspace_jax.text.examples import Prompt, prompt_length, restore_prompts
from sentspace_jax.text.messages import (
    NO_SETTINGS,
    ChatSettings,
    as_messages,
    as_plain_json,
    has_plain_turns,
    is_conversation,
    without_system,
)
from sentspace_jax.text.padding import check_ids
from sentspace_jax.text.sentences import (
    Texts,
    as_text,
    each_of,
    longest_sentence,
    notice_surprises,
    tokenize,
)

logger = logging.getLogger(__name__)

Prompts = Texts | Iterable[Any]
"""One prompt or several. Each is a string, token ids or, in a chat, a list of messages."""


def read_prompts(
    model: LanguageModel,
    prompts: Prompts | None,
    chat: bool,
    settings: ChatSettings = NO_SETTINGS,
    places: Places = Place.ANSWER,
    known: StoredPrompts = NO_PROMPTS,
) -> list[Prompt] | None:
    """Checks and tokenizes a caller's prompts. Equal prompts are tokenized only once.

    Args:
        model: The model that will read the prompts.
        prompts: One prompt, several, or None.
        chat: Whether the prompts go through the model's chat template.
        settings: In a chat, any system message and variables for the template.
        places: In a chat, where in the assistant's turn the prompts end.
        known: The prompts that some vectors were fitted with. A prompt that is among them keeps
            its stored ids, even if the chat template would now give others.

    Returns:
        A `Prompt` for each prompt that was given, or None if `prompts` is None. A chat's single
        prompt is returned for each text, if the texts begin at different places.
    """
    settings = settings.checked(chat)
    if chat:
        template_of(model).check_kwargs(settings.chat_template_kwargs or {})
    if prompts is None:
        if chat:
            raise InputError("a chat needs prompts: give --prompt or --prompt-column")
        return None
    listed = _each_prompt(prompts)
    given = [_as_prompt(prompt, f"prompts[{row}]", chat) for row, prompt in enumerate(listed)]
    if not chat:
        return _plain_prompts(model, given, known)
    read = chat_prompts(model, given, settings, places, known)
    if read:
        _check_vocabulary(model, {prompt.ids for prompt in read}, read[0].end_of_turn)
    spellings = list(map(_spelling, listed, given))
    return [
        prompt if spelling is None else prompt._replace(spelling=spelling)
        for prompt, spelling in zip(read, itertools.cycle(spellings))
    ]


def listed_prompts(prompts: Prompts, chat: bool, name: str) -> list[Any]:
    """Checks one prompt or several without a model, and lists them as plain JSON values."""
    listed = enumerate(_each_prompt(prompts))
    return [_as_prompt(prompt, f"{name}[{row}]", chat) for row, prompt in listed]


def choose_prompts(
    model: LanguageModel,
    vectors: object,
    prompts: Prompts | None,
    chat: bool | None,
    settings: ChatSettings,
    places: Places,
) -> list[Prompt] | None:
    """Returns the caller's prompts, or else any that the vectors were fitted with.

    Args:
        model: The model that will read the prompts.
        vectors: `Vectors`, or anything else, which then has no prompts of its own.
        prompts: The caller's prompts, or None.
        chat: Whether the prompts go through the chat template, or None for the vectors' setting.
        settings: The caller's settings of a chat. Those that are None are taken from the vectors.
        places: In a chat, where in the assistant's turn the prompts end.
    """
    if not isinstance(vectors, Vectors):
        return read_prompts(model, prompts, bool(chat), settings, places)
    stored = vectors.framing
    if prompts is None and stored.is_kept_by(chat, *settings):
        if stored.prompts is None and stored.chat:
            holder = "they hold" if vectors.origin is None else "an export holds"
            raise InputError(
                f"these vectors are for a chat, and {holder} no prompts: give "
                "--prompt (prompts=), or --no-chat (chat=False) to use them outside a chat"
            )
        if stored.prompts is None:
            return None
        _check_vocabulary(model, {prompt.ids for prompt in stored.prompts}, stored.end_of_turn)
        return [prompt for prompt in restore_prompts(stored, len(vectors.status)) if prompt]

    if prompts is None and stored.prompts is not None:
        prompts = [without_system(stored.system, prompt.given) for prompt in stored.prompts]
    chat = stored.chat if chat is None else chat
    system, kwargs = settings
    if chat:
        system = stored.system if system is None else system
        kwargs = stored.chat_template_kwargs if kwargs is None else kwargs
        if isinstance(places, Place) and kwargs == stored.chat_template_kwargs:
            places = place_of_style(vectors) or places
    return read_prompts(model, prompts, chat, ChatSettings(system, kwargs), places, stored)


def place_of_style(vectors: Vectors) -> Place | None:
    """Returns where in the assistant's turn a chat's style begins, if it has no prompt to show it.

    That is before an answer without reasoning, unless `fitting["place"]` names another `Place`.
    Other vectors give None.
    """
    if not (vectors.is_style and vectors.chat) or vectors.framing.prompts:
        return None
    return Place.__members__.get(str(vectors.fitting.get("place")), Place.ANSWER)


def record_without_rows(
    model: LanguageModel, prompts: Prompts | None, chat: bool, settings: ChatSettings, end: bool
) -> StoredPrompts:
    """Returns what `Vectors` of no rows record, so that they can be joined to others like them."""
    system, kwargs = settings.checked(chat)
    return StoredPrompts(
        prompts=None if prompts is None else [],
        end=bool(end),
        end_of_turn=template_of(model).end_of_turn if chat else None,
        system=system or "",
        chat_template_kwargs=dict(kwargs or {}),
    )


def check_room(
    model: LanguageModel, prompts: Sequence[Prompt | None], lengths: Sequence[int]
) -> None:
    """Refuses a prompt after which the model's positions cannot hold a text of its row's length."""
    most = longest_sentence(model)
    for row, (prompt, length) in enumerate(zip(prompts, lengths, strict=True)):
        if prompt is not None and prompt_length(prompt) + length > most:
            raise InputError(
                f"prompts[{row}] has {prompt_length(prompt):,} tokens, which leaves no room for a "
                f"text of {length:,}: this model takes {most:,} in all"
            )


def notice_trailing_spaces(model: LanguageModel, prompts: Sequence[Prompt | None]) -> None:
    """Warns of prompts that end in a space, which most tokenizers join to the next word."""
    given = [prompt.given for prompt in prompts if prompt is not None and not prompt.chat]
    spaced = [text for text in given if isinstance(text, str) and text.endswith(" ")]
    count = sum(model.preprocess(text).endswith(" ") for text in spaced)
    if count:
        logger.warning(
            f"{count} of {len(given)} prompts end in a space, which is tokenized by itself: "
            "a model expects it at the start of the text"
        )


def _plain_prompts(model: LanguageModel, given: list[Any], known: StoredPrompts) -> list[Prompt]:
    """Tokenizes checked prompts outside a chat. Those that are `known` keep their ids."""
    keys = [json.dumps(prompt) for prompt in given]
    distinct = dict(zip(keys, given, strict=True))
    ids: dict[str, tuple[int, ...]] = {}
    if not known.chat:
        ids = {json.dumps(stored.given): stored.ids for stored in known.prompts or ()}
    new = {key: prompt for key, prompt in distinct.items() if key not in ids}
    ids.update(zip(new, map(tuple, _plain_ids(model, list(new.values()))), strict=True))
    _check_vocabulary(model, {ids[key] for key in distinct}, None)
    joined = _must_join(model, set(ids.values()), known)
    read = {key: Prompt(prompt, ids[key], joined=joined) for key, prompt in distinct.items()}
    return [read[key] for key in keys]


def _must_join(model: LanguageModel, ids: set[tuple[int, ...]], known: StoredPrompts) -> bool:
    """Tells whether texts must be tokenized as continuations of the plain prompts `ids`."""
    if not known.chat and known.has_prompt_tokens:
        return known.joined  # Vectors are always decoded in the way that they were fitted.
    return any(adds_a_space(model.tokenizer, prompt[1:]) for prompt in ids)


def _each_prompt(prompts: Prompts) -> list[Any]:
    """Lists the prompts. A single message is one prompt, and so is a single list of messages."""
    if isinstance(prompts, Mapping) and "role" in prompts:
        return [[prompts]]
    listed = each_of(prompts, "prompts")
    return [listed] if is_conversation(listed) else listed


def _as_prompt(prompt: Any, name: str, chat: bool) -> Any:
    """Checks one prompt, and returns it as plain JSON values, which a vector file can store."""
    prompt = prompt.tolist() if isinstance(prompt, np.ndarray) else prompt
    if not is_conversation(prompt):
        return as_text(prompt, name)
    if not chat:
        raise InputError(f"{name} is a list of messages, which needs --chat (chat=True)")
    try:
        messages = as_messages(prompt)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    return as_plain_json(messages, name)


def _spelling(prompt: Any, checked: Any) -> Any:
    """Returns the `Prompt.spelling` of a caller's prompt, which `_as_prompt` made `checked`."""
    turns = prompt.tolist() if isinstance(prompt, np.ndarray) else prompt
    if not has_plain_turns(turns):
        return None
    try:
        spelling = as_plain_json([*map(dict, turns)], "prompts")
    except InputError:
        return None  # Release 0.1.0 refused such a prompt, so it began no job with it.
    return None if spelling == checked else spelling


def _plain_ids(model: LanguageModel, prompts: list[Any]) -> list[list[int]]:
    """Tokenizes prompts outside a chat, each with one start token before it."""
    tokenized = tokenize(model, prompts)
    notice_surprises(model, tokenized, "prompts")
    start = [model.tokenizer.start_id]
    # Ids from another library's tokenizer may begin with the start token already.
    return [
        given if given[:1] == start else [*start, *example.ids.tolist()]
        for given, example in zip(prompts, tokenized, strict=True)
    ]


def _check_vocabulary(
    model: LanguageModel, prompts: set[tuple[int, ...]], end_of_turn: int | None
) -> None:
    """Refuses the ids of prompts if the model lacks one of them, as with a damaged file."""
    if prompts:
        largest = [max(ids) for ids in prompts]
        ids = np.array([*largest, end_of_turn or 0, *model.tokenizer.end_ids])
        check_ids(ids, len(model.network.readout.bias))
