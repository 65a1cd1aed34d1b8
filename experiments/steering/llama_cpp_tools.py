"""Runs llama.cpp's programs, which must be on PATH, and converts SmolLM2 for them."""

import contextlib
import http.client
import json
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sentspace_jax.errors import InputError, needs_extra
from sentspace_jax.models.sources import CONFIG, find_source
from sentspace_jax.storage.records import read_json
from sentspace_jax.storage.tensors import list_tensors

_HOST = "127.0.0.1"
_SECONDS = 300


def program(name: str) -> str:
    """Returns the path of one of llama.cpp's programs, and refuses one that is not on PATH."""
    path = shutil.which(name)
    if not path:
        raise InputError(f"{name} is not on PATH; conda-forge's llama.cpp package has it")
    return path


def convert(model: str, output: Path) -> None:
    """Writes a Hugging Face model as a GGUF file of float32 weights.

    llama.cpp has a converter of its own, but conda-forge's package does not include it.
    """
    with needs_extra("gguf", "converting a model"):
        import gguf
    source = find_source(model)
    config = read_json(source.file(CONFIG))
    tokenizer = read_json(source.file("tokenizer.json"))
    if config["model_type"] != "llama" or config.get("rope_scaling") or "rope_theta" not in config:
        raise InputError(f"only models like SmolLM2 can be converted here, and {model} is not one")
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    draft = output.with_suffix(".partial")
    writer = gguf.GGUFWriter(draft, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    pieces = sorted(vocabulary, key=vocabulary.get)
    kinds = [
        gguf.TokenType.CONTROL if piece in special else gguf.TokenType.NORMAL for piece in pieces
    ]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(pieces)
    writer.add_token_types(kinds)
    source.optional("tokenizer_config.json")  # downloads the chat template, for the next line
    gguf.SpecialVocab(source.folder, load_merges=True).add_to_gguf(writer, quiet=True)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, stored in list_tensors(source.file("model.safetensors")).items():
        tensor = stored.mapped().astype(np.float32)
        head_count = heads.get(name.split(".")[-2])
        if head_count:
            # For rotary embeddings llama.cpp pairs neighbouring coordinates, whereas transformers
            # pairs each coordinate in a head's first half with one in its second half.
            halves = tensor.reshape(head_count, 2, -1, tensor.shape[1])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        writer.add_tensor(f"{names.get_name(name.removesuffix('.weight'))}.weight", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    draft.replace(output)


def quantize(weights: Path, output: Path, kind: str) -> None:
    """Quantises the GGUF file `weights` to the type `kind`, such as Q8_0, and writes `output`."""
    draft = output.with_suffix(".partial")
    command = [program("llama-quantize"), str(weights), str(draft), kind, "1"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise InputError(f"llama-quantize failed: {done.stderr.strip().splitlines()[-1]}")
    draft.replace(output)


class Server:
    """A running llama-server, which `serve` makes."""

    def __init__(self, port: int) -> None:
        self._port = port

    def says(self, prompt: Sequence[int], text: str) -> bool:
        """Returns whether greedy decoding after the ids `prompt` gives the text, and then ends."""
        said = ""
        for event in self._stream("/completion", {"prompt": list(prompt)}):
            said += event["content"]
            if event["stop"] or not text.startswith(said):
                return said == text and event["stop_type"] == "eos"
        return False

    def answers(self, messages: Sequence[Mapping[str, str]], text: str) -> bool:
        """Returns whether a chat, in llama.cpp's own template and tokens, gets exactly the text."""
        said = ""
        for event in self._stream("/v1/chat/completions", {"messages": messages}):
            [choice] = event["choices"]
            said += choice["delta"].get("content") or ""
            if choice["finish_reason"] or not text.startswith(said):
                return said == text and choice["finish_reason"] == "stop"
        return False

    def reply(self, question: str, max_tokens: int) -> str:
        """Returns the greedy answer to a question, in llama.cpp's own template and tokens."""
        request = {"messages": [{"role": "user", "content": question}], "max_tokens": max_tokens}
        events = self._stream("/v1/chat/completions", request)
        return "".join(event["choices"][0]["delta"].get("content") or "" for event in events)

    def log_probabilities(self, prompt: Sequence[int], count: int) -> dict[int, float]:
        """Returns the log-probabilities of the `count` likeliest tokens after the ids `prompt`."""
        # The server reports nothing for a token that is only part of a character, so it is made to
        # choose a letter. That bias does not enter the probabilities.
        request = {"prompt": list(prompt), "n_predict": 1, "logit_bias": [["a", 1000]]}
        [event, *_] = self._stream("/completion", request | {"n_probs": count})
        likeliest = event["completion_probabilities"][0]["top_logprobs"]
        return {token["id"]: token["logprob"] for token in likeliest}

    def is_ready(self) -> bool:
        """Returns whether the server has loaded its model."""
        with self._connect() as connection, contextlib.suppress(ConnectionError):
            connection.request("GET", "/health")
            return connection.getresponse().status == http.HTTPStatus.OK
        return False

    def _stream(self, path: str, request: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """Yields the events of a greedy decoding. They stop early if it gives invalid UTF-8."""
        with self._connect() as connection:
            body = json.dumps({**request, "temperature": 0, "stream": True})
            connection.request("POST", path, body)
            for line in connection.getresponse():
                content = line.removeprefix(b"data:").strip()
                if content in (b"", b"[DONE]"):
                    continue
                event = json.loads(content)
                if "error" in event:
                    if "Failed to parse" in event["error"]["message"]:
                        return
                    raise InputError(f"llama-server: {event['error']['message']}")
                yield event

    def _connect(self) -> contextlib.closing[http.client.HTTPConnection]:
        return contextlib.closing(http.client.HTTPConnection(_HOST, self._port, _SECONDS))


@contextlib.contextmanager
def serve(weights: Path, vector: Path, *flags: str) -> Iterator[Server]:
    """Runs llama-server on this machine within the context.

    A server takes its control vector when it starts, so each vector needs a server of its own.

    Args:
        weights: The model, as a GGUF file.
        vector: The control vector, as a GGUF file.
        *flags: Further flags for llama-server.
    """
    with socket.socket() as probe:
        probe.bind((_HOST, 0))
        port = probe.getsockname()[1]
    command = [program("llama-server"), "--model", str(weights), "--control-vector", str(vector)]
    command += ["--host", _HOST, "--port", str(port), "--threads", "1", "--threads-http", "1"]
    command += ["--ctx-size", "512", "--parallel", "1", "--no-warmup", "--fit", "off", *flags]
    server = Server(port)
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + _SECONDS
            while not server.is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise InputError(f"llama-server did not start: {log.read()[-300:]!r}")
                time.sleep(0.05)
            yield server
        finally:
            process.kill()
