"""The patterns by which llama.cpp splits a text into words, before it merges bytes into tokens.

A GGUF file does not hold its patterns. It holds only a name, in `tokenizer.ggml.pre`.
"""

from typing import NamedTuple


class PreTokenizer(NamedTuple):
    """What llama.cpp does for one value of `tokenizer.ggml.pre`.

    Attributes:
        patterns: Regular expressions, each of which further splits the pieces from the one before.
        whole_words: Whether a word that is in the vocabulary is one token, whatever the merges say.
        adds_start: Whether llama.cpp puts the start token before a text, unless the file says.
    """

    patterns: tuple[str, ...]
    whole_words: bool = False
    adds_start: bool = False


def _words(letters: str, digits: str, line_ends: str = r"[\r\n]") -> str:
    """Builds a pattern of the kind that GPT-4 introduced, from the parts in which models differ."""
    return rf"{letters}|{digits}| ?[^\s\p{{L}}\p{{N}}]+{line_ends}*|\s*[\r\n]+|\s+(?!\S)|\s+"


_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_DIGIT = r"\p{N}"
_THREE_DIGITS = r"\p{N}{1,3}"
_CONTRACTION = r"(?:'[sStTmMdD]|'[rRvV][eE]|'[lL][lL])"
_BEFORE_WORD = r"[^\r\n\p{L}\p{N}]?"
_LETTERS = rf"{_CONTRACTION}|{_BEFORE_WORD}\p{{L}}+"
# llama.cpp knows the case of ASCII letters only, so any other letter counts as both.
_UPPER = r"[^\P{L}a-z]"
_LOWER = r"[^\P{L}A-Z]"
_CASED_LETTERS = rf"{_BEFORE_WORD}(?:{_UPPER}*{_LOWER}+|{_UPPER}+{_LOWER}*)"

_NAMES = {
    PreTokenizer((r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9][0-9][0-9]")): "default",
    PreTokenizer((_GPT2,)): "gpt-2 phi-2 mpt olmo gigachat a.x-4.0 mellum trillion granite-docling",
    PreTokenizer((_DIGIT, _GPT2)): "smollm starcoder refact command-r codeshell exaone minerva-7b",
    PreTokenizer((_words(_LETTERS, _THREE_DIGITS),)): "dbrx smaug-bpe",
    PreTokenizer((_words(_LETTERS, _THREE_DIGITS),), whole_words=True, adds_start=True): (
        "llama3 llama-v3 llama-bpe falcon3 pixtral midm-2.0"
    ),
    PreTokenizer((_words(_LETTERS, _DIGIT),)): "qwen2 deepseek-r1-qwen stablelm2 megrez kormo",
    PreTokenizer(
        (_words(_CASED_LETTERS, _DIGIT, r"[\r\n/]"),), whole_words=True, adds_start=True
    ): "tekken",
    PreTokenizer((_words(f"{_CASED_LETTERS}{_CONTRACTION}?", _THREE_DIGITS, r"[\r\n/]"),)): (
        "gpt-4o kanana2"
    ),
    PreTokenizer(
        (r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u0800-\u9fa5\uac00-\ud7ff]+", _DIGIT)
    ): "deepseek-coder",
}

PRE_TOKENIZERS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
