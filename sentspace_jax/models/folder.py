"""The model folder: config.json, model.safetensors and tokenizer.model."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError, check_choice, check_integer
from sentspace_jax.models.lstm import LSTM, Layer
from sentspace_jax.storage.files import MODEL_FILES, PathLike, atomic_write
from sentspace_jax.storage.records import read_record, write_record
from sentspace_jax.storage.tensors import fingerprint, read_tensors, write_tensors
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.tokenizer import SentencePieceTokenizer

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
    tensors = {name: np.asarray(tensor, dtype) for name, tensor in _to_tensors(network).items()}
    # The checksum travels with the weights, so a file rewritten by PyTorch simply has none.
    checksum = fingerprint(tensors, tokenizer.serialized)
    with atomic_write(folder / TOKENIZER) as file:
        file.write(tokenizer.serialized)
        write_tensors(folder / WEIGHTS, tensors, sentspace_fingerprint=checksum)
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
    for file in MODEL_FILES:
        if not (folder / file).is_file():
            raise InputError(f"{folder} is not a model folder: it has no {file}")
    config = read_record(folder / CONFIG)
    check_choice(f"{folder / CONFIG}: architecture", config.get("architecture"), ["lstm"])
    for key, most in {"vocab_size": None, "units": None, "layers": 1000}.items():
        check_integer(f"{folder / CONFIG}: {key}", config.get(key), 1, most)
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


def _expected_shapes(config: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    vocab_size, units = config["vocab_size"], config["units"]
    shapes = {"embedding.weight": (vocab_size, units), "output.bias": (vocab_size,)}
    for layer in range(config["layers"]):
        for side in ("ih", "hh"):
            shapes[f"lstm.weight_{side}_l{layer}"] = (4 * units, units)
            shapes[f"lstm.bias_{side}_l{layer}"] = (4 * units,)
    return shapes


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
