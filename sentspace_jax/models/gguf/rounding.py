"""Chooses the margin that a vector needs to survive llama.cpp's rounding of activations.

A fit sees the very weights that llama.cpp runs. But before each product with a quantised matrix,
llama.cpp rounds the activations to 8 bits. It does so in groups of 32 values, or of 256 for
K-quants and most I-quants, with a step of max|x| / 127 in each group. One outlier therefore costs
its whole group most of its precision, and models differ widely in their outliers. In GPT-2, a
token's lead over its rivals moves several times as far as in SmolLM2.

So the model reads a short text twice when it is loaded, once with errors of that size added to the
activations. The margin is a multiple of the typical change in a lead. The errors have seeded signs
in place of true rounding, whose outcome would differ from one processor to another.
"""

import functools
import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from sentspace_jax.base import Array, Tokenizer
from sentspace_jax.jax_utils.precision import full_precision
from sentspace_jax.models.transformer.blocks import Int, Linear
from sentspace_jax.models.transformer.network import Transformer

LEAST_MARGIN = 2.0
"""The least default margin, in logits. It also covers llama.cpp's key-value cache in float16."""

# The margin, as a multiple of the median change in a lead. docs/results/portability.md compares the
# resulting margins with the largest changes in llama.cpp itself.
_MARGIN_PER_CHANGE = 20
_TEXT = (
    'The ferry left at 6:40, although Dr. Okafor had warned the crew about the fog. "Who keeps '
    'the lighthouse now?" asked a child. Nobody answered, and the town slowly disappeared.'
)
_POSITIONS = 40
# A lead is measured over each of this many next best tokens.
_RIVALS = 8


def default_margin(network: Transformer, tokenizer: Tokenizer, groups: Mapping[str, int]) -> float:
    """Returns the margin, a whole number of logits, that covers llama.cpp's rounding in this model.

    Args:
        network: The model's network.
        tokenizer: Its tokenizer.
        groups: For each layer whose matrix is quantised, the number of its inputs that are rounded
            together. The keys are the `Linear` fields of `Block`, and "unembedding".
    """
    if not groups:
        return LEAST_MARGIN
    change = median_change(network, tokenizer, groups)
    return max(LEAST_MARGIN, float(math.ceil(_MARGIN_PER_CHANGE * change)))


def median_change(network: Transformer, tokenizer: Tokenizer, groups: Mapping[str, int]) -> float:
    """Estimates how far the rounding typically moves a lead. See `default_margin` for `groups`."""
    count = min(_POSITIONS, network.architecture.positions)
    inputs = np.resize(np.array([tokenizer.start_id, *tokenizer.encode(_TEXT)], np.int32), count)
    network = network.at_site(0)
    layers = tuple(sorted(groups.items()))
    exact = np.asarray(_logits(network, layers, inputs, 0.0))
    changes = np.asarray(_logits(network, layers, inputs, 1.0)) - exact
    ranked = np.take_along_axis(changes, np.argsort(-exact)[:, : 1 + _RIVALS], axis=1)
    return float(np.nan_to_num(np.median(np.abs(ranked[:, :1] - ranked[:, 1:]))))


class _RoundingLinear(Linear):
    """A dense layer whose inputs first get the errors of rounding, times `strength`."""

    strength: Array
    group: int = struct.field(pytree_node=False)

    def __call__(self, index: Int, inputs: Array) -> Array:
        return super().__call__(index, inputs + self.strength * _errors(inputs, self.group))


def _errors(values: Array, group: int) -> Array:
    """Returns errors of the typical size that rounding to 8 bits makes in values [T, features]."""
    sizes = jnp.abs(values).reshape(len(values), -1, group)
    step = sizes.max(axis=-1, keepdims=True) / 127
    # A rounding error is uniform within one step, but never larger than the value itself.
    errors = jnp.minimum(step / math.sqrt(12), sizes).reshape(values.shape)
    return errors * np.random.RandomState(0).choice(np.array([-1, 1], np.int8), values.shape)


@functools.partial(jax.jit, static_argnames="layers")
@full_precision
def _logits(
    network: Transformer, layers: tuple[tuple[str, int], ...], inputs: Array, strength: Array
) -> Array:
    """Returns the logits [T, V] without an offset, and with `strength` times the errors."""
    groups = dict(layers)
    readout_group = groups.pop("unembedding", None)
    rounding = {}
    for name, group in groups.items():
        layer = getattr(network.blocks, name)
        rounding[name] = _RoundingLinear(layer.kernel, layer.bias, strength, group)
    network = network.replace(blocks=network.blocks.replace(**rounding))
    stream = network.precompute(inputs)
    features = network.packed_features(stream, jnp.zeros_like(stream), jnp.arange(len(inputs)))
    if readout_group:
        features += strength * _errors(features, readout_group)
    return network.readout(features)
