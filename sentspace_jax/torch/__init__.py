"""Applies a fitted vector to a PyTorch model of `transformers`, within a `steered` block.

No other part of the library imports PyTorch.
"""

from sentspace_jax.torch.steering import steered

__all__ = ["steered"]
