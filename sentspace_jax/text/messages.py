"""The messages of a chat: checking them, and bringing the forms that datasets use into one.

That form is the one of `transformers`: a dict with a `role` and a `content`, both strings.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sentspace_jax.errors import InputError

Message = dict[str, Any]

ROLES = ("system", "developer", "user", "assistant", "tool", "ipython")
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")

_ROLE_OF_SPEAKER = {"human": "user"} | dict.fromkeys(
    ("gpt", "chatgpt", "bard", "bing", "model"), "assistant"
)
_KEYS_OF_TURNS = ({"role", "content"}, {"from", "value"}, {"role", "tool_calls"})
_TEXT_PARTS = ("text", "input_text", "output_text")


class ChatSettings(NamedTuple):
    """What is added to every prompt of a chat. None stands for a setting that was not given.

    Attributes:
        system: A system message that goes before each prompt. "" stands for no message.
        chat_template_kwargs: Variables for the chat template, such as `enable_thinking`.
    """

    system: str | None = None
    chat_template_kwargs: Mapping[str, Any] | None = None

    def checked(self, chat: bool) -> "ChatSettings":
        """Returns the settings as plain JSON values, with "" and {} for those that are None.

        Args:
            chat: Whether the prompts go through a chat template, which the settings need.

        Raises:
            InputError: If a setting has the wrong type, or is given outside a chat.
        """
        system = "" if self.system is None else self.system
        kwargs = {} if self.chat_template_kwargs is None else self.chat_template_kwargs
        if not isinstance(system, str):
            raise InputError(f"system must be a string, not {system!r:.40}")
        if not isinstance(kwargs, Mapping) or not all(isinstance(key, str) for key in kwargs):
            raise InputError(
                "chat_template_kwargs must give values by their names, "
                f'as in {{"enable_thinking": false}}, not {kwargs!r:.40}'
            )
        if (system or kwargs) and not chat:
            flag = "--system" if system else "--chat-template-kwargs"
            raise InputError(f"{flag} is for a chat, so it needs --chat (chat=True)")
        # Templates would take the string "false" for true.
        if not isinstance(kwargs.get("enable_thinking", False), bool):
            given = kwargs["enable_thinking"]
            raise InputError(f"enable_thinking must be true or false, not {given!r:.40}")
        # The order of the names must not make two jobs differ.
        kwargs = as_plain_json(dict(sorted(kwargs.items())), "chat_template_kwargs")
        return ChatSettings(as_plain_json(system, "system"), kwargs)


NO_SETTINGS = ChatSettings()


def as_plain_json(value: Any, name: str) -> Any:
    """Returns a copy of a value that a vector file can store. A refusal calls it `name`."""
    try:
        return json.loads(json.dumps(value, ensure_ascii=False).encode())
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold plain JSON values: {error}") from error


def is_turn(value: object) -> bool:
    """Tells whether a value has the keys of a message, in the usual form or in ShareGPT's."""
    return isinstance(value, Mapping) and any(keys <= value.keys() for keys in _KEYS_OF_TURNS)


def has_known_role(value: Any) -> bool:
    """Tells whether a value has the keys of a message, and a role that `as_messages` takes."""
    speaker = str(value.get("role") or value.get("from")).lower() if is_turn(value) else None
    return speaker in ROLES or speaker in _ROLE_OF_SPEAKER


def has_plain_turns(value: Any) -> bool:
    """Tells whether a value is a list of messages whose roles and contents are all strings.

    Release 0.1.0 took only such lists, and knew a job by them just as they were spelled.
    """
    return is_conversation(value) and all(
        isinstance(turn, Mapping) and isinstance(turn.get(key), str)
        for turn in value
        for key in ("role", "content")
    )


def holds_turns(value: object) -> bool:
    """Tells whether a value is a list in which some item has the keys of a message."""
    return isinstance(value, list) and any(map(is_turn, value))


def is_conversation(value: object) -> bool:
    """Tells whether a value is meant as a list of messages, and not as a text or token ids."""
    return isinstance(value, list | tuple) and any(isinstance(part, Mapping) for part in value)


def continues_a_turn(prompt: object) -> bool:
    """Tells whether a checked prompt ends in the first words of the assistant's answer."""
    last = prompt[-1] if isinstance(prompt, list) and prompt else None
    return isinstance(last, dict) and last["role"] == "assistant" and bool(last["content"])


def message(role: str, content: str) -> Message:
    """Makes a message."""
    return {"role": role, "content": content}


def in_turns(prompt: str | Sequence[Message]) -> list[Message]:
    """Returns the messages of a prompt. A string is a user's message."""
    return [message("user", prompt)] if isinstance(prompt, str) else list(prompt)


def with_system(system: str | None, prompt: Any) -> Any:
    """Puts a system message before a string or a list of messages, unless it is there already.

    A prompt of token ids is returned as it is.
    """
    if not system or not (isinstance(prompt, str) or is_conversation(prompt)):
        return prompt
    first = message("system", system)
    turns = in_turns(prompt)
    return turns if turns[:1] == [first] else [first, *turns]


def without_system(system: str, prompt: Any) -> Any:
    """Takes off a stored prompt the system message that was put before it, if there was one."""
    is_added = system and len(prompt) > 1 and prompt[0] == message("system", system)
    if not is_added:
        return prompt
    turns = prompt[1:]
    content = turns[0]["content"]
    return content if turns == in_turns(content) else turns


def as_messages(turns: Sequence[Any]) -> list[Message]:
    """Checks the turns of a conversation, and returns them as messages.

    ShareGPT's `from` and `value` become a role and a content, and a content in parts is joined.
    Null fields are dropped, because Parquet and Arrow give each message the fields of all others.

    Raises:
        InputError: If a turn is malformed, has an unknown role, or holds anything but text.
    """
    return [_as_message(turn, f"message {number}") for number, turn in enumerate(turns, 1)]


def _as_message(turn: Any, name: str) -> Message:
    fields = _without_nulls(turn) if isinstance(turn, Mapping) else {}
    if "role" not in fields and "from" in fields:
        fields["role"] = fields.pop("from")
        fields["content"] = fields.pop("value", None)
    # Many templates take even an empty list of calls for a call.
    for key in ("tool_calls", "function_call"):
        if not fields.get(key):
            fields.pop(key, None)
    speaker = fields.get("role")
    content = fields.get("content", "" if "tool_calls" in fields else None)
    if "function_call" in fields:
        raise InputError(f"{name} has a function_call, which no template reads: use tool_calls")
    if not isinstance(speaker, str) or not isinstance(content, str | list):
        raise InputError(f"{name} needs a role and a content, both strings")
    role = _ROLE_OF_SPEAKER.get(speaker.lower(), speaker.lower())
    if role not in ROLES:
        raise InputError(
            f"{name} has the unknown role {speaker!r:.40}: "
            "call it system, user, assistant or tool, or remove it"
        )
    if isinstance(content, list):
        content = "".join(_text_of(part, name) for part in content)
    return fields | message(role, content)


def _text_of(part: Any, name: str) -> str:
    """Returns the text of one part of a message's content, and refuses any other kind of part."""
    if isinstance(part, str):
        return part
    kind = part.get("type", "text") if isinstance(part, dict) else type(part).__name__
    if kind not in _TEXT_PARTS:
        raise InputError(f"{name} has a part of type {kind!r:.40}: only text is read, so remove it")
    if not isinstance(part.get("text"), str):
        raise InputError(f"{name} has a part that needs a string under the key text")
    return part["text"]


def _without_nulls(value: Any) -> Any:
    if hasattr(value, "tolist"):  # pandas holds nested lists as arrays
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [*map(_without_nulls, value)] if isinstance(value, list | tuple) else value
