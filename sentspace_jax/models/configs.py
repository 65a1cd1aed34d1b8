"""Reads and checks the config.json of an LSTM's folder or an encoder's, without importing JAX."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from sentspace_jax.errors import InputError, check_choice, check_integer
from sentspace_jax.storage.files import MODEL_FILES
from sentspace_jax.storage.model_paths import find_stored
from sentspace_jax.storage.provenance import Provenance
from sentspace_jax.storage.records import read_json, read_record, validated
from sentspace_jax.text.tokenizer import SentencePieceTokenizer

CONFIG, WEIGHTS, TOKENIZER = MODEL_FILES
DECODER = "decoder"  # the model folder within an encoder's, unless its decoder is frozen
FINGERPRINT = "sentspace_fingerprint"  # in the metadata of an LSTM's weights
STAGED_EXPORT = ".sentspace-export"  # an encoder's new files, while they replace its old ones
ENCODER_VERSION = 2  # version 1 named a decoder's folder by its absolute path


def kind_of(folder: Path) -> str:
    """Tells which kind of model a folder holds: "transformer", "seq2seq", or otherwise "lstm"."""
    path = folder / CONFIG
    config = read_json(path) if path.is_file() else {}
    if "model_type" in config:
        return "transformer"
    return "seq2seq" if config.get("architecture") == "seq2seq" else "lstm"


def read_lstm_config(folder: Path) -> tuple[dict[str, Any], SentencePieceTokenizer]:
    """Reads the config.json and the tokenizer of an LSTM's folder.

    Raises:
        InputError: If a file is missing or not valid, or the two disagree on the vocabulary's size.
    """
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
    return config, tokenizer


def lstm_shapes(config: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """Returns the shape of each tensor, by name, that an LSTM with this config.json must have."""
    vocab_size = config["vocab_size"]
    units = config["units"]
    shapes = {"embedding.weight": (vocab_size, units), "output.bias": (vocab_size,)}
    for layer in range(config["layers"]):
        for side in ("ih", "hh"):
            shapes[f"lstm.weight_{side}_l{layer}"] = (4 * units, units)
            shapes[f"lstm.bias_{side}_l{layer}"] = (4 * units,)
    return shapes


class EncoderConfig(msgspec.Struct):
    """The config.json of a folder that `sentspace seq2seq train` wrote."""

    architecture: str
    vocab_size: Annotated[int, msgspec.Meta(ge=1, le=1 << 24)]
    units: Annotated[int, msgspec.Meta(ge=1, le=1 << 16)]
    layers: Annotated[int, msgspec.Meta(ge=1, le=1000)]
    dim: Annotated[int, msgspec.Meta(ge=1, le=1 << 20)]
    checksum: str
    preprocessing: Any  # None where the encoder reads text as its decoder does
    frozen: bool
    decoder: dict[str, Any]  # a `Provenance`
    training: Any = None  # notes on the run that wrote it


def encoder_files(folder: Path) -> Path:
    """Returns the folder that holds a complete set of an encoder's files.

    That is `folder` itself, unless an export was killed while it replaced the files there. The
    complete new files are then still in the subfolder where they were staged.
    """
    staged = folder / STAGED_EXPORT
    return staged if staged.is_dir() else folder


def read_encoder_config(folder: Path) -> tuple[EncoderConfig, Provenance]:
    """Reads an encoder's config.json.

    Returns:
        The config, and the provenance of the space for which the encoder emits vectors.

    Raises:
        InputError: If the folder is not an encoder's, or its config is not valid.
    """
    files = encoder_files(folder)
    path = files / CONFIG
    if kind_of(files) != "seq2seq":
        raise InputError(f"{folder} is not a folder that sentspace seq2seq train wrote")
    config = validated(read_record(path, ENCODER_VERSION), EncoderConfig, path)
    fields = [config.decoder.get(name) for name in Provenance._fields]
    decoder = validated(fields, Provenance, f"{path}: the record of which decoder to use")
    return config, decoder._replace(model=find_stored(decoder.model, decoder.fingerprint, folder))
