"""The facade: a frozen model and an injection, with encoding, decoding and scoring."""

from sentspace_jax.space.checks import Start
from sentspace_jax.space.facade import SentenceSpace
from sentspace_jax.space.loading import load, load_for, load_recorded

__all__ = ["SentenceSpace", "Start", "load", "load_for", "load_recorded"]
