"""What `sentspace export` writes and refuses, without the tools that read it."""

import dataclasses
import json
import os
import shlex
import shutil
import subprocess
import sys

import gguf
import numpy as np
import pytest
import safetensors.numpy

import sentspace_jax as ss
from sentspace_jax.cli.main import main
from sentspace_jax.errors import MissingExtraError
from sentspace_jax.export import adapter
from sentspace_jax.storage.prompts import StoredPrompt, StoredPrompts
from sentspace_jax.storage.tensors import read_tensors
from tests.helpers import chat_folder, pretrained_folder


@pytest.fixture(scope="module")
def llama(tiny_llama):
    return ss.load(tiny_llama).model


def offset(space, z):
    return np.asarray(space.injection(z).value)


def read_gguf(path):
    reader = gguf.GGUFReader(path)
    fields = {name: field.parts[-1] for name, field in reader.fields.items()}
    return fields, {tensor.name: np.array(tensor.data) for tensor in reader.tensors}


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("dim", [None, 8])
def test_gguf_holds_a_rows_offset_after_the_block_before(export, draw, llama, dim):
    space, vectors = draw(llama, "block:2", rows=3, dim=dim, projection_seed=5)
    status, said = export(vectors, "gguf", "--row", "1")
    assert status == 0 and "--control-vector" in said and '"prompt": [256]' in said
    fields, tensors = read_gguf("out")
    assert bytes(fields["general.architecture"]) == b"controlvector"
    assert bytes(fields["controlvector.model_hint"]) == b"llama"
    assert bytes(fields["sentspace.fingerprint"]).decode() == llama.fingerprint
    assert list(tensors) == ["direction.1"] and tensors["direction.1"].dtype == np.float32
    np.testing.assert_allclose(tensors["direction.1"], offset(space, vectors.z[1]), atol=1e-6)


def test_gguf_of_several_blocks_needs_only_the_models_config(export, draw, llama, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "gpt_neox"}')
    _, vectors = draw(llama, "block:1-2")
    injection = vectors.injection | {"site": "block:4+9"}
    vectors = dataclasses.replace(vectors, model=str(tmp_path), injection=injection)
    assert export(vectors, "gguf")[0] == 0
    fields, tensors = read_gguf("out")
    assert bytes(fields["controlvector.model_hint"]) == b"gpt_neox"
    assert fields["controlvector.layer_count"] == 2 and list(tensors) == [
        "direction.3",
        "direction.8",
    ]
    np.testing.assert_array_equal(np.concatenate([*tensors.values()]), vectors.z[0])


def test_an_adapter_holds_the_start_embedding_plus_the_offset(export, draw, tmp_path):
    folder = pretrained_folder("gpt2", tmp_path)  # whose position embeddings must stay out
    space, vectors = draw(folder, "prefix:3", dim=8)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/notes.txt").write_text("mine")
    for _ in range(2):
        assert export(vectors, "peft", "--overwrite")[0] == 0
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "adapter_config.json",
        "adapter_model.safetensors",
        "notes.txt",
    ]
    config = json.loads((tmp_path / "out/adapter_config.json").read_text())
    assert (config["peft_type"], config["num_virtual_tokens"]) == ("PROMPT_TUNING", 3)
    embedding = read_tensors(folder / "model.safetensors")[0]["transformer.wte.weight"]
    expected = embedding[256] + offset(space, vectors.z[0]).reshape(3, config["token_dim"])
    tensors, _ = read_tensors(tmp_path / "out/adapter_model.safetensors")
    np.testing.assert_allclose(tensors["prompt_embeddings"], expected, atol=1e-6)


def test_safetensors_holds_all_rows_and_needs_no_model(export, draw, llama, tmp_path):
    _, vectors = draw(llama, "first:0+2", rows=3)
    vectors = dataclasses.replace(vectors, model="/moved", revision="abc")
    assert export(vectors, "safetensors")[0] == 0
    tensors, metadata = read_tensors(tmp_path / "out")
    assert list(tensors) == ["offsets"] and np.array_equal(tensors["offsets"], vectors.z)
    expected = {"model": "moved", "revision": "abc", "site": "first:0+2"}
    assert metadata.items() >= (expected | {"fingerprint": llama.fingerprint}).items()


def test_safetensors_holds_an_lstms_projected_row(draw, tiny, tmp_path):
    space, vectors = draw(tiny.model, rows=3, dim=8)
    ss.export_vectors(vectors, tmp_path / "out", format="safetensors", row=2, model=tiny.model)
    tensors, metadata = read_tensors(tmp_path / "out")
    np.testing.assert_allclose(tensors["offsets"], offset(space, vectors.z[2:]), atol=1e-6)
    assert "site" not in metadata


@pytest.mark.parametrize(
    ("format", "site", "options", "flags", "advice"),
    [
        ("gguf", "block:1-2", {}, [], "from block 2 up"),
        ("gguf", "block:0", {}, [], "from block 2 up"),
        ("gguf", "first:2", {}, [], "torch.steered"),
        ("gguf", "prefix", {}, [], "--format peft"),
        ("peft", "block:2", {}, [], "--site prefix"),
        ("gguf", "block:2", {"dim": 64}, [], "default --dim"),
        ("peft", "prefix", {"dim": 64}, [], "default --dim"),
        ("safetensors", "block:2", {"dim": 64}, [], "default --dim"),
        ("gguf", None, {}, [], "--format safetensors"),
        ("peft", None, {}, [], "--format safetensors"),
        ("gguf", "block:2", {"rows": 2}, [], "--row, from 0 to 1"),
        ("peft", "prefix", {"rows": 2}, [], "--row, from 0 to 1"),
        ("gguf", "block:2", {"rows": 2}, ["--row", "2"], "at most 1"),
        ("safetensors", "block:2", {"rows": 2}, ["--row", "-1"], "at least 0"),
        ("gguf", "block:2", {}, ["--model", "wiki-small"], "not for wiki-small"),
    ],
)
def test_refusals_name_the_way_out(export, draw, llama, tiny, format, site, options, flags, advice):
    _, vectors = draw(llama if site else tiny.model, site, **options)
    status, said = export(vectors, format, *flags)
    assert status == 2 and advice in said and said.count("\n") == 1
    assert os.listdir() == ["v.npz"]  # noqa: PTH208


@pytest.fixture
def flawed(draw, llama):
    """A recovered text, one that failed, the two pieces of a split one, and one never fitted."""
    _, vectors = draw(llama, "block:2", rows=5)
    return dataclasses.replace(
        vectors,
        z=vectors.z * np.float32([[1], [1], [1], [1], [0]]),
        evaluations=np.array([1, 1, 1, 1, 0]),
        recovered=np.array([True, False, True, True, False]),
        status=np.array(["recovered", "step_limit", "recovered", "recovered", "too_long"]),
        text_index=np.array([0, 1, 2, 2, 3]),
        piece=np.array([0, 0, 0, 1, 0]),
        pieces=np.array([1, 1, 2, 2, 1]),
    )


@pytest.mark.parametrize(
    ("format", "flags", "cause"),
    [
        ("gguf", ["--row", "3"], "piece 2 of a split text"),
        ("safetensors", ["--row", "2"], "piece 1 of a split text"),
        ("gguf", ["--row", "4"], "too_long"),
        ("gguf", ["--row", "4", "--as-is"], "too_long"),
        ("safetensors", [], "row 4 (too_long)"),
        ("gguf", ["--row", "1", "--margin", "2"], "leave --margin out"),
        ("gguf", ["--row", "0", "--margin", "nan"], "margin must be"),
    ],
)
def test_a_row_that_holds_no_whole_text_is_refused(export, flawed, format, flags, cause):
    status, said = export(flawed, format, *flags)
    assert status == 2 and cause in said and said.count("\n") == 1
    assert os.listdir() == ["v.npz"]  # noqa: PTH208


def test_an_export_carries_its_verdict(export, flawed, tmp_path):
    assert export(flawed, "gguf", "--row", "0", "--quiet", output="good") == (0, "")
    assert "sentspace.not_recovered" not in read_gguf("good")[0]
    status, said = export(flawed, "gguf", "--row", "1", "--quiet", output="failed")
    assert status == 0 and "not recovered (step_limit)" in said
    assert bytes(read_gguf("failed")[0]["sentspace.not_recovered"]) == b"[0]"
    assert export(flawed[:4], "safetensors")[0] == 0
    metadata = read_tensors(tmp_path / "out")[1]
    assert (metadata["not_recovered"], metadata["text_index"]) == ("[1]", "[0, 1, 2, 2]")


def test_as_is_writes_every_row_unchanged(export, flawed, tmp_path):
    assert export(flawed, "safetensors", "--as-is")[0] == 0
    tensors, metadata = read_tensors(tmp_path / "out")
    assert np.array_equal(tensors["offsets"], flawed.z) and metadata["not_recovered"] == "[1, 4]"


def test_a_shared_vector_is_one_row_and_a_chat_has_no_start_token(export, draw, llama):
    _, vectors = draw(llama, "block:2", rows=3)
    vectors.recovered[1], vectors.status[1] = False, "converged"
    framing = StoredPrompts(
        tuple(StoredPrompt("Hello.", (1, 2)) for _ in range(3)), end_of_turn=256
    )
    vectors = dataclasses.replace(vectors, z=vectors.z[:1], shared=True, framing=framing)
    status, said = export(vectors, "gguf")
    assert status == 0 and "1 of 3 texts" in said and '"prompt": [1, 2]' in said
    np.testing.assert_array_equal(read_gguf("out")[1]["direction.1"], vectors.z[0])
    assert export(vectors, "gguf", "--row", "1", output="other")[0] == 2
    assert "the first prompt of the fit, in the chat template" in said
    style = dataclasses.replace(vectors, fitting=vectors.fitting | {"objective": "Likelihood"})
    status, said = export(style, "gguf", output="style")
    assert status == 0 and "curl" not in said
    assert said.splitlines()[-1].startswith("llama-cli --model ")
    assert said.endswith(" --control-vector style --temp 0\n")
    system = "Don't say $HOME.\nSay \\n."
    settings = {"system": system, "chat_template_kwargs": {"enable_thinking": False}}
    style = dataclasses.replace(style, framing=dataclasses.replace(style.framing, **settings))
    line = export(style, "gguf", output="other")[1].splitlines()[-1]
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"], text=True).split("\0")
    assert words[words.index("--system-prompt") + 1] == system
    assert words[words.index("--chat-template-kwargs") + 1] == '{"enable_thinking": false}'


def test_a_moved_model_is_named(export, draw, llama):
    vectors = dataclasses.replace(draw(llama, "block:2")[1], model="/moved")
    status, said = export(vectors, "gguf")
    assert status == 2 and "--model" in said
    status, said = export(vectors, "gguf", "--model", llama.name)
    assert status == 0 and '"prompt": [256]' in said


@pytest.mark.parametrize(("scaling", "context"), [(None, None), ({"long_factor": [2.0]}, "4096")])
def test_llama_cpp_is_kept_to_the_short_rotary_factors(
    export, draw, llama, tmp_path, scaling, context
):
    config = {"model_type": "phi3", "original_max_position_embeddings": 4096}
    (tmp_path / "config.json").write_text(json.dumps(config | {"rope_scaling": scaling}))
    vectors = dataclasses.replace(draw(llama, "block:2")[1], model=str(tmp_path))
    _, said = export(vectors, "gguf", output="my vector.gguf")
    words = shlex.split(said.splitlines()[1])
    flags = dict(zip(words[1::2], words[2::2], strict=False))
    assert (flags["--control-vector"], flags.get("--ctx-size")) == ("my vector.gguf", context)


FORMATS = {"gguf": "block:2", "safetensors": "block:2", "peft": "prefix"}


@pytest.mark.parametrize("format", FORMATS)
def test_an_existing_output_needs_overwrite(draw, llama, tmp_path, monkeypatch, format):
    monkeypatch.setenv("HOME", str(tmp_path))
    first, second = (draw(llama, FORMATS[format], scale=scale)[1] for scale in (1, 2))
    ss.export_vectors(first, "~/out", format=format)
    before = snapshot(tmp_path)
    with pytest.raises(ss.InputError, match="--overwrite"):
        ss.export_vectors(second, tmp_path / "out", format=format)
    assert before and snapshot(tmp_path) == before
    ss.export_vectors(second, tmp_path / "out", format=format, overwrite=True)
    assert snapshot(tmp_path).keys() == before.keys() and snapshot(tmp_path) != before


@pytest.mark.parametrize("format", FORMATS)
def test_a_name_must_match_the_format(export, draw, llama, format):
    _, vectors = draw(llama, FORMATS[format])
    for name in sorted({"w.gguf", "w.safetensors", "w.npz"} - {f"w.{format}"}):
        status, said = export(vectors, format, output=name)
        assert status == 2 and f"no {name[1:]} file" in said
    assert os.listdir() == ["v.npz"]  # noqa: PTH208


def test_a_vector_file_is_not_exported_onto_itself(draw, llama, tmp_path):
    draw(llama, "block:2", rows=2)[1].save(tmp_path / "v")
    vectors = ss.Vectors.load(tmp_path / "v")
    with pytest.raises(ss.InputError, match="overwrite the input"):
        ss.export_vectors(vectors, tmp_path / "v", format="gguf", row=1, overwrite=True)


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_does_not_say_where_its_model_is(draw, llama, tmp_path, format):
    ss.export_vectors(draw(llama, FORMATS[format])[1], tmp_path / "out", format=format)
    folder, name = os.path.split(llama.name)
    for content in snapshot(tmp_path).values():
        assert name.encode() in content and folder.encode() not in content


def test_the_ids_that_start_and_stop_a_decoding_are_told(export, tmp_path):
    space = ss.load(chat_folder(tmp_path))
    for chat, key, token in ((False, "start_id", "256"), (True, "end_of_turn_id", "258")):
        status, said = export(
            space.wrap(np.ones(space.dim), prompts="hi", chat=chat), "safetensors", "--overwrite"
        )
        assert status == 0 and f"id {token}" in said
        assert read_tensors(tmp_path / "out")[1][key] == token


def test_no_input_model_or_adapter_is_replaced(export, draw, llama, tmp_path):
    shutil.copytree(llama.name, "model")
    (tmp_path / "link").symlink_to("model/tokenizer.json")
    (tmp_path / "lora").mkdir()
    (tmp_path / "lora/adapter_config.json").write_text("{}")
    safetensors.numpy.save_file({"w": np.ones(2)}, "lora/adapter_model.safetensors")
    writer = gguf.GGUFWriter("weights.gguf", "llama")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    files = "v.npz", "link", "weights.gguf", "lora/adapter_model.safetensors", "-", "absent/out"
    files += "model", "model/config.json", "model/model.safetensors", "model/tokenizer.json"
    for format, site in FORMATS.items():
        _, vectors = draw(llama, site)
        vectors.save("v.npz")
        before = snapshot(tmp_path)
        for output in (*files, "lora"):
            flags = ["--format", format, "--output", output, "--overwrite"]
            assert main(["export", "v.npz", *flags]) == 2, output
        assert snapshot(tmp_path) == before


def test_a_failed_write_leaves_no_half_of_an_adapter(draw, llama, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise OSError("no space left")

    ss.export_vectors(draw(llama, "prefix")[1], tmp_path / "old", format="peft")
    before = snapshot(tmp_path)
    monkeypatch.setattr(adapter, "write_tensors", fail)
    for name in ("old", "new"):
        with pytest.raises(OSError, match="no space"):
            vectors = draw(llama, "prefix:2")[1]
            ss.export_vectors(vectors, tmp_path / name, format="peft", overwrite=True)
    assert snapshot(tmp_path) == before and not (tmp_path / "new").exists()


def test_a_missing_extra_is_named(export, draw, llama, monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    _, vectors = draw(llama, "block:2")
    status, said = export(vectors, "gguf")
    assert status == 2 and "sentspace-jax[gguf]" in said
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "sentspace_jax.torch.hooks", raising=False)
    monkeypatch.delattr(ss.torch, "hooks", raising=False)
    with pytest.raises(MissingExtraError, match=r"\[torch\]"), ss.torch.steered(None, vectors):
        pass


def test_steered_refuses_what_is_not_one_transformers_vector(draw, llama, tiny):
    several, lstm = draw(llama, rows=2)[1], draw(tiny.model)[1]
    for wrong, cause in [(several, r"vectors\[i\]"), (lstm, "no transformer"), (lstm.z, "Vectors")]:
        with pytest.raises(ss.InputError, match=cause), ss.torch.steered(None, wrong):
            pass
