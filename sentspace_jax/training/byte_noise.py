"""Adds made-up words in rare characters to training text, so that every byte token is trained.

The tokenizer spells an unknown character as byte tokens. Training only ever lowers the logit of a
token that never occurs, until no vector can make the model say it. The prose of English Wikipedia,
for example, has no emoji, no Cyrillic and no backslash.
"""

import random
import string
from collections.abc import Iterable, Iterator

_SYMBOLS = string.punctuation * 2 + "".join(map(chr, [*range(32), 127]))
_BLOCK = 128
# Ranges of code points that a word's block comes from, with their weights.
_RANGES = {
    (0x80, 0x800): 4.0,  # two bytes: accents, Greek, Cyrillic, Hebrew, Arabic
    (0x800, 0xD800): 3.0,  # three bytes: Indic and East Asian scripts
    (0xE000, 0x10000): 0.5,  # ligatures and full-width forms
    (0x2000, 0x2080): 1.0,  # typographic punctuation
    (0x1F300, 0x1FB00): 1.5,  # four bytes: emoji
    (0x10000, 0x110000): 0.5,
}
_SYMBOL_SHARE = 0.35
_LENGTHS = (1, 1, 1, 2, 3, 4, 6, 8)
# How often a character repeats the one before. The model can predict a repeat only if it tells the
# bytes apart, so repeats keep the bytes' embeddings distinct.
_REPEAT_SHARE = 0.4


def add_byte_noise(sentences: Iterable[str], *, share: float, seed: int) -> Iterator[str]:
    """Yields the sentences, with one made-up word put into a random `share` of them."""
    chooser = random.Random(seed)
    for text in sentences:
        if chooser.random() >= share:
            yield text
            continue
        words = text.split(" ")
        noise = _made_up_word(chooser)
        place = chooser.randrange(len(words))
        word = words[place]
        words[place] = chooser.choice(
            [f"{noise} {word}", f"{word} {noise}", noise + word, word + noise]
        )
        yield " ".join(words)


def _made_up_word(chooser: random.Random) -> str:
    """Draws a word of ASCII symbols, or of characters from one block of 128 code points."""
    alphabet = _SYMBOLS
    if chooser.random() >= _SYMBOL_SHARE:
        [(first, stop)] = chooser.choices(list(_RANGES), list(_RANGES.values()))
        start = chooser.randrange(first, stop, _BLOCK)
        alphabet = "".join(map(chr, range(start, start + _BLOCK)))
    word = chooser.choice(alphabet)
    for _ in range(chooser.choice(_LENGTHS) - 1):
        word += word[-1] if chooser.random() < _REPEAT_SHARE else chooser.choice(alphabet)
    return word
