"""Sets up corpus BLEU with a tokenizer that suits the script of the references."""

import collections
import itertools
import unicodedata
from collections.abc import Sequence
from typing import Any

from sentspace_jax.errors import InputError, check_choice

# sacrebleu's tokenizers, except those that download a model.
TOKENIZERS = ("13a", "intl", "zh", "char", "ja-mecab", "ko-mecab", "none")

# Scripts without spaces, other than Chinese, by the first word of their characters' Unicode names.
_UNSPACED = {"HIRAGANA", "KATAKANA", "HALFWIDTH", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN"}
_KANA_SHARE = 0.05  # Chinese may quote a little Japanese


def choose_tokenizer(references: Sequence[str]) -> str:
    """Chooses a tokenizer of sacrebleu by the script that most of the references are written in.

    One character of a script without spaces is about one word, so those characters are compared
    with the number of words. The choice never depends on whether MeCab is installed.

    Returns:
        "zh" for Chinese, "char" for other scripts without spaces, and otherwise "13a".
    """
    scripts: collections.Counter[str] = collections.Counter()
    for letter, count in collections.Counter(itertools.chain(*references)).items():
        scripts[unicodedata.name(letter, "").partition(" ")[0]] += count
    han = scripts["CJK"]
    other = sum(scripts[name] for name in _UNSPACED)
    if han + other <= sum(len(text.split()) for text in references) / 2:
        return "13a"
    return "char" if other > _KANA_SHARE * han else "zh"


def bleu_for(references: Sequence[str], tokenize: str | None = None, **options: Any) -> Any:
    """Makes a `sacrebleu.BLEU` scorer, whose signature names its tokenizer.

    Args:
        references: The reference texts. They serve only to choose the tokenizer.
        tokenize: One of `TOKENIZERS`. By default `choose_tokenizer` decides.
        **options: Further arguments of `sacrebleu.BLEU`.

    Raises:
        InputError: If the tokenizer is unknown, or needs MeCab and that is not installed.
    """
    import sacrebleu  # slow to import

    tokenize = choose_tokenizer(references) if tokenize is None else tokenize
    check_choice("tokenize", tokenize, TOKENIZERS)
    try:
        return sacrebleu.BLEU(tokenize=tokenize, force=True, **options)
    except RuntimeError as error:  # MeCab is missing
        advice = f"pip install 'sacrebleu[{tokenize[:2]}]', or choose char"
        raise InputError(f"the tokenizer {tokenize} is not installed: {advice}") from error
