"""Control vectors, judged by llama.cpp's decoding of SmolLM2. `make test-export` runs these."""

import shutil

import llama_cpp_tools
import pytest

import sentspace_jax as ss

pytestmark = [
    pytest.mark.portability,
    pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp on PATH"),
]

MODEL = "HuggingFaceTB/SmolLM2-135M"
TEXT = "Seven purple otters audited the lighthouse."


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "F32.gguf"
    llama_cpp_tools.convert(MODEL, path)
    return path


@pytest.mark.parametrize(("site", "dim"), [("block:15", None), ("block:2+20+29", 1024)])
def test_llama_cpp_says_the_sentence(weights, tmp_path, site, dim):
    space = ss.load(MODEL, site=site, dim=dim)
    ss.export_vectors(space.encode(TEXT, margin=2), tmp_path / "v.gguf", format="gguf")
    start = [space.model.tokenizer.start_id]
    assert llama_cpp_tools.says(weights, tmp_path / "v.gguf", start, TEXT)
    assert not llama_cpp_tools.says(weights, tmp_path / "v.gguf", start, TEXT[:-1])
