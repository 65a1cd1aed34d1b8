"""The memory that a model needs, read from the shapes of its own functions."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sentspace_jax.base import ConstantOffset, Model, PyTree
from sentspace_jax.engine.cache.programs import result_shapes
from sentspace_jax.models.capabilities import capabilities_of

# A prime, so that an activation is hardly ever the size of a weight.
_PROBE_POSITIONS = 31
# Logits, their gradient and two temporaries.
_LOGIT_COPIES = 4


class Footprint(NamedTuple):
    """Estimates, in bytes."""

    weights: int
    position: int  # one position of a fit: its logits, and what the backward pass keeps
    state: int  # one hypothesis of a search, before its first position
    cache: int  # and what each position adds: a transformer's keys and values
    costly: bool  # see `Capabilities`

    def hypothesis(self, max_tokens: int) -> int:
        """One hypothesis of a search. Reordering a beam holds its cache twice."""
        return self.state + 2 * self.cache * (max_tokens + 1)


def count_bytes(tree: PyTree) -> int:
    """Of arrays, or of their shapes."""
    return sum(
        math.prod(np.shape(leaf)) * jnp.result_type(leaf).itemsize for leaf in jax.tree.leaves(tree)
    )


def measure_footprint(network: Model, dim: int) -> Footprint:
    """Traces the network, and computes nothing."""
    kept, logits, short, longer = result_shapes(_probe, network)
    weight_sizes = {np.size(leaf) for leaf in jax.tree.leaves(network)}
    activations = count_bytes([leaf for leaf in kept if leaf.size not in weight_sizes])
    readout = _LOGIT_COPIES * count_bytes(logits) + 4 * dim
    return Footprint(
        weights=count_bytes(network),
        position=2 * activations // _positions(network) + readout,
        state=2 * count_bytes(short) + readout,
        cache=count_bytes(longer) - count_bytes(short),
        costly=capabilities_of(network).costly,
    )


def _positions(network: Model) -> int:
    return min(_PROBE_POSITIONS, network.max_positions or _PROBE_POSITIONS)


def _probe(network: Model) -> PyTree:
    precomputed = network.precompute(jnp.zeros(_positions(network), jnp.int32))
    _, pullback = jax.vjp(
        lambda offset: network.features(precomputed, ConstantOffset(offset)),
        jnp.zeros(network.offset_dim, jnp.float32),
    )
    kept = jax.tree.leaves((precomputed, pullback))
    return kept, network.readout.bias, network.initial_state(1), network.initial_state(2)
