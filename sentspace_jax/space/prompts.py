"""Reading a caller's prompts: checking them, and turning each into the ids that precede a text."""

import json
import logging
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.storage.prompts import NO_PROMPTS, StoredPrompts
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.chat import ChatTemplate
from sentspace_jax.text.continuation import adds_a_space
from sentspace_jax.text.examples import Prompt, prompt_length, restore_prompts
from sentspace_jax.text.padding import check_ids
from sentspace_jax.text.sentences import (
    Texts,
    as_text,
    each_of,
    longest_sentence,
    notice_markers,
    notice_surprises,
    tokenize,
)

logger = logging.getLogger(__name__)

Prompts = Texts | Iterable[Any]
"""One prompt or several. Each is a string, token ids or, in a chat, a list of messages."""

_TEMPLATES: weakref.WeakKeyDictionary[LanguageModel, ChatTemplate] = weakref.WeakKeyDictionary()


def read_prompts(
    model: LanguageModel, prompts: Prompts | None, chat: bool, known: StoredPrompts = NO_PROMPTS
) -> list[Prompt] | None:
    """Checks and tokenizes a caller's prompts. Equal prompts are tokenized only once.

    Args:
        model: The model that will read the prompts.
        prompts: One prompt, several, or None.
        chat: Whether the prompts go through the model's chat template.
        known: The prompts that some vectors were fitted with. A prompt that is among them keeps
            its stored ids, even if the chat template would now give others.

    Returns:
        A `Prompt` for each prompt that was given, or None if `prompts` is None.
    """
    template = _template_of(model) if chat else None
    if prompts is None:
        if chat:
            raise InputError("a chat needs prompts: give --prompt or --prompt-column")
        return None
    given = [_as_prompt(prompt, row, chat) for row, prompt in enumerate(_each_prompt(prompts))]
    keys = [json.dumps(prompt) for prompt in given]
    distinct = dict(zip(keys, given, strict=True))

    ids: dict[str, tuple[int, ...]] = {}
    if known.chat == bool(chat):
        ids = {json.dumps(stored.given): stored.ids for stored in known.prompts or ()}
    new = {key: prompt for key, prompt in distinct.items() if key not in ids}
    end_of_turn = None
    if template is None:
        new_ids = _plain_ids(model, list(new.values()))
    else:
        notice_markers(model, new.values(), "prompts")
        new_ids = [_chat_ids(model, template, prompt) for prompt in new.values()]
        end_of_turn = known.end_of_turn if known.chat else template.end_of_turn
    ids.update(zip(new, map(tuple, new_ids), strict=True))

    _check_vocabulary(model, {ids[key] for key in distinct}, end_of_turn)
    joined = not chat and _must_join(model, set(ids.values()), known)
    read = {key: Prompt(prompt, ids[key], end_of_turn, joined) for key, prompt in distinct.items()}
    return [read[key] for key in keys]


def choose_prompts(
    model: LanguageModel, vectors: object, prompts: Prompts | None, chat: bool | None
) -> list[Prompt] | None:
    """Returns the caller's prompts, or else any that the vectors were fitted with.

    Args:
        model: The model that will read the prompts.
        vectors: `Vectors`, or anything else, which then has no prompts of its own.
        prompts: The caller's prompts, or None.
        chat: Whether the prompts go through the chat template, or None for the vectors' setting.
    """
    if not isinstance(vectors, Vectors):
        return read_prompts(model, prompts, bool(chat))
    if prompts is not None or chat not in (None, vectors.chat):
        given = vectors.prompts if prompts is None else prompts
        return read_prompts(model, given, vectors.chat if chat is None else chat, vectors.framing)
    if vectors.framing.prompts is None:
        return None
    stored = vectors.framing
    _check_vocabulary(model, {prompt.ids for prompt in stored.prompts or ()}, stored.end_of_turn)
    return [prompt for prompt in restore_prompts(stored, len(vectors.status)) if prompt is not None]


def record_without_rows(
    model: LanguageModel, prompts: Prompts | None, chat: bool, end: bool
) -> StoredPrompts:
    """Returns what `Vectors` of no rows record, so that they can be joined to others like them."""
    end_of_turn = _template_of(model).end_of_turn if chat else None
    return StoredPrompts(None if prompts is None else [], bool(end), end_of_turn)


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
    return [listed] if _is_conversation(listed) else listed


def _is_conversation(prompt: object) -> bool:
    return isinstance(prompt, list | tuple) and any(isinstance(part, Mapping) for part in prompt)


def _as_prompt(prompt: Any, row: int, chat: bool) -> Any:
    """Checks one prompt, and returns it as plain JSON values, which a vector file can store."""
    name = f"prompts[{row}]"
    prompt = prompt.tolist() if isinstance(prompt, np.ndarray) else prompt
    if not _is_conversation(prompt):
        return as_text(prompt, name)
    if not chat:
        raise InputError(f"{name} is a list of messages, which needs --chat (chat=True)")
    for message in prompt:
        is_valid = isinstance(message, Mapping) and all(
            isinstance(message.get(key), str) for key in ("role", "content")
        )
        if not is_valid:
            raise InputError(f"{name}: a message needs a role and a content, both strings")
    try:
        messages = [dict(message) for message in prompt]
        return json.loads(json.dumps(messages, ensure_ascii=False).encode())
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold plain JSON values: {error}") from error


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


def _chat_ids(model: LanguageModel, template: ChatTemplate, prompt: Any) -> list[int]:
    """Renders one prompt with the chat template. A string is taken as a user's message."""
    if _is_conversation(prompt):
        return template(prompt)
    if isinstance(prompt, str):
        return template([{"role": "user", "content": prompt}])
    [message] = tokenize(model, [prompt])
    # Ids with a special token among them have been through the template already.
    is_rendered = template.special_ids.intersection(prompt)
    return prompt if is_rendered else _chat_ids(model, template, message.text)


def _template_of(model: LanguageModel) -> ChatTemplate:
    if model not in _TEMPLATES:
        _TEMPLATES[model] = ChatTemplate(model)
    return _TEMPLATES[model]


def _check_vocabulary(
    model: LanguageModel, prompts: set[tuple[int, ...]], end_of_turn: int | None
) -> None:
    """Refuses the ids of prompts if the model lacks one of them, as with a damaged file."""
    if prompts:
        largest = [max(ids) for ids in prompts]
        ids = np.array([*largest, end_of_turn or 0, *model.tokenizer.end_ids])
        check_ids(ids, len(model.network.readout.bias))
