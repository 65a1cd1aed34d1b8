"""Teacher-forced passes through the frozen network, from a vector z to one sentence's features.

The *features* [T, F] are the network's last hidden states, from which its readout makes logits.
"""

import functools
from collections.abc import Callable
from typing import Any, cast

import jax

from sentspace_jax.base import Array, ConstantOffset, PyTree, Tokens
from sentspace_jax.fit.objectives import Measures, measure_features
from sentspace_jax.fit.problem import Problem
from sentspace_jax.jax_utils.precision import full_precision

Pullback = Callable[[Array], tuple[Array]]
"""The backward pass: it takes a gradient with respect to the features [T, F] to one of z [Z]."""

ForwardPass = Callable[[Problem, Tokens, PyTree | None, Array], tuple[Array, Pullback]]
"""A function with the signature of `padded_pass`."""


@full_precision
def precompute(problem: Problem, tokens: Tokens) -> PyTree:
    """Computes the part of the pass that z cannot change, such as the blocks below the site."""
    with jax.named_scope("precompute"):
        return problem.network.precompute(tokens.inputs)


def padded_pass(
    problem: Problem, tokens: Tokens, precomputed: PyTree | None, z: Array
) -> tuple[Array, Pullback]:
    """Runs the network under z over one sentence, which has a padded row to itself.

    Args:
        problem: The frozen model and the settings of the fit.
        tokens: The sentence [T], with any prompt.
        precomputed: The result of `precompute` for these tokens, or None to compute it now.
        z: The vector [Z].

    Returns:
        The features [T, F], and the backward pass from them to z.
    """
    network: Any = problem.network
    if precomputed is None:
        precomputed = precompute(problem, tokens)
    if not problem.skips_padding:
        return jax.vjp(lambda z: network.features(precomputed, problem.injection(z)), z)
    # JAX cannot differentiate a loop that stops at the sentence's end, so a network that offers
    # such a loop brings its own backward pass.
    if problem.injection.dim > network.offset_dim:
        features, features_to_z = network.attended_features_up_to(
            precomputed, problem.injection, z, tokens.length
        )
        return features, lambda gradient: (features_to_z(gradient),)
    offset, offset_to_z = jax.vjp(functools.partial(constant_offset, problem), z)
    features, features_to_offset = network.features_up_to(precomputed, offset, tokens.length)
    return features, lambda gradient: offset_to_z(features_to_offset(gradient))


def constant_offset(problem: Problem, z: Array) -> Array:
    """Gives the offset [S] for z [Z], under an injection that adds the same at every position."""
    return cast(ConstantOffset, problem.injection(z)).value


@jax.jit
@full_precision
def measure(problem: Problem, tokens: Tokens, precomputed: PyTree | None, z: Array) -> Measures:
    """Computes the true loss and margin of z: over the whole vocabulary, and in full float32.

    It takes the arguments of `padded_pass`, and computes no gradient.
    """
    if precomputed is None:
        precomputed = precompute(problem, tokens)
    features = problem.network.features(precomputed, problem.injection(z))
    return measure_features(problem.objective, problem.network.readout, features, tokens)
