"""Runs llama.cpp's programs, which must be on PATH, on a model with SmolLM2's architecture."""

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


def says(weights: Path, vector: Path, prompt: Sequence[int], text: str) -> bool:
    """Returns whether llama.cpp's greedy decoding gives exactly the text, and then ends.

    Args:
        weights: The model, as a GGUF file.
        vector: The control vector, as a GGUF file.
        prompt: The token ids that the text must follow.
        text: The expected text.
    """
    request = {"prompt": list(prompt), "temperature": 0, "stream": True}
    said = ""
    with _server(weights, vector) as port, _connect(port) as connection:
        connection.request("POST", "/completion", json.dumps(request))
        for line in connection.getresponse():
            if not line.strip():
                continue
            event = json.loads(line.removeprefix(b"data:"))
            if "error" in event:
                # The server fails like this when the model's output is not valid UTF-8.
                if "Failed to parse" in event["error"]["message"]:
                    return False
                raise InputError(f"llama-server: {event['error']['message']}")
            said += event["content"]
            if event["stop"] or not text.startswith(said):
                return said == text and event["stop_type"] == "eos"
    raise InputError("llama-server broke off its answer")


@contextlib.contextmanager
def _server(weights: Path, vector: Path) -> Iterator[int]:
    """Runs llama-server on this machine within the context, and yields its port.

    A server takes its control vector when it starts, so each vector needs a server of its own.
    """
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
