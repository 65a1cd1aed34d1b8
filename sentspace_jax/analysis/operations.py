"""Counting the arithmetic of fitting: products with weights."""

from sentspace_jax.base import Model
from sentspace_jax.errors import InputError
from sentspace_jax.fit.recipe import Recipe
from sentspace_jax.models.capabilities import capabilities_of


def operations_per_position(
    network: Model, recipe: Recipe, exact_share: float | None = None
) -> float:
    """In one evaluation, without padding or decoding: 4 (W + R d) + 2 s V d.

    A weight takes a multiplication and an addition forward, and as many backward, as only z needs
    a gradient. W weights lie after the offset, and R of the readout's [V, d] rows are read. With a
    shortlist, a share s of evaluations also read all V, forward only: `exact_share`, or by default
    one in each round.
    """
    vocab_size, width = network.readout.weight.shape
    rows = min(recipe.shortlist or vocab_size, vocab_size)
    share = 1 / recipe.round_length if exact_share is None else exact_share
    full_readout = share * vocab_size * width if recipe.shortlist else 0
    return 4 * (_weights_after_offset(network) + rows * width) + 2 * full_readout


def operations_for_prefix(network: Model) -> float:
    """In one evaluation: 4 W for each position of a prefix, as none of them is read out."""
    return 4 * capabilities_of(network).prefix_length * _weights_after_offset(network)


def _weights_after_offset(network: Model) -> int:
    weights = capabilities_of(network).weights_after_offset
    if weights is None:
        raise InputError("operations can be counted only for a model with weights_after_offset")
    return weights
