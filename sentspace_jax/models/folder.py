"""The model folder: config.json, model.safetensors and tokenizer.model."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors
import safetensors.numpy

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError, check_choice, check_integer
from sentspace_jax.models.lstm import LSTM, Layer
from sentspace_jax.storage.files import MODEL_FILES, PathLike, atomic_write
from sentspace_jax.storage.records import check_format_version, read_json, write_json
from sentspace_jax.storage.tensors import Tensors, fingerprint, read_tensors
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.tokenizer import SentencePieceTokenizer

FORMAT_VERSION = 1
CONFIG, WEIGHTS, TOKENIZER = MODEL_FILES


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
    """Writes a model folder. `training` is kept in config.json for people to read."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {
        name: np.ascontiguousarray(tensor, dtype) for name, tensor in _to_tensors(network).items()
    }
    # The checksum travels with the weights, so a file rewritten by PyTorch simply has none.
    metadata = {"sentspace_fingerprint": fingerprint(tensors, tokenizer.serialized)}
    with atomic_write(folder / WEIGHTS) as weights, atomic_write(folder / TOKENIZER) as pieces:
        weights.write(safetensors.numpy.save(tensors, metadata))
        pieces.write(tokenizer.serialized)
    config = {
        "format_version": FORMAT_VERSION,
        "architecture": "lstm",
        "vocab_size": len(network.embedding),
        "units": network.units,
        "layers": len(network.layers),
        "preprocessing": dataclasses.asdict(preprocessing or Preprocessing()),
        "training": dict(training or {}),
    }
    write_json(folder / CONFIG, config)


def read_model(folder: Path, name: str) -> LanguageModel:
    """Reads and checks a model folder."""
    for file in MODEL_FILES:
        if not (folder / file).is_file():
            raise InputError(f"{folder} is not a model folder: it has no {file}")
    config = _read_config(folder / CONFIG)
    tokenizer = SentencePieceTokenizer.from_file(folder / TOKENIZER)
    if tokenizer.vocab_size != config["vocab_size"]:
        raise InputError(
            f"{folder / TOKENIZER} has {tokenizer.vocab_size} pieces, "
            f"but {CONFIG} says {config['vocab_size']}"
        )
    tensors, metadata = read_tensors(folder / WEIGHTS, _expected_shapes(config))
    found = fingerprint(tensors, tokenizer.serialized)
    if metadata.get("sentspace_fingerprint", found) != found:
        raise InputError(f"{folder} is damaged: {WEIGHTS} and {TOKENIZER} fail their checksum")
    return LanguageModel(
        network=jax.device_put(_from_tensors(tensors, config["layers"])),
        tokenizer=tokenizer,
        preprocess=Preprocessing.from_config(config.get("preprocessing", {}), folder / CONFIG),
        name=name,
        fingerprint=found,
    )


def _read_config(path: Path) -> dict[str, Any]:
    config = read_json(path)
    check_format_version(path, config.get("format_version"), FORMAT_VERSION)
    check_choice(f"{path}: architecture", config.get("architecture"), ["lstm"])
    for key in ("vocab_size", "units"):
        check_integer(f"{path}: {key}", config.get(key), 1)
    check_integer(f"{path}: layers", config.get("layers"), 1, 1000)
    return config


def _expected_shapes(config: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    vocab_size, units = config["vocab_size"], config["units"]
    shapes = {"embedding.weight": (vocab_size, units), "output.bias": (vocab_size,)}
    for layer in range(config["layers"]):
        for side in ("ih", "hh"):
            shapes[f"lstm.weight_{side}_l{layer}"] = (4 * units, units)
            shapes[f"lstm.bias_{side}_l{layer}"] = (4 * units,)
    return shapes


def _to_tensors(network: LSTM) -> Tensors:
    network = jax.device_get(network)
    tensors = {"embedding.weight": network.embedding, "output.bias": network.output_bias}
    for index, layer in enumerate(network.layers):
        tensors[f"lstm.weight_ih_l{index}"] = layer.input_kernel.T
        tensors[f"lstm.weight_hh_l{index}"] = layer.recurrent_kernel.T
        tensors[f"lstm.bias_ih_l{index}"] = layer.bias
        tensors[f"lstm.bias_hh_l{index}"] = 0 * layer.bias
    return {name: np.asarray(tensor) for name, tensor in tensors.items()}


def _from_tensors(tensors: Mapping[str, Any], layers: int) -> LSTM:
    return LSTM(
        embedding=tensors["embedding.weight"],
        output_bias=tensors["output.bias"],
        layers=tuple(
            Layer(
                input_kernel=tensors[f"lstm.weight_ih_l{index}"].T,
                recurrent_kernel=tensors[f"lstm.weight_hh_l{index}"].T,
                bias=tensors[f"lstm.bias_ih_l{index}"] + tensors[f"lstm.bias_hh_l{index}"],
            )
            for index in range(layers)
        ),
    )
