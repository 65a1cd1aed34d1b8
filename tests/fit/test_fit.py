"""`ss.fit`, as a JAX user calls it."""

import dataclasses
import functools

import jax
import numpy as np
import optax
import pytest
from flax import struct

import sentspace_jax as ss
from sentspace_jax.fit.objectives import Likelihood
from sentspace_jax.fit.readouts import FullReadout
from sentspace_jax.jax_utils.trees import take
from sentspace_jax.models.injection import Identity
from tests.helpers import PositionModel, assert_trees_close, digit_model, digit_vector
from tests.reference_decoder import ReferenceDecoder

DIGITS, ORIGIN = (PositionModel(), Identity(60)), np.zeros(60, np.float32)
TOKENS = ss.pad_tokens([[0, 1, 2, 3], [3], []], start_id=4, end_id=4, positions=8)
FIRST = take(TOKENS, 0)


def tokens_of(space, texts):
    tokenizer = space.model.tokenizer
    ids = list(map(tokenizer.encode, texts))
    return ss.pad_tokens(ids, start_id=tokenizer.start_id, end_id=tokenizer.end_ids[0])


def fit_many(space, texts, starts, recipe):
    def one(network, preconditioner, tokens, z):
        return ss.fit(
            network, space.injection, tokens, z, recipe=recipe, preconditioner=preconditioner
        )

    many = jax.jit(jax.vmap(one, in_axes=(None, None, 0, 0)))
    preconditioner = space.preconditioner if recipe.precondition else None
    return many(space.model.network, preconditioner, tokens_of(space, texts), starts)


def statuses(result):
    return list(map(ss.Status.from_code, np.atleast_1d(result.status)))


def test_a_batch_of_the_bundled_model_decodes_in_numpy_and_matches_encode(bundled):
    texts, starts = ["Rain fell on the harbour.", "Nobody minded."], np.zeros((2, 1024), np.float32)
    result = fit_many(bundled, texts, starts, ss.make_recipe(model=bundled.model))
    assert statuses(result) == ["recovered"] * 2
    reference = ReferenceDecoder(ss.__path__[0] + "/assets/wiki-small")
    for z, text in zip(np.asarray(result.z), texts, strict=True):
        ids = bundled.model.tokenizer.encode(text)
        assert reference.logits(z, [1, *ids]).argmax(axis=1).tolist() == [*ids, 2]
    encoded = bundled.encode(texts, init=starts)
    assert result.evaluations.tolist() == encoded.evaluations.tolist()
    np.testing.assert_allclose(result.z, encoded.z, atol=1e-2 * np.abs(encoded.z).max())


@pytest.mark.parametrize(("name", "dim"), [("paper", 60), ("fast", 40), ("fast", 120)])
def test_either_recipe_and_any_injection(name, dim):
    space, texts = ss.load(digit_model(), dim=dim), ["0123", "3", ""]
    starts = np.random.RandomState(0).normal(0, 0.01, (3, dim)).astype(np.float32)
    recipe = ss.make_recipe(name)
    result = fit_many(space, texts, starts, recipe)
    assert statuses(result) == ["recovered"] * 3 and result.history is None
    assert space.decode(result.z, beam=recipe.beam) == texts


def test_a_lone_sentence_may_ask_for_bfloat16_on_any_device():
    space = ss.load(digit_model(), dim=40)
    tokens, z = take(tokens_of(space, ["0123"]), 0), np.zeros(40)
    result = ss.fit(space.model.network, space.injection, tokens, z, precision="bfloat16")
    assert statuses(result) == ["recovered"] and space.decode(result.z) == ["0123"]


def test_a_transformer(tiny_llama):
    space = ss.load(tiny_llama, site="0-2")
    result = fit_many(space, ["H", "é"], np.zeros((2, 96)), ss.make_recipe(model=space.model))
    assert statuses(result) == ["recovered"] * 2 and space.decode(result.z) == ["H", "é"]


@pytest.mark.parametrize("shortlist", [0, 3])
def test_padding_and_nan_rows_stop_and_spare_their_neighbour(shortlist):
    recipe = dataclasses.replace(ss.make_recipe(), shortlist=shortlist)
    many = jax.jit(jax.vmap(functools.partial(ss.fit, *DIGITS, recipe=recipe)))
    starts = np.zeros((3, 60), np.float32)
    healthy = many(TOKENS, starts)
    starts[1] = np.nan
    mixed = many(TOKENS.replace(length=np.int32([5, 2, 0])), starts)
    assert statuses(mixed) == ["recovered", "not_finite", "empty"]
    assert_trees_close(take(mixed, 0), take(healthy, 0))


def test_the_history_has_every_evaluation_of_an_optax_optimiser():
    recipe = ss.make_recipe(solver=optax.adamw(0.02), steps=30)
    result = ss.fit(*DIGITS, FIRST, ORIGIN, recipe=recipe, history=True)
    (losses, margins), count = result.history, int(result.evaluations)
    assert statuses(result) == ["recovered"] and 2 < count < len(losses) == 31
    assert np.isnan(losses[count:]).all() and np.isnan(margins[count:]).all()
    assert losses[0] == pytest.approx(5 * (1 + 0.25 * np.log(4)) ** 2) and margins[0] == 0
    # Adam moves each target up by its rate, and each rival down.
    np.testing.assert_allclose(margins[:count], 0.04 * np.arange(count), atol=2e-3)
    np.testing.assert_allclose([losses[count - 1], margins[count - 1]], result[1:3], rtol=1e-5)


def test_the_status_is_the_decoders_and_the_start_is_plain():
    # Each target wins narrowly, so ending at once is likelier than the whole sentence.
    z = digit_vector("0123") / 25
    z[4] = 0.1
    preconditioner = ss.load(digit_model()).preconditioner
    for beam, status in (1, "recovered"), (2, "step_limit"):
        recipe = ss.make_recipe(beam=beam, steps=0)
        result = ss.fit(*DIGITS, FIRST, z, recipe=recipe, preconditioner=preconditioner)
        assert statuses(result) == [status] and result.margin == pytest.approx(0.1)
        np.testing.assert_array_equal(result.z, z)


def test_vmaps_nest():
    recipe = dataclasses.replace(ss.make_recipe(), shortlist=3)
    over_starts = jax.vmap(functools.partial(ss.fit, *DIGITS, recipe=recipe), (None, 0))
    starts = np.stack([ORIGIN, digit_vector("3")])
    result = jax.jit(jax.vmap(over_starts, (0, None)))(TOKENS, starts)
    assert (result.status == ss.Status.RECOVERED.code).all()
    assert (result.evaluations == 1).tolist() == [[False, False], [False, True], [False, False]]


class Flattering(PositionModel):
    """At a lower precision its logits are three times as large."""

    def features(self, precomputed, offset):
        exact = jax.config.jax_default_matmul_precision == "highest"
        return super().features(precomputed, offset) * (1 if exact else 3)


@pytest.mark.parametrize(("beam", "lead"), [(1, 0.05), (2, 0.2)])
def test_a_vector_that_only_rounding_flatters_is_sent_back_and_moves_on(beam, lead):
    z = digit_vector("0123") * lead / 5
    z[4] = (beam - 1) * lead / 2  # which a wider beam takes, to end at once
    recipe = ss.make_recipe(beam=beam, objective="likelihood", solver=ss.Adam())
    recipe = dataclasses.replace(recipe, evaluations=200)
    result = ss.fit(Flattering(), DIGITS[1], FIRST, z, recipe=recipe, precision="bfloat16")
    assert statuses(result) == ["recovered"] and result.margin >= 0.1
    assert 1 < result.evaluations < 200


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tokens": TOKENS}, "use jax.vmap for a batch"),
        ({"tokens": [0, 1]}, "a row of pad_tokens"),
        ({"tokens": take(ss.pad_tokens([[0] * 12], start_id=4, end_id=4), 0)}, "takes 12"),
        ({"z": np.zeros(7)}, r"shape \[60\]"),
        ({"recipe": "slow"}, "fast, paper"),
        ({"precision": "float8"}, "highest, tensorfloat32, bfloat16"),
        ({"history": -1}, "history must be at least 0"),
    ],
)
def test_bad_arguments_are_refused(changes, message):
    with pytest.raises(ss.InputError, match=message):
        ss.fit(*DIGITS, **{"tokens": FIRST, "z": ORIGIN} | changes)


class Hinge(struct.PyTreeNode):
    def __call__(self, target, rivals):
        return jax.nn.relu(1 + rivals.max(axis=-1) - target)


class Searching(ss.Polyak):
    needs_exact_loss = True


def test_only_an_objective_that_declares_it_gets_the_surrogate():
    class Squared(ss.Margin):
        def __call__(self, target, rivals):
            return super().__call__(target, rivals) ** 2

    class Declared(Squared):
        takes_surrogate = True

    def has_surrogate(objective):
        recipe = ss.make_recipe(objective=objective)
        recipe = dataclasses.replace(recipe, precondition=False)
        return ss.load(digit_model()).engine(recipe, 11).problem().surrogate is not None

    objectives = ss.Margin(), Declared(), Squared(), Hinge()
    assert list(map(has_surrogate, objectives)) == [True, True, False, False]


def test_parts_declare_whether_they_can_take_a_shortlist():
    assert ss.make_recipe(objective=Hinge(), beam=2).shortlist > 0
    for needy in {"objective": Likelihood()}, {"solver": Searching()}:
        recipe = ss.make_recipe(beam=2, **needy)
        assert (recipe.shortlist, recipe.logit_bias) == (0, 0)
    swapped = dataclasses.replace(ss.make_recipe(beam=2), objective=Likelihood(), shortlist=3)
    problem = ss.load(digit_model()).engine(swapped, 11).problem()
    assert (problem.policy, problem.bias_step) == (FullReadout(tile=256), 0)
    with pytest.raises(ss.InputError, match="takes no shortlist"):
        dataclasses.replace(ss.make_recipe(), solver=Searching())
