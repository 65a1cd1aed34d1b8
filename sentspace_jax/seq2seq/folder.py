"""An encoder-decoder's folder: the encoder, and its decoder or the record of a frozen one."""

import dataclasses
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from flax import traverse_util

from sentspace_jax.base import LanguageModel, PyTree
from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.models import folder as model_folder
from sentspace_jax.models.folder import CONFIG, TOKENIZER, WEIGHTS
from sentspace_jax.seq2seq.model import EncoderDecoder
from sentspace_jax.seq2seq.networks import SentenceEncoder, Started
from sentspace_jax.space import SentenceSpace, load_recorded
from sentspace_jax.storage.files import PathLike, atomic_write
from sentspace_jax.storage.provenance import ENCODER, Provenance
from sentspace_jax.storage.records import check_format_version, read_json, write_json
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.sentences import Reader
from sentspace_jax.text.tokenizer import SentencePieceTokenizer

FORMAT_VERSION = 1
DECODER = "decoder"
_ARCHITECTURE = "seq2seq"
_SIZES = {"vocab_size": 1 << 24, "units": 1 << 16, "layers": 1000, "dim": 1 << 20}


def save(
    folder: Path,
    layout: SentenceEncoder,
    weights: PyTree,
    *,
    source: tuple[SentencePieceTokenizer, Preprocessing] | None,
    decoder: Provenance,
    frozen: bool,
    training: Mapping[str, Any],
) -> None:
    """Writes all but `decoder/`. Without `source`, the encoder reads text as its decoder does."""
    tensors = traverse_util.flatten_dict(jax.device_get(weights), sep=".")
    tensors = {name: np.ascontiguousarray(tensor, np.float32) for name, tensor in tensors.items()}
    pieces = source[0].serialized if source else b""
    with atomic_write(folder / WEIGHTS) as file:
        file.write(safetensors.numpy.save(tensors))
    if source:
        with atomic_write(folder / TOKENIZER) as file:
            file.write(pieces)
    config = {
        "format_version": FORMAT_VERSION,
        "architecture": _ARCHITECTURE,
        **{name: getattr(layout, name) for name in _SIZES},
        "checksum": model_folder.fingerprint(tensors, pieces),
        "preprocessing": dataclasses.asdict(source[1]) if source else None,
        "frozen": frozen,
        "decoder": decoder._asdict(),
        "training": dict(training),
    }
    write_json(folder / CONFIG, config)


def load(folder: PathLike, model: PathLike | LanguageModel | None = None) -> EncoderDecoder:
    """What `seq2seq.train` wrote. Give `model` if a frozen decoder's folder has moved."""
    folder = Path(folder).expanduser()
    config = _read_config(folder)
    layout = SentenceEncoder(**{name: config[name] for name in _SIZES})
    tensors = model_folder.read_tensors(folder / WEIGHTS, _shapes(layout))[0]
    own_reader = config.get("preprocessing") is not None
    tokenizer = SentencePieceTokenizer.from_file(folder / TOKENIZER) if own_reader else None
    if model_folder.fingerprint(tensors, tokenizer.serialized if tokenizer else b"") != config.get(
        "checksum"
    ):
        raise InputError(f"{folder} is damaged: its files fail the checksum in {CONFIG}")
    recorded = Provenance(**config["decoder"])
    if config["frozen"]:
        space = load_recorded(recorded, model, ENCODER)
    elif model is None:
        space = own_decoder(folder)
        recorded.check(space.provenance, ENCODER)
    else:
        raise InputError(f"{folder} was trained with a decoder of its own, not for a frozen model")
    reader = Reader(space.model.tokenizer, space.model.preprocess)
    if tokenizer:
        preprocessing = Preprocessing.from_config(config["preprocessing"], folder / CONFIG)
        reader = Reader(tokenizer, preprocessing)
    weights = jax.device_put(traverse_util.unflatten_dict(tensors, sep="."))
    return EncoderDecoder(space, reader, layout, weights)


def own_decoder(folder: Path) -> SentenceSpace:
    """The space of a decoder that was trained with its encoder."""
    plain = model_folder.read_model(folder / DECODER, str((folder / DECODER).resolve()))
    network = Started(model_folder.lstm_parts(plain).network)
    # The same weights take z differently as a plain model folder.
    fingerprint = hashlib.sha256(f"started {plain.fingerprint}".encode()).hexdigest()
    return SentenceSpace(dataclasses.replace(plain, network=network, fingerprint=fingerprint))


def _read_config(folder: Path) -> dict[str, Any]:
    path = folder / CONFIG
    config = read_json(path) if path.is_file() else {}
    if config.get("architecture") != _ARCHITECTURE:
        raise InputError(f"{folder} is not a folder that sentspace seq2seq train wrote")
    check_format_version(path, config.get("format_version"), FORMAT_VERSION)
    for name, most in _SIZES.items():
        check_integer(f"{path}: {name}", config.get(name), 1, most)
    kinds: dict[str, Any] = {"model": str, "fingerprint": str, "injection": dict}
    decoder, kinds["revision"] = config.get("decoder"), str | None
    if not (
        isinstance(config.get("frozen"), bool)
        and isinstance(decoder, dict)
        and decoder.keys() == kinds.keys()
        and all(isinstance(decoder[name], kind) for name, kind in kinds.items())
    ):
        raise InputError(f"{path} is damaged: it does not say which decoder to use")
    return config


def _shapes(layout: SentenceEncoder) -> dict[str, tuple[int, ...]]:
    weights = jax.eval_shape(lambda: layout.new_weights(jax.random.key(0)))
    return {name: leaf.shape for name, leaf in traverse_util.flatten_dict(weights, sep=".").items()}
