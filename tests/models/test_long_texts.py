"""A long text is computed in chunks and partly twice, which changes memory and no result."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.base import ConstantOffset
from sentspace_jax.fit.objectives import measure_features
from sentspace_jax.jax_utils import loops
from sentspace_jax.jax_utils.precision import full_precision
from sentspace_jax.models.injection import Identity
from sentspace_jax.models.transformer import activation_memory
from sentspace_jax.models.transformer.architecture import LayerType
from sentspace_jax.models.transformer.synthetic import GPT2, random_transformer
from sentspace_jax.models.transformer.weights import abstract_transformer
from tests.helpers import assert_trees_close

SIZES = dataclasses.replace(
    GPT2, vocab_size=50, depth=3, width=16, mlp_width=32, heads=4, key_heads=2, head_size=4
)
IDS = np.random.RandomState(0).randint(3, 50, 40)


@full_precision
def results(network):
    """Values and a gradient from a padded row, from a packed one and from a prefix tree."""
    tokens = jax.tree.map(lambda leaf: leaf[0], ss.pad_tokens([IDS], start_id=1, end_id=2))
    z = jnp.cos(jnp.arange(16.0))
    log_prob = jax.value_and_grad(lambda z: ss.log_prob(network, Identity(16), z, tokens))(z)
    features = network.features(network.precompute(tokens.inputs), ConstantOffset(z))
    found = [log_prob, measure_features(ss.Margin(), network.readout, features, tokens)]
    if network.packs:
        positions = np.r_[0:25, 0:15]
        lower = network.packed_precompute(IDS, positions)
        found.append(network.packed_features(lower, z[None], positions))
        ends = np.r_[[40] * 10, [25] * 15, [40] * 15]
        found.append(network.tree_features(IDS, np.r_[0:25, 10:25], ends, z))
    return found


@pytest.mark.parametrize(("site", "window"), [("prefix", 2**31 - 1), ("block:1", 7)])
def test_chunks_and_recomputing_change_no_result(site, window, monkeypatch):
    sizes = dataclasses.replace(SIZES, layer_types=(LayerType(window=window),))
    network = jax.tree.map(lambda leaf: 5 * leaf, random_transformer(sizes)).at_site(site)
    whole = jax.jit(lambda network: results(network))(network)
    monkeypatch.setattr(loops, "CHUNK", 16)
    monkeypatch.setattr(activation_memory, "_MOST_KEPT", 0)
    assert_trees_close(jax.jit(lambda network: results(network))(network), whole, atol=2e-3)


def test_the_memory_of_a_gradient_is_linear_in_the_length():
    sizes = dataclasses.replace(GPT2, positions=8192, depth=2)
    network = abstract_transformer(sizes).at_site("prefix")

    def temporaries(length):
        tokens = ss.pad_tokens([[5] * length], start_id=1, end_id=2)
        row = jax.tree.map(lambda leaf: leaf[0], tokens)
        gradient = jax.grad(lambda network, z: ss.log_prob(network, Identity(768), z, row), 1)
        program = jax.jit(gradient).lower(network, np.zeros(768, np.float32)).compile()
        return program.memory_analysis().temp_size_in_bytes

    longest = temporaries(4096)
    assert longest < 4 * temporaries(1024)
    assert longest < 2 * 4 * sizes.heads * 4096**2  # the scores of the two blocks alone
