"""The prompts that a vector file stores, and their JSON in the file's array named `framing`."""

import dataclasses
import json
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from sentspace_jax.errors import InputError
from sentspace_jax.limits import MAX_TOKENS
from sentspace_jax.storage.records import parse_json, validated

Seam = Literal["joined", "spaced"] | None
"""How an answer's ids follow its prompt's in a chat.

A "joined" answer is tokenized as a continuation, without the space that its tokenizer puts before a
text. A "spaced" one is tokenized after a space that belongs to the template. Under None, it is
tokenized by itself.
"""

_Id = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class StoredPrompt(NamedTuple):
    """One text's prompt, as a vector file stores it.

    Attributes:
        given: The prompt as the caller gave it: a string, token ids or a list of messages. If the
            caller also gave a system message, it is the list of all messages, with that one first.
        ids: Every input that precedes the text, including any start token. The ids are stored
            because a chat template may change, or may contain today's date.
        seam: In a chat, how the text's ids follow these.
    """

    given: Any
    ids: tuple[int, ...]
    seam: Seam = None


@dataclasses.dataclass(frozen=True)
class StoredPrompts:
    """What a vector file records about the prompt before each text and the end token after it.

    Attributes:
        prompts: One prompt for each row, or None if the texts have no prompts.
        end: Whether an end token must follow each text.
        end_of_turn: In a chat, the token that ends the assistant's turn. Otherwise it is None.
        joined: Whether each text was tokenized as a continuation of its prompt, which
            `text/continuation.py` explains. A chat says that for each prompt, in its `seam`.
        system: The system message that was put before each prompt, or "" for none.
        chat_template_kwargs: The further variables that the chat template was given.
    """

    prompts: Sequence[StoredPrompt] | None = None
    end: bool = True
    end_of_turn: int | None = None
    joined: bool = False
    system: str = ""
    chat_template_kwargs: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)

    @property
    def chat(self) -> bool:
        """Whether the prompts went through a chat template."""
        return self.end_of_turn is not None

    @property
    def has_prompt_tokens(self) -> bool:
        """Whether any prompt holds more than a start token."""
        return any(len(prompt.ids) > 1 for prompt in self.prompts or ())

    def is_kept_by(self, chat: bool | None, system: object, chat_template_kwargs: object) -> bool:
        """Tells whether each of a caller's options is None, or the one that is recorded here."""
        return (
            chat in (None, self.chat)
            and system in (None, self.system)
            and chat_template_kwargs in (None, self.chat_template_kwargs)
        )

    def take(self, rows: Iterable[int]) -> "StoredPrompts":
        """Returns the record of the chosen rows."""
        if self.prompts is None:
            return self
        return dataclasses.replace(self, prompts=[self.prompts[row] for row in rows])

    def to_json(self) -> str:
        """Returns the record as JSON, in which each distinct prompt appears once.

        An unfinished job knows its prompts by a digest of this text. A change to the keys or to
        their order would therefore keep such a job from resuming.
        """
        places: dict[tuple[str, tuple[int, ...], Seam], int] = {}
        # A prompt that serves many rows is usually one object, which is serialised only once.
        objects = {id(prompt): prompt for prompt in self.prompts or ()}
        place_of_object = {
            identity: places.setdefault(
                (json.dumps(prompt.given), prompt.ids, prompt.seam), len(places)
            )
            for identity, prompt in objects.items()
        }
        index = [place_of_object[id(prompt)] for prompt in self.prompts or ()]
        content = {
            "prompts": [
                {"prompt": json.loads(given), "ids": ids} | ({"seam": seam} if seam else {})
                for given, ids, seam in places
            ],
            "prompt_index": None if self.prompts is None else index,
            "end": self.end,
            "end_of_turn": self.end_of_turn,
        }
        for name in ("joined", "system", "chat_template_kwargs"):
            if getattr(self, name):
                content[name] = getattr(self, name)
        return json.dumps(content)

    @classmethod
    def from_json(cls, text: str, source: object) -> "StoredPrompts":
        """Parses and checks the JSON that `to_json` wrote. Errors name the `source`."""
        parsed = validated(parse_json(text, source), _RecordSchema, source)
        distinct = [StoredPrompt(entry.prompt, entry.ids, entry.seam) for entry in parsed.prompts]
        index = parsed.prompt_index
        if max(index or (), default=-1) >= len(distinct):
            raise InputError(f"{source}: prompt_index is out of range")
        prompts = None if index is None else [distinct[place] for place in index]
        return cls(
            prompts,
            parsed.end,
            parsed.end_of_turn,
            parsed.joined,
            parsed.system,
            parsed.chat_template_kwargs,
        )


NO_PROMPTS = StoredPrompts()
"""The record of plain texts, each of which lies between the start token and an end token."""


class _MessageSchema(msgspec.Struct):
    role: str
    content: str


class _PromptSchema(msgspec.Struct):
    prompt: str | list[Any]
    ids: Annotated[tuple[_Id, ...], msgspec.Meta(min_length=1, max_length=MAX_TOKENS)]
    seam: Seam = None

    def __post_init__(self) -> None:
        # A union of two list types is beyond msgspec, so the list is checked here.
        if isinstance(self.prompt, list) and self.prompt:
            is_chat = isinstance(self.prompt[0], dict)
            msgspec.convert(self.prompt, list[_MessageSchema] if is_chat else list[_Id])


class _RecordSchema(msgspec.Struct):
    prompts: list[_PromptSchema]
    prompt_index: list[_Id] | None
    end: bool
    end_of_turn: _Id | None
    joined: bool = False
    system: str = ""
    chat_template_kwargs: dict[str, Any] = msgspec.field(default_factory=dict)
