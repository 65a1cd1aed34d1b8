"""Chat records, which are known by their keys, and the prompt and the answer that each holds."""

import ast
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.text.messages import (
    REASONING_KEYS,
    Message,
    as_messages,
    holds_turns,
    in_turns,
    is_conversation,
    is_turn,
    message,
)
from sentspace_jax.text.reading.columns import SENTENCES, Column
from sentspace_jax.text.reading.content import find_fault

CONVERSATION_KEYS = ("messages", "conversations", "conversation")
PROMPT_KEYS = ("instruction", "input", "context", "history", "system", "system_prompt", "tools")
ANSWERS = SENTENCES._replace(
    stand_ins=(
        *((key,) for key in CONVERSATION_KEYS),
        ("output", "instruction"),  # Alpaca
        ("completion", "prompt"),  # TRL
    )
)
"""The column of texts or, in a file that has none, the column that holds a chat record's answer."""

# Datasets add such fields as a time and a country to their messages. No template reads them.
_KEPT_KEYS = ("role", "content", "name", "tool_calls", "tool_call_id", *REASONING_KEYS)
_OPENS_TURNS = re.compile(r"""\s*\[\s*\{\s*["']""")
_KEY_OF_TURN = re.compile(r"""["'](role|from)["']\s*:\s*["']""")
_STRING_OR_GAP = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")|\}\s+(?=\{)""")

Fields = Mapping[str, Any]
"""The values of a record by their keys, without those that are null or empty."""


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


def optional_columns(*names: str) -> list[Column]:
    """Returns a column for each name, which a file need not have."""
    return [Column((name,), required=False) for name in names]


def fields_of(columns: Sequence[Column], cells: Sequence[object]) -> dict[str, Any]:
    """Returns a record's cells by the first names of their columns, but for the empty ones."""
    pairs = zip(columns, cells, strict=False)  # a format without columns has only one cell
    return {column.names[0]: cell for column, cell in pairs if cell not in (None, "")}


def parse_turns(cell: Any) -> Any:
    """Returns the messages that a cell spells, as JSON or as Python prints them, or else the cell.

    Raises:
        InputError: If the cell begins as a list of messages, and is none.
    """
    if is_turn(cell):
        return [cell]
    if not (isinstance(cell, str) and _OPENS_TURNS.match(cell) and _KEY_OF_TURN.search(cell)):
        return cell
    try:
        try:
            turns = json.loads(cell)
        except ValueError:
            # `datasets` and pandas may print an array, which has no commas between its items.
            listed = _STRING_OR_GAP.sub(lambda match: match[1] or "},", cell.strip())
            with warnings.catch_warnings(action="ignore"):
                turns = ast.literal_eval(listed)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise InputError(
            f"{cell!r:.40} begins as a list of messages, but is none: mend it, or save JSON Lines"
        ) from error
    return turns if holds_turns(turns) else cell


def conversation_key(fields: Fields) -> str | None:
    """Returns the key under which a record holds a list of messages, if it holds one."""
    for key in CONVERSATION_KEYS:
        if fields.get(key) == [] or is_conversation(parse_turns(fields.get(key))):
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
    exchange = Exchange(turns[:-1], message("assistant", "."), [])
    exchange.check_has_prompt()
    return exchange.as_pair()[0]


def conversation_to_answer(fields: Fields) -> list[Message] | None:
    """Returns the prompt in a record's conversation, for answers that stand in other columns."""
    key = conversation_key(fields)
    return None if key is None else before_answer(read_conversation(fields[key], key))


def after_prompt(prompt: Any, turns: list[Message]) -> list[Message]:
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
    if not all(isinstance(part, str) for part in parts):
        raise InputError("the instruction and the input must be strings: put them in quotes")
    question = "\n\n".join(part for part in parts if part.strip())
    history = fields.get("history") or []
    if history in ([], "[]"):
        return question
    if not isinstance(history, list) or not all(map(_is_two_strings, history)):
        raise InputError("history must be a JSON list of pairs of a question and its answer")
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
    return isinstance(pair, list) and [type(item) for item in pair] == [str, str]
