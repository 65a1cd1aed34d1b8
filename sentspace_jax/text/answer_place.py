"""Finding what a chat template writes before the assistant's answer.

That is often just its generation prompt, but not always. Qwen3's template, for one, ends its
generation prompt before the model's reasoning, and writes an empty `<think>` block before an answer
that has none. So the chat is rendered with a mark for an answer, and is cut at that mark.
"""

import enum
import re
import secrets
from collections.abc import Callable, Sequence

from sentspace_jax.errors import InputError
from sentspace_jax.text.messages import REASONING_KEYS, Message, message

Render = Callable[[Sequence[Message], bool], str]
"""Renders messages, with or without the generation prompt after them."""

_THINK = "<think>"
# Filters such as `upper` leave digits alone, and no message holds so many random ones by chance.
_MARK = str(10**30 + secrets.randbelow(10**30))


class Place(enum.Enum):
    """Where in the assistant's turn a prompt ends.

    Attributes:
        ANSWER: Before an answer without reasoning.
        REASONING: Before a text that begins with its own `<think>` block.
        IN_REASONING: Before a text that closes a `<think>` block which it did not open.
        GENERATION: After the generation prompt, where the model chooses whether to reason.
    """

    ANSWER = enum.auto()
    REASONING = enum.auto()
    IN_REASONING = enum.auto()
    GENERATION = enum.auto()

    @classmethod
    def of(cls, text: str) -> "Place":
        """Returns the place where a template puts this text."""
        if text.lstrip().startswith(_THINK):
            return cls.REASONING
        return cls.IN_REASONING if "</think>" in text else cls.ANSWER


def text_before(render: Render, messages: Sequence[Message], place: Place) -> str:
    """Returns the text of a chat up to the place where the model goes on.

    Args:
        render: Runs the template.
        messages: The prompt. If the assistant has the last turn, that turn is left open, as under
            `continue_final_message` in `transformers`.
        place: Where the prompt ends, if the assistant's turn is still to come.

    Raises:
        InputError: If the template leaves out the turn that is to be continued.
    """
    if messages[-1]["role"] == "assistant":
        return _left_open(render, messages)
    generation = render(messages, True)
    if place is Place.GENERATION:
        return generation
    if place is Place.IN_REASONING:
        reasoned = message("assistant", f"{_MARK}\n</think>\n\n.")
        before, mark, _ = render([*messages, reasoned], False).partition(_MARK)
        return before if mark else generation
    if place is Place.REASONING:
        reasoned = message("assistant", f"{_THINK}\n{_MARK}\n</think>\n\n.")
        rendered = render([*messages, reasoned], False)
        block = re.search(rf"{_THINK}\s*{_MARK}", rendered)
        if block:
            return rendered[: block.start()]

    before, mark, _ = render([*messages, message("assistant", _MARK)], False).partition(_MARK)
    # A space belongs to the answer's first token.
    if mark and before.startswith(generation):
        return generation + before.removeprefix(generation).rstrip(" ")
    # Where the two differ otherwise, the generation prompt is what the model will be given. Some
    # templates write the system message only there. But an answer is no part of the reasoning.
    is_reasoning = generation.rstrip().endswith(_THINK)
    return before if mark and (is_reasoning or place is Place.REASONING) else generation


def left_out_role(render: Render, messages: Sequence[Message]) -> str | None:
    """Returns the role of a message that the template silently leaves out, if there is one.

    Every template writes the turns of the user and the assistant, so those are not tried.
    """
    is_open = messages[-1]["role"] == "assistant"
    for index, turn in enumerate(messages):
        if turn["role"] not in ("user", "assistant"):
            marked = [*messages[:index], turn | {"content": _MARK}, *messages[index + 1 :]]
            if _MARK not in render(marked, not is_open):
                return turn["role"]
    return None


def leaves_out_reasoning(render: Render, messages: Sequence[Message]) -> bool:
    """Tells whether a prompt ends in an answer's reasoning, which the template silently omits."""
    *earlier, last = messages
    marked = {key: _MARK for key in REASONING_KEYS if last.get(key)}
    if last["role"] != "assistant" or not marked:
        return False
    return _MARK not in render([*earlier, last | marked | {"content": "."}], False)


def without_reasoning(messages: Sequence[Message]) -> list[Message]:
    """Returns the prompt that an answer would have without the reasoning in its last turn."""
    *earlier, last = messages
    # An empty turn that is only there for the reasoning goes too. After another turn of the
    # assistant it stays, and keeps the two answers apart.
    if not last["content"] and earlier and earlier[-1]["role"] != "assistant":
        return earlier
    return [*earlier, {key: value for key, value in last.items() if key not in REASONING_KEYS}]


def _left_open(render: Render, messages: Sequence[Message]) -> str:
    *earlier, last = messages

    def cut(content: str) -> tuple[str, str, str]:
        return render([*earlier, last | {"content": f"{content}{_MARK} "}], False).partition(_MARK)

    before, mark, after = cut(last["content"])
    if not mark:
        raise InputError("the chat template leaves out the assistant's turn that is to go on")
    if not after.startswith(" "):  # The template trims each message.
        before, _, _ = cut(last["content"].rstrip())
    return before if last["content"] else before.rstrip(" ")
