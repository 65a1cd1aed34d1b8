import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

import sentspace_jax as ss
from sentspace_jax.models.folder import save_model
from tests.helpers import assert_trees_close


@pytest.fixture
def folder(tmp_path, tiny_folders):
    return shutil.copytree(tiny_folders[0], tmp_path / "model")


def edit_config(**changes):
    def edit(folder):
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return edit


def edit_tensors(change):
    def edit(folder):
        tensors = safetensors.numpy.load_file(folder / "model.safetensors")
        change(tensors)
        safetensors.numpy.save_file(tensors, folder / "model.safetensors")

    return edit


def edit_bytes(name, change):
    return lambda folder: (folder / name).write_bytes(change((folder / name).read_bytes()))


def test_tensors_are_laid_out_as_in_pytorch(folder, tiny):
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    vocab_size = tiny.model.tokenizer.vocab_size
    expected = {"embedding.weight": (vocab_size, 32), "output.bias": (vocab_size,)}
    for name in ("ih_l0", "hh_l0", "ih_l1", "hh_l1"):
        expected |= {f"lstm.weight_{name}": (128, 32), f"lstm.bias_{name}": (128,)}
    assert {name: tensor.shape for name, tensor in tensors.items()} == expected


def test_both_biases_of_a_rewritten_file_count(folder, tiny):
    edit_tensors(lambda tensors: tensors["lstm.bias_hh_l1"].fill(0.5))(folder)
    model = ss.load(folder).model
    assert_trees_close(model.network.layers[1].bias, tiny.model.network.layers[1].bias + 0.5)
    assert model.fingerprint != tiny.model.fingerprint


def test_fingerprint_ignores_the_place_and_the_dtype_on_disk(tmp_path, bundled):
    save_model(tmp_path, bundled.model.network, bundled.model.tokenizer, dtype="float32")
    assert ss.load(tmp_path).model.fingerprint == bundled.model.fingerprint


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "tokenizer.model").unlink(), "has no tokenizer.model"),
        (shutil.rmtree, "neither a folder nor a GGUF file nor a bundled model"),
        (edit_config(format_version=2), "format version 2"),
        (edit_config(architecture="gru"), "architecture must be one of lstm"),
        (edit_config(units=16), "embedding.weight has shape"),
        (edit_config(layers=1), "has no place for"),
        (edit_config(vocab_size=7), "pieces, but config.json says 7"),
        (edit_config(preprocessing={"stem": True}), "unknown preprocessing stem"),
        (edit_bytes("config.json", lambda content: content[:20]), "not valid JSON"),
        (edit_bytes("model.safetensors", lambda content: content[:-9]), "is damaged"),
        (edit_bytes("model.safetensors", lambda content: content[:-4] + bytes(4)), "checksum"),
        (edit_bytes("tokenizer.model", lambda content: content[:99]), "tokenizer.model"),
        (edit_bytes("tokenizer.model", lambda content: b""), "tokenizer.model"),
        (edit_tensors(lambda tensors: tensors.pop("output.bias")), "lacks the tensor output.bias"),
        (edit_tensors(lambda tensors: tensors["output.bias"].fill(np.nan)), "NaN"),
    ],
)
def test_damage_is_named(folder, damage, message):
    damage(folder)
    with pytest.raises(ss.InputError, match=message):
        ss.load(folder)
