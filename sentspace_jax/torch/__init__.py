"""Vectors in a `transformers` model. No other part of the library imports PyTorch."""

from sentspace_jax.torch.steering import steered

__all__ = ["steered"]
