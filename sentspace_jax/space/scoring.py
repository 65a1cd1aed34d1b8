"""Lays out known texts with their prompts and vectors, for `score`, `tokens` and token tables."""

from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from sentspace_jax.base import Tokens
from sentspace_jax.engine.scoring import Scores, score_examples
from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.limits import MAX_TOKENS
from sentspace_jax.space.examples import examples_to_score
from sentspace_jax.space.interface import Space
from sentspace_jax.space.prompts import Prompts
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.examples import Example
from sentspace_jax.text.messages import ChatSettings
from sentspace_jax.text.padding import pad_examples
from sentspace_jax.text.sentences import Texts

_Space = TypeVar("_Space", bound=Space)


class Paired(NamedTuple, Generic[_Space]):
    """N texts that are ready to be rated.

    Attributes:
        space: The space to rate them in. Without vectors, it has no prefix.
        examples: The texts, each with its prompt.
        z: Their vectors [N, Z].
        end: Whether an end token follows each text.
    """

    space: _Space
    examples: list[Example]
    z: np.ndarray
    end: bool

    def scores(self, progress: bool) -> Scores:
        """Computes how likely each text is under its vector."""
        return score_examples(self.space, self.examples, self.z, self.end, progress)


def pair(
    space: _Space,
    texts: Texts,
    vectors: Vectors | ArrayLike | None,
    prompts: Prompts | None,
    chat: bool | None,
    settings: ChatSettings,
    end: bool | None,
    max_tokens: int,
) -> Paired[_Space]:
    """Tokenizes texts and gives each its prompt and vector, as `SentenceSpace.score` describes."""
    check_integer("max_tokens", max_tokens, 1, MAX_TOKENS)
    if vectors is None:
        space = space.without_prefix()
    if end is None:
        end = vectors.end if isinstance(vectors, Vectors) else True
    end = bool(end)
    plain = space.tokenize(texts)
    examples, z = examples_to_score(
        space.model, space.provenance, plain, vectors, prompts, chat, settings, end, max_tokens
    )
    return Paired(space, examples, z, end)


def padded_tokens(
    space: Space,
    texts: Texts,
    prompts: Prompts | None,
    chat: bool,
    settings: ChatSettings,
    end: bool,
) -> Tokens:
    """Pads texts to [N, T], each after its prompt, as `SentenceSpace.tokens` describes."""
    plain = space.tokenize(texts)
    if not plain:
        raise InputError("tokens needs at least one text")
    examples, _ = examples_to_score(
        space.model, space.provenance, plain, None, prompts, chat, settings, bool(end), MAX_TOKENS
    )
    return pad_examples(examples, space.model.tokenizer)
