"""A penalty on z is added to the loss once for each vector, in every kind of fit."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.engine.cache import programs
from sentspace_jax.engine.shared import SharedFit
from sentspace_jax.fit.penalty import Penalty
from tests.helpers import digit_model, slow

WEIGHT = 0.2
LIKELIHOOD = {"objective": "likelihood", "end": False}


def ridge(z):
    """It is negative near the minimum, which must not mislead the solver."""
    return WEIGHT * (z @ z) - 100


def minimum(weight, copies=1):
    """The logits that minimise copies * -log softmax(logits)[1] + weight * |logits|^2."""
    logits = np.zeros(5)
    for _ in range(5000):
        softmax = np.exp(logits) / np.exp(logits).sum()
        logits -= 0.1 * (copies * (softmax - np.eye(5)[1]) + 2 * weight * logits)
    return np.pad(logits, (0, 55))


@pytest.fixture(scope="module")
def digits():
    return ss.load(digit_model())


@pytest.mark.parametrize("shared", [slow(False), True])
def test_a_fit_finds_the_minimum_of_the_loss_and_one_penalty(digits, shared):
    vectors = digits.encode(["1"] * 3, penalty=ridge, shared=shared, **LIKELIHOOD)
    expected = minimum(WEIGHT, copies=3 if shared else 1)
    np.testing.assert_allclose(vectors.z[0], expected, atol=0.02)
    assert vectors.recovered.all()
    # The reported loss is the objective's alone.
    np.testing.assert_allclose(vectors.loss, -jax.nn.log_softmax(vectors.z[0, :5])[1], atol=1e-5)


@pytest.mark.slow
def test_the_pure_fit_takes_a_weight_for_each_row(digits):
    tokens = jax.tree.map(lambda rows: rows[0], digits.tokens("1", end=False))
    recipe = ss.make_recipe(objective="likelihood")

    def fit(weight):
        options = {"recipe": recipe, "penalty": lambda z: weight * (z @ z), "end_ids": [4]}
        return ss.fit(digits.model.network, digits.injection, tokens, np.zeros(60), **options).z

    found = jax.jit(jax.vmap(fit))(np.array([0.1, 1.0], np.float32))
    np.testing.assert_allclose(found, [minimum(0.1), minimum(1.0)], atol=0.01)


@pytest.mark.parametrize("options", [slow({"solver": "adam"}), slow({"noise": 0.01})])
def test_other_solvers_and_the_regularisation_stage_feel_the_penalty(digits, options):
    vectors = digits.encode("1", penalty=ridge, **LIKELIHOOD, **options)
    np.testing.assert_allclose(vectors.z[0], minimum(WEIGHT), atol=0.05)


def test_a_penalty_changes_the_defaults_that_would_defeat_it():
    recipe = ss.make_recipe(penalty=ridge)
    assert isinstance(recipe.solver, ss.ConjugateGradient) and not recipe.early_stop
    chosen = ss.make_recipe(penalty=ridge, solver="adam", early_stop=True)
    assert isinstance(chosen.solver, ss.Adam) and chosen.early_stop and chosen.shortlist
    assert (chosen.effective().normalization, chosen.effective().logit_scale) == (0, 1)
    assert ss.make_recipe(penalty=ridge, noise=0.1).early_stop
    with pytest.raises(ss.InputError, match="takes no penalty"):
        ss.make_recipe(penalty=ridge, solver="polyak")
    with pytest.raises(ss.InputError, match="takes no penalty"):
        dataclasses.replace(ss.make_recipe(), penalty=ridge)


@pytest.mark.parametrize(
    ("penalty", "cause"),
    [
        (0.1, "must be a Python function"),
        (lambda z: z**2, r"not float32 \[60\]"),
        (lambda z: (z != 0).sum(), "floating-point"),
        (lambda z: np.linalg.norm(z), "written with jax.numpy"),
        (lambda z: z @ np.ones(3), r"function of z \[60\]"),
        (lambda z, weight: weight, "missing 1 required"),
    ],
)
def test_a_bad_penalty_is_refused_before_any_fit(digits, tmp_path, penalty, cause):
    with pytest.raises(ss.InputError, match=cause):
        digits.encode("1", penalty=penalty, output=tmp_path / "v.npz")
    assert not any(tmp_path.iterdir())


def test_a_function_whose_variables_change_is_another_penalty():
    held = {"weight": 1.0, "centre": np.zeros(4, np.float32)}

    def penalty(z):
        return held["weight"] * jax.nn.relu(z - held["centre"]).sum()

    compiled = jax.jit(Penalty.__call__)
    values = []
    records = []
    for change in ({}, {}, {"weight": 1.0001}, {"centre": np.full(4, 0.5, np.float32)}):
        held |= change
        values.append(compiled(Penalty.of(penalty, 4), jnp.ones(4)))
        records.append(ss.make_recipe(penalty=penalty).record(4).penalty)
    np.testing.assert_allclose(values, [4, 4, 4.0004, 2.0002], rtol=1e-6)
    assert records[0] == records[1] and len(set(records)) == 3


def test_the_arrays_inside_a_jitted_penalty_are_recorded():
    def near(centre):
        return jax.jit(lambda z: jnp.abs(z - centre).sum())

    digests = [Penalty.of(near(np.full(4, value)), 4).digest() for value in (0.0, 0.0, 1e-3)]
    assert digests[0] == digests[1] != digests[2]


def test_compiled_code_sees_a_new_array_inside_a_jitted_part():
    def penalty(z):
        return jax.jit(lambda z: z @ direction)(z)

    apply = jax.jit(lambda traced, z: traced(z))
    for value in (1, 2):
        direction = np.full(3, value, np.float32)
        assert apply(Penalty.of(penalty, 3), np.ones(3, np.float32)) == 3 * value

    def weighted(weight):
        return apply(Penalty.of(jax.jit(lambda z: weight * penalty(z)), 3), np.ones(3, np.float32))

    assert jax.vmap(weighted)(np.float32([1, 2])).tolist() == [6, 12]


def test_a_program_with_a_penalty_is_not_kept_for_later_processes(digits):
    plain, penalized = (
        digits.engine(ss.make_recipe(penalty=penalty), None)
        .problem()
        .replace(network=None, classes=())
        for penalty in (None, ridge)
    )
    assert programs._digest("sentspace_jax.search", (plain,))
    assert programs._digest("sentspace_jax.search", (penalized,)) is None


def test_only_the_same_penalty_resumes_a_job(digits, tmp_path, monkeypatch):
    real = SharedFit._step
    options = {"shared": True, "output": tmp_path / "v.npz", **LIKELIHOOD}

    def interrupted(fit, state):
        if state.fit.evaluations == 2:
            raise KeyboardInterrupt
        return real(fit, state)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SharedFit, "_step", interrupted)
        digits.encode(["1"] * 3, penalty=ridge, **options)
    with monkeypatch.context() as patch, pytest.raises(ss.InputError, match=r"resume.*penalty was"):
        patch.setitem(globals(), "WEIGHT", 0.3)
        digits.encode(["1"] * 3, penalty=ridge, **options)
    resumed = digits.encode(["1"] * 3, penalty=ridge, **options)
    unbroken = digits.encode(["1"] * 3, penalty=ridge, **options | {"output": None})
    np.testing.assert_array_equal(resumed.z, unbroken.z)
    assert ss.Vectors.load(options["output"]).fitting["penalty"].startswith("ridge sha256:")
