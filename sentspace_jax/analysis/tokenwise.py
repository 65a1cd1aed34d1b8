"""Token-by-token views of a known text: how the model rates each token, and what each spells."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sentspace_jax.base import Array, Injection, Model, PyTree, Tokenizer, Tokens
from sentspace_jax.engine.scoring import map_examples
from sentspace_jax.jax_utils.selection import argmax
from sentspace_jax.models.conditioning import reduce_logits
from sentspace_jax.space import SentenceSpace
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.display import shared_length
from sentspace_jax.text.examples import Example


class Tokenwise(NamedTuple):
    """How a model rates each token of a text. The last entry of each array is the end token's.

    Attributes:
        log_prob: The natural logarithm of each token's probability.
        margin: Each token's lead, which is its logit minus the best other logit.
        rival: The id of the token that has that best other logit.
    """

    log_prob: PyTree
    margin: PyTree
    rival: PyTree

    @property
    def bits(self) -> PyTree:
        """The surprisal of each token in bits, -log2 p(x_t | x_<t)."""
        return -self.log_prob / math.log(2)


def read_tokenwise(
    space: SentenceSpace,
    sentences: Sequence[Example],
    vectors: Vectors | None = None,
    progress: bool = False,
) -> dict[int, Tokenwise]:
    """Rates every token of each text, under its row of `vectors` or else without any vector.

    Returns:
        The ratings of each text, by its `text_index`.
    """
    space = space.without_prefix() if vectors is None else space
    count = 1 + max((sentence.text_index for sentence in sentences), default=0)
    z = space.rows_for(vectors, count if vectors is None else len(vectors.status))
    return rate_under(space, sentences, z, progress)


def rate_under(
    space: SentenceSpace, sentences: Sequence[Example], z: np.ndarray, progress: bool = False
) -> dict[int, Tokenwise]:
    """Rates every token of each text under its row of z [N, Z], and returns them by that row."""
    ratings = map_examples(_rate, space, sentences, z, progress=progress)
    return {sentence.text_index: rated for sentence, rated in ratings}


def _rate(network: Model, injection: Injection, z: Array, tokens: Tokens) -> Tokenwise:
    return reduce_logits(_rate_targets, network, injection, z, tokens)


def _rate_targets(logits: Array, targets: Array) -> Tokenwise:
    log_probs = jax.nn.log_softmax(logits)
    is_target = jnp.arange(log_probs.shape[1]) == targets[:, None]
    target = log_probs.sum(axis=1, where=is_target)
    others = jnp.where(is_target, -jnp.inf, log_probs)
    return Tokenwise(target, target - others.max(axis=1), jax.vmap(argmax)(others))


def token_pieces(tokenizer: Tokenizer, ids: Sequence[int]) -> list[str]:
    """Returns the part of the decoded text that each token spells. The parts join to the text.

    A character that takes several byte tokens is given to the last of them.
    """
    text = tokenizer.decode(ids)
    shared = (shared_length(tokenizer.decode(ids[:count]), text) for count in range(len(ids) + 1))
    return [text[start:end] for start, end in itertools.pairwise(itertools.accumulate(shared, max))]
