"""From a caller's prompts to a `Framing`, and pairing prompts with vectors."""

import dataclasses
import json
import logging
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import ArrayLike

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.space import checks
from sentspace_jax.storage.framing import PLAIN, Framing, Prompt
from sentspace_jax.storage.provenance import Provenance
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.chat import ChatTemplate
from sentspace_jax.text.continuation import adds_a_space
from sentspace_jax.text.padding import check_ids
from sentspace_jax.text.sentences import (
    Sentence,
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
"""One prompt, or several: each a string, token ids or, in a chat, a list of messages."""

_TEMPLATES: weakref.WeakKeyDictionary[LanguageModel, ChatTemplate] = weakref.WeakKeyDictionary()


class _Space(Protocol):
    model: LanguageModel

    @property
    def provenance(self) -> Provenance: ...


def frame_texts(
    model: LanguageModel,
    sentences: Sequence[Sentence],
    prompts: Prompts | None,
    chat: bool,
    end: bool,
    max_tokens: int,
) -> Framing:
    """For fitting. It refuses a prompt that leaves no room for a text that is within the cap."""
    framing = _one_each(_read_prompts(model, prompts, chat), len(sentences), "texts")
    check_room(model, framing, _lengths_within(model, sentences, max_tokens))
    if not end and (empty := [one.row for one in sentences if not len(one.ids)]):
        raise InputError(f"texts[{empty[0]}] is empty, so without an end token nothing is fitted")
    notice_trailing_spaces(model, framing)
    return dataclasses.replace(framing, end=bool(end))


def frame_vectors(
    space: _Space, vectors: Vectors | ArrayLike | None, prompts: Prompts | None, chat: bool | None
) -> tuple[np.ndarray, Framing]:
    """For decoding: z [N, dim] and its framing. One of either serves all of the other."""
    z, framing = _rows(space, vectors), _chosen_framing(space.model, vectors, prompts, chat)
    count = len(z)
    if count == 1 and framing.prompts is not None:
        count = len(framing.prompts)
    elif isinstance(vectors, Vectors) and vectors.shared:
        count = len(vectors.status)
    return np.broadcast_to(z, (count, z.shape[1])), _one_each(framing, count, "vectors")


def frame_scored(
    space: _Space,
    sentences: Sequence[Sentence],
    vectors: Vectors | ArrayLike | None,
    prompts: Prompts | None,
    chat: bool | None,
    end: bool | None,
    max_tokens: int,
) -> tuple[np.ndarray, Framing]:
    """For scoring: z [N, dim] and the framing of N sentences. One of either serves them all."""
    z, count = _rows(space, vectors), len(sentences)
    framing = _chosen_framing(space.model, vectors, prompts, chat)
    if isinstance(vectors, Vectors):
        vectors.check_unsplit("vectors")
    if len(z) not in (1, count):
        raise InputError(f"vectors has {len(z)} rows for {count} texts")
    if isinstance(vectors, Vectors):
        vectors.check_fitted("vectors")
    if prompts is not None or framing.prompts is None:
        framing = _one_each(framing, count, "texts")
    elif len({one.ids for one in framing.prompts}) == 1:
        framing = framing.take([0] * count)
    else:
        framing = _one_each(framing, count, "texts", "the vectors' ")
        _notice_other_texts(cast(Vectors, vectors), sentences)
    check_room(space.model, framing, _lengths_within(space.model, sentences, max_tokens))
    if prompts is not None:
        notice_trailing_spaces(space.model, framing)
    framing = framing if end is None else dataclasses.replace(framing, end=bool(end))
    return np.broadcast_to(z, (count, z.shape[1])), framing


def _lengths_within(model: LanguageModel, texts: Sequence[Sentence], max_tokens: int) -> list[int]:
    """Their lengths, but 0 for one over the cap, which is left out whatever its prompt."""
    most = longest_sentence(model, max_tokens)
    return [len(one.ids) if len(one.ids) <= most else 0 for one in texts]


def check_room(model: LanguageModel, framing: Framing, lengths: Iterable[int]) -> None:
    """Refuses a prompt that the model cannot follow with a text of that row's length."""
    most = longest_sentence(model)
    for row, length in enumerate(() if framing.prompts is None else lengths):
        if (used := framing.prompt_length(row)) + length > most:
            raise InputError(
                f"prompts[{row}] has {used:,} tokens, which leaves no room for a text of "
                f"{length:,}: this model takes {most:,} in all"
            )


def notice_trailing_spaces(model: LanguageModel, framing: Framing) -> None:
    """Most tokenizers give a space to the word after it, so one by itself is a rare token."""
    given = [] if framing.chat else [one.given for one in framing.prompts or ()]
    spaced = [one for one in given if isinstance(one, str) and one.endswith(" ")]
    count = sum(model.preprocess(one).endswith(" ") for one in spaced)
    if count:
        logger.warning(
            f"{count} of {len(given)} prompts end in a space, which is tokenized by itself: "
            "a model expects it at the start of the text"
        )


def _rows(space: _Space, vectors: Vectors | ArrayLike | None) -> np.ndarray:
    given = np.zeros(space.provenance.injection["dim"]) if vectors is None else vectors
    return checks.as_array("vectors", given, space.provenance)


def _chosen_framing(
    model: LanguageModel, vectors: object, prompts: Prompts | None, chat: bool | None
) -> Framing:
    """The vectors' own, but for the `prompts` and `chat` that are not None."""
    own = vectors.framing if isinstance(vectors, Vectors) else PLAIN
    if prompts is None and chat in (None, own.chat):
        _check_vocabulary(model, own)
        return own
    given = getattr(vectors, "prompts", None) if prompts is None else prompts
    framing = _read_prompts(model, given, own.chat if chat is None else chat, own)
    return dataclasses.replace(framing, end=own.end)


def _notice_other_texts(vectors: Vectors, sentences: Sequence[Sentence]) -> None:
    """Held-out texts may be as many as the fitted ones by chance."""
    known = (vectors.known_by(one.row, one.text, one.ids.tolist()) for one in sentences)
    if not any(vectors.stands_for(row, text) for row, text in enumerate(known)):
        logger.warning(
            "these texts are scored after the prompts that the vectors were fitted with; "
            "if they have prompts of their own, give those"
        )


def _read_prompts(
    model: LanguageModel, prompts: Prompts | None, chat: bool, known: Framing = PLAIN
) -> Framing:
    """With a row for each prompt. One that is among the `known` keeps the ids that it had."""
    template = _template_of(model) if chat else None
    if prompts is None:
        if chat:
            raise InputError("a chat needs prompts: give --prompt or --prompt-column")
        return PLAIN
    given = [_as_prompt(one, row, chat) for row, one in enumerate(_each_prompt(prompts))]
    keys = [*map(json.dumps, given)]
    read = {json.dumps(one.given): one for one in known.prompts or () if known.chat == bool(chat)}
    new = {key: one for key, one in zip(keys, given, strict=True) if key not in read}
    if template is None:
        ids = _plain_ids(model, [*new.values()])
    else:
        notice_markers(model, new.values(), "prompts")
        ids = [_chat_ids(model, template, one) for one in new.values()]
    read |= zip(new, map(Prompt, new.values(), map(tuple, ids)), strict=True)
    end_of_turn = None if template is None else (known if known.chat else template).end_of_turn
    framing = Framing([read[key] for key in keys], end_of_turn=end_of_turn)
    _check_vocabulary(model, framing)
    if chat:
        return framing
    if not known.chat and any(len(one.ids) > 1 for one in known.prompts or ()):
        return dataclasses.replace(framing, joined=known.joined)  # as the vectors were fitted
    distinct = {one.ids[1:] for one in read.values()}
    joined = any(adds_a_space(model.tokenizer, ids) for ids in distinct)
    return dataclasses.replace(framing, joined=joined)


def _one_each(framing: Framing, count: int, subject: str, whose: str = "") -> Framing:
    if framing.prompts is None or len(framing.prompts) == count:
        return framing
    if len(framing.prompts) != 1:
        raise InputError(
            f"{whose}{len(framing.prompts)} prompts do not pair with {count} {subject}: "
            "give one prompt for each, or one for all"
        )
    return framing.take([0] * count)


def _each_prompt(prompts: Prompts) -> list[Any]:
    if isinstance(prompts, Mapping) and "role" in prompts:
        return [[prompts]]
    listed = each_of(prompts, "prompts")
    return [listed] if _is_conversation(listed) else listed


def _is_conversation(prompt: object) -> bool:
    return isinstance(prompt, list | tuple) and any(isinstance(one, Mapping) for one in prompt)


def _as_prompt(prompt: Any, row: int, chat: bool) -> Any:
    """Checked, and as plain JSON values."""
    name = f"prompts[{row}]"
    prompt = prompt.tolist() if isinstance(prompt, np.ndarray) else prompt
    if not _is_conversation(prompt):
        return as_text(prompt, name)
    if not chat:
        raise InputError(f"{name} is a list of messages, which needs --chat (chat=True)")
    for message in prompt:
        parts = [message.get(key) for key in ("role", "content") if isinstance(message, Mapping)]
        if not (parts and all(isinstance(part, str) for part in parts)):
            raise InputError(f"{name}: a message needs a role and a content, both strings")
    try:
        return json.loads(json.dumps([*map(dict, prompt)], ensure_ascii=False).encode())
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold plain JSON values: {error}") from error


def _plain_ids(model: LanguageModel, prompts: list[Any]) -> list[list[int]]:
    notice_surprises(model, prompts, sentences := tokenize(model, prompts), "prompts")
    start = [model.tokenizer.start_id]
    # Ids from another library's tokenizer may have the start token already.
    return [
        given if given[:1] == start else [*start, *one.ids.tolist()]
        for given, one in zip(prompts, sentences, strict=True)
    ]


def _chat_ids(model: LanguageModel, template: ChatTemplate, prompt: Any) -> list[int]:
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


def _check_vocabulary(model: LanguageModel, framing: Framing) -> None:
    largest = [max(ids) for ids in {one.ids for one in framing.prompts or ()}]
    if largest:
        ids = np.array([*largest, *framing.end_ids(model.tokenizer)])
        check_ids(ids, len(model.network.readout.bias))
