"""Counting the arithmetic of fitting: matrix products only, with no padding and no decoding."""

from sentspace_jax.base import Model
from sentspace_jax.errors import InputError
from sentspace_jax.fitting.recipes import Recipe
from sentspace_jax.models.lstm import LSTM
from sentspace_jax.models.transformer.network import Transformer


def operations_per_position(network: Model, recipe: Recipe) -> float:
    """In one evaluation, forward and backward, with its share of the shortlist's renewals."""
    vocab_size, width = network.readout.weight.shape
    rows = min(recipe.shortlist or vocab_size, vocab_size)
    renewal = vocab_size * width / recipe.round_length if recipe.shortlist else 0
    return 2 * (2 * (_weights_above_offset(network) + rows * width) + renewal)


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
