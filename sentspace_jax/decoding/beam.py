"""Beam search over a step function and an opaque state."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array, PyTree, StepFunction
from sentspace_jax.decoding.sampling import restrict, unroll
from sentspace_jax.errors import InputError, check_not_negative
from sentspace_jax.jax_utils.selection import argmax, top_k
from sentspace_jax.jax_utils.trees import any_row, choose, take

# Steps scanned between two tests of the stopping rule.
_CHUNK = 2
_MAX_LENGTH_PENALTY = 5  # so that a length to this power stays far within float32


class Hypotheses(NamedTuple):
    """Token sequences, best first. One that does not exist has log-probability -inf."""

    tokens: Array  # [K, max_tokens], without the end token; valid up to `length`
    length: Array  # [K]
    log_prob: Array  # [K], the end token's included when there is one
    finished: Array  # [K]: whether it reached an end token


class SearchResult(NamedTuple):
    """The best hypotheses of one search."""

    best: Hypotheses
    settled: Array  # it met the stopping rule, so without a penalty no higher cap changes it


class _Search(NamedTuple):
    position: Array
    model_state: PyTree  # [K, ...]
    last_token: Array  # [K]
    live: Hypotheses
    ended: Hypotheses
    settled: Array


def beam_search(
    step: StepFunction,
    state: PyTree,
    *,
    start_id: int | Array,
    end_ids: Sequence[int] | Array,
    width: int,
    max_tokens: int,
    best: int = 1,
    limit: int | Array | None = None,
    length_penalty: float = 0.0,
    forced: int | Array = 0,
    allowed: Array | None = None,
) -> SearchResult:
    """Searches for the likeliest sequence. Under `vmap` it runs until every row is done.

        x* = argmax_x  sum_t log p(x_t | x_<t) / |x|^a,    where |x| counts the end token

    By default a = 0 (Graves 2012). Dividing by |x|^a is the plainer of the two length
    normalisations in Wu et al. 2016, section 7, and the one that fairseq and transformers use.

    Each step ranks the [K, V] extensions by the sum. One that ends is finished only if it ranks
    within the first `width`; the best `width` that do not end stay live. So width 1 is greedy
    decoding, whatever a is. A sum only falls, so a live hypothesis can at best score its sum
    over (cap + 1)^a, and the search stops once `best` finished ones reach that. They come first
    in the result, then any cut off by the cap. Their `log_prob` is the plain sum.

    Args:
      step: (state, token) -> (state, logits [V]), for one hypothesis.
      state: the state before `start_id`.
      start_id: the first input.
      end_ids: any of these ends a hypothesis.
      width: K.
      max_tokens: the longest sequence, not counting its end token.
      best: how many hypotheses to return, at most `width`.
      limit: a lower cap, which may be traced and so differ from row to row.
      length_penalty: a, from 0 to 5. A larger one favours longer sequences. It is static.
      forced: how many first tokens `step` dictates, which |x| leaves out.
      allowed: bool [V], the tokens to choose from. Their probabilities are not renormalised.
    """
    if not 1 <= best <= width:
        raise ValueError(f"best must be from 1 to the width {width}, not {best}")
    check_length_penalty(length_penalty)
    ends = jnp.asarray(end_ids)
    cap = max_tokens if limit is None else jnp.minimum(limit, max_tokens)
    if width == 1:  # it has nothing to rank or reorder
        pick = functools.partial(_likeliest, allowed)
        greedy = unroll(step, state, pick, start_id, ends, max_tokens, cap)
        return SearchResult(Hypotheses(*take(greedy, None)), greedy.finished)

    def score(log_prob: Array, length: int | Array) -> Array:
        if not length_penalty:
            return log_prob
        return log_prob / jnp.maximum(length - forced + 1, 1) ** float(length_penalty)

    def running(search: _Search) -> Array:
        return ~search.settled & (search.position <= cap)

    def extend(search: _Search) -> _Search:
        model_state, logits = jax.vmap(step)(search.model_state, search.last_token)
        so_far = search.live.log_prob[:, None]
        scores = (so_far + restrict(jax.nn.log_softmax(logits), allowed)).ravel()
        scores, ranked = top_k(scores, min((1 + len(ends)) * width, len(scores)))
        parent, token = jnp.divmod(ranked, logits.shape[1])
        is_end = (token[:, None] == ends).any(axis=1)

        finishing = Hypotheses(
            search.live.tokens[parent[:width]],
            search.live.length[parent[:width]],
            jnp.where(is_end, scores, -jnp.inf)[:width],
            jnp.ones(width, bool),
        )
        ended = _join(search.ended, finishing)
        ended = take(ended, jax.lax.top_k(score(ended.log_prob, ended.length), best)[1])

        live_scores, kept = jax.lax.top_k(jnp.where(is_end, -jnp.inf, scores), width)
        live = take(search.live, parent[kept])
        here = jnp.arange(max_tokens) == search.position
        live = live._replace(
            tokens=jnp.where(here, token[kept, None], live.tokens),
            length=live.length + 1,
            log_prob=live_scores,
        )
        to_beat = score(ended.log_prob, ended.length)
        # At the cap a hypothesis may still end, but not grow. Past the stop nothing changes.
        active = running(search)
        return _Search(
            position=search.position + 1,
            model_state=take(model_state, parent[kept]),
            last_token=token[kept],
            live=choose(active & (search.position < cap), live, search.live),
            ended=choose(active, ended, search.ended),
            settled=search.settled | (active & (to_beat[-1] >= score(live_scores[0], cap))),
        )

    def scan_chunk(search: _Search) -> _Search:
        return jax.lax.scan(lambda search, _: (extend(search), None), search, length=_CHUNK)[0]

    def empty(count: int, finished: bool) -> Hypotheses:
        return Hypotheses(
            jnp.zeros((count, max_tokens), jnp.int32),
            jnp.zeros(count, jnp.int32),
            jnp.full(count, -jnp.inf, jnp.float32),
            jnp.full(count, finished),
        )

    live = empty(width, finished=False)
    search = _Search(
        position=jnp.int32(0),
        model_state=jax.tree.map(lambda leaf: jnp.stack([leaf] * width), state),
        last_token=jnp.full(width, start_id, jnp.int32),
        live=live._replace(log_prob=live.log_prob.at[0].set(0)),
        ended=empty(best, finished=True),
        settled=jnp.bool_(False),
    )
    # With a test for each row, `vmap` would copy the model's state to hold finished rows still.
    search = jax.lax.while_loop(lambda search: any_row(running(search)), scan_chunk, search)
    found = _join(search.ended, search.live)
    exists = found.log_prob > -jnp.inf
    found = found._replace(finished=found.finished & exists)
    return SearchResult(take(found, jax.lax.top_k(exists.astype(float), best)[1]), search.settled)


def check_length_penalty(value: float) -> None:
    """Refuses an exponent that is out of range."""
    check_not_negative("length_penalty", value)
    if value > _MAX_LENGTH_PENALTY:
        raise InputError(f"length_penalty must be at most {_MAX_LENGTH_PENALTY}, not {value}")


def _likeliest(allowed: Array | None, logits: Array, position: Array) -> tuple[Array, Array]:
    kept = restrict(logits, allowed)
    return argmax(kept), -jax.nn.logsumexp(logits - kept.max())


def _join(first: Hypotheses, second: Hypotheses) -> Hypotheses:
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), first, second)
