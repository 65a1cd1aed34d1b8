import jax
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.base import ConstantOffset
from sentspace_jax.models.units import Clamped, Unit, find_unit, record_units, unit_groups
from tests.helpers import random_lstm

INPUTS = np.array([1, 5, 3, 3, 7])


def offset_for(network):
    return ConstantOffset(np.random.RandomState(0).randn(network.offset_dim).astype(np.float32))


def features(network):
    return jax.jit(lambda n: n.features(n.precompute(INPUTS), offset_for(n)))(network)


def recorded(network):
    return jax.jit(lambda n: record_units(n, offset_for(n), INPUTS))(network)


def test_an_lstms_units_are_its_state_in_order():
    network = random_lstm()
    state, found = network.initial_state(5), recorded(network)
    for position, token in enumerate(INPUTS):
        state, _ = jax.jit(lambda *given: network.step(*given, offset_for(network)))(state, token)
        joined = np.concatenate([found[group][position] for group in unit_groups(network)])
        np.testing.assert_allclose(joined, state, atol=1e-6)
    assert find_unit(network, 6) == find_unit(network, "c1:2") == Unit("c1", 2)


@pytest.mark.parametrize("name", ["h3:0", "c1:4", 16, -1, "c1", "", 1.5])
def test_an_unknown_unit_is_refused_with_those_that_exist(name):
    with pytest.raises(ss.InputError, match="h1:0-3, c1:0-3, h2:0-3, c2:0-3"):
        find_unit(random_lstm(), name)


def test_a_clamped_cell_acts_in_the_same_step():
    network = random_lstm()
    plain, clamped = features(network), features(Clamped.of(network, {"c2:1": 0}))
    assert (clamped[:, 1] == 0).all() and (plain[:, 1] != 0).all()
    np.testing.assert_allclose(clamped[0, 2:], plain[0, 2:], atol=1e-6)


def test_clamping_a_transformers_unit_at_zero_is_cutting_its_weights(tiny_llama):
    network = ss.load(tiny_llama).model.network
    assert {group: one.shape[1] for group, one in recorded(network).items()} == unit_groups(network)
    blocks = network.blocks
    out = blocks.mlp_out.replace(kernel=blocks.mlp_out.kernel.at[0, :, 3].set(0))
    cut = features(network.replace(blocks=blocks.replace(mlp_out=out)))
    np.testing.assert_allclose(features(Clamped.of(network, {"mlp0:3": 0})), cut, atol=1e-4)
    assert np.abs(cut - features(network)).max() > 1e-2
