"""Counting the arithmetic of fitting: products with weights, and no padding or decoding."""

from sentspace_jax.base import Model
from sentspace_jax.errors import InputError
from sentspace_jax.fitting.recipes import Recipe
from sentspace_jax.models.lstm import LSTM
from sentspace_jax.models.transformer.network import Transformer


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
    return 2 * (2 * (_weights_above_offset(network) + rows * width) + renewal)


def operations_for_prefix(network: Model) -> float:
    """In one evaluation. A prefix's positions pass through the blocks, and are not read out."""
    positions = network.site.prefix if isinstance(network, Transformer) else 0
    return 4 * positions * _weights_above_offset(network)


def _weights_above_offset(network: Model) -> int:
    if isinstance(network, LSTM):
        return (2 * len(network.layers) - 1) * 4 * network.units**2
    if not isinstance(network, Transformer):
        raise InputError("operations can be counted only for the library's own kinds of model")
    return sum(
        layer.kernel.size
        for block in network.blocks[network.site.lowest_block :]
        for layer in (block.attention_in, block.attention_out, block.mlp_in, block.mlp_out)
    )
