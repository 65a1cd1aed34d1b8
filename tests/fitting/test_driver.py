import collections
import itertools

import numpy as np
import pytest
from flax import struct
from hypothesis import given
from hypothesis import strategies as st

import sentspace_jax as ss
from sentspace_jax.batching import bucket_length
from sentspace_jax.fitting.objectives import Margin
from sentspace_jax.fitting.shapes import ShapePlan
from tests.helpers import digit_model

DIGITS = ["".join(digits) for n in (0, 1, 3) for digits in itertools.product("0123", repeat=n)]
DIGITS += ["01230123012", "33333333"]


@pytest.mark.parametrize("beam", [1, 3])
def test_refilled_batches_return_every_sentence_in_order(beam):
    space = ss.load(digit_model())
    vectors = space.encode(DIGITS, max_tokens=11, batch_size=4, beam=beam)
    assert vectors.recovered.all()
    assert space.decode(vectors) == DIGITS


def test_a_job_repeats_exactly_and_the_seed_matters():
    space = ss.load(digit_model())
    first, again, other = (
        space.encode(DIGITS, max_tokens=11, batch_size=4, seed=seed).z for seed in (0, 0, 1)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_the_start_depends_on_the_sentence_and_not_on_its_place():
    space = ss.load(digit_model())
    together = space.encode(DIGITS, steps=0, max_tokens=11, batch_size=4)
    alone = space.encode(DIGITS[30], steps=0, max_tokens=11)
    np.testing.assert_array_equal(alone.z[0], together.z[30])
    assert alone.loss[0] == pytest.approx(together.loss[30], rel=1e-5)
    assert len(np.unique(together.z, axis=0)) == len(DIGITS)


def test_one_trace_for_each_bucket_and_none_for_a_second_model(tiny_folders):
    traces = collections.Counter()

    class Counting(struct.PyTreeNode):
        def __call__(self, target, rivals):
            traces[len(target)] += 1
            return Margin()(target, rivals)

    texts = ["#" * (length - 1) for length in range(3, 41)]
    options = {"objective": Counting(), "steps": 4, "batch_size": 8, "max_tokens": 40}
    ss.load(tiny_folders[0]).encode(texts, **options)
    first = traces.copy()
    assert set(first.values()) == {1}
    assert len(first) > 1 and set(first) <= {8, 16, 24, 32, 48}
    ss.load(tiny_folders[1]).encode(texts, **options)
    assert traces == first


@given(st.lists(st.integers(1, 300), min_size=1), st.integers(1, 4), st.integers(1, 4096))
def test_every_sentence_gets_a_row_that_holds_it(lengths, multiple, positions):
    plan = ShapePlan(lengths, positions=positions, multiple=multiple)
    assert len(plan.shapes) <= len(set(map(bucket_length, lengths)))
    shapes = plan.cut(lengths)
    rows = [shape.positions for shape in shapes for _ in range(shape.rows)]
    assert len(rows) - shapes[-1].rows < len(lengths) <= len(rows)
    assert all(room >= n for room, n in zip(rows, sorted(lengths, reverse=True), strict=False))
    assert all(shape.rows % multiple == 0 for shape in shapes)
