"""Telling the stray characters in a sample from those that its text may well hold.

*Byte noise* puts made-up words in rare characters into some training sentences, so that every byte
token gets trained. A model that was trained so puts such a word into some of its samples too.
Masking the byte tokens would stop that, but they also spell `$`, `?` and `ü`. A sample is therefore
judged as a whole, by its characters, and is drawn again if one of them is stray.
"""

import string
import unicodedata
from typing import NamedTuple

import numpy as np

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.text.tokenizer import SentencePieceTokenizer

_PUNCTUATION = " !\"#$%&'()+,-./:;=?[]" + "‘’“”«»‐–—…¡¿§·£¥€°±×−²³½′″"
_ACCENTED = "".join(filter(str.isalpha, map(chr, range(0xC0, 0x180)))) + "ȘșȚț"


class Alphabet(NamedTuple):
    """The characters that are not stray: some single ones, and all those of some scripts."""

    characters: frozenset[str] = frozenset()
    scripts: frozenset[str] = frozenset()

    def extended(self, text: str) -> "Alphabet":
        """Returns this alphabet with the characters of `text` and the scripts of its letters."""
        # Most of Unicode's Latin letters are phonetic or obsolete, so Latin is never added whole.
        scripts = {_script(letter) for letter in set(text) if letter.isalpha()} - {"LATIN", ""}
        return Alphabet(self.characters.union(text), self.scripts | scripts)

    def spells(self, text: str) -> bool:
        """Tells whether `text` has no stray character."""
        unlisted = set(text) - self.characters
        return all(_script(character) in self.scripts for character in unlisted)


def _script(character: str) -> str:
    """Returns the first word of a character's Unicode name, such as CYRILLIC or CJK."""
    return unicodedata.name(character, "").partition(" ")[0]


class Cleaning(NamedTuple):
    """What a model's clean samples are made of.

    Attributes:
        alphabet: The characters of the tokenizer's learned tokens, with common punctuation and
            accented letters.
        safe_tokens: bool [V], the learned tokens and the end token, which spell nothing stray.
    """

    alphabet: Alphabet
    safe_tokens: np.ndarray


def cleaning_for(model: LanguageModel, clean: bool | None) -> Cleaning | None:
    """Returns how to clean a model's samples, or None if they are to stay as they were drawn.

    If `clean` is None, only the samples of a model that was trained with byte noise are cleaned.
    """
    tokenizer = model.tokenizer
    if not isinstance(tokenizer, SentencePieceTokenizer):
        if clean:
            raise InputError(f"clean is for models from sentspace train, and {model.name} is none")
        return None
    if not (tokenizer.byte_noise if clean is None else clean):
        return None
    learned = tokenizer.learned_ids()
    usual = string.ascii_letters + string.digits + _PUNCTUATION + _ACCENTED
    safe = np.isin(np.arange(len(model.network.readout.bias)), [*learned, *tokenizer.end_ids])
    return Cleaning(Alphabet().extended(usual + tokenizer.decode(learned)), safe)
