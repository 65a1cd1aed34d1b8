"""The typical lengths of a model's activations, which are the unit of a vector's size.

The residual stream of a transformer grows with depth, and differs between models by orders of
magnitude. So the Euclidean length of a vector says little about how hard it steers. The *size* of
a vector z with the slices z_b is instead

    size(z) = sqrt(sum over b of (|z_b| / r_b)^2)

where r_b is the typical length of the activation that z_b is added to. A slice is a block
of a transformer's site, or the hidden state or the cell of one layer of an LSTM.
"""

from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from sentspace_jax.base import Array, ConstantOffset, Injection, LanguageModel, Model
from sentspace_jax.errors import InputError
from sentspace_jax.jax_utils.precision import full_precision
from sentspace_jax.models.injection import Identity
from sentspace_jax.models.lstm import LSTM
from sentspace_jax.models.transformer.network import Transformer

# The lengths are measured on a fixed text, so that a size depends on the model alone.
_TEXT = (
    "The ferry left the harbour at seven, and by noon the passengers could see the island. "
    "Why had nobody told them about the storm? A teacher opened her notebook, wrote down 3 "
    "questions, and asked the captain to explain how the old engine worked."
)

_stream_norms = jax.jit(full_precision(Transformer.stream_norms))


def check_has_size(network: Model, injection: Injection) -> None:
    """Refuses a space in which a vector has no size.

    A vector has one only if it is itself added to a known model's activations at every position.
    """
    if not isinstance(network, LSTM | Transformer):
        cause = "the activations of a model of your own are not known"
    elif isinstance(network, Transformer) and network.acts_at_start:
        cause = f"at the site {network.site} it is not added at every position"
    elif not isinstance(injection, Identity):
        cause = f"at a --dim other than {network.offset_dim} it is not added as it is"
    else:
        return
    raise InputError(
        f"a vector's size is relative to the activations that it is added to, and {cause}; "
        "use its Euclidean length instead, which --max-norm caps"
    )


def activation_norms(model: LanguageModel) -> np.ndarray:
    """Measures r_b [slices] for an LSTM, or for a transformer at a `block` site.

    It is the median over the positions of a text. A mean would be ruled by the first positions,
    whose activations are often a hundred times as long as the others.
    """
    network = model.network
    text = model.preprocess(_TEXT)
    ids = [model.tokenizer.start_id, *model.tokenizer.encode(text)][: network.max_positions]
    inputs = np.array(ids, np.int32)
    if isinstance(network, LSTM):
        return np.median(np.asarray(_state_norms(network, inputs)), axis=1)
    blocks = list(cast(Transformer, network).site.blocks)
    return np.median(np.asarray(_stream_norms(network, inputs))[blocks], axis=1)


def relative_size(z: np.ndarray, norms: np.ndarray) -> float:
    """Returns the size of a vector z [Z], given the `activation_norms` [slices] of its site."""
    return float(np.linalg.norm(z.reshape(len(norms), -1) / norms[:, None]))


@jax.jit
@full_precision
def _state_norms(network: LSTM, inputs: Array) -> Array:
    """Computes the lengths [slices, T] of each layer's h and c after each of the `inputs` [T]."""
    no_offset = ConstantOffset(jnp.zeros(network.offset_dim))

    def read(state: Array, token: Array) -> tuple[Array, Array]:
        state, _ = network.step(state, token, no_offset)
        return state, jnp.linalg.norm(state.reshape(-1, network.units), axis=1)

    return jax.lax.scan(read, network.initial_state(len(inputs)), inputs)[1].T
