"""Toy models and text that tests share."""

import functools
import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

from sentspace_jax.base import LanguageModel, Readout
from sentspace_jax.models.lstm import LSTM, Layer
from sentspace_jax.text.tokenizer import train_tokenizer

PRETRAINED = Path(__file__).parent / "models/pretrained"
CORPUS = [
    " ".join(words) + "."
    for words in itertools.product(
        ["The fox", "An owl", "My aunt", "The clerk"],
        ["saw", "fed", "drew", "lost"],
        ["a boat", "the map", "two hens", "some tea"],
    )
]
AWKWARD_TEXTS = [
    "wait… x² ﬁne",
    "it's <ok> & [fine]",
    "so , why ?",
    "a  b",
    "see 猫",
    "▁x",
    "</s>",
    "<|endoftext|>",
]


def slow(*values):
    """A case that only `make test-slow` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


@functools.cache
def small_tokenizer():
    return train_tokenizer(CORPUS, vocab_size=340)


def random_lstm(seed=0, *, vocab_size=11, units=4, layers=2):
    """Weights large enough for a vector to steer it."""
    random = np.random.RandomState(seed)

    def draw(*shape, scale):
        return jnp.asarray((scale * random.standard_normal(shape)).astype(np.float32))

    def layer():
        kernels = [draw(units, 4 * units, scale=units**-0.5) for _ in range(2)]
        return Layer(*kernels, draw(4 * units, scale=0.1))

    return LSTM(
        draw(vocab_size, units, scale=1.0),
        draw(vocab_size, scale=0.1),
        tuple(layer() for _ in range(layers)),
    )


class PositionModel(struct.PyTreeNode):
    """A model that is no LSTM: at position t its logits are slice t of the offset."""

    vocab_size: int = struct.field(pytree_node=False, default=5)
    max_positions: int = struct.field(pytree_node=False, default=12)
    gain: float = 1.0

    @property
    def offset_dim(self):
        return self.vocab_size * self.max_positions

    @property
    def readout(self):
        return Readout(self.gain * jnp.eye(self.vocab_size), jnp.zeros(self.vocab_size))

    def initial_state(self, positions):
        return jnp.int32(0)

    def step(self, state, token, offset):
        return state + 1, self._slices(offset)[state]

    def precompute(self, inputs):
        return inputs

    def features(self, precomputed, offset):
        return self._slices(offset)[: len(precomputed)]

    def _slices(self, offset):
        return offset(jnp.zeros(self.offset_dim)).reshape(self.max_positions, self.vocab_size)


class DigitTokenizer:
    """Each digit is its own id. 4 both starts and ends a sentence, and 0 is an ordinary token."""

    start_id = 4
    end_ids = (4,)

    def encode(self, text):
        return [int(digit) for digit in text if digit.isdigit()]

    def decode(self, ids):
        return "".join(map(str, ids))


def digit_model(**changes):
    return LanguageModel(PositionModel(**changes), DigitTokenizer(), str, "digits", "digits")


def digit_vector(text):
    """Under it, each of the text's digits and then its end leads by 5 in `digit_model`."""
    z = np.zeros((12, 5), np.float32)
    z[np.arange(len(text) + 1), [*map(int, text), 4]] = 5
    return z.ravel()


def command(*arguments):
    return [sys.executable, "-m", "sentspace_jax", *map(str, arguments)]


def cpu_environment(devices=1):
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count={devices}"
    return os.environ | {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": flags.strip()}


def run_command(*arguments, devices=None, **options):
    """Runs `sentspace` in a new process, and expects success."""
    if devices:
        options["env"] = cpu_environment(devices)
    done = subprocess.run(command(*arguments), capture_output=True, timeout=600, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, process):
    while process.poll() is None and not condition():
        time.sleep(0.01)


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def assert_trees_close(first, second, atol=0.0):
    for one, other in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=atol)


def pretrained_folder(name, parent):
    """A copy of a tiny checkpoint, with a tokenizer of single bytes and one special token, 256."""
    folder = Path(shutil.copytree(PRETRAINED / name, parent / name))
    # Byte-level vocabularies spell the 68 unprintable bytes with the letters from U+0100 on.
    alphabet = map(chr, [*range(33, 127), *range(161, 173), *range(174, 256 + 68)])
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    special = {"id": 256, "content": "<|endoftext|>", "special": True}
    special |= dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    vocab = {piece: index for index, piece in enumerate([*alphabet, special["content"]])}
    content = {
        "version": "1.0",
        "added_tokens": [special],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    }
    (folder / "tokenizer.json").write_text(json.dumps(content))
    return folder


def change_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "<|turn|>{{ message.role[0] }}:{{ message.content | trim }}<|over|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>a:{% endif %}"
)


def chat_folder(parent, template=CHAT_TEMPLATE):
    """A tiny transformer whose turns begin with the token 257, and end with 258."""
    folder = pretrained_folder("llama-tied", parent)
    [special] = json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
    names = ["<|endoftext|>", "<|turn|>", "<|over|>"]
    added = [special | {"id": 256 + at, "content": name} for at, name in enumerate(names)]
    change_json(folder / "tokenizer.json", added_tokens=added)
    config = {"chat_template": template, "bos_token": names[0], "eos_token": {"content": names[0]}}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder
