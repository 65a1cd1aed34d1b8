"""Counts the floating-point operations of a fit, to compare methods and to rate a machine.

Only products with the model's weights are counted. Padding and decoding are left out.
"""

from sentspace_jax.base import Model
from sentspace_jax.errors import InputError
from sentspace_jax.fit.recipe import Recipe
from sentspace_jax.models.capabilities import capabilities_of


def operations_per_position(
    network: Model, recipe: Recipe, exact_share: float | None = None
) -> float:
    """Counts the operations that one position of a text takes in one evaluation.

    Each weight takes a multiplication and an addition in the forward pass. It takes only as many in
    the backward pass, because the weights need no gradient. So the count is

        4 (W + R d) + 2 s V d

    where W weights lie after the offset, and R rows of the readout [V, d] are read. With a
    shortlist, a share s of the evaluations also read all V rows, in the forward pass only.

    Args:
        network: The model's network.
        recipe: The recipe of the fit, which gives the size of the shortlist.
        exact_share: The share s. By default it is one evaluation in each round.
    """
    vocab_size, width = network.readout.weight.shape
    rows = min(recipe.shortlist or vocab_size, vocab_size)
    share = 1 / recipe.round_length if exact_share is None else exact_share
    full_readout = share * vocab_size * width if recipe.shortlist else 0
    return 4 * (_weights_after_offset(network) + rows * width) + 2 * full_readout


def operations_for_prefix(network: Model) -> float:
    """Counts the operations that a model's prefix takes in one evaluation.

    Each position of the prefix takes 4 W, as in `operations_per_position`, but is not read out.
    """
    return 4 * capabilities_of(network).prefix_length * _weights_after_offset(network)


def _weights_after_offset(network: Model) -> int:
    weights = capabilities_of(network).weights_after_offset
    if weights is None:
        raise InputError("operations can be counted only for a model with weights_after_offset")
    return weights
