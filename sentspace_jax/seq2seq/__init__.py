"""Encoder-decoders, in which a trained encoder computes a text's vector z in one pass.

The decoder is either an LSTM that is trained with the encoder, or a frozen language model. `train`
writes a folder, `make_settings` makes its settings, and `load` reads that folder as an
`EncoderDecoder`.
"""

from sentspace_jax.seq2seq.folder import load
from sentspace_jax.seq2seq.model import Bleu, EncoderDecoder
from sentspace_jax.seq2seq.training import train
from sentspace_jax.training.settings import seq2seq_settings as make_settings

__all__ = ["Bleu", "EncoderDecoder", "load", "make_settings", "train"]
