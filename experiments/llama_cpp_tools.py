"""Running llama.cpp's programs, found on PATH, on a model of SmolLM2's kind."""

import contextlib
import http.client
import json
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from sentspace_jax.errors import InputError, needs_extra
from sentspace_jax.models.sources import CONFIG, find_source
from sentspace_jax.storage.records import read_json
from sentspace_jax.storage.tensors import list_tensors

_HOST = "127.0.0.1"
_SECONDS = 300


def program(name: str) -> str:
    """The path of one of llama.cpp's programs."""
    if not (path := shutil.which(name)):
        raise InputError(f"{name} is not on PATH; conda-forge's llama.cpp package has it")
    return path


def convert(model: str, output: Path) -> None:
    """Writes float32 GGUF weights. conda-forge's package lacks llama.cpp's own converter."""
    with needs_extra("gguf", "converting a model"):
        import gguf
    source = find_source(model)
    config, tokenizer = read_json(source.file(CONFIG)), read_json(source.file("tokenizer.json"))
    if config["model_type"] != "llama" or config.get("rope_scaling") or "rope_theta" not in config:
        raise InputError(f"only models like SmolLM2 can be converted here, and {model} is not one")
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(draft := output.with_suffix(".partial"), "llama")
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
    pieces, kinds = sorted(vocabulary, key=vocabulary.get), gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(pieces)
    writer.add_token_types([kinds.CONTROL if one in special else kinds.NORMAL for one in pieces])
    gguf.SpecialVocab(source.folder, load_merges=True).add_to_gguf(writer, quiet=True)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, stored in list_tensors(source.file("model.safetensors")).items():
        tensor = stored.mapped().astype(np.float32)
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring coordinates, and transformers a head's two halves.
            halves = tensor.reshape(count, 2, -1, tensor.shape[1])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        writer.add_tensor(f"{names.get_name(name.removesuffix('.weight'))}.weight", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    draft.replace(output)


def quantize(weights: Path, output: Path, kind: str) -> None:
    """Writes them as a `kind` such as Q8_0."""
    draft = output.with_suffix(".partial")
    command = [program("llama-quantize"), str(weights), str(draft), kind, "1"]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise InputError(f"llama-quantize failed: {done.stderr.strip().splitlines()[-1]}")
    draft.replace(output)


def says(weights: Path, vector: Path, prompt: Sequence[int], text: str) -> bool:
    """Whether greedy decoding after these ids, under a control vector, gives the text and ends."""
    request = {"prompt": list(prompt), "temperature": 0, "stream": True}
    said = ""
    with _server(weights, vector) as port, _connect(port) as connection:
        connection.request("POST", "/completion", json.dumps(request))
        for line in connection.getresponse():
            if not line.strip():
                continue
            event = json.loads(line.removeprefix(b"data:"))
            if "error" in event:
                if "Failed to parse" in event["error"]["message"]:  # its own output is no UTF-8
                    return False
                raise InputError(f"llama-server: {event['error']['message']}")
            said += event["content"]
            if event["stop"] or not text.startswith(said):
                return said == text and event["stop_type"] == "eos"
    raise InputError("llama-server broke off its answer")


@contextlib.contextmanager
def _server(weights: Path, vector: Path) -> Iterator[int]:
    """A control vector is fixed at the start, so each needs a server of its own."""
    with socket.socket() as probe:
        probe.bind((_HOST, 0))
        port = probe.getsockname()[1]
    command = [program("llama-server"), "--model", str(weights), "--control-vector", str(vector)]
    command += ["--host", _HOST, "--port", str(port), "--threads", "1", "--threads-http", "1"]
    command += ["--ctx-size", "512", "--parallel", "1", "--no-warmup", "--fit", "off"]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + _SECONDS
            while not _is_ready(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise InputError(f"llama-server did not start: {log.read()[-300:]!r}")
                time.sleep(0.05)
            yield port
        finally:
            server.kill()


def _is_ready(port: int) -> bool:
    with _connect(port) as connection, contextlib.suppress(ConnectionError):
        connection.request("GET", "/health")
        return connection.getresponse().status == http.HTTPStatus.OK
    return False


def _connect(port: int) -> contextlib.closing[http.client.HTTPConnection]:
    return contextlib.closing(http.client.HTTPConnection(_HOST, port, _SECONDS))
