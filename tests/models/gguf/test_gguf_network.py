"""A GGUF model computes what llama.cpp computes with the same file."""

import gguf
import jax
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.models.conditioning import logits
from sentspace_jax.models.gguf.families import FAMILIES
from tests import gguf_models
from tests.gguf_models import MODELS, describe, tiny_gguf, write
from tests.helpers import slow
from tests.models.gguf import references

QUICK = "neox", "llama3", "llama-fused", "ministral3", "granite4", "gemma3", "phi3", "olmo3"


def test_every_architecture_has_a_tiny_model():
    assert {architecture for architecture, _, _ in MODELS.values()} == set(FAMILIES)


@pytest.mark.parametrize("name", [*QUICK, *map(slow, sorted(MODELS.keys() - set(QUICK)))])
def test_steered_probabilities_are_those_of_llama_cpp(name, tmp_path):
    space = ss.load(tiny_gguf(tmp_path / "m.gguf", name), site=references.SITE)
    inputs = np.array(references.INPUTS)
    found = jax.jit(logits)(space.model.network, space.injection, references.OFFSET, inputs)
    found = jax.nn.log_softmax(found)[np.array(references.POSITIONS)]
    # llama.cpp looks GELU up in a table of float16 values.
    tolerance = 2e-2 if name.startswith(("gpt2", "neox", "gemma")) else 1e-4
    np.testing.assert_allclose(found, np.load(references.LOG_PROBABILITIES)[name], atol=tolerance)


def unpackable():
    kinds = []
    for kind, (_, size) in gguf.GGML_QUANT_SIZES.items():
        try:
            gguf.dequantize(np.zeros((1, 4 * size), np.uint8), kind)
        except NotImplementedError:
            continue
        kinds.append(kind.name)
    return kinds


@pytest.mark.parametrize("quantization", unpackable())
def test_each_quantization_is_the_model_of_its_unpacked_weights(quantization, tmp_path):
    kind = gguf.GGMLQuantizationType[quantization]
    metadata, tensors = describe("llama", embedding_length=256, block_count=1)
    name = "blk.0.attn_q.weight"
    shape = gguf.quant_shape_to_byte_shape(tensors[name].shape, kind)
    # The package cannot pack most types. Bytes below 60 make scales that are finite and small.
    packed = np.random.RandomState(0).randint(0, 60, shape).astype(np.uint8)
    unpacked = gguf.dequantize(packed, kind)
    assert unpacked.any()
    quantized = ss.load(write(tmp_path / "q.gguf", metadata, tensors | {name: (packed, kind)}))
    plain = ss.load(write(tmp_path / "f.gguf", metadata, tensors | {name: unpacked}))
    assert quantized.model.fingerprint == plain.model.fingerprint
    kernels = [space.model.network.blocks.attention_in.kernel for space in (quantized, plain)]
    np.testing.assert_array_equal(*kernels)


def test_a_tensor_is_unpacked_alike_in_pieces(tmp_path, monkeypatch):
    path = tiny_gguf(tmp_path / "m.gguf", quantization="Q4_0")
    whole = ss.load(path).model.fingerprint
    monkeypatch.setattr("sentspace_jax.storage.gguf_file._PIECE", 3 * gguf_models.WIDTH)
    assert ss.load(path).model.fingerprint == whole


def test_only_a_file_in_bfloat16_can_be_held_in_bfloat16(tmp_path):
    plan = {"weight_dtype": "bfloat16"}
    space = ss.load(tiny_gguf(tmp_path / "b.gguf", quantization="BF16"), plan=plan)
    assert space.model.network.embedding.dtype == "bfloat16"
    with pytest.raises(ss.InputError, match="would round the weights"):
        ss.load(tiny_gguf(tmp_path / "q.gguf", quantization="Q8_0"), plan=plan)


def test_outliers_in_the_activations_widen_the_margin_of_a_quantized_model(tmp_path):
    def margin(quantization, outlier):
        metadata, tensors = describe("gpt2", block_count=2)
        # The readout ignores this coordinate, so it changes the logits only through rounding.
        tensors["token_embd.weight"][:, 0] = 0
        tensors["output_norm.bias"][0] = outlier
        return ss.load(
            write(tmp_path / f"{quantization}{outlier}.gguf", metadata, tensors, quantization)
        ).model

    assert margin("Q8_0", 0).default_margin == margin("F16", 200).default_margin == 2
    # The step is 200 / 127, an error is about 0.4, and a lead sums 62 such errors times 0.25.
    widened = margin("Q8_0", 200)
    assert 8 <= widened.default_margin == widened.weights_signature["margin"] <= 16


def test_the_fingerprint_does_not_change_between_releases(tmp_path):
    model = ss.load(tiny_gguf(tmp_path / "m.gguf", "llama3", "Q4_0")).model
    assert model.fingerprint[:16] == "b24c2bb1c9665f54"
    assert model.weights_signature["gguf"] == "7785544bcce260b4"
