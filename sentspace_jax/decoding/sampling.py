"""Sampling over a step function and an opaque state."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from sentspace_jax.base import Array, PyTree, StepFunction
from sentspace_jax.jax_utils.trees import any_row


class Sampler(struct.PyTreeNode):
    """Reshapes a distribution, in the order of its fields. The defaults leave it as it is.

        p [V] = softmax(logits / temperature), renormalised over the tokens that are kept

    Top-k is from Fan, Lewis and Dauphin 2018, and top-p (nucleus) from Holtzman et al. 2020.

    Attributes:
      temperature: divides the logits; 0 is greedy.
      top_k: keeps this many of the likeliest tokens; 0 keeps all.
      top_p: keeps the fewest of the likeliest that together have this probability.
    """

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0

    def __call__(self, logits: Array) -> Array:
        """New logits [V], with -inf for a token that is left out. A tie goes to the lower id."""
        greedy = jnp.where(jnp.arange(len(logits)) == jnp.argmax(logits), 0.0, -jnp.inf)
        # With the best logit at 0, no temperature can overflow it.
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
    # Magnitudes order as their bits do, and bisecting those costs far less than a sort.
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
    """Scores [..., V] with -inf for tokens not `allowed` [V], unless no other is possible."""
    if allowed is None:
        return scores
    kept = jnp.where(allowed, scores, -jnp.inf)
    return jnp.where(kept.max(axis=-1, keepdims=True) > -jnp.inf, kept, scores)


class Sample(NamedTuple):
    """One sampled sequence."""

    tokens: Array  # [max_tokens], without the end token; valid up to `length`
    length: Array
    log_prob: Array  # before the sampler reshaped it; the end token's included when there is one
    finished: Array  # whether it reached an end token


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
    """Draws tokens until one ends the sequence. Under `vmap` it runs until every row is done.

    Args:
      step: (state, token) -> (state, logits [V]).
      state: the state before `start_id`.
      key: a JAX random key.
      start_id: the first input.
      end_ids: any of these ends the sequence.
      max_tokens: the longest sequence, not counting its end token.
      sampler: by default, ancestral sampling.
      limit: a lower cap, which may be traced and so differ from row to row.
      skipped: the positions that `state` has already read, so that a draw keeps its key.
      allowed: bool [V], the tokens to draw from, as `restrict` takes them.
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
    """Extends one sequence by `pick(logits [V], position)`: a token, and its log-probability."""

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
