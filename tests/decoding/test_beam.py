import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, strategies as st

from sentspace_jax import beam_search

A, B, END, START = range(4)
# Rows: after a, after b, after the end, from the start.
BIGRAM = np.array([[0.45, 0.3, 0.25], [0.05, 0.05, 0.9], [1 / 3] * 3, [0.5, 0.4, 0.1]])
ENDLESS = np.array([[0.6, 0.4, 0.0]] * 4)


def search_table(table, limit=None, *, end_ids=(END,), **options):
    def step(state, token):
        return state, jnp.log(table)[token]

    return beam_search(step, (), start_id=START, end_ids=end_ids, limit=limit, **options)


@functools.cache
def searcher(**options):
    return jax.jit(functools.partial(search_table, **options))


def sequences(hypotheses):
    return [ids[:length].tolist() for ids, length in zip(*hypotheses[:2], strict=True)]


def rescore(table, ids):
    return sum(np.log(table[pair]) for pair in itertools.pairwise([START, *ids, END]))


def brute_force(table, longest):
    every = (list(ids) for n in range(longest + 1) for ids in itertools.product([A, B], repeat=n))
    return sorted(every, key=lambda ids: -rescore(table, ids))


def test_width_two_finds_what_greedy_misses():
    best, settled = searcher(width=2, max_tokens=9)(BIGRAM)
    assert sequences(best) == [[B]]
    assert best.log_prob[0] == pytest.approx(-1.0217, abs=1e-4)
    assert best.finished[0] and settled


def test_a_row_that_never_ends_leaves_its_neighbour_alone():
    best, settled = jax.vmap(searcher(width=2, max_tokens=9))(np.stack([BIGRAM, ENDLESS]))
    assert best.log_prob[0, 0] == pytest.approx(-1.0217, abs=1e-4)
    assert best.length.tolist() == [[1], [9]]
    assert best.finished[:, 0].tolist() == settled.tolist() == [True, False]


def test_best_three_of_a_beam_wider_than_the_vocabulary():
    best, _ = searcher(width=5, max_tokens=9, best=3)(BIGRAM)
    assert sequences(best) == [[B], [A, B], [A]] == brute_force(BIGRAM, 6)[:3]
    np.testing.assert_allclose(best.log_prob, [rescore(BIGRAM, s) for s in sequences(best)], 1e-5)


def test_greedy_is_cut_at_the_cap_and_flagged():
    best, settled = searcher(width=1, max_tokens=4)(BIGRAM)
    assert sequences(best) == [[A] * 4]
    assert best.log_prob[0] == pytest.approx(np.log(0.5 * 0.45**3), abs=1e-5)
    assert not best.finished[0] and not settled


def test_a_sentence_of_exactly_the_cap_may_end():
    best, _ = searcher(width=2, max_tokens=1)(BIGRAM)
    assert sequences(best) == [[B]] and best.finished[0]


def test_each_row_has_its_own_limit():
    best, _ = jax.vmap(searcher(width=1, max_tokens=9), (None, 0))(BIGRAM, np.array([0, 3, 99]))
    assert best.length[:, 0].tolist() == [0, 3, 9]


@pytest.mark.parametrize("width", [1, 2])
def test_a_token_that_is_not_allowed_keeps_its_share(width):
    best, _ = search_table(BIGRAM, width=width, max_tokens=3, allowed=np.array([False, True, True]))
    assert sequences(best) == [[B]]
    assert best.log_prob[0] == pytest.approx(rescore(BIGRAM, [B]), abs=1e-5)


def test_any_end_id_ends():
    best, _ = searcher(width=2, max_tokens=9, end_ids=(END, B))(BIGRAM)
    assert sequences(best) == [[]]
    assert best.log_prob[0] == pytest.approx(np.log(0.4), abs=1e-5)


@pytest.mark.parametrize(("length_penalty", "most"), [(0.0, 8), (0.3, 24)])
def test_the_search_stops_early(length_penalty, most):
    calls = []

    def step(state, token):
        jax.debug.callback(lambda: calls.append(1))
        return state, jnp.log(BIGRAM)[token]

    jax.block_until_ready(
        beam_search(
            step,
            (),
            start_id=START,
            end_ids=[END],
            width=2,
            max_tokens=200,
            length_penalty=length_penalty,
        )
    )
    assert 2 <= len(calls) <= most


@given(st.integers(0, 10_000))
def test_a_beam_that_prunes_nothing_is_exact(seed):
    table = np.random.RandomState(seed).dirichlet([1, 1, 0.5], 4).clip(1e-6)
    table /= table.sum(axis=1, keepdims=True)
    best, _ = searcher(width=48, max_tokens=4)(table)
    assert best.log_prob[0] == pytest.approx(rescore(table, brute_force(table, 4)[0]), abs=1e-4)
    assert best.log_prob[0] == pytest.approx(rescore(table, sequences(best)[0]), abs=1e-4)


@given(st.integers(0, 10_000))
def test_a_length_penalty_agrees_with_an_exhaustive_search(seed):
    """The ends are likely, so a search that stopped by the plain rule would miss long winners."""
    table = np.random.RandomState(seed).dirichlet([0.5, 0.5, 1], 4).clip(1e-6)
    table /= table.sum(axis=1, keepdims=True)

    def score(ids):
        return rescore(table, ids) / (len(ids) + 1) ** 1.5

    best, _ = searcher(width=48, max_tokens=4, best=3, length_penalty=1.5)(table)
    wanted = sorted(map(score, brute_force(table, 4)), reverse=True)[:3]
    np.testing.assert_allclose([*map(score, sequences(best))], wanted, atol=1e-4)
    np.testing.assert_allclose(best.log_prob, [rescore(table, s) for s in sequences(best)], 0, 1e-4)
