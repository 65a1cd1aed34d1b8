"""Tokenizing and decoding a text that follows a prompt, so that the two join exactly.

SentencePiece and similar tokenizers put a space before each text, and drop it again when they
decode. After a prompt that space would be real: "She was walk" and "ing home." would make the
model say "She was walk ing home.". Under such a tokenizer a prompt is marked as `joined`, and its
text is tokenized and decoded as it stands after the prompt.

Some chat templates do the opposite, and write a space before an answer. Such a prompt is marked as
`spaced`. Its text is tokenized with that space, and is decoded without it.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from sentspace_jax.base import LanguageModel, Tokenizer
from sentspace_jax.text.examples import Example, Prompt


def adds_a_space(tokenizer: Tokenizer, ids: Sequence[int]) -> bool:
    """Tells whether the tokenizer puts a space before a text, by trying it on the text of `ids`."""
    ids = tokenizer.encode(tokenizer.decode(ids))  # The given ids may begin inside a word.
    return tokenizer.decode([*ids, *ids]) != 2 * tokenizer.decode(ids)


def tokenizer_after(prompt: Prompt | None, tokenizer: Tokenizer) -> Tokenizer:
    """Returns the tokenizer for a text that follows `prompt`, which is usually the given one."""
    if prompt is not None and prompt.spaced:
        return _AfterSpace(tokenizer)
    if prompt is None or not prompt.joined or len(prompt.ids) < 2:
        return tokenizer
    return _AfterPrompt(tokenizer, prompt.ids[1:])


def with_prompt(
    model: LanguageModel, example: Example, prompt: Prompt | None, end: bool
) -> Example:
    """Gives a plain example its prompt and its ending.

    Args:
        model: The model whose tokenizer made the example.
        example: A text that was tokenized by itself.
        prompt: What precedes the text, if anything. If it is `joined` or `spaced`, a string is
            tokenized again as its continuation. Given ids stay, and are decoded again.
        end: Whether an end token must follow the text.
    """
    if prompt is None:
        return example if end == example.end else example._replace(end=end)
    text, ids, source = example.text, example.ids, example.source
    tokenizer = tokenizer_after(prompt, model.tokenizer)
    if tokenizer is model.tokenizer:
        return Example(text, ids, source, prompt, end)
    if source.original is None:
        return Example(tokenizer.decode(ids.tolist()), ids, source, prompt, end)
    if _lost_its_space(model, prompt, source.original, text):
        text = " " + text
    return Example(text, np.array(tokenizer.encode(text), np.int32), source, prompt, end)


def _lost_its_space(model: LanguageModel, prompt: Prompt, original: str, text: str) -> bool:
    """Tells whether preprocessing stripped the white space between a prompt and its text."""
    if text[:1].isspace():
        return False
    if isinstance(prompt.given, str) and prompt.given[-1:].isspace():
        return not model.preprocess(prompt.given)[-1:].isspace()
    return original[:1].isspace()


@dataclasses.dataclass(frozen=True)
class _Wrapped:
    """The part of a `Tokenizer` that no prompt changes."""

    tokenizer: Tokenizer

    @property
    def start_id(self) -> int:
        return self.tokenizer.start_id

    @property
    def end_ids(self) -> tuple[int, ...]:
        return self.tokenizer.end_ids


@dataclasses.dataclass(frozen=True)
class _AfterSpace(_Wrapped):
    """A `Tokenizer` whose ids spell a space and then the text."""

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(f" {text}") if text else []

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(ids).removeprefix(" ")


@dataclasses.dataclass(frozen=True)
class _AfterPrompt(_Wrapped):
    """A `Tokenizer` whose ids, put after a prompt's ids, add exactly the text to the prompt."""

    prompt: Sequence[int]  # The prompt's ids, without the start token.

    def encode(self, text: str) -> list[int]:
        # If the text begins with a space, the tokenizer's own space can stand in for it.
        usual = self.tokenizer.encode(text.removeprefix(" "))
        if self.decode(usual) == text:
            return usual
        # Otherwise a line break absorbs the added space, and is cut off again. This works because
        # no token spans a line break and a word.
        line_break = self.tokenizer.encode("\n")
        ids = self.tokenizer.encode("\n" + text)[len(line_break) :]
        # If neither spelling is exact, the text later gets the status `lossy_tokens`.
        return ids if self.decode(ids) == text else usual

    def decode(self, ids: Sequence[int]) -> str:
        before = self.tokenizer.decode(self.prompt)
        together = self.tokenizer.decode([*self.prompt, *ids])
        if not together.startswith(before):  # A prompt given as ids may end inside a character.
            return self.tokenizer.decode(ids)
        return together.removeprefix(before)
