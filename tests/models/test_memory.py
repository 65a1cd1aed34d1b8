"""Weights in bfloat16, and models that do not fit."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.engine.footprint import count_bytes
from sentspace_jax.models.injection import Identity
from sentspace_jax.models.loading import load_model
from sentspace_jax.models.transformer import readout
from sentspace_jax.models.transformer.checkpoint import Checkpoint
from sentspace_jax.models.transformer.synthetic import GPT2
from sentspace_jax.models.transformer.weights import abstract_transformer, shapes_in
from tests.helpers import PRETRAINED, assert_trees_close, change_json, pretrained_folder
from tests.models.test_transformer import NAMES, forced_and_cached

BFLOAT16 = {"weight_dtype": "bfloat16"}
STORED_SO = [
    name for name in NAMES if "bfloat16" in (PRETRAINED / name / "config.json").read_text()
]


@pytest.fixture
def gemma(tmp_path):
    return pretrained_folder("gemma2", tmp_path)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[] if name == "gemma2" else pytest.mark.slow) for name in STORED_SO],
)
def test_bfloat16_weights_are_the_same_model_in_half_the_memory(name, tmp_path, monkeypatch):
    monkeypatch.setattr(readout, "_MOST_AT_ONCE", 0)
    folder, reference = (
        pretrained_folder(name, tmp_path),
        np.load(PRETRAINED / name / "reference.npz"),
    )
    wide, space = load_model(folder), ss.load(folder, site="block:0+2", plan=BFLOAT16)
    network = space.model.network
    assert space.model.fingerprint == wide.fingerprint
    assert count_bytes(network) < 0.53 * count_bytes(wide.network)
    assert network.initial_state(1).cache.keys.dtype == network.embed_tokens(0).dtype == np.float32
    found = forced_and_cached(network, space.injection, reference["z"], reference["inputs"])
    np.testing.assert_allclose(found, [reference["block:0+2"]] * 2, atol=1e-4)


@pytest.mark.slow
def test_a_vector_fitted_with_bfloat16_weights_decodes_with_float32(gemma, monkeypatch, caplog):
    monkeypatch.setattr(readout, "_MOST_AT_ONCE", 0)
    space = ss.load(gemma, site="0-2", plan=BFLOAT16)
    # These random weights cannot give the lead that is the default for half precision.
    assert not space.encode(["Hi", "é"], max_tokens=7).recovered.any()
    assert "2 texts ran out of steps at a margin of 1; --margin 0.1" in caplog.text
    vectors = space.encode(["Hi", "é"], max_tokens=7, margin=0.1)
    assert space.plan.weight_dtype == "bfloat16" and vectors.recovered.all()
    assert ss.load_for(vectors, plan={"weight_dtype": "float32"}).decode(vectors) == ["Hi", "é"]


def test_no_program_keeps_the_weights_in_float32():
    sizes = dataclasses.replace(GPT2, vocab_size=32_000, depth=4)
    network, injection = shapes_in("bfloat16", abstract_transformer(sizes)), Identity(sizes.width)

    def work(network, z, inputs):
        def iteration(_, z):
            state = network.initial_state(1)
            z += ss.step_function(network, injection, z)(state, inputs[0])[1].max()
            return jax.grad(lambda z: ss.logits(network, injection, z, inputs).var())(z)

        return jax.lax.fori_loop(0, inputs[0], iteration, z)

    compiled = jax.jit(work).lower(network, np.ones(sizes.width, "f4"), np.arange(2)).compile()
    # A copy of the embedding or of the blocks would each be about as large as all that is held.
    assert compiled.memory_analysis().temp_size_in_bytes < 0.5 * count_bytes(network)


def test_bfloat16_is_kept_on_an_accelerator_or_for_want_of_memory(gemma, tiny_llama):
    def held(folder, **plan):
        return load_model(folder, plan=plan).network.weight_dtype

    assert held(gemma, platform="cpu") == held(tiny_llama, platform="gpu") == "float32"
    assert held(gemma, platform="gpu", weight_dtype="float32") == "float32"
    assert held(gemma, platform="gpu") == held(gemma, platform="cpu", memory=50_000) == "bfloat16"


def test_a_loaded_model_changes_its_type_but_no_value(gemma):
    wide = load_model(gemma, plan={"weight_dtype": "float32"})
    narrow = ss.load(wide, plan=BFLOAT16).model
    assert narrow.network.blocks.mlp_in.kernel.dtype == jnp.bfloat16
    assert_trees_close(load_model(narrow, plan={"weight_dtype": "float32"}).network, wide.network)


def test_weights_are_never_rounded(tiny_llama):
    for model in tiny_llama, load_model(tiny_llama):
        with pytest.raises(ss.InputError, match="would round the weights"):
            ss.load(model, plan=BFLOAT16)


@pytest.mark.parametrize(
    ("name", "said", "plan", "message"),
    [
        ("gemma2", "bfloat16", {}, r"in bfloat16 it needs about 0\.03\d* MB.* allows 0\.02 MB"),
        ("gemma2", "bfloat16", {"weight_dtype": "float32"}, "use --plan weight_dtype=bfloat16"),
        ("gpt2", "float32", {}, "in float32.*a copy saved in bfloat16"),
        ("gpt2", "bfloat16", {"memory": 150_000}, "in float32.*a copy saved in bfloat16"),
    ],
)
def test_too_large_a_model_is_refused_unread(name, said, plan, message, tmp_path, monkeypatch):
    folder = pretrained_folder(name, tmp_path)
    change_json(folder / "config.json", dtype=said)
    monkeypatch.delattr(Checkpoint, "read")
    with pytest.raises(ss.InputError, match=f"does not fit in memory.*{message}"):
        ss.load(folder, plan={"memory": 20_000} | plan)
