"""Vectors that were fitted on a GGUF file find that file again, and are exported for it."""

import dataclasses
import json
import shlex
import shutil

import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.cli.main import main
from sentspace_jax.storage.gguf_file import read_gguf
from sentspace_jax.storage.prompts import StoredPrompt, StoredPrompts
from tests.gguf_models import TOKENS, describe, tiny_gguf, write
from tests.helpers import chat_folder


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A chat answer, fitted with default settings on a 4-bit model, and that model's file."""
    metadata, tensors = describe("llama3", embedding_length=64)
    tensors["output_norm.weight"] *= 4  # so that a wide margin is within reach
    path = write(tmp_path_factory.mktemp("my models") / "m.gguf", metadata, tensors, "Q4_0")
    return ss.load(path).encode(["Ok"], prompts=["Hi"], chat=True), path


def test_a_default_fit_is_exported_unchanged_with_a_command_for_its_file(fitted, export, tmp_path):
    vectors, path = fitted
    assert vectors.recovered.all() and vectors.margin[0] >= vectors.weights_signature["margin"] >= 2
    status, said = export(vectors, "gguf", output="a,b.gguf")
    assert status == 0 and "refitting" not in said and "8 bits" not in said
    server, curl, _ = map(shlex.split, said.splitlines()[-3:])
    assert server[:5] == ["llama-server", "--model", str(path), "--control-vector", '"a,b.gguf"']
    assert json.loads(curl[-1])["prompt"] == list(vectors.framing.prompts[0].ids)
    exported = read_gguf(tmp_path / "a,b.gguf")
    np.testing.assert_array_equal(exported.tensors["direction.1"].values(), vectors.z[0])
    assert exported.metadata["controlvector.model_hint"] == "llama"
    assert exported.metadata["sentspace.model"] == "m.gguf"


def test_a_narrow_fit_is_refitted_to_the_margin_that_its_model_records(fitted, export):
    vectors, _ = fitted
    wider = vectors.weights_signature["margin"] + 1
    signature = vectors.weights_signature | {"margin": wider}
    narrow = dataclasses.replace(vectors, weights_signature=signature)
    status, said = export(narrow, "gguf", output="v.gguf")
    assert status == 0 and f"refitting the vector to a margin of {wider:g}" in said


def test_vectors_find_their_file_without_holding_its_absolute_path(fitted, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    vectors, path = fitted
    (tmp_path / "old").mkdir()
    copy = shutil.copy(path, tmp_path / "old")
    dataclasses.replace(vectors, model=copy).save(tmp_path / "old/v.npz")
    with np.load(tmp_path / "old/v.npz") as stored:
        assert json.loads(str(stored["metadata"]))["model"] == "./m.gguf"
    moved_alone = ss.Vectors.load(shutil.copy(tmp_path / "old/v.npz", tmp_path))
    assert ss.load_for(moved_alone).decode(moved_alone) == ["Ok"]
    (tmp_path / "old").rename(tmp_path / "new")
    assert ss.Vectors.load(tmp_path / "new/v.npz").model == str(tmp_path / "new/m.gguf")


def test_another_quantization_is_not_taken_for_the_fitted_file(draw, export, tmp_path):
    path = tiny_gguf(tmp_path / "m.gguf", quantization="Q4_0")
    _, vectors = draw(path)
    kept = path.rename(tmp_path / "kept.gguf")
    tiny_gguf(path, quantization="Q8_0")
    status, said = export(vectors, "gguf", output="v.gguf")
    assert status == 2 and "no longer holds the weights" in said
    with pytest.raises(ss.InputError, match="has changed"):
        ss.load_for(vectors)
    status, said = export(vectors, "gguf", "--model", str(kept), output="v.gguf")
    assert status == 0 and f"--model {kept} " in said


def test_longrope_limits_the_context(draw, export, tmp_path):
    space, vectors = draw(tiny_gguf(tmp_path / "m.gguf", "phi3"))
    assert space.model.network.architecture.positions == 512
    assert "--ctx-size 512" in export(vectors, "gguf", output="v.gguf")[1]


@pytest.mark.parametrize("kind", ["gguf", "folder"])
def test_a_style_that_was_fitted_after_a_think_block_turns_thinking_off(
    draw, export, tmp_path, kind
):
    if kind == "gguf":
        model = tiny_gguf(
            tmp_path / "m.gguf", metadata={"tokenizer.ggml.tokens": ["</think>", *TOKENS[1:]]}
        )
        closing = 0
    else:
        model = chat_folder(tmp_path)
        content = (model / "tokenizer.json").read_text()
        (model / "tokenizer.json").write_text(content.replace("<|turn|>", "</think>"))
        closing = ss.load(model).model.tokenizer.vocabulary["</think>"]
    _, vectors = draw(model, site="block:2")

    def command(*ids):
        framing = StoredPrompts([StoredPrompt("Hi", ids)], end_of_turn=1)
        fitting = vectors.fitting | {"objective": "Likelihood"}
        style = dataclasses.replace(vectors, shared=True, framing=framing, fitting=fitting)
        return export(style, "gguf", "--overwrite", output="v.gguf")[1].splitlines()[-1]

    assert """--chat-template-kwargs '{"enable_thinking": false}'""" in command(5, closing, 5)
    assert "--chat-template-kwargs" not in command(closing, 5, 5, 5)


def test_peft_is_refused(draw, export, tmp_path):
    _, vectors = draw(tiny_gguf(tmp_path / "m.gguf"), site="prefix")
    status, said = export(vectors, "peft")
    assert status == 2 and "PEFT does not run GGUF files" in said


def test_the_model_is_never_replaced(draw, export, tmp_path):
    path = tiny_gguf(tmp_path / "m.gguf")
    content = path.read_bytes()
    assert export(draw(path)[1], "gguf", "--overwrite", output=path)[0] == 2
    blob = shutil.copy(path, tmp_path / "blob.npz")
    assert (
        main(["encode", "--text", "a", "--model", str(blob), "--output", str(blob), "--overwrite"])
        == 2
    )
    assert path.read_bytes() == blob.read_bytes() == content
