"""`Example`: a text with all that is needed to fit it, to score it or to judge its decoding.

The facade turns a caller's texts and prompts into examples once, and the layers below take a list
of them. The examples of one list agree in whether they have a prompt, whether that prompt is a
chat, and whether an end token must follow, because they share compiled programs.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sentspace_jax.base import Tokenizer
from sentspace_jax.storage.prompts import Seam, StoredPrompt, StoredPrompts
from sentspace_jax.text.messages import NO_SETTINGS, ChatSettings


class Prompt(NamedTuple):
    """What the model reads before a text. A prompt carries no loss.

    Attributes:
        given: The prompt as the caller gave it: a string, token ids or a list of messages.
        ids: Every input that precedes the text, including any start token.
        end_of_turn: In a chat, the token that ends the assistant's turn. Otherwise it is None.
        joined: Whether the text must be tokenized as a continuation of this prompt, which
            `continuation.py` explains.
        spaced: Whether the chat template writes a space before the answer. It is then tokenized
            with the text, though it is no part of it.
        settings: In a chat, the system message and the template's variables that it was given.
        spelling: The caller's messages before `as_messages` tidied them, if that changed them and
            release 0.1.0 would have taken them. Its jobs are known by them.
    """

    given: Any
    ids: tuple[int, ...]
    end_of_turn: int | None = None
    joined: bool = False
    spaced: bool = False
    settings: ChatSettings = NO_SETTINGS
    spelling: Any = None

    @property
    def chat(self) -> bool:
        """Whether the prompt went through a chat template."""
        return self.end_of_turn is not None


class Source(NamedTuple):
    """Where an example came from.

    Attributes:
        text_index: The place of the text in the caller's list, from 0.
        original: The caller's string before preprocessing, or None if there was no string.
        by_ids: Whether the text is known by its ids, so that only those very ids recover it.
        piece_start: For a piece of a split text, the character of the whole text at which the
            piece begins. For a whole text it is None.
    """

    text_index: int
    original: str | None = None
    by_ids: bool = False
    piece_start: int | None = None


class Example(NamedTuple):
    """A text with its ids, its prompt and its ending. A piece of a split text is an example too.

    Attributes:
        text: The text after the model's preprocessing.
        ids: The text's token ids, as int32, without a start token or an end token.
        source: Where the text came from.
        prompt: What precedes the text, or None if only the start token does.
        end: Whether an end token must follow the text.
    """

    text: str
    ids: np.ndarray
    source: Source
    prompt: Prompt | None = None
    end: bool = True

    @property
    def text_index(self) -> int:
        """The place of the example's text in the caller's list."""
        return self.source.text_index

    @property
    def by_ids(self) -> bool:
        """Whether only these very ids recover the text."""
        return self.source.by_ids

    @property
    def is_whole(self) -> bool:
        """Whether this is a whole text, and not a piece of one."""
        return self.source.piece_start is None

    @property
    def content(self) -> str | list[int]:
        """What a decoding must give back: the ids if the text is known by them, or the string."""
        return self.ids.tolist() if self.source.by_ids else self.text

    @property
    def content_length(self) -> int:
        """The length of `content`, in ids or in characters."""
        return len(self.ids if self.source.by_ids else self.text)

    @property
    def positions(self) -> int:
        """The number of targets under teacher forcing: the prompt, the text and any end token."""
        return prompt_length(self.prompt) + len(self.ids) + self.end

    def matches(self, content: str | list[int]) -> bool:
        """Tells whether a decoded string or list of ids is this example's `content`."""
        return content == self.content

    def renumbered(self, text_index: int) -> "Example":
        """Returns the same example at another place in a list."""
        return self._replace(source=self.source._replace(text_index=text_index))


def prompt_length(prompt: Prompt | None) -> int:
    """Returns the number of tokens between the first input and the text."""
    return 0 if prompt is None else len(prompt.ids) - 1


def end_ids(tokenizer: Tokenizer, prompt: Prompt | StoredPrompts | None) -> tuple[int, ...]:
    """Returns the ids that end a text after this prompt. The first is the one that is fitted.

    They are the tokenizer's own end ids, preceded in a chat by the token that ends a turn.
    """
    first = () if prompt is None or prompt.end_of_turn is None else (prompt.end_of_turn,)
    return tuple(dict.fromkeys((*first, *tokenizer.end_ids)))


def store_prompts(prompts: Sequence[Prompt | None], end: bool) -> StoredPrompts:
    """Returns what a vector file records about one or more rows that have these prompts."""
    first = prompts[0]
    if first is None:
        return StoredPrompts(end=end)
    # Rows that have the same prompt object also share the stored one.
    objects = {id(prompt): prompt for prompt in prompts if prompt is not None}
    stored = {
        key: StoredPrompt(prompt.given, prompt.ids, _seam_of(prompt))
        for key, prompt in objects.items()
    }
    system, kwargs = first.settings
    return StoredPrompts(
        prompts=[stored[id(prompt)] for prompt in prompts],
        end=end,
        end_of_turn=first.end_of_turn,
        joined=first.joined and not first.chat,
        system=system or "",
        chat_template_kwargs=dict(kwargs or {}),
    )


def restore_prompts(stored: StoredPrompts, rows: int) -> list[Prompt | None]:
    """Returns the prompt of each of the `rows` rows of a vector file, or None for each."""
    if stored.prompts is None:
        return [None] * rows
    settings = ChatSettings(stored.system, stored.chat_template_kwargs)
    prompts: list[Prompt | None] = []
    for given, ids, seam in stored.prompts:
        joined = stored.joined or seam == "joined"
        prompts.append(Prompt(given, ids, stored.end_of_turn, joined, seam == "spaced", settings))
    return prompts


def _seam_of(prompt: Prompt) -> Seam:
    if prompt.spaced:
        return "spaced"
    return "joined" if prompt.chat and prompt.joined else None
