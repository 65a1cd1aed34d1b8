"""GGUF models as people keep them, and files that must be refused before they are unpacked."""

import shutil

import gguf
import numpy as np
import pytest
from hypothesis import given, strategies as st

import sentspace_jax as ss
from sentspace_jax.cli.main import main
from sentspace_jax.storage.gguf_file import GgufTensor, read_gguf
from tests.gguf_models import TOKENS, describe, tiny_gguf, write


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    return tiny_gguf(tmp_path_factory.mktemp("gguf") / "m.gguf", quantization="Q4_0")


@pytest.fixture
def no_unpacking(monkeypatch):
    def fail(tensor):
        raise AssertionError("a tensor was unpacked")

    monkeypatch.setattr(GgufTensor, "values", fail)


@pytest.fixture
def parts(tmp_path):
    write(tmp_path / "m.gguf", *describe("llama"), "Q4_0", split_max_tensors=15)
    return sorted(tmp_path.glob("m-0000?-of-00003.gguf"))


def test_a_file_is_known_by_its_content_and_keeps_its_fingerprint(model_file, tmp_path):
    blob = shutil.copy(model_file, tmp_path / "sha256-0123")
    assert ss.load(blob).model.fingerprint == ss.load(model_file).model.fingerprint


def test_any_part_of_a_split_model_loads_it_whole_even_through_links(model_file, parts, tmp_path):
    for number, part in enumerate(parts):  # as in the hub's cache
        part.symlink_to(part.rename(tmp_path / f"blob{number}"))
    for part in parts[0], parts[2]:
        model = ss.load(part).model
        assert (model.name, model.fingerprint) == (
            str(parts[0]),
            ss.load(model_file).model.fingerprint,
        )


def test_a_missing_or_renamed_part_is_named(parts, tmp_path):
    renamed = parts[1].rename(tmp_path / "other.gguf")
    with pytest.raises(ss.InputError, match=f"{parts[1].name} is missing"):
        ss.load(parts[0])
    with pytest.raises(ss.InputError, match="must keep their names"):
        ss.load(renamed)


@given(share=st.floats(0.001, 0.999) | st.floats(0.001, 0.1))
def test_a_file_that_is_cut_anywhere_is_called_truncated(model_file, share):
    content = model_file.read_bytes()
    cut = model_file.with_name("cut.gguf")
    cut.write_bytes(content[: int(share * len(content))])
    with pytest.raises(ss.InputError, match="is truncated"):
        ss.load(cut)


def test_a_download_whose_end_is_still_zeros_is_refused(model_file, tmp_path):
    content = model_file.read_bytes()
    (tmp_path / "m.gguf").write_bytes(content[: len(content) * 4 // 5].ljust(len(content), b"\0"))
    with pytest.raises(ss.InputError, match="it ends in zeros"):
        ss.load(tmp_path / "m.gguf")


def test_a_stub_is_told_all_that_it_lacks(tmp_path):
    tensors = {"token_embd.weight": np.zeros((2, 4), np.float32)}
    with pytest.raises(
        ss.InputError, match=r"lacks llama\.block_count, .*epsilon, and a tokenizer"
    ):
        ss.load(write(tmp_path / "m.gguf", {"general.architecture": "llama"}, tensors))


def test_a_big_endian_file_is_called_that(tmp_path):
    with pytest.raises(ss.InputError, match="big-endian"):
        ss.load(write(tmp_path / "m.gguf", *describe("llama"), endianess=gguf.GGUFEndian.BIG))


@given(place=st.integers(0, 3500), value=st.integers(0, 255))
def test_a_damaged_header_is_read_or_refused_and_never_crashes(model_file, place, value):
    content = bytearray(model_file.read_bytes())
    content[place] = value
    damaged = model_file.with_name("damaged.gguf")
    damaged.write_bytes(content)
    try:
        assert read_gguf(damaged).metadata["GGUF.version"] in (2, 3)
    except ss.InputError as error:
        assert "damaged.gguf" in str(error)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"general.architecture": "mamba"}, "'mamba', which is not supported; these are: gemma2"),
        ({"general.architecture": "controlvector"}, "give it as --vectors"),
        ({"general.architecture": "clip"}, "image encoder"),
        ({"general.type": "adapter"}, "llama-export-lora"),
        ({"llama.expert_count": 8}, "mixture of experts"),
        ({"llama.attention.causal": False}, "llama.attention.causal = False"),
        ({"llama.attention.head_count_kv": 3}, "must divide 4"),
        ({"llama.attention.head_count_kv": [2, 2, 1, 2]}, "head_count_kv differs between blocks"),
        ({"llama.rope.scaling.type": "new"}, "llama.rope.scaling.type must be one of"),
        (
            {"llama.block_count": None, "tokenizer.ggml.tokens": None},
            "lacks llama.block_count, and a tok",
        ),
        ({"tokenizer.ggml.tokens": None}, "lacks a tokenizer"),
        ({"tokenizer.ggml.tokens": TOKENS[1:]}, "102 tokens, and embeddings for 103"),
        ({"tokenizer.ggml.tokens": ["b", *TOKENS[1:]]}, "holds some token twice"),
        ({"tokenizer.ggml.merges": None}, "tokenizer.ggml.merges"),
        ({"tokenizer.ggml.model": "t5"}, "tokenizer.ggml.model must be one of"),
        ({"tokenizer.ggml.pre": "new"}, "tokenizer.ggml.pre must be one of"),
        (
            {"llama.embedding_length": 2**20, "llama.feed_forward_length": 2**22},
            "once unpacked, does not fit in memory: in float32 it needs about [0-9,.]+ GB",
        ),
    ],
)
def test_a_model_that_cannot_run_is_refused_unpacked(tmp_path, no_unpacking, metadata, message):
    with pytest.raises(ss.InputError, match=message):
        ss.load(tiny_gguf(tmp_path / "m.gguf", quantization="Q8_0", metadata=metadata))


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"blk.2.ffn_up.weight": None}, "lacks the tensor blk.2.ffn_up.weight"),
        ({"token_embd.weight": None}, "lacks the tensor token_embd.weight"),
        ({"output.bias": np.ones(103, np.float32)}, "has the tensor output.bias, which"),
        ({"blk.0.attn_k.weight": np.ones((8, 32), np.float32)}, r"has shape \(8, 32\)"),
        ({"output_norm.weight": np.full(32, np.nan, np.float32)}, "holds NaN"),
        ({"rope_freqs.weight": np.zeros(4, np.float32)}, "must hold 4 positive"),
        (
            {"output_norm.weight": (np.ones(32, np.int8), gguf.GGMLQuantizationType.I8)},
            "output_norm.weight is I8, which the installed gguf package cannot unpack",
        ),
    ],
)
def test_a_wrong_tensor_is_named(tmp_path, tensors, message):
    metadata, usual = describe("llama")
    kept = {name: tensor for name, tensor in (usual | tensors).items() if tensor is not None}
    with pytest.raises(ss.InputError, match=message):
        ss.load(write(tmp_path / "m.gguf", metadata, kept))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"", "is not a GGUF file"),
        (b"<!DOCTYPE html><title>404</title>", "is not a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS"),
    ],
)
def test_a_failed_download_gets_one_line_and_status_2(tmp_path, capsys, content, message):
    path = tmp_path / "m.gguf"
    if content is not None:
        path.write_bytes(content)
    assert main(["score", "--text", "a", "--model", str(path)]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_folder_of_gguf_files_gets_the_name_of_one(model_file, tmp_path):
    shutil.copy(model_file, tmp_path)
    with pytest.raises(ss.InputError, match=r"name a GGUF file itself, as .*m\.gguf"):
        ss.load(tmp_path)
