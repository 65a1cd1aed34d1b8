"""Reads and writes an LSTM's folder: config.json, model.safetensors and tokenizer.model.

The tensors have the names and the layout of PyTorch's `nn.LSTM`, so that PyTorch can load them too.
"""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.models.configs import (
    CONFIG,
    FINGERPRINT,
    TOKENIZER,
    WEIGHTS,
    lstm_shapes,
    read_lstm_config,
)
from sentspace_jax.models.lstm import LSTM, Layer
from sentspace_jax.storage.files import PathLike, atomic_write, expand_home
from sentspace_jax.storage.records import write_record
from sentspace_jax.storage.tensors import fingerprint, read_tensors, write_tensors
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.tokenizer import SentencePieceTokenizer


class LSTMParts(NamedTuple):
    """The parts of a `LanguageModel` from an LSTM's folder, under their concrete types."""

    network: LSTM
    tokenizer: SentencePieceTokenizer
    preprocessing: Preprocessing
    fingerprint: str


def lstm_parts(model: LanguageModel) -> LSTMParts:
    """Returns the parts of a model that came from an LSTM's folder.

    Raises:
        InputError: If the model is of any other kind.
    """
    network = model.network
    tokenizer = model.tokenizer
    preprocessing = model.preprocess
    if not (
        isinstance(network, LSTM)
        and isinstance(tokenizer, SentencePieceTokenizer)
        and isinstance(preprocessing, Preprocessing)
    ):
        raise InputError(f"{model.name} is not an LSTM from a model folder")
    return LSTMParts(network, tokenizer, preprocessing, model.fingerprint)


def save_model(
    folder: PathLike,
    network: LSTM,
    tokenizer: SentencePieceTokenizer,
    *,
    preprocessing: Preprocessing | None = None,
    dtype: str = "float32",
    training: Mapping[str, Any] | None = None,
) -> None:
    """Writes an LSTM's folder, which `ss.load` can then open.

    Args:
        folder: The folder to write. It is created if it is missing.
        network: The weights.
        tokenizer: The tokenizer that the weights were trained with.
        preprocessing: What the model does to a text before it tokenizes it.
        dtype: The type in which the weights are stored, "float32" or "float16".
        training: Notes for config.json. Loading reads only whether training used byte noise.
    """
    folder = expand_home(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {name: np.asarray(tensor, dtype) for name, tensor in _to_tensors(network).items()}
    # The checksum travels with the weights, so a file rewritten by PyTorch simply has none.
    checksum = fingerprint(tensors, tokenizer.serialized)
    with atomic_write(folder / TOKENIZER) as file:
        file.write(tokenizer.serialized)
        write_tensors(folder / WEIGHTS, tensors, **{FINGERPRINT: checksum})
    config = {
        "architecture": "lstm",
        "vocab_size": len(network.embedding),
        "units": network.units,
        "layers": len(network.layers),
        "preprocessing": dataclasses.asdict(preprocessing or Preprocessing()),
        "training": dict(training or {}),
    }
    write_record(folder / CONFIG, config)


def read_model(folder: Path, name: str) -> LanguageModel:
    """Reads an LSTM's folder, and gives the model the `name` by which it can be found again.

    Raises:
        InputError: If a file is missing, does not match the config, or fails the checksum.
    """
    config, tokenizer = read_lstm_config(folder)
    tensors, metadata = read_tensors(folder / WEIGHTS, lstm_shapes(config))
    found = fingerprint(tensors, tokenizer.serialized)
    if metadata.get(FINGERPRINT, found) != found:
        raise InputError(f"{folder} is damaged: {WEIGHTS} and {TOKENIZER} fail their checksum")
    notes = config.get("training")
    if isinstance(notes, dict):
        tokenizer.byte_noise = bool(notes.get("byte_noise") or notes.get("inherited_byte_noise"))
    return LanguageModel(
        network=jax.device_put(_from_tensors(tensors, config["layers"])),
        tokenizer=tokenizer,
        preprocess=Preprocessing.from_config(config.get("preprocessing", {}), folder / CONFIG),
        name=name,
        fingerprint=found,
    )


def _to_tensors(network: LSTM) -> dict[str, Any]:
    """Returns the weights in PyTorch's layout, whose second bias for each layer is left at zero."""
    network = jax.device_get(network)
    tensors = {"embedding.weight": network.embedding, "output.bias": network.output_bias}
    for index, layer in enumerate(network.layers):
        tensors[f"lstm.weight_ih_l{index}"] = layer.input_kernel.T
        tensors[f"lstm.weight_hh_l{index}"] = layer.recurrent_kernel.T
        tensors[f"lstm.bias_ih_l{index}"] = layer.bias
        tensors[f"lstm.bias_hh_l{index}"] = 0 * layer.bias
    return tensors


def _from_tensors(tensors: Mapping[str, Any], layers: int) -> LSTM:
    """Builds a network from weights in PyTorch's layout, adding up each layer's two biases."""

    def layer(index: int) -> Layer:
        return Layer(
            input_kernel=tensors[f"lstm.weight_ih_l{index}"].T,
            recurrent_kernel=tensors[f"lstm.weight_hh_l{index}"].T,
            bias=tensors[f"lstm.bias_ih_l{index}"] + tensors[f"lstm.bias_hh_l{index}"],
        )

    stack = tuple(map(layer, range(layers)))
    return LSTM(tensors["embedding.weight"], tensors["output.bias"], stack)
