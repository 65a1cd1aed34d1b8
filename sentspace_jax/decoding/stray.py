"""Telling a sample's stray characters from those that its text may well hold.

Byte noise teaches a model to put a made-up word into some sentences. Masking the byte pieces would
stop that, but they also spell `$`, `?` and `ü`. So samples are judged whole, by their characters.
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
    """Some characters, and the whole script of each letter among them."""

    characters: frozenset[str] = frozenset()
    scripts: frozenset[str] = frozenset()

    def extended(self, text: str) -> "Alphabet":
        """With what `text` is written in."""
        # Most of Unicode's Latin letters are phonetic or obsolete, so each counts by itself.
        scripts = {_script(one) for one in set(text) if one.isalpha()} - {"LATIN", ""}
        return Alphabet(self.characters.union(text), self.scripts | scripts)

    def spells(self, text: str) -> bool:
        """Whether `text` has no stray character."""
        return all(_script(one) in self.scripts for one in set(text) - self.characters)


def _script(character: str) -> str:
    """The first word of its Unicode name, such as CYRILLIC or CJK."""
    return unicodedata.name(character, "").partition(" ")[0]


class Cleaning(NamedTuple):
    """What a model's clean samples are made of."""

    alphabet: Alphabet  # that of its learned pieces, with common punctuation and accents
    safe_tokens: np.ndarray  # bool [V]: those pieces and the end token, which spell nothing else


def cleaning_for(model: LanguageModel, clean: bool | None) -> Cleaning | None:
    """None leaves samples as drawn. By default, only a model trained with byte noise is cleaned."""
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
