"""From a caller's texts to the token ids that a model is asked for."""

import hashlib
import logging
import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sentspace_jax.base import LanguageModel, Tokenizer
from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.limits import DEFAULT_MAX_SCORED_TOKENS, DEFAULT_MAX_TOKENS, MAX_TOKENS
from sentspace_jax.storage.framing import Framing
from sentspace_jax.text.padding import check_ids

logger = logging.getLogger(__name__)

Text = str | list[int]
Texts = str | Sequence[int] | Iterable[str | Sequence[int]]

_COLUMN_MARKS = "to_list", "to_pylist", "column_name"  # pandas and Polars, Arrow, `datasets`


class Sentence(NamedTuple):
    """One text of a job."""

    row: int
    text: str  # after the model's preprocessing
    ids: np.ndarray  # without start or end token


class Piece(NamedTuple):
    """All or part of one of a job's texts."""

    text_index: int
    text: str
    ids: np.ndarray
    start: int = 0  # in characters
    whole: bool = True
    by_ids: bool = False  # it was given as ids, so no others will do

    @property
    def known_by(self) -> str | list[int]:
        """Its text or its ids, whichever must come back."""
        return self.ids.tolist() if self.by_ids else self.text

    @property
    def key(self) -> int:
        """Stands for it in a journal, whatever became of other pieces."""
        if self.whole:
            return self.text_index
        place = f"{self.text_index} {self.start} {len(self.text)}"
        return -1 - (int.from_bytes(hashlib.sha256(place.encode()).digest()[:8]) >> 1)


class Reader(NamedTuple):
    """How text becomes ids, where no language model comes with it."""

    tokenizer: Tokenizer
    preprocess: Callable[[str], str]


def as_texts(texts: Texts) -> list[Text]:
    """A checked list. A single string is one text, and so is a single list of token ids."""
    return [as_text(one, f"texts[{row}]") for row, one in enumerate(each_of(texts, "texts"))]


def each_of(texts: Any, name: str) -> list[Any]:
    """`as_texts`, but unchecked."""
    if getattr(texts, "ndim", None) == 0:
        texts = texts.item()
    if (columns := _columns_of(texts)) is not None:
        usual = [one for one in ("input_ids", name.removesuffix("s")) if one in columns]
        example = f', as in ["{usual[0]}"]' if usual else ""
        raise InputError(
            f"{name} must be a list, not a whole table: give one column of it{example}"
        )
    if isinstance(texts, bytes) or not isinstance(texts, Iterable):
        raise InputError(f"{name} must be strings or token ids, not {type(texts).__name__}")
    if isinstance(texts, str):
        return [texts]
    if isinstance(texts, Mapping):
        raise InputError(
            f"{name} must be a list, not a dict: give one of its values, or a list of its keys "
            "or its values"
        )
    convert = getattr(type(texts), "to_pylist", None) or getattr(type(texts), "tolist", iter)
    listed = list(convert(texts))
    # The numbers in a table's column are its entries, and no token ids.
    is_column = any(hasattr(texts, mark) for mark in _COLUMN_MARKS)
    return [listed] if listed and not is_column and all(map(_is_id, listed)) else listed


def _columns_of(texts: Any) -> list[Any] | None:
    """The names of its columns, if it is a table."""
    if isinstance(texts, Mapping):
        return [*texts] if any(map(_is_column, texts.values())) else None
    # Asked of the type, since a Series also has its labels as attributes.
    for attribute in "column_names", "columns":  # of Arrow and `datasets`; of pandas and Polars
        if attribute in dir(type(texts)):
            names = getattr(texts, attribute)
            return [] if names is None else [*names]
    fields = getattr(getattr(texts, "dtype", None), "names", None)
    return [*fields] if fields else None


def as_text(text: Any, name: str) -> Text:
    """A valid string, or a list of Python's ints."""
    if isinstance(text, np.generic):
        text = text.item()
    if isinstance(text, str):
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"{name} is not valid Unicode: {error.reason}") from error
        return text
    if _is_missing(text):
        raise InputError(f"{name} is missing ({text!r}): drop such rows, or fill them in")
    ids = text.tolist() if hasattr(text, "tolist") else text
    if not (isinstance(ids, list | tuple | range) and all(map(_is_id, ids))):
        raise InputError(f"{name} must be a string or a list of token ids, not {text!r:.40}")
    return [*map(int, ids)]


def _is_missing(value: object) -> bool:
    is_nan = isinstance(value, float) and math.isnan(value)
    return value is None or is_nan or type(value).__name__ == "NAType"  # of pandas


def _is_column(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | Mapping)


def _is_id(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def tokenize(model: LanguageModel, texts: Iterable[Text]) -> list[Sentence]:
    """Preprocesses and tokenizes, and checks the ids."""
    reader = Reader(model.tokenizer, model.preprocess)
    return read_ids(reader, len(model.network.readout.bias), texts)


def read_ids(reader: Reader, vocab_size: int, texts: Iterable[Text]) -> list[Sentence]:
    """`tokenize`, without a language model. Ids stay as they are, and their text is decoded."""
    tokenizer = reader.tokenizer

    def checked(ids: list[int]) -> np.ndarray:
        if len(ids) and not 0 <= min(ids) <= max(ids) < vocab_size:  # quicker than NumPy's test
            check_ids(np.array(ids), vocab_size)
        return np.array(ids, np.int32)

    def read(row: int, text: Text) -> Sentence:
        if isinstance(text, str):
            text = reader.preprocess(text)
            return Sentence(row, text, checked(tokenizer.encode(text)))
        ids = checked(text)
        return Sentence(row, tokenizer.decode(text), ids)

    checked([tokenizer.start_id, *tokenizer.end_ids])
    return [read(row, text) for row, text in enumerate(texts)]


def notice_surprises(
    model: LanguageModel, texts: Sequence[Text], sentences: Sequence[Sentence], name: str = "texts"
) -> None:
    """Warns of preprocessing, and of special tokens."""
    pairs = zip(texts, sentences, strict=True)
    if changed := sum(isinstance(given, str) and given != one.text for given, one in pairs):
        logger.warning(f"the model's preprocessing changed {changed} of {len(texts)} {name}")
    notice_markers(model, texts, name)


def notice_markers(model: LanguageModel, texts: Iterable[object], name: str) -> None:
    """Warns of special tokens that are spelled out, as in a chat that was rendered elsewhere."""
    if not (markers := getattr(model.tokenizer, "markers", ())):
        return
    pattern = re.compile("|".join(map(re.escape, markers)))
    if found := [at[0] for one in texts if isinstance(one, str) and (at := pattern.search(one))]:
        logger.warning(
            f"{len(found)} {name} spell out a special token, such as {found[0]}, which stays "
            "text; for a chat, give the bare messages as prompts, with --chat (chat=True)"
        )


def longest_sentence(model: LanguageModel, max_tokens: int = MAX_TOKENS) -> int:
    """`max_tokens`, or as many as the model's positions allow."""
    return min(max_tokens, (model.network.max_positions or max_tokens + 1) - 1)


def cap_with_prompts(model: LanguageModel, framing: Framing, max_tokens: int) -> int:
    """The cap on a prompt and its text together. It is rounded up, so that jobs share programs."""
    longest = max((len(one.ids) - 1 for one in framing.prompts or ()), default=0)
    rounded = longest and max(64, 1 << (longest - 1).bit_length())
    return longest_sentence(model, min(max_tokens + rounded, MAX_TOKENS))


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
    model: LanguageModel,
    sentences: Iterable[Sentence],
    max_tokens: int = DEFAULT_MAX_SCORED_TOKENS,
    advice: str = "",
) -> None:
    """Refuses a sentence over `longest_sentence`. Any `advice` says how to raise `max_tokens`."""
    most = longest_sentence(model, max_tokens)
    for one in sentences:
        if len(one.ids) > most:
            can_be_raised = advice and len(one.ids) <= longest_sentence(model)
            raise InputError(
                f"the text {one.text[:30]!r}... has {len(one.ids):,} tokens; the most is {most:,}: "
                f"{advice if can_be_raised else 'cut it into parts'}"
            )
