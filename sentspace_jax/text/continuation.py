"""Tokenizing and decoding a text that follows a prompt, so that the two join exactly.

SentencePiece and its like put a space before each text, and drop it again when they decode. After
a prompt that space would be real: "She was walk" and "ing home." would make the model say
"She was walk ing home.". A text is therefore spelled, and read back, as it stands after its prompt.
"""

import dataclasses
from collections.abc import Sequence

from sentspace_jax.base import Tokenizer
from sentspace_jax.storage.framing import Framing


def adds_a_space(tokenizer: Tokenizer, ids: Sequence[int]) -> bool:
    """Whether the tokenizer puts a space before a text, as judged by the text of these ids."""
    ids = tokenizer.encode(tokenizer.decode(ids))  # since they may begin inside a word
    return tokenizer.decode([*ids, *ids]) != 2 * tokenizer.decode(ids)


def tokenizer_after(framing: Framing, row: int, tokenizer: Tokenizer) -> Tokenizer:
    """The tokenizer for the text in that row: the model's own, unless it must join a prompt."""
    if not framing.joined or framing.prompts is None or len(framing.prompts[row].ids) < 2:
        return tokenizer
    return _AfterPrompt(tokenizer, framing.prompts[row].ids[1:])


@dataclasses.dataclass(frozen=True)
class _AfterPrompt:
    """A `Tokenizer` whose ids, put after the prompt's, add exactly the text to the prompt."""

    tokenizer: Tokenizer
    prompt: Sequence[int]  # without the start token

    @property
    def start_id(self) -> int:
        return self.tokenizer.start_id

    @property
    def end_ids(self) -> tuple[int, ...]:
        return self.tokenizer.end_ids

    def encode(self, text: str) -> list[int]:
        # The tokenizer's own space stands in for one that the text begins with.
        usual = self.tokenizer.encode(text.removeprefix(" "))
        if self.decode(usual) == text:
            return usual
        # Otherwise something else must take that space. No piece spans a line break and a word.
        line_break = self.tokenizer.encode("\n")
        ids = self.tokenizer.encode("\n" + text)[len(line_break) :]
        # If neither spelling is exact, the text gets the status `lossy_tokens`.
        return ids if self.decode(ids) == text else usual

    def decode(self, ids: Sequence[int]) -> str:
        before = self.tokenizer.decode(self.prompt)
        together = self.tokenizer.decode([*self.prompt, *ids])
        if not together.startswith(before):  # a prompt of ids may end inside a character
            return self.tokenizer.decode(ids)
        return together.removeprefix(before)
