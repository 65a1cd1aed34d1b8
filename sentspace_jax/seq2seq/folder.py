"""An encoder-decoder's folder: the encoder, and its decoder or the record of a frozen one."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

import jax
import msgspec
from flax.traverse_util import flatten_dict, unflatten_dict

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.models.configs import (
    CONFIG,
    DECODER,
    TOKENIZER,
    WEIGHTS,
    EncoderConfig,
    read_encoder_config,
)
from sentspace_jax.models.folder import lstm_parts, read_model
from sentspace_jax.seq2seq.model import EncoderDecoder
from sentspace_jax.seq2seq.networks import InitialStateDecoder, SentenceEncoder
from sentspace_jax.space import SentenceSpace, load_recorded
from sentspace_jax.storage import records
from sentspace_jax.storage.files import PathLike, atomic_write, expand_home
from sentspace_jax.storage.provenance import ENCODER
from sentspace_jax.storage.tensors import fingerprint, read_tensors, write_tensors
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.sentences import Reader
from sentspace_jax.text.tokenizer import SentencePieceTokenizer


def save(
    folder: Path,
    model: EncoderDecoder,
    tokenizer: SentencePieceTokenizer | None,
    preprocessing: Preprocessing,
    *,
    frozen: bool,
    training: dict[str, Any],
) -> None:
    """Writes all but `decoder/`. Without `tokenizer`, the encoder shares its decoder's."""
    tensors, layout = flatten_dict(jax.device_get(model.weights), sep="."), model.layout
    write_tensors(folder / WEIGHTS, tensors)
    if tokenizer:
        with atomic_write(folder / TOKENIZER) as file:
            file.write(tokenizer.serialized)
    checksum = fingerprint(tensors, tokenizer.serialized if tokenizer else b"")
    sizes = layout.vocab_size, layout.units, layout.layers, layout.dim
    decoder, steps = model.provenance._asdict(), preprocessing if tokenizer else None
    config = EncoderConfig("seq2seq", *sizes, checksum, steps, frozen, decoder, training)
    records.write_record(folder / CONFIG, msgspec.to_builtins(config))


def load(folder: PathLike, model: PathLike | LanguageModel | None = None) -> EncoderDecoder:
    """What `seq2seq.train` wrote. Give `model` if a frozen decoder's folder has moved."""
    folder = expand_home(folder)
    config, recorded = read_encoder_config(folder)

    layout = SentenceEncoder(config.vocab_size, config.units, config.layers, config.dim)
    like = flatten_dict(jax.eval_shape(layout.new_weights, jax.random.key(0)), sep=".")
    tensors, _ = read_tensors(folder / WEIGHTS, {name: leaf.shape for name, leaf in like.items()})
    shared = config.preprocessing is None
    tokenizer = None if shared else SentencePieceTokenizer.from_file(folder / TOKENIZER)
    if fingerprint(tensors, tokenizer.serialized if tokenizer else b"") != config.checksum:
        raise InputError(f"{folder} is damaged: its files fail the checksum in {CONFIG}")

    if config.frozen:
        space = load_recorded(recorded, model, ENCODER)
    elif model is None:
        space = own_decoder(folder)
        recorded.check(space.provenance, ENCODER)
    else:
        raise InputError(f"{folder} was trained with a decoder of its own, not for a frozen model")
    reader = Reader(space.model.tokenizer, space.model.preprocess)
    if tokenizer:
        reader = Reader(tokenizer, Preprocessing.from_config(config.preprocessing, folder / CONFIG))
    return EncoderDecoder(space, reader, layout, jax.device_put(unflatten_dict(tensors, sep=".")))


def own_decoder(folder: Path) -> SentenceSpace:
    """The space of a decoder that was trained with its encoder."""
    plain = read_model(folder / DECODER, str((folder / DECODER).resolve()))
    network = InitialStateDecoder(lstm_parts(plain).network)
    # The same weights take z differently as a plain model folder. Files hold this hash.
    digest = hashlib.sha256(f"started {plain.fingerprint}".encode()).hexdigest()
    return SentenceSpace(dataclasses.replace(plain, network=network, fingerprint=digest))
