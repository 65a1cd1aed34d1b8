"""The cost of depth: the size of programs, and copies of the weights."""

import dataclasses
import re

import jax
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.base import ConstantOffset
from sentspace_jax.models.injection import make_injection
from sentspace_jax.models.transformer.checkpoint import Checkpoint
from sentspace_jax.models.transformer.synthetic import GPT2, random_transformer
from sentspace_jax.models.transformer.weights import abstract_transformer

SMALL = dataclasses.replace(
    GPT2, vocab_size=50, positions=16, width=16, mlp_width=64, heads=2, key_heads=2, head_size=8
)
INPUTS = np.array([[1, 5, 3], [1, 0, 7]])


def size_in_bytes(tree):
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def gradient_and_step(network, injection, z, inputs):
    gradient = jax.grad(lambda z: ss.logits(network, injection, z, inputs).sum())(z)
    return gradient, ss.step_function(network, injection, z)(network.initial_state(3), inputs[0])


@pytest.mark.parametrize(
    ("site", "share"), [("block", 1), ("block:1+3", 2), ("first", 0.5), ("prefix:2", 2)]
)
def test_a_program_does_not_grow_with_depth(site, share):
    def operations(depth):
        network = abstract_transformer(dataclasses.replace(SMALL, depth=depth)).at_site(site)
        injection = make_injection(network.offset_dim, int(share * network.offset_dim))
        program = jax.jit(jax.vmap(gradient_and_step, in_axes=(None, None, 0, 0)))
        text = program.lower(network, injection, np.ones((2, injection.dim), "f4"), INPUTS)
        return re.findall(r"stablehlo\.\w+", text.as_text())

    shallow = operations(10)  # no other axis has that size, which would let two helpers be one
    assert "stablehlo.dot_general" in shallow and operations(24) == shallow


def test_a_gradient_keeps_no_copy_of_the_weights():
    def gradient(network, stream, z):
        return jax.grad(lambda z: network.features(stream, ConstantOffset(z)).var())(z)

    network, stream = abstract_transformer(GPT2).at_site(2), np.ones((4, GPT2.width), np.float32)
    memory = jax.jit(gradient).lower(network, stream, stream[0]).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 3 * size_in_bytes(network.blocks) / GPT2.depth


def test_loading_holds_the_weights_once(tiny_llama, monkeypatch):
    read, held = Checkpoint.read, []

    def watched(*arguments):
        held.append(size_in_bytes(jax.live_arrays()))
        return read(*arguments)

    monkeypatch.setattr(Checkpoint, "read", watched)
    before = jax.live_arrays()
    network = ss.load(tiny_llama).model.network
    assert size_in_bytes(jax.live_arrays()) - size_in_bytes(before) == size_in_bytes(network)
    one_block = size_in_bytes(network.blocks) / network.architecture.depth
    assert max(held) - size_in_bytes(before) <= size_in_bytes(network) + one_block


def test_a_random_transformer_is_seeded_and_starts_as_gpt2_does():
    first, again, other = (random_transformer(SMALL, seed) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first.blocks.mlp_in.kernel, again.blocks.mlp_in.kernel)
    assert not np.array_equal(first.embedding, other.embedding)
    deviations = [np.std(layer.kernel) for layer in (first.blocks.mlp_in, first.blocks.mlp_out)]
    np.testing.assert_allclose(deviations, [0.02, 0.02 / 24**0.5], rtol=0.05)
    assert np.all(np.asarray(first.final_norm.scale) == 1) and not np.any(first.final_norm.bias)
    assert str(first.site) == "block:9"
    assert size_in_bytes(abstract_transformer(GPT2)) == 4 * 124_439_808
