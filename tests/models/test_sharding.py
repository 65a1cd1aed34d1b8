import dataclasses
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec as P

import sentspace_jax as ss
from sentspace_jax.models.loading import load_model
from sentspace_jax.models.transformer.synthetic import GPT2
from sentspace_jax.models.transformer.weights import abstract_transformer
from tests.helpers import pretrained_folder

ON_FOUR_DEVICES = """
import sys
import jax, numpy as np
import sentspace_jax as ss
from sentspace_jax.models.injection import Identity
from sentspace_jax.models.loading import load_model
from sentspace_jax.models.transformer import memory, readout

jax.config.update("jax_disable_most_optimizations", True)
readout._MOST_AT_ONCE = 0
mesh, plan = jax.make_mesh((4,), ("model",)), {"weight_dtype": sys.argv[2]}
whole, sharded = (load_model(sys.argv[1], shard_over=one, plan=plan) for one in (None, mesh))
asked = [memory.bytes_per_device(model.network) for model in (whole, sharded)]
assert sharded.fingerprint == whole.fingerprint
for model in sharded, load_model(whole, shard_over=mesh):
    shards = [one for leaf in jax.tree.leaves(model.network) for one in leaf.addressable_shards]
    for device in jax.devices():
        held = sum(shard.data.nbytes for shard in shards if shard.device == device)
        assert held == asked[1] < 0.33 * asked[0], (held, asked)

@jax.jit
def results(network, z, inputs):
    injection = Identity(len(z))
    logits, pull_back = jax.vjp(lambda z: ss.logits(network, injection, z, inputs), z)
    step = ss.step_function(network, injection, z)
    stepped = jax.lax.scan(step, network.initial_state(len(inputs)), inputs)[1]
    return logits, pull_back(logits / logits.size)[0], stepped

given = np.linspace(-1, 1, whole.network.offset_dim, dtype=np.float32), np.arange(249, 257)
for found, expected in zip(results(sharded.network, *given), results(whole.network, *given)):
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("llama-tied", "float32"), ("qwen2", "float32"), ("olmo2", "float32"), ("phi3", "float32")]
    + [(name, "bfloat16") for name in ("mistral", "qwen3", "gemma2", "gemma3_text", "smollm3")],
)
def test_four_devices_hold_a_quarter_each_and_compute_the_same(name, dtype, tmp_path):
    devices = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    command = [sys.executable, "-c", ON_FOUR_DEVICES, pretrained_folder(name, tmp_path), dtype]
    done = subprocess.run(command, env=os.environ | devices, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_weights_are_split_only_along_an_axis_that_the_devices_divide():
    network = abstract_transformer(dataclasses.replace(GPT2, mlp_width=3000, tied=False))
    specs = network.partition_specs("x", 16)
    assert jax.tree.structure(specs) == jax.tree.structure(network)
    assert specs.embedding == specs.unembedding == P(None, "x")
    assert specs.position_embedding == P("x")
    assert jax.tree.leaves(specs.blocks.attention_in) == [P(None, "x")] * 2
    assert jax.tree.leaves(specs.blocks.attention_out) == [P(None, None, "x"), P()]
    assert jax.tree.leaves([specs.blocks.mlp_in, specs.blocks.mlp_out]) == [P()] * 4


def test_what_cannot_be_sharded_is_refused(tiny, tiny_llama):
    device = np.array(jax.devices()[:1])
    with pytest.raises(ss.InputError, match="only a transformer's weights"):
        load_model(tiny.model, shard_over=Mesh(device, ("x",)))
    with pytest.raises(ss.InputError, match="one axis"):
        load_model(tiny_llama, shard_over=Mesh(device[None], ("x", "y")))
