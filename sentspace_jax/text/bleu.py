"""Corpus BLEU under a tokenizer that suits the script."""

import collections
import itertools
import unicodedata
from collections.abc import Sequence
from typing import Any

from sentspace_jax.errors import InputError, check_choice

# sacrebleu's, but for those that download a model.
TOKENIZERS = ("13a", "intl", "zh", "char", "ja-mecab", "ko-mecab", "none")

# As the names of their characters begin.
_UNSPACED = {"HIRAGANA", "KATAKANA", "HALFWIDTH", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN"}
_KANA_SHARE = 0.05  # Chinese may quote a little Japanese


def choose_tokenizer(references: Sequence[str]) -> str:
    """`zh` for Chinese, `char` for other scripts without spaces, and else sacrebleu's `13a`.

    A character of such a script is about a word, so they are counted against all words. The choice
    depends on the text alone, and never on whether MeCab is installed.
    """
    scripts: collections.Counter[str] = collections.Counter()
    for letter, count in collections.Counter(itertools.chain(*references)).items():
        scripts[unicodedata.name(letter, "").partition(" ")[0]] += count
    han, other = scripts["CJK"], sum(scripts[name] for name in _UNSPACED)
    if han + other <= sum(len(text.split()) for text in references) / 2:
        return "13a"
    return "char" if other > _KANA_SHARE * han else "zh"


def bleu_for(references: Sequence[str], tokenize: str | None = None, **options: Any) -> Any:
    """A `sacrebleu.BLEU`, whose signature names its tokenizer."""
    import sacrebleu  # slow to import

    tokenize = choose_tokenizer(references) if tokenize is None else tokenize
    check_choice("tokenize", tokenize, TOKENIZERS)
    try:
        return sacrebleu.BLEU(tokenize=tokenize, force=True, **options)
    except RuntimeError as error:  # MeCab is missing
        advice = f"pip install 'sacrebleu[{tokenize[:2]}]', or choose char"
        raise InputError(f"the tokenizer {tokenize} is not installed: {advice}") from error
