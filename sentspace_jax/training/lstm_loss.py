"""The training loss of an LSTM language model, with a backward pass that is written for speed.

Training time goes into matrix products, and automatic differentiation arranges two kinds badly:

- It adds to the recurrent kernel's gradient at every position. Here the gradients of the gates are
  kept, and one large product after the loop gives the kernel's (Appleyard et al. 2016,
  "Optimizing Performance of Recurrent Neural Networks on GPUs").
- It holds the logits of the whole batch, and reads them several times. Here one tile of tokens at
  a time goes from logits to loss to gradient, while those logits are still in the cache. The tokens
  are packed first, so that no logits are computed for most of the padding.

Under mixed precision (Micikevicius et al. 2018), the inputs of every product are rounded to
bfloat16. Sums, states, weights and the optimiser stay in float32.

Arrays are time-major: [T, B, ...] for T positions and B sentences. A layer has d units, and the
vocabulary has V tokens.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from sentspace_jax.base import Array, PyTree, Readout
from sentspace_jax.models.lstm import LSTM, Layer, apply_gates, drop_out
from sentspace_jax.training.data import Batch
from sentspace_jax.training.packing import Packing

# The most tokens whose logits a device holds at once. A CPU is fastest when they fit in its cache,
# whereas an accelerator needs larger products to stay busy.
_CPU_TILE = 512
_ACCELERATOR_TILE = 2048


@dataclasses.dataclass(frozen=True)
class LSTMLoss:
    """The `update.Loss` of a language model: a batch's summed negative log-likelihood.

    Attributes:
        mixed_precision: Whether the inputs of matrix products are rounded to bfloat16.
    """

    mixed_precision: bool = False

    def __call__(
        self, network: LSTM, frozen: None, batch: Batch, keys: Array | None, dropout: float
    ) -> Array:
        """Runs the network with dropout after each layer, and sums the loss of the targets."""
        dtype = jnp.bfloat16 if self.mixed_precision else jnp.float32
        tokens = batch.tokens
        hidden = network.embedding[tokens.inputs.T]
        for index, layer in enumerate(network.layers):
            hidden = _run_layer(dtype, layer, hidden)
            if keys is not None:
                drop = functools.partial(drop_out, layer_index=index, rate=dropout)
                hidden = jax.vmap(drop, in_axes=(1, 0), out_axes=1)(hidden, keys)
        return _cross_entropy(dtype, network.readout, hidden, tokens.targets.T, tokens.mask.T)


def _product(dtype: DTypeLike, subscripts: str, left: Array, right: Array) -> Array:
    """Computes an `einsum` of two arrays that are rounded to `dtype`, and sums it in float32."""
    operands = left.astype(dtype), right.astype(dtype)
    return jnp.einsum(subscripts, *operands, preferred_element_type=jnp.float32)


def _kernel_gradient(dtype: DTypeLike, inputs: Array, cotangents: Array) -> Array:
    """Computes a kernel's gradient [I, O] from its inputs [T, B, I] and cotangents [T, B, O]."""
    # A CPU has no fast bfloat16 product that sums over the leading axes of both operands. The
    # barrier keeps XLA from folding the transposition back into the product.
    transposed = jax.lax.optimization_barrier(inputs.astype(dtype).transpose(2, 0, 1))
    return _product(dtype, "itb,tbo->io", transposed, cotangents)


def _rounded_once(dtype: DTypeLike, kernel: Array) -> Array:
    """Rounds a kernel to `dtype`. The barrier keeps XLA from doing so in each turn of a loop."""
    return jax.lax.optimization_barrier(kernel.astype(dtype))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _run_layer(dtype: DTypeLike, layer: Layer, inputs: Array) -> Array:
    """Runs a layer from a zero state over inputs [T, B, d], and returns its h [T, B, d]."""
    return _layer_forward(dtype, layer, inputs)[0]


def _layer_forward(dtype: DTypeLike, layer: Layer, inputs: Array) -> tuple[Array, PyTree]:
    recurrent_kernel = _rounded_once(dtype, layer.recurrent_kernel)

    def advance(state: PyTree, projection: Array) -> PyTree:
        hidden, cell = state
        gates = projection + layer.bias + _product(dtype, "bi,io->bo", hidden, recurrent_kernel)
        state = apply_gates(gates, cell)
        return state, (state[0], gates, cell)

    zero = jnp.zeros_like(inputs[0])
    projections = _product(dtype, "tbi,io->tbo", inputs, layer.input_kernel)
    _, (hidden, gates, cells) = jax.lax.scan(advance, (zero, zero), projections)
    return hidden, (layer, inputs, hidden, gates, cells)


def _layer_backward(dtype: DTypeLike, saved: PyTree, cotangents: Array) -> tuple[Layer, Array]:
    """Backpropagates through time (Werbos 1990), to the layer's weights and its inputs."""
    layer, inputs, hidden, gates, cells = saved
    recurrent_kernel = _rounded_once(dtype, layer.recurrent_kernel)

    def retreat(carry: PyTree, step: PyTree) -> PyTree:
        d_hidden, d_cell, d_bias = carry
        gates, cell, cotangent = step
        _, gates_pullback = jax.vjp(apply_gates, gates, cell)
        d_gates, d_cell = gates_pullback((d_hidden + cotangent, d_cell))
        d_hidden = _product(dtype, "bo,io->bi", d_gates, recurrent_kernel)
        return (d_hidden, d_cell, d_bias + d_gates), d_gates.astype(dtype)

    zero = jnp.zeros_like(inputs[0])
    (_, _, d_bias), d_gates = jax.lax.scan(
        retreat, (zero, zero, jnp.zeros_like(gates[0])), (gates, cells, cotangents), reverse=True
    )
    hidden_before = jnp.concatenate([zero[None], hidden[:-1]])
    gradient = Layer(
        input_kernel=_kernel_gradient(dtype, inputs, d_gates),
        recurrent_kernel=_kernel_gradient(dtype, hidden_before, d_gates),
        bias=d_bias.sum(axis=0),
    )
    return gradient, _product(dtype, "tbo,io->tbi", d_gates, layer.input_kernel)


_run_layer.defvjp(_layer_forward, _layer_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _cross_entropy(
    dtype: DTypeLike, readout: Readout, features: Array, targets: Array, mask: Array
) -> Array:
    """Sums -log p(target) over the positions in `mask` [T, B], from their features [T, B, d]."""
    # The compiler drops the gradients, since they are not used.
    return _cross_entropy_forward(dtype, readout, features, targets, mask)[0]


def _cross_entropy_forward(
    dtype: DTypeLike, readout: Readout, features: Array, targets: Array, mask: Array
) -> tuple[Array, tuple[Readout, Array]]:
    """Computes the loss together with its gradients, tile by tile.

    At each position, the gradient with respect to the logits is softmax(logits) - onehot(target).
    """
    vocab_size, units = readout.weight.shape
    weight = _rounded_once(dtype, readout.weight)
    packing = Packing.of(mask, _CPU_TILE if jax.default_backend() == "cpu" else _ACCELERATOR_TILE)
    tiles = [packing.pack(array) for array in (features, targets, mask)]

    def read_tile(index: Array, sums: PyTree) -> PyTree:
        loss, d_readout, d_features = sums
        features, targets, mask = (array[index] for array in tiles)
        logits = _product(dtype, "gni,vi->gnv", features, weight) + readout.bias
        highest = logits.max(axis=-1, keepdims=True)
        odds = jnp.exp(logits - highest)
        total = odds.sum(axis=-1, keepdims=True)
        losses = jnp.log(total) + highest - jnp.take_along_axis(logits, targets[..., None], axis=-1)
        is_target = targets[..., None] == jnp.arange(vocab_size)
        d_logits = ((odds / total - is_target) * mask[..., None]).astype(dtype)
        # The bias is the weight of a feature that is always 1, so one product gives both gradients.
        with_one = jnp.concatenate([features, jnp.ones_like(features[..., :1])], axis=-1)
        return (
            loss + jnp.sum(losses[..., 0], where=mask),
            d_readout + _kernel_gradient(dtype, with_one, d_logits),
            d_features.at[index].set(_product(dtype, "gnv,vi->gni", d_logits, weight)),
        )

    zeros = jnp.zeros(()), jnp.zeros((units + 1, vocab_size)), jnp.zeros_like(tiles[0])
    loss, d_readout, d_features = jax.lax.fori_loop(0, packing.used_tiles, read_tile, zeros)
    return loss, (Readout(d_readout[:-1].T, d_readout[-1]), packing.unpack(d_features))


def _cross_entropy_backward(dtype: DTypeLike, gradients: PyTree, cotangent: Array) -> PyTree:
    return (*jax.tree.map(lambda gradient: cotangent * gradient, gradients), None, None)


_cross_entropy.defvjp(_cross_entropy_forward, _cross_entropy_backward)
