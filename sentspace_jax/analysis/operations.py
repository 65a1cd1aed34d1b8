"""Counting the arithmetic of fitting: products with weights, and no padding or decoding."""

from sentspace_jax.base import Model
from sentspace_jax.errors import InputError
from sentspace_jax.fitting.recipes import Recipe


def operations_per_position(
    network: Model, recipe: Recipe, exact_share: float | None = None
) -> float:
    """In one evaluation, forward and backward.

    With a shortlist, `exact_share` of evaluations also read out the whole vocabulary: by default,
    one in each round.
    """
    vocab_size, width = network.readout.weight.shape
    rows = min(recipe.shortlist or vocab_size, vocab_size)
    share = 1 / recipe.round_length if exact_share is None else exact_share
    renewal = share * vocab_size * width if recipe.shortlist else 0
    return 2 * (2 * (_weights_after_offset(network) + rows * width) + renewal)


def operations_for_prefix(network: Model) -> float:
    """In one evaluation. A prefix's positions pass through the blocks, and are not read out."""
    return 4 * getattr(network, "prefix_length", 0) * _weights_after_offset(network)


def _weights_after_offset(network: Model) -> int:
    if not hasattr(network, "weights_after_offset"):
        raise InputError("operations can be counted only for a model with weights_after_offset")
    return network.weights_after_offset
