"""The model folder: config.json, model.safetensors and tokenizer.model."""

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
    """A `LanguageModel` that came from a model folder, with its parts' own types."""

    network: LSTM
    tokenizer: SentencePieceTokenizer
    preprocessing: Preprocessing
    fingerprint: str


def lstm_parts(model: LanguageModel) -> LSTMParts:
    """Refuses any other kind of model."""
    network, tokenizer, preprocessing = model.network, model.tokenizer, model.preprocess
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
    """Writes a model folder.

    Args:
      folder: where to write; it is created if need be.
      network: the weights.
      tokenizer: the one that they were trained with.
      preprocessing: what the model does to a text before it tokenizes it.
      dtype: how the weights are stored, "float32" or "float16".
      training: notes for config.json. Loading reads only whether there was byte noise.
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
    """Reads and checks a model folder."""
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
    network = jax.device_get(network)
    tensors = {"embedding.weight": network.embedding, "output.bias": network.output_bias}
    for index, layer in enumerate(network.layers):
        tensors[f"lstm.weight_ih_l{index}"] = layer.input_kernel.T
        tensors[f"lstm.weight_hh_l{index}"] = layer.recurrent_kernel.T
        tensors[f"lstm.bias_ih_l{index}"] = layer.bias
        tensors[f"lstm.bias_hh_l{index}"] = 0 * layer.bias
    return tensors


def _from_tensors(tensors: Mapping[str, Any], layers: int) -> LSTM:
    def layer(index: int) -> Layer:
        return Layer(
            input_kernel=tensors[f"lstm.weight_ih_l{index}"].T,
            recurrent_kernel=tensors[f"lstm.weight_hh_l{index}"].T,
            bias=tensors[f"lstm.bias_ih_l{index}"] + tensors[f"lstm.bias_hh_l{index}"],
        )

    stack = tuple(map(layer, range(layers)))
    return LSTM(tensors["embedding.weight"], tensors["output.bias"], stack)
