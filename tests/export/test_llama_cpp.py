"""Control vectors, judged by llama.cpp's decoding of SmolLM2. `make test-export` runs these."""

import contextlib
import json
import logging
import os
import shutil
import signal
import subprocess

import pytest

import sentspace_jax as ss
from steering import llama_cpp_tools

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


def test_the_printed_commands_say_each_of_two_exports(weights, tmp_path, caplog):
    (tmp_path / "SmolLM2-135M.gguf").symlink_to(weights)
    texts, script = ["Otters hum.", "The tide is out."], []
    vectors = ss.load(MODEL).encode(texts)
    for row in range(len(texts)):
        caplog.clear()
        with caplog.at_level(logging.INFO, "sentspace_jax.export.exporting"):
            ss.export_vectors(vectors, tmp_path / f"{row}.gguf", format="gguf", row=row)
        script += [*caplog.messages[1:], "echo"]
    options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(["bash", "-c", "\n".join(script)], **options) as shell:
        try:
            printed, _ = shell.communicate(timeout=300)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert [json.loads(line)["content"] for line in printed.splitlines()] == texts
