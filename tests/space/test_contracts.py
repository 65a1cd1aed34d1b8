"""A newcomer's mistakes are named."""

import dataclasses

import jax
import jax.numpy as jnp
import pytest
from flax import struct

import sentspace_jax as ss
from sentspace_jax.base import Readout, SolverState, StepwiseModel
from sentspace_jax.fit.problem import make_problem
from tests.helpers import DigitTokenizer, digit_model


class Plain(StepwiseModel):
    offset_dim = 8
    readout = Readout(jnp.eye(5, 8), jnp.zeros(5))

    def initial_state(self, positions):
        return jnp.zeros(8), jnp.int32(0)

    def step(self, state, token, offset):
        hidden = jnp.roll(state[0], 3) / 2 + offset(state[0])
        return (hidden, state[1] + 1), hidden


class Descent(struct.PyTreeNode):
    def init(self, point):
        return SolverState.at(point, None)

    def step(self, state, value, gradient):
        return state.advance(value, gradient, -gradient, None)


def variant(base, **members):
    return type("Variant", (base,), members)()


def encode(network=None, tokenizer=None, **options):
    parts = {"network": network or Plain(), "tokenizer": tokenizer or DigitTokenizer()}
    recipe = dataclasses.replace(ss.make_recipe(**options), precondition=False)
    return ss.load(dataclasses.replace(digit_model(), **parts)).encode("1", recipe=recipe)


def test_a_model_needs_only_a_step():
    assert encode(solver=Descent()).recovered.all()


def test_two_solvers_with_the_same_fields_never_share_a_program():
    space, options = ss.load(digit_model()), {"max_tokens": 9, "precision": "highest"}

    def structure(solver):
        parts = space.model.network, space.injection, ss.make_recipe(solver=solver), None
        return jax.tree.structure(make_problem(*parts, end_ids=[4], **options))

    assert structure(Descent()) == structure(Descent()) != structure(variant(Descent))


class Unregistered:
    init, step = Descent.init, Descent.step


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"network": variant(StepwiseModel, offset_dim=8)}, "has no readout, initial_state, step$"),
        ({"tokenizer": variant(DigitTokenizer, end_ids=4)}, "end_ids a tuple"),
        ({"network": variant(Plain, readout=Readout(jnp.eye(8, 5), jnp.zeros(5)))}, "readout must"),
        ({"network": variant(Plain, readout=Readout(jnp.eye(5, 8), None))}, "readout must"),
        ({"network": variant(Plain, offset_dim=4)}, r"takes an offset \[4\].*\(8,\), \(4,\)"),
        (
            {"network": variant(Plain, step=lambda *given: Plain.step(*given)[::-1])},
            "and then feat",
        ),
        (
            {"network": variant(Plain, features=lambda _, x, __: jnp.zeros((len(x), 5)))},
            r"\[T, 8\]",
        ),
        ({"objective": variant(ss.Margin, __call__=lambda _, x, __: x.sum())}, "not a sum"),
        ({"solver": variant(Descent, step=lambda _, s, __, g: s.point - g)}, "a SolverState"),
        ({"solver": Unregistered()}, "solver must be a struct.PyTreeNode"),
        ({"solver": Descent}, "an instance"),
    ],
)
def test_a_broken_contract_is_named(mistake, cause):
    with pytest.raises(ss.InputError, match=cause):
        encode(**mistake)


def test_any_other_error_of_a_users_part_stays_as_it_is():
    with pytest.raises(ValueError, match="invalid literal") as caught:
        encode(tokenizer=variant(DigitTokenizer, encode=lambda *_: int("x")))
    assert not isinstance(caught.value, ss.InputError)


def test_a_bare_network_and_a_model_that_no_name_finds_get_the_way_out():
    with pytest.raises(ss.InputError, match=r"a LanguageModel .* not a Plain$"):
        ss.load(Plain())
    with pytest.raises(ss.InputError, match="your own, pass it to load_for"):
        ss.load_for(ss.load(digit_model()).wrap(jnp.zeros(60)))
