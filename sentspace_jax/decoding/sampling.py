"""Sampling from any model that can be written as a step function with a state."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from sentspace_jax.base import Array, PyTree, StepFunction
from sentspace_jax.jax_utils.trees import any_row


class Sampler(struct.PyTreeNode):
    """Reshapes the distribution of the next token: by temperature, then top-k, then top-p.

        p [V] = softmax(logits / temperature), renormalised over the tokens that are kept

    The defaults leave the distribution as it is. A sampler is a pytree, so its values can change
    without compiling again. Top-k is from Fan, Lewis and Dauphin 2018, and top-p (nucleus
    sampling) is from Holtzman et al. 2020.

    Attributes:
        temperature: The logits are divided by this. At 0 only the likeliest token is kept.
        top_k: Keeps this many of the likeliest tokens. At 0 all are kept.
        top_p: Keeps the fewest of the likeliest tokens that together have this probability.
    """

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0

    def __call__(self, logits: Array) -> Array:
        """Returns new logits [V], with -inf for the tokens left out. Ties go to the lower id."""
        greedy = jnp.where(jnp.arange(len(logits)) == jnp.argmax(logits), 0.0, -jnp.inf)
        # The best logit is moved to 0 first, so that no temperature can make it overflow.
        logits = jnp.where(self.temperature > 0, (logits - logits.max()) / self.temperature, greedy)
        logits = jax.lax.cond(
            self.top_k > 0,
            lambda: _keep_best(logits, jnp.ones_like(logits), self.top_k),
            lambda: logits,
        )
        return jax.lax.cond(
            self.top_p < 1,
            lambda: _keep_best(logits, jax.nn.softmax(logits), self.top_p),
            lambda: logits,
        )


def _keep_best(logits: Array, weights: Array, total: float) -> Array:
    """Keeps the fewest best tokens whose weights reach `total`. No logit may be positive."""
    # The magnitudes of floats have the same order as their bits read as integers. The cut can
    # therefore be found one bit at a time, which costs far less than sorting the vocabulary.
    depth = jax.lax.bitcast_convert_type(jnp.abs(logits).astype(jnp.float32), jnp.int32)

    def deepen(index: Array, cut: Array) -> Array:
        tried = cut | (jnp.int32(1 << 30) >> index.astype(jnp.int32))
        return jnp.where(weights.sum(where=depth < tried) < total, tried, cut)

    cut = jax.lax.fori_loop(0, 31, deepen, jnp.int32(0))
    tied = jnp.where(depth == cut, weights, 0)
    before = weights.sum(where=depth < cut) + (jnp.cumsum(tied) - tied)
    kept = (depth < cut) | ((depth == cut) & ((before < total) | (before == 0)))
    return jnp.where(kept, logits, -jnp.inf)


def restrict(scores: Array, allowed: Array | None) -> Array:
    """Sets scores [..., V] to -inf outside the mask `allowed` [V], unless none would be left."""
    if allowed is None:
        return scores
    kept = jnp.where(allowed, scores, -jnp.inf)
    return jnp.where(kept.max(axis=-1, keepdims=True) > -jnp.inf, kept, scores)


class Sample(NamedTuple):
    """One sampled sequence.

    Attributes:
        tokens: [max_tokens], without the end token. Entries from `length` on mean nothing.
        length: The number of tokens, not counting the end token.
        log_prob: The log-probability of the tokens and of any end token. It is the model's own,
            before a `Sampler` reshaped it.
        finished: Whether the sequence reached an end token.
    """

    tokens: Array
    length: Array
    log_prob: Array
    finished: Array


def sample(
    step: StepFunction,
    state: PyTree,
    key: Array,
    *,
    start_id: int | Array,
    end_ids: Sequence[int] | Array,
    max_tokens: int,
    sampler: Sampler | None = None,
    limit: int | Array | None = None,
    skipped: int | Array = 0,
    allowed: Array | None = None,
) -> Sample:
    """Draws one sequence, token by token, until an end token or the cap.

    It works under `jit` and `vmap`, where it runs until every row has stopped.

    Args:
        step: A function (state, token) -> (next state, logits [V]).
        state: The model's state before it has read `start_id`.
        key: A JAX random key.
        start_id: The first input.
        end_ids: The ids that end the sequence.
        max_tokens: The cap on the sequence's tokens, not counting the end token. It is static.
        sampler: Reshapes each distribution. By default tokens are drawn from the model as it is.
        limit: A lower cap, which may be traced and may therefore differ from row to row.
        skipped: The number of positions that `state` has already read. Each token's random key
            depends on its position, so the draw is the same however many were read in advance.
        allowed: bool [V], the tokens to draw from. It is ignored at a step where the model gives
            none of them any probability.

    Returns:
        A `Sample`, with `tokens` [max_tokens], their `length`, their `log_prob` and whether the
        sequence `finished`.
    """

    def draw(logits: Array, position: Array) -> tuple[Array, Array]:
        kept = restrict(logits, allowed)
        shaped = kept if sampler is None else sampler(kept)
        own = jax.random.fold_in(key, skipped + position)
        token = jax.random.categorical(own, shaped).astype(jnp.int32)
        return token, jax.nn.log_softmax(logits)[token]

    cap = max_tokens if limit is None else jnp.minimum(limit, max_tokens)
    return unroll(step, state, draw, start_id, jnp.asarray(end_ids), max_tokens, cap)


def unroll(
    step: StepFunction,
    state: PyTree,
    pick: Callable[[Array, Array], tuple[Array, Array]],
    start_id: int | Array,
    end_ids: Array,
    max_tokens: int,
    cap: int | Array,
) -> Sample:
    """Builds one sequence a token at a time. Sampling and greedy decoding share this loop.

    `pick(logits [V], position)` returns the next token and its log-probability. `max_tokens` is the
    size of the result, and `cap`, which may be traced, is the most tokens that it may hold.
    """

    def running(carry: PyTree) -> Array:
        position, _, _, found = carry
        return ~found.finished & (position <= cap)

    def extend(carry: PyTree) -> PyTree:
        position, state, token, found = carry
        state, logits = step(state, token)
        token, log_prob = pick(logits, position)
        log_prob = found.log_prob + log_prob.astype(jnp.float32)
        is_end = (token == end_ids).any() & (log_prob > -jnp.inf)
        # At the cap a sequence may still end, but not grow.
        counts = running(carry) & (is_end | (position < cap))
        grows = counts & ~is_end
        found = Sample(
            tokens=found.tokens.at[position].set(jnp.where(grows, token, 0), mode="drop"),
            length=found.length + grows,
            log_prob=jnp.where(counts, log_prob, found.log_prob),
            finished=found.finished | (counts & is_end),
        )
        return position + 1, state, token, found

    tokens = jnp.zeros(max_tokens + 1, jnp.int32)
    empty = Sample(tokens, jnp.int32(0), jnp.float32(0), jnp.bool_(False))
    first = jnp.int32(0), state, jnp.asarray(start_id, jnp.int32), empty
    found = jax.lax.while_loop(lambda carry: any_row(running(carry)), extend, first)[-1]
    return found._replace(tokens=found.tokens[:-1])
