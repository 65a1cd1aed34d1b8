"""Asks llama.cpp what it makes of the tiny GGUF models and of the tiny tokenizers.

The tests compare against what it answered, and so need no llama.cpp. To record that again:

    PYTHONPATH=.:experiments python tests/models/gguf/references.py
"""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from steering import llama_cpp_tools
from tests import gguf_models
from tests.gguf_models import START, TOKENS, WIDTH
from tests.models.gguf import vocabularies

LOG_PROBABILITIES = Path(__file__).with_name("log_probabilities.npz")
TOKEN_IDS = Path(__file__).with_name("token_ids.json")
INPUTS = [START, 72, 0, 15, 98, 33, 33, 95, 7, 81, 19, 64]
# The inputs after which the next token is rated. The last lies past every window.
POSITIONS = [0, 3, 11]
SITE = "block:2"
OFFSET = np.random.RandomState(1).standard_normal(WIDTH).astype(np.float32)


def log_probabilities(folder, name):
    """Returns llama.cpp's log-probabilities at `POSITIONS`, with `OFFSET` added at `SITE`."""
    model = gguf_models.tiny_gguf(folder / f"{name}.gguf", name)
    vector = folder / "vector.gguf"
    gguf_models.write(vector, {"general.architecture": "controlvector"}, {"direction.1": OFFSET})
    exact = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]
    with llama_cpp_tools.serve(model, vector, *exact) as server:
        rated = [server.log_probabilities(INPUTS[: last + 1], len(TOKENS)) for last in POSITIONS]
    return np.array([[row[token] for token in range(len(TOKENS))] for row in rated], np.float32)


def token_ids(model, text, *flags):
    """Returns the ids that llama-tokenize gives for a text."""
    command = ["llama-tokenize", "--model", model, "--stdin", "--ids", "--no-escape", *flags]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=True)
    return json.loads(done.stdout)


def plain_ids(model, text):
    """Returns those ids without a start token, and with no special token found in the text."""
    return token_ids(model, text, "--no-bos", "--no-parse-special")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        found = {name: log_probabilities(folder, name) for name in gguf_models.MODELS}
        np.savez_compressed(LOG_PROBABILITIES, **found)
        lines = []
        for name in vocabularies.KINDS:
            ids = plain_ids(vocabularies.write(folder / "v.gguf", name), vocabularies.TEXT)
            lines.append(f"{json.dumps(name)}: {json.dumps(ids, separators=(',', ':'))}")
        TOKEN_IDS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
