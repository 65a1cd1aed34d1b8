"""Chat records, which are known by their keys, and the prompt and the answer that each holds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.text.messages import (
    REASONING_KEYS,
    Message,
    as_messages,
    in_turns,
    is_conversation,
    message,
)
from sentspace_jax.text.reading.columns import SENTENCES
from sentspace_jax.text.reading.content import find_fault
from sentspace_jax.text.reading.fields import Fields
from sentspace_jax.text.reading.rows import is_number
from sentspace_jax.text.reading.spelled import opens_turns, parse_literal, parse_turns

CONVERSATION_KEYS = ("messages", "conversations", "conversation")
PROMPT_KEYS = (
    *("instruction", "question", "input", "context"),
    *("history", "system", "system_prompt", "tools"),
)
PAIR_KEYS = ("chosen", "rejected", "answer_matching_behavior", "answer_not_matching_behavior")
ANSWERS = SENTENCES._replace(
    fallbacks=(
        *((key,) for key in CONVERSATION_KEYS),
        ("completion", "prompt"),  # TRL
        ("output", "instruction"),  # Alpaca
    )
)
"""The column of texts or, in a file that has none, the column that holds a chat record's answer."""

# Datasets add such fields as a time and a country to their messages. No template reads them.
_KEPT_KEYS = ("role", "content", "name", "tool_calls", "tool_call_id", *REASONING_KEYS)


class Exchange(NamedTuple):
    """A conversation, cut at its last answer.

    Attributes:
        prompt: The messages before the answer.
        answer: The assistant's last message.
        later: The messages after the answer.
    """

    prompt: list[Message]
    answer: Message
    later: list[Message]

    def check_has_prompt(self) -> None:
        """Refuses a conversation that begins with its only answer."""
        if not self.prompt:
            raise InputError("this conversation has no prompt: add a turn before the answer")

    def as_pair(self) -> tuple[list[Message], str]:
        """Returns the prompt and the text to fit or score.

        Raises:
            InputError: If the answer is not a text.
        """
        if "tool_calls" in self.answer:
            raise InputError("the last answer is a tool call, and no text: remove this record")
        if not self.answer["content"].strip():
            raise InputError("the last answer is empty: fill it in, or remove this record")
        # An empty turn holds the answer's reasoning, and keeps it from joining an earlier answer.
        has_reasoning = any(self.answer.get(key) for key in REASONING_KEYS)
        follows_an_answer = bool(self.prompt) and self.prompt[-1]["role"] == "assistant"
        opening = [self.answer | {"content": ""}] if has_reasoning or follows_an_answer else []
        return [*self.prompt, *opening], self.answer["content"]


def conversation_key(
    records: Sequence[Fields], keys: Sequence[str] = CONVERSATION_KEYS
) -> str | None:
    """Returns the first of the `keys` under which any record holds a list of messages."""
    for key in keys:
        cells = (fields.data.get(key) for fields in records)  # It may yet go unread.
        if any(cell == [] or is_conversation(cell) or opens_turns(cell) for cell in cells):
            return key
    return None


def read_conversation(cell: Any, key: str = "a conversation") -> list[Message]:
    """Returns the checked messages of a cell. A refusal calls the cell `key`."""
    turns = parse_turns(cell)
    if turns == []:
        raise InputError("this conversation has no answer, nor any other message: remove it")
    if not is_conversation(turns):
        raise InputError(
            f"{key} must be a list of messages, not {cell!r:.40}: "
            "mend this record, or choose a text with --column"
        )
    messages = as_messages(turns)
    for number, turn in enumerate(messages, 1):
        fault = find_fault(turn["content"])
        if fault:
            raise InputError(f"message {number}: {fault}")
    return [{name: turn[name] for name in _KEPT_KEYS if name in turn} for turn in messages]


def cut_at_answer(turns: Sequence[Message]) -> Exchange:
    """Cuts a conversation at the assistant's last turn, and refuses one that has no such turn."""
    answers = [index for index, turn in enumerate(turns) if turn["role"] == "assistant"]
    if not answers:
        raise InputError(
            "this conversation has no answer: add a turn of the assistant, or remove it"
        )
    last = answers[-1]
    return Exchange(list(turns[:last]), turns[last], list(turns[last + 1 :]))


def before_answer(turns: list[Message]) -> list[Message]:
    """Returns the messages that ask for an answer: all, but for an answer that ends them."""
    if turns[-1]["role"] != "assistant":
        return turns
    # The model is to write the answer anew, so its words and its reasoning must not count. Any
    # text will do in their place, since only the prompt is kept.
    exchange = Exchange(turns[:-1], message("assistant", "."), [])
    exchange.check_has_prompt()
    return exchange.as_pair()[0]


def pair_prompt_keys(records: Sequence[Fields]) -> tuple[str, ...]:
    """Returns the keys that hold the prompts of a file of pairs, which may be none."""
    filled = {key for fields in records for key in fields}
    if "prompt" in filled:
        return ("prompt",)
    if all(is_number(str(fields.get("question", 0))) for fields in records):
        filled.discard("question")  # The questions are only numbered.
    asked = [key for key in ("instruction", "question", "input") if key in filled]
    if asked:
        return (*asked, "context")
    key = conversation_key(records, (*CONVERSATION_KEYS, "context"))
    return () if key is None else (key,)


def pair_prompt(fields: Fields, keys: Sequence[str]) -> Any:
    """Returns what a record holds under its file's `pair_prompt_keys`, or None if nothing."""
    parts = [parse_turns(fields[key]) for key in keys if key in fields]
    if not parts:
        return None
    if keys[0] in CONVERSATION_KEYS:
        return before_answer(read_conversation(parts[0], keys[0]))
    if len(keys) == 1 or (len(parts) == 1 and not isinstance(parts[0], str)):
        return parts[0]
    # Datasets that were converted from one form to another may hold a question twice.
    distinct = [part for index, part in enumerate(parts) if part not in parts[:index]]
    return _after_history(fields, distinct)


def whole_conversation(prompt: Any, turns: list[Message]) -> list[Message]:
    """Returns the whole conversation of a prompt and an answer that is given as messages.

    Preference data comes in two forms: its answers either follow the prompt, or repeat it.

    Args:
        prompt: A string, a list of messages, or None.
        turns: The messages of the answer.

    Raises:
        InputError: If the answer holds a conversation with another prompt.
    """
    if not prompt:
        return turns
    if not isinstance(prompt, str) and not is_conversation(prompt):
        raise InputError("an answer that is a list of messages needs a prompt of words, not of ids")
    before = in_turns(prompt)
    if turns[: len(before)] == before:
        return turns
    if turns[0]["role"] == "assistant":
        return [*before, *turns]
    # A string beside a whole conversation is a copy of its question, which may have been tidied.
    missing = [] if isinstance(prompt, str) else [turn for turn in before if turn not in turns]
    if any(turn["role"] != "system" for turn in missing):
        raise InputError("the answer holds a conversation with another prompt: make the two agree")
    return [*missing, *turns]


def alpaca_prompt(fields: Fields) -> str | list[Message]:
    """Returns an Alpaca record's instruction and any input, after any earlier turns.

    Dolly's records call their input `context`.
    """
    parts = [fields.get(key, "") for key in ("instruction", "input", "context")]
    return _after_history(fields, parts)


def _after_history(fields: Fields, parts: Sequence[Any]) -> str | list[Message]:
    """Joins the parts of a question, and puts any `history` of the record before it."""
    if not all(isinstance(part, str) for part in parts):
        raise InputError(
            "the question, its input and its context must be strings: "
            "put them in quotes, or remove all but one"
        )
    question = "\n\n".join(part for part in parts if part.strip())
    history = fields.get("history") or []
    if isinstance(history, str):
        history = parse_literal(history)
    if history == []:
        return question
    if not isinstance(history, list) or not all(map(_is_two_strings, history)):
        raise InputError("history must be a list of pairs of a question and its answer")
    turns = []
    for asked, answered in history:
        turns += [message("user", asked), message("assistant", answered)]
    return [*turns, message("user", question)]


def with_own_system(fields: Fields, prompt: Any) -> Any:
    """Puts a record's field `system` before its prompt, and refuses a record that has `tools`."""
    if fields.get("tools") not in (None, [], "[]"):
        raise InputError(
            "this record has tools of its own, which are not read: remove that key, and give the "
            """tools to all records with --chat-template-kwargs '{"tools": [...]}'"""
        )
    system = fields.get("system", fields.get("system_prompt", ""))
    if not isinstance(system, str):
        raise InputError(f"system must be a string, not {system!r:.40}")
    if not system.strip():
        return prompt
    if not isinstance(prompt, str) and prompt and not is_conversation(prompt):
        raise InputError("a prompt of token ids takes no system message: remove the key system")
    turns = in_turns(prompt)
    if not turns or turns[0]["role"] != "system":
        return [message("system", system), *turns]
    if turns[0]["content"] != system:
        raise InputError("the key system and the first message differ: keep only one of them")
    return turns


def _is_two_strings(pair: Any) -> bool:
    return isinstance(pair, list | tuple) and [type(item) for item in pair] == [str, str]
