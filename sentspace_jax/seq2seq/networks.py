"""The networks of an encoder-decoder, and the loss that trains them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn, struct

from sentspace_jax.base import (
    Array,
    Injection,
    Model,
    Offset,
    PyTree,
    Readout,
    StepwiseModel,
    Tokens,
)
from sentspace_jax.fit.preconditioner import Preconditioner
from sentspace_jax.models.lstm import LSTM
from sentspace_jax.training.data import Batch


class SentenceEncoder(nn.Module):
    """A bidirectional LSTM whose last states are normalised and then mapped linearly to z.

    Attributes:
        vocab_size: The size of the source vocabulary.
        units: The size of the embeddings, and of each LSTM's state.
        layers: The number of bidirectional layers.
        dim: The size of z.
    """

    vocab_size: int
    units: int
    layers: int
    dim: int

    @nn.compact
    def __call__(self, tokens: Tokens, dropout: float = 0.0) -> tuple[Array, Array]:
        """Returns one sentence's final state [4 * units] and its vector z [dim]."""
        drop = nn.Dropout(dropout, deterministic=False)
        embed = nn.Embed(self.vocab_size, self.units, embedding_init=nn.initializers.normal(0.5))
        hidden = embed(tokens.targets)[None]
        for _ in range(self.layers):
            forward, backward = (nn.RNN(nn.OptimizedLSTMCell(self.units)) for _ in range(2))
            last, hidden = nn.Bidirectional(forward, backward, return_carry=True)(
                drop(hidden), seq_lengths=jnp.maximum(tokens.length, 1)[None]
            )
        parts = [nn.LayerNorm()(part[0]) for part in jax.tree.leaves(last)]
        state = jnp.concatenate(parts)
        output = nn.Dense(self.dim, kernel_init=nn.initializers.normal(0.01), name="output")
        return state, output(drop(state))

    def new_weights(self, key: Array) -> PyTree:
        """Returns randomly initialised parameters."""
        ids = jnp.zeros(1, jnp.int32)
        return jax.jit(self.init)(key, Tokens(ids, ids, jnp.int32(1)))["params"]


class InitialStateDecoder(StepwiseModel):
    """A `base.Model` that takes its offset as an LSTM's initial state (Sutskever et al., 2014).

    The plain LSTM adds the offset at every step. This wrapper adds it only at the first, so its
    state also carries a factor that is 1 at the first step and 0 afterwards.
    """

    lstm: LSTM

    @property
    def offset_dim(self) -> int:
        return self.lstm.offset_dim

    @property
    def readout(self) -> Readout:
        return self.lstm.readout

    def initial_state(self, positions: int) -> tuple[Array, Array]:
        return self.lstm.initial_state(positions), jnp.float32(1)

    def step(self, state: PyTree, token: Array, offset: Offset) -> tuple[PyTree, Array]:
        inner, is_first = state
        inner, features = self.lstm.step(inner, token, lambda before: is_first * offset(before))
        return (inner, jnp.float32(0)), features

    def features(self, precomputed: Array, offset: Offset) -> Array:
        first = offset(self.lstm.initial_state(len(precomputed)))
        return self.lstm.features_with_dropout(precomputed, None, 0.0, first)


class Trained(struct.PyTreeNode):
    """The weights that training changes."""

    encoder: PyTree
    decoder: LSTM | None  # None where the decoder is frozen
    layout: SentenceEncoder = struct.field(pytree_node=False)


class Frozen(NamedTuple):
    """The frozen space for which an encoder is trained.

    During training, the encoder emits z in the coordinates of the space's preconditioner.
    """

    network: Model
    injection: Injection
    preconditioner: Preconditioner


def translation_loss(
    trained: Trained, frozen: Frozen | None, batch: Batch, keys: Array | None, dropout: float
) -> Array:
    """Sums -log p(target | z) over a batch of pairs, where z = encoder(source).

    Args:
        trained: The encoder, and the decoder unless that is frozen.
        frozen: The frozen decoder, or None.
        batch: The sources and the targets.
        keys: One random key for each pair's dropout, or None without dropout.
        dropout: The rate of dropout.
    """
    decoder: PyTree = trained.decoder if frozen is None else frozen.network

    def features(source: PyTree, inputs: Array, key: Array | None) -> Array:
        keys = [None, None] if key is None else jax.random.split(key)
        rngs: PyTree = None if key is None else {"dropout": keys[0]}
        z: PyTree = trained.layout.apply({"params": trained.encoder}, source, dropout, rngs=rngs)[1]
        if frozen is None:
            return decoder.features_with_dropout(inputs, keys[1], dropout, z)
        offset = frozen.injection(frozen.preconditioner(z))
        return decoder.features(decoder.precompute(inputs), offset)

    found = jax.vmap(features)(batch.source, batch.tokens.inputs, keys)
    logits = decoder.readout(found)
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.tokens.targets)
    return jnp.sum(losses, where=batch.tokens.mask)
