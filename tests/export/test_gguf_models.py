"""Vectors that were fitted on a GGUF file find that file again, and are exported for it."""

import dataclasses
import json
import shlex
import shutil

import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.cli.main import main
from sentspace_jax.models.gguf.loading import LLAMA_CPP_MARGIN
from sentspace_jax.storage.gguf_file import read_gguf
from tests.gguf_models import describe, tiny_gguf, write


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A chat answer, fitted with default settings on a 4-bit model, and that model's file."""
    metadata, tensors = describe("llama3", embedding_length=64)
    tensors["output_norm.weight"] *= 4  # so that a wide margin is within reach
    path = write(tmp_path_factory.mktemp("my models") / "m.gguf", metadata, tensors, "Q4_0")
    return ss.load(path).encode(["Ok"], prompts=["Hi"], chat=True), path


def test_a_default_fit_is_exported_unchanged_with_a_command_for_its_file(fitted, export, tmp_path):
    vectors, path = fitted
    assert vectors.recovered.all() and vectors.margin[0] >= LLAMA_CPP_MARGIN
    status, said = export(vectors, "gguf", output="a,b.gguf")
    assert status == 0 and "refitting" not in said and "8 bits" not in said
    server, curl, _ = map(shlex.split, said.splitlines()[-3:])
    assert server[:5] == ["llama-server", "--model", str(path), "--control-vector", '"a,b.gguf"']
    assert json.loads(curl[-1])["prompt"] == list(vectors.framing.prompts[0].ids)
    exported = read_gguf(tmp_path / "a,b.gguf")
    np.testing.assert_array_equal(exported.tensors["direction.1"].values(), vectors.z[0])
    assert exported.metadata["controlvector.model_hint"] == "llama"
    assert exported.metadata["sentspace.model"] == "m.gguf"


def test_a_narrow_fit_is_refitted_to_the_margin_of_llama_cpp(fitted, export):
    vectors, _ = fitted
    narrow = dataclasses.replace(vectors, fitting=vectors.fitting | {"safe_margin": 0.1})
    status, said = export(narrow, "gguf", output="v.gguf")
    assert status == 0 and f"refitting the vector to a margin of {LLAMA_CPP_MARGIN:g}" in said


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
