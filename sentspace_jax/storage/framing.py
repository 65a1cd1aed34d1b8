"""What stands before and after each text: its prompt and its end token. Vector files hold it."""

import dataclasses
import json
from collections.abc import Iterable, Sequence, Sized
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import msgspec
import numpy as np

from sentspace_jax.errors import InputError
from sentspace_jax.limits import MAX_TOKENS
from sentspace_jax.storage.records import parse_json, validated

if TYPE_CHECKING:  # they import JAX, which reading a vector file does not need
    from sentspace_jax.base import Tokenizer

_Id = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class Prompt(NamedTuple):
    """Its ids are kept, since a chat template may change, or hold today's date."""

    given: Any  # a string, token ids or messages
    ids: tuple[int, ...]  # every input before the text, with any start token


@dataclasses.dataclass(frozen=True)
class Framing:
    """The default is a text between the start token and the end token."""

    prompts: Sequence[Prompt] | None = None  # one for each text
    end: bool = True  # whether an end token must follow the text
    end_of_turn: int | None = None  # that token, in a chat
    joined: bool = False  # whether texts are spelled as they follow their prompts: `continuation`

    @property
    def chat(self) -> bool:
        return self.end_of_turn is not None

    @property
    def given(self) -> list[Any] | None:
        """Each text's prompt, as it was given."""
        return None if self.prompts is None else [one.given for one in self.prompts]

    def end_ids(self, tokenizer: "Tokenizer") -> tuple[int, ...]:
        """Any of these ends a text, and the first is appended to targets."""
        first = () if self.end_of_turn is None else (self.end_of_turn,)
        return tuple(dict.fromkeys((*first, *tokenizer.end_ids)))

    def prompt_length(self, row: int) -> int:
        """The tokens between the first input and that row's text."""
        return 0 if self.prompts is None else len(self.prompts[row].ids) - 1

    def positions(self, row: int, ids: Sized) -> int:
        """Those that teacher forcing takes, for this text in that row."""
        return self.prompt_length(row) + len(ids) + self.end

    def take(self, rows: Iterable[int]) -> "Framing":
        """That of the chosen texts."""
        if self.prompts is None:
            return self
        return dataclasses.replace(self, prompts=[self.prompts[row] for row in rows])

    def to_json(self) -> str:
        """Each distinct prompt stands once."""
        places: dict[tuple[str, tuple[int, ...]], int] = {}
        index = [
            places.setdefault((json.dumps(one.given), one.ids), len(places))
            for one in self.prompts or ()
        ]
        prompts = [{"prompt": json.loads(given), "ids": ids} for given, ids in places]
        content = {"prompts": prompts, "prompt_index": None if self.prompts is None else index}
        ending = {"end": self.end, "end_of_turn": self.end_of_turn}
        # Unfinished jobs know their prompts by a digest of this text, so an unused key stays out.
        return json.dumps(content | ending | ({"joined": True} if self.joined else {}))

    @classmethod
    def from_json(cls, text: str, source: object) -> "Framing":
        """The inverse of `to_json`, checked."""
        stored = validated(parse_json(text, source), _StoredFraming, source)
        distinct = [Prompt(one.prompt, one.ids) for one in stored.prompts]
        if stored.prompt_index is None:
            return cls(None, stored.end, stored.end_of_turn)
        if np.max(stored.prompt_index, initial=-1) >= len(distinct):
            raise InputError(f"{source}: prompt_index is out of range")
        prompts = [distinct[at] for at in stored.prompt_index]
        return cls(prompts, stored.end, stored.end_of_turn, stored.joined)


PLAIN = Framing()


class _Message(msgspec.Struct):
    role: str
    content: str


class _StoredPrompt(msgspec.Struct):
    prompt: str | list[Any]
    ids: Annotated[tuple[_Id, ...], msgspec.Meta(min_length=1, max_length=MAX_TOKENS)]

    def __post_init__(self) -> None:
        if isinstance(self.prompt, list) and self.prompt:
            is_chat = isinstance(self.prompt[0], dict)
            msgspec.convert(self.prompt, list[_Message] if is_chat else list[_Id])


class _StoredFraming(msgspec.Struct):
    prompts: list[_StoredPrompt]
    prompt_index: list[_Id] | None
    end: bool
    end_of_turn: _Id | None
    joined: bool = False
