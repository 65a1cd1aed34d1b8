import collections
import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sentspace_jax as ss
from sentspace_jax.batching import bucket_length
from sentspace_jax.fitting import driver
from sentspace_jax.fitting.shapes import ShapePlan
from sentspace_jax.models.lstm import LSTM
from sentspace_jax.solvers.optax_adapter import Adam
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


def test_one_trace_for_each_bucket_and_none_for_a_second_model(tiny_folders, monkeypatch):
    traces, features = collections.Counter(), LSTM.features

    def counting(network, precomputed, offset):
        traces[len(precomputed)] += 1
        return features(network, precomputed, offset)

    monkeypatch.setattr(LSTM, "features", counting)
    texts = ["#" * (length - 1) for length in range(3, 41)]
    recipe = dataclasses.replace(ss.make_recipe(steps=4), precondition=False, round_length=5)
    options = {"recipe": recipe, "batch_size": 8, "max_tokens": 40}
    ss.load(tiny_folders[0]).encode(texts, **options)
    first = traces.copy()
    assert set(first.values()) == {1}
    assert len(first) > 1 and set(first) <= {8, 16, 24, 32, 48}
    ss.load(tiny_folders[1]).encode(texts, **options)
    assert traces == first


def test_a_straggler_moves_to_a_narrow_batch_and_keeps_its_state(monkeypatch):
    rows, fit = [], driver._Driver._fit
    monkeypatch.setattr(
        driver._Driver, "_fit", lambda *given: rows.append(given[2].rows) or fit(*given)
    )
    space = ss.load(digit_model())
    init = np.stack([space.encode("01", max_tokens=11).z[0]] * 7 + [np.zeros(60)])
    options = {"solver": Adam(2e-4), "init": init, "max_tokens": 11, "steps": 200}
    narrowed = space.encode(["01"] * 8, **options)
    assert (rows[-1], (narrowed.evaluations > 200).tolist()) == (2, [False] * 7 + [True])
    monkeypatch.setattr(driver, "_SPARSE_ROUNDS", 10**6)
    np.testing.assert_allclose(space.encode(["01"] * 8, **options).z, narrowed.z, atol=1e-5)
    assert rows[-1] == 8


@given(
    st.lists(st.integers(1, 300), min_size=1),
    st.integers(1, 4),
    st.integers(1, 4096),
    st.booleans(),
)
def test_every_sentence_gets_a_row_that_holds_it(lengths, multiple, positions, tight):
    plan = ShapePlan(lengths, positions=positions, multiple=multiple, tight=tight)
    assert not tight or {one.positions for one in plan.shapes} == set(map(bucket_length, lengths))
    assert len(plan.shapes) <= len(set(map(bucket_length, lengths)))
    shapes = plan.cut(lengths)
    rows = [shape.positions for shape in shapes for _ in range(shape.rows)]
    assert len(rows) - shapes[-1].rows < len(lengths) <= len(rows)
    assert all(room >= n for room, n in zip(rows, sorted(lengths, reverse=True), strict=False))
    assert all(shape.rows % multiple == 0 for shape in shapes)
