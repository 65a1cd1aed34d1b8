"""The forward and backward pass over one lane, as pure functions for a device.

At each scored token there is a steered distribution p, a teacher's distribution q and a target y.
Every loss of `learn` is a weighted sum of four terms, which `losses.py` explains:

    surprisal = -log p(y)
    divergence = KL(q || p)
    hold = q(A) * KL(q(. | A) || p(. | A))
    avoidance = log(1 + (exp(6) - 1) * (1 - p(A)))

A is the set of tokens that are not avoided. If none is avoided, `hold` is simply KL(q || p).
A preference pair adds a logistic loss on the sum of its tokens' surprisals.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array, PyTree, Readout
from sentspace_jax.jax_utils.precision import full_precision, matmul_precision
from sentspace_jax.learning.lanes import HostOrDevice, Tree
from sentspace_jax.models.transformer.network import Transformer

# Logits are computed for this many tokens at a time, and only for tokens that are scored. A long
# prompt then costs no readout, and the logits [chunk, V] of a large vocabulary fit in memory.
_CHUNK = 64
# The logits by which an avoided token must lose.
_MARGIN = 6.0
# `Weights` and `Measured` both begin with the terms of the loss, in the same order.
_TERMS = 4


class Weights(NamedTuple):
    """The loss of a lane, in arrays [P] with an entry for each scored token, or for each pair.

    term_t = the sum of the four terms at token t, each times its weight
    lead_i = pair_bias_i + sum over the tokens t of pair i of pair_factor_t * surprisal_t
    loss = sum over t of term_t + sum over i of pair_weight_i * -log sigmoid(lead_i)
    """

    surprisal_weight: HostOrDevice
    divergence_weight: HostOrDevice
    hold_weight: HostOrDevice
    avoidance_weight: HostOrDevice
    pair: HostOrDevice
    pair_factor: HostOrDevice
    pair_bias: HostOrDevice
    pair_weight: HostOrDevice


class Measured(NamedTuple):
    """What a forward pass finds at each of K scored tokens. The numbers are in nats.

    Attributes:
        surprisal: [K], -log p(y).
        divergence: [K], KL(q || p), over all tokens.
        hold: [K], as above.
        avoidance: [K], as above.
        likeliest: [K], the id of the likeliest token.
    """

    surprisal: HostOrDevice
    divergence: HostOrDevice
    hold: HostOrDevice
    avoidance: HostOrDevice
    likeliest: HostOrDevice


@full_precision
def measure_lane(
    network: Transformer, avoided: Array, z: Array, tree: Tree, teacher: Array
) -> tuple[Array, Measured]:
    """Runs a lane under the vector z [Z], given a teacher's features [P, F] at its scored tokens.

    `avoided` [V] marks the tokens that are outside the set A.

    Returns:
        The features [P, F] at the scored tokens, and what is measured at each.
    """
    features = _scored_features(network, z, tree)
    measure = functools.partial(_measure, network.readout, avoided)
    return features, _in_chunks(measure, tree.scored_count, features, teacher, tree.targets)


def lane_gradient(
    network: Transformer,
    avoided: Array,
    z: Array,
    tree: Tree,
    teacher: Array,
    weights: Weights,
    *,
    precision: str,
) -> tuple[Array, Array]:
    """Returns the loss of a lane, which `Weights` defines, and its gradient [Z] at z."""
    readout = network.readout

    def surprisals(features: Array, targets: Array) -> Array:
        return jax.nn.logsumexp(readout(features), axis=1) - readout.of_targets(features, targets)

    def pair_loss(surprisal: Array) -> Array:
        sums = jax.ops.segment_sum(weights.pair_factor * surprisal, weights.pair, len(surprisal))
        return jnp.sum(weights.pair_weight * jax.nn.softplus(-weights.pair_bias - sums))

    def terms_and_gradient(
        features: Array, teacher: Array, targets: Array, factors: Array, slope: Array
    ) -> tuple[Array, Array]:
        def total(features: Array) -> tuple[Array, Array]:
            found = _measure(readout, avoided, features, teacher, targets)
            terms = (factors * jnp.stack(found[:_TERMS], axis=1)).sum(1)
            return jnp.sum(terms + slope * found.surprisal), terms

        gradient, terms = jax.grad(total, has_aux=True)(features)
        return terms, gradient

    with matmul_precision(precision):
        features, to_z = jax.vjp(lambda z: _scored_features(network, z, tree), z)
        # A pair's loss needs all its tokens at once, but logits exist only for a chunk at a time.
        # So its slope by each surprisal is found first. A lane without pairs skips this.
        count = jnp.where(weights.pair_weight.any(), tree.scored_count, 0)
        surprisal = _in_chunks(surprisals, count, features, tree.targets)
        on_pairs, slopes = jax.value_and_grad(pair_loss)(surprisal)
        terms, by_features = _in_chunks(
            terms_and_gradient,
            tree.scored_count,
            features,
            teacher,
            tree.targets,
            jnp.stack(weights[:_TERMS], axis=1),
            slopes,
        )
        return terms.sum() + on_pairs, to_z(by_features)[0]


def _scored_features(network: Transformer, z: Array, tree: Tree) -> Array:
    return network.tree_features(tree.inputs, tree.positions, tree.ends, z)[tree.scored_places]


def _measure(
    readout: Readout, avoided: Array, features: Array, teacher: Array, targets: Array
) -> Measured:
    """Measures K tokens, from the steered model's `features` [K, F] and the `teacher`'s."""
    log_p = jax.nn.log_softmax(readout(features))
    log_q = jax.nn.log_softmax(readout(teacher))
    log_ratio = log_q - log_p
    allowed_q = jnp.where(avoided, 0, jnp.exp(log_q))
    log_allowed_p, log_allowed_q = (
        jax.nn.logsumexp(jnp.where(avoided, -jnp.inf, log), axis=1) for log in (log_p, log_q)
    )
    renormalizing = (log_allowed_p - log_allowed_q)[:, None]
    avoided_p = jnp.sum(jnp.where(avoided, jnp.exp(log_p), 0), axis=1)
    return Measured(
        surprisal=-jnp.take_along_axis(log_p, targets[:, None], axis=1)[:, 0],
        divergence=jnp.sum(jnp.exp(log_q) * log_ratio, axis=1),
        hold=jnp.sum(allowed_q * (log_ratio + renormalizing), axis=1),
        avoidance=jnp.log1p(math.expm1(_MARGIN) * avoided_p),
        likeliest=log_p.argmax(axis=1),
    )


def _in_chunks(function: Callable[..., PyTree], count: Array, *arrays: Array) -> PyTree:
    """Applies a function to the chunks of `arrays` [P, ...] that hold their first `count` rows.

    The results [P, ...] are zero in the other chunks.
    """
    places = len(arrays[0])
    size = min(_CHUNK, places)

    def chunk(index: Array | int) -> PyTree:
        # A last chunk that would pass the end is moved back, and repeats some rows.
        return function(*(jax.lax.dynamic_slice_in_dim(a, index * size, size) for a in arrays))

    def write(index: Array, results: PyTree) -> PyTree:
        return jax.tree.map(
            lambda whole, part: jax.lax.dynamic_update_slice_in_dim(whole, part, index * size, 0),
            results,
            chunk(index),
        )

    shapes = jax.eval_shape(chunk, 0)
    zeros = jax.tree.map(lambda part: jnp.zeros((places, *part.shape[1:]), part.dtype), shapes)
    return jax.lax.fori_loop(0, -(-count // size), write, zeros)
