"""From a caller's texts to the token ids that a model is asked for."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from sentspace_jax.base import LanguageModel, Tokenizer
from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.runtime.batching import check_ids
from sentspace_jax.runtime.limits import DEFAULT_MAX_SCORED_TOKENS, DEFAULT_MAX_TOKENS, MAX_TOKENS


class Sentence(NamedTuple):
    """One text of a job."""

    row: int
    text: str  # after the model's preprocessing
    ids: np.ndarray  # without start or end token


class Reader(NamedTuple):
    """How text becomes ids, where no language model comes with it."""

    tokenizer: Tokenizer
    preprocess: Callable[[str], str]


def as_texts(texts: str | Iterable[str]) -> list[str]:
    """A checked list. A single string is one text, not a list of characters."""
    if isinstance(texts, bytes) or not isinstance(texts, Iterable):
        raise InputError(f"texts must be strings, not {type(texts).__name__}")
    listed = [texts] if isinstance(texts, str) else list(texts)
    for row, text in enumerate(listed):
        if not isinstance(text, str):
            raise InputError(f"texts[{row}] must be a string, not {type(text).__name__}")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"texts[{row}] is not valid Unicode: {error.reason}") from error
    return listed


def tokenize(model: LanguageModel, texts: Iterable[str]) -> list[Sentence]:
    """Preprocesses and tokenizes, and checks the ids."""
    vocab_size = len(model.network.readout.bias)

    def checked(ids: list[int]) -> np.ndarray:
        if len(ids) and not 0 <= min(ids) <= max(ids) < vocab_size:  # quicker than NumPy's test
            check_ids(np.array(ids), vocab_size)
        return np.array(ids, np.int32)

    checked([model.tokenizer.start_id, *model.tokenizer.end_ids])
    return [
        Sentence(row, text, checked(model.tokenizer.encode(text)))
        for row, text in enumerate(map(model.preprocess, texts))
    ]


def longest_sentence(model: LanguageModel, max_tokens: int = MAX_TOKENS) -> int:
    """`max_tokens`, or as many as the model's positions allow."""
    return min(max_tokens, (model.network.max_positions or max_tokens + 1) - 1)


def length_cap(model: LanguageModel, max_tokens: int | None) -> int:
    """Checks a cap against the model's positions. None gives the default, or what they allow."""
    if max_tokens is None:
        return longest_sentence(model, DEFAULT_MAX_TOKENS)
    check_integer("max_tokens", max_tokens, 1, MAX_TOKENS)
    if max_tokens > (most := longest_sentence(model)):
        raise InputError(
            f"max_tokens must be below the model's {most + 1} positions, not {max_tokens}"
        )
    return max_tokens


def check_lengths(
    model: LanguageModel, sentences: Iterable[Sentence], max_tokens: int = DEFAULT_MAX_SCORED_TOKENS
) -> None:
    """Refuses a sentence over `longest_sentence`."""
    most = longest_sentence(model, max_tokens)
    for one in sentences:
        if len(one.ids) > most:
            raise InputError(
                f"the text {one.text[:30]!r}... has {len(one.ids):,} tokens; the most is {most:,}"
            )
