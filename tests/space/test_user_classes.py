"""Users' classes with the same fields, which JAX takes for one another, run their own code."""

import dataclasses

import jax
import numpy as np
import pytest
from flax import struct

import sentspace_jax as ss
from sentspace_jax.base import SolverState
from sentspace_jax.models.lstm import Layer
from tests.helpers import PositionModel, digit_model


def test_problems_differ_by_the_class_of_an_inner_part(tiny):
    def structure():
        class OwnLayer(Layer):
            pass

        network = tiny.model.network
        layers = tuple(OwnLayer(**vars(layer)) for layer in network.layers)
        space = ss.load(dataclasses.replace(tiny.model, network=network.replace(layers=layers)))
        return jax.tree.structure(space.engine(ss.make_recipe("paper"), 8).problem())

    assert structure() != structure()


def own_parts(number, traced):
    """A model, an objective and a solver of new classes, which note when their code is traced."""

    class Network(PositionModel):
        def step(self, *arguments):
            traced.add((number, "network"))
            return super().step(*arguments)

        def features(self, *arguments):
            traced.add((number, "network"))
            return super().features(*arguments)

    class Hinge(struct.PyTreeNode):
        def __call__(self, target, rivals):
            traced.add((number, "objective"))
            return jax.nn.relu(2 + rivals.max(axis=-1) - target)

    class Descent(struct.PyTreeNode):
        def init(self, point):
            return SolverState.at(point, memory=())

        def step(self, state, value, gradient):
            traced.add((number, "solver"))
            return state.advance(value, gradient, -gradient, memory=())

    model = digit_model()
    model = dataclasses.replace(model, network=Network(**vars(model.network)))
    return ss.load(model), {"objective": Hinge(), "solver": Descent()}


@pytest.mark.slow
def test_each_class_is_traced_for_scoring_decoding_generating_and_fitting():
    traced = set()
    for number in range(12):
        space, parts = own_parts(number, traced)
        z = np.zeros((1, space.dim), np.float32)
        for work, given in [(space.score, "01"), (space.decode, z), (space.generate, "0")]:
            assert space.plan  # planning traces the network too
            traced.clear()
            work(given)
            assert traced == {(number, "network")}
        traced.clear()
        recipe = dataclasses.replace(ss.make_recipe(**parts), shortlist=4)
        assert space.encode("01", recipe=recipe).recovered.all()
        assert traced == {(number, part) for part in ("network", "objective", "solver")}
