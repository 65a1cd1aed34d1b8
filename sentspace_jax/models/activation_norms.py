"""The typical lengths of a model's activations, which are the unit of a vector's size.

The residual stream of a transformer grows with depth, and differs between models by orders of
magnitude. So the Euclidean length of a vector says little about how hard it steers. The *size* of
a vector z with the slices z_b is instead

    size(z) = sqrt(sum over b of (|z_b| / r_b)^2)

where r_b is the typical length of the activation that z_b is added to.
"""

from typing import cast

import jax
import numpy as np

from sentspace_jax.base import LanguageModel
from sentspace_jax.jax_utils.precision import full_precision
from sentspace_jax.models.transformer.network import Transformer

# The lengths are measured on a fixed text, so that a size depends on the model alone.
_TEXT = (
    "The ferry left the harbour at seven, and by noon the passengers could see the island. "
    "Why had nobody told them about the storm? A teacher opened her notebook, wrote down 3 "
    "questions, and asked the captain to explain how the old engine worked."
)

_stream_norms = jax.jit(full_precision(Transformer.stream_norms))


def activation_norms(model: LanguageModel) -> np.ndarray:
    """Measures r_b [slices] for each block of the site of a transformer.

    It is the median over the positions of a text. A mean would be ruled by the first positions,
    whose activations are often a hundred times as long as the others.
    """
    network = cast(Transformer, model.network)
    ids = [model.tokenizer.start_id, *model.tokenizer.encode(_TEXT)][: network.max_positions]
    norms = np.asarray(_stream_norms(network, np.array(ids, np.int32)))
    return np.median(norms[list(network.site.blocks)], axis=1)


def relative_size(z: np.ndarray, norms: np.ndarray) -> float:
    """Returns the size of a vector z [Z], given the `activation_norms` [slices] of its site."""
    return float(np.linalg.norm(z.reshape(len(norms), -1) / norms[:, None]))
