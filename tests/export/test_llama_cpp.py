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
    folder = tmp_path_factory.mktemp("weights")
    llama_cpp_tools.convert(MODEL, folder / "F32.gguf")
    llama_cpp_tools.quantize(folder / "F32.gguf", folder / "Q8_0.gguf", "Q8_0")
    return folder / "Q8_0.gguf"


@pytest.mark.parametrize(
    ("site", "dim", "margin"), [("block:15", None, None), ("block:2+20+29", 1024, 0.1)]
)
def test_llama_cpp_says_the_sentence_with_8_bit_weights(weights, tmp_path, site, dim, margin):
    space = ss.load(MODEL, site=site, dim=dim)
    ss.export_vectors(space.encode(TEXT, margin=margin), tmp_path / "v.gguf", format="gguf")
    start = [space.model.tokenizer.start_id]
    assert llama_cpp_tools.says(weights, tmp_path / "v.gguf", start, TEXT)
    assert not llama_cpp_tools.says(weights, tmp_path / "v.gguf", start, TEXT[:-1])
