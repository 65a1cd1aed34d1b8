"""Reads an encoder-decoder's folder.

The folder holds the encoder, and either its own decoder or a record of which frozen model it was
trained for.
"""

import dataclasses
import hashlib
from pathlib import Path
from typing import NamedTuple

import jax
from flax.traverse_util import flatten_dict, unflatten_dict

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.models.configs import (
    CONFIG,
    DECODER,
    TOKENIZER,
    WEIGHTS,
    EncoderConfig,
    encoder_files,
    read_encoder_config,
)
from sentspace_jax.models.folder import lstm_parts, read_model
from sentspace_jax.seq2seq.model import EncoderDecoder
from sentspace_jax.seq2seq.networks import InitialStateDecoder, SentenceEncoder
from sentspace_jax.space import SentenceSpace, load_recorded
from sentspace_jax.storage.files import PathLike, expand_home
from sentspace_jax.storage.provenance import ENCODER, Provenance
from sentspace_jax.storage.tensors import Tensors, fingerprint, read_tensors
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.sentences import Reader
from sentspace_jax.text.tokenizer import SentencePieceTokenizer


class StoredEncoder(NamedTuple):
    """What an encoder's folder holds, apart from a decoder."""

    config: EncoderConfig
    decoder: Provenance
    layout: SentenceEncoder
    tensors: Tensors
    tokenizer: SentencePieceTokenizer | None  # None if it reads text with its decoder's


def load(folder: PathLike, model: PathLike | LanguageModel | None = None) -> EncoderDecoder:
    """Loads an encoder that `seq2seq.train` wrote, together with its decoder.

    Args:
        folder: The output folder of `seq2seq.train`.
        model: The frozen decoder, if its folder has moved or it is a model of your own. By default
            the model that the encoder's folder names is loaded.

    Returns:
        The encoder-decoder.

    Raises:
        InputError: If the folder is damaged, or the decoder is not the one that the encoder was
            trained with.
    """
    folder = expand_home(folder)
    stored = read_encoder(folder)
    if stored.config.frozen:
        space = load_recorded(stored.decoder, model, ENCODER)
    elif model is None:
        space = own_decoder(folder)
        stored.decoder.check(space.provenance, ENCODER)
    else:
        raise InputError(f"{folder} was trained with a decoder of its own, not for a frozen model")
    reader = Reader(space.model.tokenizer, space.model.preprocess)
    if stored.tokenizer:
        preprocessing = Preprocessing.from_config(stored.config.preprocessing, folder / CONFIG)
        reader = Reader(stored.tokenizer, preprocessing)
    weights = jax.device_put(unflatten_dict(stored.tensors, sep="."))
    return EncoderDecoder(space, reader, stored.layout, weights)


def read_encoder(folder: Path) -> StoredEncoder:
    """Reads an encoder's own files, and refuses them if they fail their checksum."""
    config, decoder = read_encoder_config(folder)
    files = encoder_files(folder)
    layout = SentenceEncoder(config.vocab_size, config.units, config.layers, config.dim)
    like = flatten_dict(jax.eval_shape(layout.new_weights, jax.random.key(0)), sep=".")
    tensors, _ = read_tensors(files / WEIGHTS, {name: leaf.shape for name, leaf in like.items()})
    shared = config.preprocessing is None
    tokenizer = None if shared else SentencePieceTokenizer.from_file(files / TOKENIZER)
    if fingerprint(tensors, tokenizer.serialized if tokenizer else b"") != config.checksum:
        raise InputError(f"{folder} is damaged: its files fail the checksum in {CONFIG}")
    return StoredEncoder(config, decoder, layout, tensors, tokenizer)


def own_decoder(folder: Path) -> SentenceSpace:
    """Loads the decoder that was trained with this folder's encoder, as a sentence space."""
    plain = read_model(encoder_files(folder) / DECODER, str((folder / DECODER).resolve()))
    network = InitialStateDecoder(lstm_parts(plain).network)
    # Loaded as a plain model, the same weights would add z at every step, so the fingerprints must
    # differ. Stored files hold this hash.
    digest = hashlib.sha256(f"started {plain.fingerprint}".encode()).hexdigest()
    return SentenceSpace(dataclasses.replace(plain, network=network, fingerprint=digest))
