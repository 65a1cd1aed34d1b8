"""Encoder-decoders: an encoder emits z, for a decoder trained with it or for a frozen model."""

from sentspace_jax.seq2seq.folder import load
from sentspace_jax.seq2seq.model import Bleu, EncoderDecoder
from sentspace_jax.seq2seq.training import train
from sentspace_jax.training.settings import seq2seq_settings as make_settings

__all__ = ["Bleu", "EncoderDecoder", "load", "make_settings", "train"]
