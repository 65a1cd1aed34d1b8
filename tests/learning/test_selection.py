import numpy as np
import pytest
from hypothesis import given, strategies as st

from sentspace_jax.learning.arguments import Examples
from sentspace_jax.learning.inputs import hold_out
from sentspace_jax.learning.selection import (
    Judgement,
    beats_no_vector,
    choose_blocks,
    choose_strength,
)
from sentspace_jax.storage.learning_report import ReportRow


@pytest.mark.parametrize("best", [0.5, 1.0, 2.0])
def test_the_strength_moves_to_the_least_held_out_objective(best):
    def judge(z):
        return Judgement(1 + 10 * float(np.log(z[0] / best)) ** 2, None)

    assert choose_strength(judge, np.ones(1, np.float32))[0] == pytest.approx(best, rel=0.12)


def test_blocks_are_dropped_only_for_a_clear_gain():
    def judge(z):
        return Judgement(1 + 0.001 * z[:4].sum() + z[-4:].sum(), None)

    assert choose_blocks(judge, np.ones(16, np.float32), 8).tolist() == [1] * 12 + [0] * 4


@pytest.mark.parametrize(
    ("loss", "objective", "beats"),
    [(0.9, 1.1, True), (1.1, 0.9, True), (1, 1, False), (1.1, 1.1, False), (np.nan, np.inf, False)],
)
def test_a_vector_must_gain_in_the_loss_or_in_the_objective(loss, objective, beats):
    def judge(z):
        if z.any():
            return Judgement(objective, ReportRow(1, loss, 0, 0))
        return Judgement(1, ReportRow(1, 1, 0, 0))

    assert beats_no_vector(judge, np.ones(2, np.float32)) == beats


@given(st.lists(st.integers(0, 400), max_size=300))
def test_no_held_out_prompt_is_trained_on(more):
    prompts = [0, 1, 2, 3, *more]
    rows = range(len(prompts))
    examples = Examples([f"answer {row}" for row in rows], list(map(str, prompts)), None, rows)
    train, dev = hold_out(rows, examples.subjects(), seed=0)
    assert train and dev and sorted(train + dev) == list(rows)
    assert not {prompts[row] for row in train} & {prompts[row] for row in dev}


@pytest.mark.parametrize(("count", "held"), [(4, 1), (40, 8), (5000, 64)])
def test_a_fifth_is_held_out_even_under_one_prompt(count, held):
    examples = Examples(list(map(str, range(count))), ["Say:"] * count, None, range(count))
    assert len(hold_out(range(count), examples.subjects(), seed=0)[1]) == held


@pytest.mark.parametrize("seed", range(5))
def test_a_prompt_that_most_examples_have_is_never_held_out(seed):
    subjects = [*"ab", *"Q" * 200, *"cd"]
    assert sorted(hold_out(subjects, subjects, seed)[1]) == list("abcd")
