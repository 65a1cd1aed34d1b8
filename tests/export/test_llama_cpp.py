"""Vectors and GGUF models, judged by llama.cpp itself. `make test-export` runs these."""

import contextlib
import json
import logging
import os
import random
import shutil
import signal
import subprocess

import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.models.gguf.pre_tokenizers import PRE_TOKENIZERS
from sentspace_jax.space.prompts import read_prompts
from sentspace_jax.storage.gguf_file import read_gguf
from steering import llama_cpp_tools
from tests import gguf_models
from tests.models.gguf import references, vocabularies

pytestmark = [
    pytest.mark.portability,
    pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp on PATH"),
]

MODEL = "HuggingFaceTB/SmolLM2-135M"
TEXT = "Seven purple otters audited the lighthouse."


def quantized(folder, model, kind):
    llama_cpp_tools.convert(model, folder / "F32.gguf")
    llama_cpp_tools.quantize(folder / "F32.gguf", folder / f"{kind}.gguf", kind)
    return folder / f"{kind}.gguf"


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return quantized(tmp_path_factory.mktemp("weights"), MODEL, "Q8_0")


@pytest.fixture(scope="module")
def chat_space(tmp_path_factory):
    return ss.load(quantized(tmp_path_factory.mktemp("chat model"), f"{MODEL}-Instruct", "Q4_0"))


def run_printed_commands(vectors, folder, caplog):
    """Exports each vector, runs all that is printed in one shell, and returns what is said."""
    script = []
    for row in range(len(vectors)):
        caplog.clear()
        with caplog.at_level(logging.INFO, "sentspace_jax.export.exporting"):
            ss.export_vectors(vectors, folder / f"v, {row}.gguf", format="gguf", row=row)
        script += [*caplog.messages[1:], "echo"]
    options = {"cwd": folder, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(["bash", "-c", "\n".join(script)], **options) as shell:
        try:
            printed, _ = shell.communicate(timeout=300)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    return [json.loads(line)["content"] for line in printed.splitlines()]


def mixed_text():
    return "".join(random.Random(0).choices(vocabularies.PIECES, k=3000))


@pytest.mark.parametrize(
    ("site", "dim", "margin"), [("block:15", None, None), ("block:2+20+29", 1024, 0.1)]
)
def test_llama_cpp_says_the_sentence_with_8_bit_weights(weights, tmp_path, site, dim, margin):
    space = ss.load(MODEL, site=site, dim=dim)
    ss.export_vectors(space.encode(TEXT, margin=margin), tmp_path / "v.gguf", format="gguf")
    start = [space.model.tokenizer.start_id]
    with llama_cpp_tools.serve(weights, tmp_path / "v.gguf") as server:
        assert server.says(start, TEXT)
        assert not server.says(start, TEXT[:-1])


def test_the_printed_commands_say_each_of_two_exports(weights, tmp_path, caplog):
    (tmp_path / "SmolLM2-135M.gguf").symlink_to(weights)
    texts = ["Otters hum.", "The tide is out."]
    assert run_printed_commands(ss.load(MODEL).encode(texts), tmp_path, caplog) == texts


def test_answers_fitted_through_4_bit_weights_come_back(chat_space, tmp_path, caplog):
    texts = [TEXT, "Ask the plumber."]
    chats = [[{"role": "user", "content": question}] for question in ("Who came?", "Why?")]
    chats[1].insert(0, {"role": "system", "content": "Be brief."})
    vectors = chat_space.encode(texts, prompts=chats, chat=True)
    assert run_printed_commands(vectors, tmp_path, caplog) == texts
    ss.export_vectors(vectors[1], tmp_path / "v.gguf", format="gguf")
    with llama_cpp_tools.serve(chat_space.model.name, tmp_path / "v.gguf") as server:
        assert server.answers(chats[1], texts[1])
        assert not server.answers(chats[1], texts[0])


def test_a_real_tokenizer_gives_the_ids_of_llama_tokenize(chat_space):
    model = chat_space.model
    assert model.tokenizer.encode(mixed_text()) == references.plain_ids(model.name, mixed_text())


@pytest.mark.parametrize("kind", dict.fromkeys([*vocabularies.KINDS, *PRE_TOKENIZERS]))
def test_each_kind_of_tokenizer_gives_the_ids_of_llama_tokenize(kind, tmp_path):
    path = vocabularies.write(tmp_path / "v.gguf", kind)
    assert vocabularies.read(path).encode(mixed_text()) == references.plain_ids(path, mixed_text())


@pytest.mark.parametrize("kind", ["sentencepiece", "phi-3", "gemma", "llama-bpe", "qwen2"])
def test_a_chat_has_the_ids_of_llama_tokenize(kind, tmp_path):
    template = "{{ messages[0].content }}<|im_end|>\n the{{ eos_token }} the"
    path = vocabularies.write(tmp_path / "v.gguf", kind, **{"tokenizer.chat_template": template})
    metadata = {key: value for key, value in read_gguf(path).metadata.items() if key.islower()}
    _, tensors = gguf_models.describe("llama")
    embedding = np.ones((len(metadata["tokenizer.ggml.tokens"]), gguf_models.WIDTH), np.float32)
    gguf_models.write(path, metadata, tensors | {"token_embd.weight": embedding})
    [prompt] = read_prompts(ss.load(path).model, ["the  iPhone"], chat=True)
    assert list(prompt.ids) == references.token_ids(path, "the  iPhone<|im_end|>\n the</s> the")


@pytest.mark.parametrize("name", gguf_models.MODELS)
def test_llama_cpp_still_gives_the_recorded_probabilities(name, tmp_path):
    recorded = np.load(references.LOG_PROBABILITIES)[name]
    np.testing.assert_allclose(references.log_probabilities(tmp_path, name), recorded, atol=1e-2)
