import collections
import dataclasses
import itertools

import jax
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.engine.handle import Slots
from sentspace_jax.jax_utils.trees import take
from sentspace_jax.models.lstm import LSTM, Layer
from sentspace_jax.models.transformer.network import Transformer
from tests.helpers import PositionModel, digit_model

DIGITS = ["".join(digits) for n in (0, 1, 3) for digits in itertools.product("0123", repeat=n)]
DIGITS += ["01230123012", "33333333"]
# For the tests of what only a CPU's plan does, so that they pass on an accelerator too.
ON_CPU = {"platform": "cpu"}


@pytest.fixture
def calls(monkeypatch):
    """Each call on a table: the program's name, its sizes, and the table that it was given."""
    made, call = [], Slots._call

    def watched(slots, function, *operands, **sizes):
        made.append((function.__name__, sizes, slots._table))
        return call(slots, function, *operands, **sizes)

    monkeypatch.setattr(Slots, "_call", watched)
    return made


@pytest.mark.parametrize(("platform", "beam"), [("cpu", 1), ("gpu", 3)])
def test_refilled_batches_return_every_sentence_in_order(platform, beam):
    space = ss.load(digit_model(), plan={"platform": platform})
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

    plan = ON_CPU | {"compile_cost": 0, "streams": 1, "skip_padding": False}
    first, second = (ss.load(one, plan=plan) for one in tiny_folders)
    assert first.plan == second.plan
    monkeypatch.setattr(LSTM, "features", counting)
    texts = ["#" * (length - 1) for length in range(3, 15)] * 2
    recipe = dataclasses.replace(ss.make_recipe(steps=4), precondition=False, shortlist=0)
    options = {"recipe": recipe, "batch_size": 4, "max_tokens": 40}
    first.encode(texts, **options)
    assert traces == {8: 1, 16: 1}
    second.encode(texts, **options)
    assert traces == {8: 1, 16: 1}


@pytest.mark.parametrize("slices", [1, 2])
def test_a_fit_that_skips_its_padding_equals_one_that_does_not(slices, tiny):
    space = ss.load(tiny.model, dim=slices * tiny.model.network.offset_dim, plan=ON_CPU)
    texts = ["The fox saw a boat.", "", "#" * 40]
    skipped, padded = (
        space.with_plan(skip_padding=skip).encode(texts, steps=3) for skip in (True, False)
    )
    np.testing.assert_allclose(skipped.z, padded.z, atol=2e-3 * np.abs(padded.z).max())
    assert space.plan.skip_padding


class Fading(ss.Margin):
    def __call__(self, target, rivals):
        return 0.8 ** np.arange(len(target)) * super().__call__(target, rivals)


@pytest.mark.parametrize("packed", [False, True])
def test_an_objective_that_is_not_tokenwise_sees_whole_sentences(packed, tiny, tiny_llama):
    space = ss.load(tiny_llama if packed else tiny.model, plan=ON_CPU)
    options = {"objective": Fading(), "steps": 0}
    texts = ["#" * 40, "#" * 9]  # the second would begin in the middle of a shared tile
    vectors = space.encode(texts, **options)
    padded = space.with_plan(packing=False, skip_padding=False).encode(texts, **options)
    np.testing.assert_allclose(vectors.loss, padded.loss, rtol=1e-5)
    assert vectors.loss[0] > 0 and (space.plan.packing if packed else space.plan.skip_padding)


def test_a_subclass_with_its_own_features_loses_the_inherited_shortcut(tiny):
    class Plain(LSTM):
        pass

    class Doubled(LSTM):
        def features(self, precomputed, offset):
            return 2 * super().features(precomputed, offset)

    class Changed(Layer):
        pass

    def skips(kind, layer=Layer):
        layers = tuple(layer(**vars(one)) for one in tiny.model.network.layers)
        network = kind(**vars(tiny.model.network) | {"layers": layers})
        model = dataclasses.replace(tiny.model, network=network)
        return ss.load(model, plan=ON_CPU).plan.skip_padding

    assert skips(Plain) and not skips(Doubled) and not skips(LSTM, Changed)


def test_an_accelerators_jobs_of_other_sizes_share_their_programs():
    space = ss.load(digit_model(), plan={"platform": "gpu"})
    space.encode(DIGITS[-20:])
    with jax.no_tracing(True):
        assert space.encode(DIGITS[-3:]).recovered.all()


def test_a_straggler_moves_to_a_narrow_batch_and_keeps_its_state(calls):
    space = ss.load(digit_model(), plan=ON_CPU | {"streams": 1, "narrow_after": 120})
    init = np.stack([space.encode("01", max_tokens=11).z[0]] * 7 + [np.zeros(60)])
    options = {"solver": ss.Adam(2e-4), "init": init, "max_tokens": 11, "steps": 200}

    def last_rows():
        return [sizes["shape"].rows for name, sizes, _ in calls if name == "search"][-1]

    narrowed = space.encode(["01"] * 8, **options)
    assert (last_rows(), (narrowed.evaluations > 200).tolist()) == (2, [False] * 7 + [True])
    wide = space.with_plan(narrow_after=10**6).encode(["01"] * 8, **options)
    np.testing.assert_allclose(wide.z, narrowed.z, atol=1e-5)
    assert last_rows() == 8


def test_the_table_is_donated_and_only_decoding_brings_vectors_to_the_host(calls, monkeypatch):
    fetched, get = [], jax.device_get
    monkeypatch.setattr(jax, "device_get", lambda tree: fetched.append(tree) or get(tree))
    space = ss.load(digit_model(), plan={"streams": 1})
    space.encode(DIGITS, max_tokens=11, batch_size=4)
    tables = [table for _, _, table in calls if table is not None]
    assert len(tables) > 20 and all(leaf.is_deleted() for leaf in jax.tree.leaves(tables))
    for (name, _, _), tree in zip(calls, fetched, strict=True):
        assert name == "verify" or {leaf.size for leaf in jax.tree.leaves(tree)} == {1}


def is_searching_at_low_precision():
    return jax.config.jax_default_matmul_precision != "highest"


class Flattering(PositionModel):
    """A CPU ignores a low precision, so this network rounds on purpose: it triples every lead."""

    def features(self, precomputed, offset):
        return (3 if is_searching_at_low_precision() else 1) * super().features(precomputed, offset)


@pytest.mark.parametrize("kind", ["padded", "shared", "pure"])
def test_a_search_at_low_precision_reports_and_judges_at_the_highest(kind):
    space = ss.load(dataclasses.replace(digit_model(), network=Flattering()))
    # With steps this short, the rounded margin reaches 0.1 long before the true one does.
    recipe = dataclasses.replace(ss.make_recipe(solver=ss.Adam(0.002)), precondition=False)
    if kind == "pure":
        tokens = take(ss.pad_tokens([[0, 1, 2, 3]], start_id=4, end_id=4), 0)
        frozen = space.model.network, space.injection
        fit = ss.fit(*frozen, tokens, np.zeros(60), recipe=recipe, precision="bfloat16")
    else:
        fit = space.encode("0123", recipe=recipe, precision="bfloat16", shared=kind == "shared")
    logits = np.asarray(fit.z).reshape(12, 5)[:5]
    rivals = np.where(np.eye(5), -np.inf, logits)
    true_margin = (logits.diagonal() - rivals.max(axis=1)).min()
    assert true_margin >= 0.1 and np.ravel(fit.margin) == pytest.approx([true_margin], abs=1e-5)


@pytest.mark.slow
def test_a_packed_search_at_low_precision_reports_at_the_highest(tiny_llama):
    class FlatteringLanes(Transformer):
        def packed_features(self, *arguments):
            gain = 3 if is_searching_at_low_precision() else 1
            return gain * super().packed_features(*arguments)

    model = ss.load(tiny_llama).model
    space = ss.load(dataclasses.replace(model, network=FlatteringLanes(**vars(model.network))))
    vectors = space.encode(["ab", "xyz"], precision="bfloat16", steps=2, margin=0.1)
    true = ss.load(model).wrap(vectors.z, ["ab", "xyz"])
    assert space.plan.packing
    np.testing.assert_allclose([vectors.margin, vectors.loss], [true.margin, true.loss], rtol=1e-3)


def test_every_job_reads_the_one_copy_of_the_weights(tiny_llama):
    space = ss.load(tiny_llama)
    weights = jax.tree.leaves(space.model.network)
    problem = space.engine(ss.make_recipe("paper"), 9).problem()
    again = space.with_plan(batch_size=2).engine(ss.make_recipe("paper"), 9).problem()
    for used in problem, again:
        places = [leaf.unsafe_buffer_pointer() for leaf in jax.tree.leaves(used.network)]
        assert places == [leaf.unsafe_buffer_pointer() for leaf in weights]
