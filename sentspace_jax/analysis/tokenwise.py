"""Each token of a known sentence: how a model rates it, and the text that it spells."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array, Injection, Model, PyTree, Tokenizer, Tokens
from sentspace_jax.engine.scoring import map_sentences
from sentspace_jax.jax_utils.selection import argmax
from sentspace_jax.models.conditioning import logits
from sentspace_jax.space import SentenceSpace
from sentspace_jax.storage.framing import PLAIN, Framing
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.display import shared_length
from sentspace_jax.text.sentences import Sentence


class Tokenwise(NamedTuple):
    """Arrays over a sentence's tokens and its end token."""

    log_prob: PyTree
    margin: PyTree  # the token's logit less the best other
    rival: PyTree  # the id of that other

    @property
    def bits(self) -> PyTree:
        """The surprisal, -log2 p(x_t | x_<t)."""
        return -self.log_prob / math.log(2)


def read_tokenwise(
    space: SentenceSpace,
    sentences: Sequence[Sentence],
    vectors: Vectors | None = None,
    framing: Framing = PLAIN,
) -> dict[int, Tokenwise]:
    """For each sentence's `row`: under that row of `vectors`, or under the plain model."""
    space = space.without_prefix() if vectors is None else space
    count = 1 + max((one.row for one in sentences), default=0)
    z = space.rows_for(vectors, count if vectors is None else len(vectors.status))
    return {one.row: rated for one, rated in map_sentences(_rate, space, sentences, z, framing)}


def _rate(network: Model, injection: Injection, z: Array, tokens: Tokens) -> Tokenwise:
    log_probs = jax.nn.log_softmax(logits(network, injection, z, tokens.inputs))
    is_target = jnp.arange(log_probs.shape[1]) == tokens.targets[:, None]
    target = log_probs.sum(axis=1, where=is_target)
    others = jnp.where(is_target, -jnp.inf, log_probs)
    return Tokenwise(target, target - others.max(axis=1), jax.vmap(argmax)(others))


def token_pieces(tokenizer: Tokenizer, ids: Sequence[int]) -> list[str]:
    """Joined, they are the text. A character of several byte tokens goes to the last of them."""
    text = tokenizer.decode(ids)
    shared = (shared_length(tokenizer.decode(ids[:count]), text) for count in range(len(ids) + 1))
    return [text[start:end] for start, end in itertools.pairwise(itertools.accumulate(shared, max))]
