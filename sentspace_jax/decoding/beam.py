"""Beam search for any model that can be written as a step function with a state."""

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

# The stopping rule is tested once in this many steps.
_CHUNK = 2
# A length to this power still lies far within the range of float32.
_MAX_LENGTH_PENALTY = 5


class Hypotheses(NamedTuple):
    """K token sequences, best first. A sequence that does not exist has log-probability -inf.

    Attributes:
        tokens: [K, max_tokens], without the end token. Entries from `length` on mean nothing.
        length: [K], the number of tokens, not counting the end token.
        log_prob: [K], the sum of the tokens' log-probabilities, including any end token's.
        finished: [K], whether each sequence reached an end token.
    """

    tokens: Array
    length: Array
    log_prob: Array
    finished: Array


class SearchResult(NamedTuple):
    """The result of one beam search.

    Attributes:
        best: The best hypotheses.
        settled: Whether the search met its stopping rule before the cap. Without a length
            penalty, a higher cap would then give the same result.
    """

    best: Hypotheses
    settled: Array


class _Search(NamedTuple):
    """The state of a search between two steps."""

    position: Array  # The number of steps taken.
    model_state: PyTree  # [K, ...], the model's state for each live hypothesis.
    last_token: Array  # [K], each live hypothesis's next input.
    live: Hypotheses  # The K hypotheses that can still grow.
    ended: Hypotheses  # The best hypotheses so far that have reached an end token.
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
    """Searches for the likeliest token sequence under a step function.

    The search approximates

        x* = argmax_x  sum_t log p(x_t | x_<t) / |x|^a,    where |x| counts the end token.

    By default a = 0 (Graves 2012). Dividing by |x|^a is the plainer of the two length
    normalisations in Wu et al. 2016, section 7, and the one that fairseq and transformers use.

    Each step ranks all [K, V] extensions of the K live hypotheses by their summed log-probability.
    An extension by an end token becomes a finished hypothesis only if it ranks among the first K.
    The best K of the other extensions stay live. Width 1 is therefore greedy decoding, whatever
    a is.

    A sum of log-probabilities can only fall, so a live hypothesis can at best score its present sum
    divided by (cap + 1)^a. The search stops once `best` finished hypotheses score at least that.
    It works under `jit` and `vmap`, where it runs until every row has stopped.

    Args:
        step: A function (state, token) -> (next state, logits [V]) for one hypothesis.
        state: The model's state before it has read `start_id`.
        start_id: The first input.
        end_ids: The ids that end a hypothesis.
        width: The beam width K. It is static.
        max_tokens: The cap on a sequence's tokens, not counting the end token. It is static.
        best: The number of hypotheses to return, at most `width`.
        limit: A lower cap, which may be traced and may therefore differ from row to row.
        length_penalty: The exponent a, from 0 to 5. A larger one favours longer sequences. It is
            static.
        forced: The number of first tokens that `step` dictates, which |x| does not count.
        allowed: bool [V], the tokens to choose from. Their probabilities are not renormalised.

    Returns:
        A `SearchResult`, whose `best` has `tokens` [best, max_tokens]. Finished hypotheses come
        first, followed by any that the cap cut off. Their `log_prob` is the plain sum, without
        the length penalty.
    """
    if not 1 <= best <= width:
        raise ValueError(f"best must be from 1 to the width {width}, not {best}")
    check_length_penalty(length_penalty)
    ends = jnp.asarray(end_ids)
    cap = max_tokens if limit is None else jnp.minimum(limit, max_tokens)
    if width == 1:  # Greedy decoding has no hypotheses to rank or to reorder.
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
        # Each parent has at most len(ends) endings, so K of these candidates do not end.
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
        # At the cap a hypothesis may still end, but not grow. A stopped search stays as it is.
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
    # The condition is the same for all rows. If each row had its own, `vmap` would copy the model's
    # state at every step in order to keep the finished rows unchanged.
    search = jax.lax.while_loop(lambda search: any_row(running(search)), scan_chunk, search)
    found = _join(search.ended, search.live)
    exists = found.log_prob > -jnp.inf
    found = found._replace(finished=found.finished & exists)
    return SearchResult(take(found, jax.lax.top_k(exists.astype(float), best)[1]), search.settled)


def check_length_penalty(value: float) -> None:
    """Refuses a length penalty that is negative or too large."""
    check_not_negative("length_penalty", value)
    if value > _MAX_LENGTH_PENALTY:
        raise InputError(f"length_penalty must be at most {_MAX_LENGTH_PENALTY}, not {value}")


def _likeliest(allowed: Array | None, logits: Array, position: Array) -> tuple[Array, Array]:
    """Returns the likeliest allowed token and its log-probability."""
    kept = restrict(logits, allowed)
    return argmax(kept), -jax.nn.logsumexp(logits - kept.max())


def _join(first: Hypotheses, second: Hypotheses) -> Hypotheses:
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), first, second)
