import pytest
from hypothesis import given, strategies as st

from sentspace_jax import metrics

ids = st.lists(st.integers(0, 3), max_size=9)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "bleu", "exact", "prefix"),
    [
        ([7, 8], [7, 8], 100, 100, 100),
        ([1, 2, 3], [1, 3, 2], 0, 33.3, 33.3),
        ([1, 2, 3], [], 0, 0, 0),
        ([1, 2, 3, 4, 5], [1, 2, 3, 4], 77.9, 80, 80),
        ([1, 2, 3], [1, 2, 3, 9], 63.0, 100, 100),
        ([1, 2, 3], [9, 2, 3], 0, 66.7, 0),
        ([], [], 100, 100, 100),
        ([], [1], 0, 0, 0),
    ],
)
def test_known_scores(reference, hypothesis, bleu, exact, prefix):
    assert metrics.match(reference, hypothesis) == pytest.approx((exact, prefix, bleu), abs=0.05)


@given(ids, ids)
def test_scores_are_bounded_and_ordered(reference, hypothesis):
    exact, prefix, bleu = metrics.match(reference, hypothesis)
    assert 0 <= prefix <= exact <= 100
    assert 0 <= bleu <= 100
    assert (prefix == 100) >= (reference == hypothesis)
