"""Coordinates in which every direction of z moves the logits about equally.

A few directions of z move a model's logits a hundred times more than the typical one, and they
limit the step size. They differ little between sentences, so they are measured once for a
space, on text that the model samples itself.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from sentspace_jax.base import Array, Injection, LanguageModel, Model, PyTree
from sentspace_jax.jax_utils.classes import jit_by_class
from sentspace_jax.jax_utils.compiling import LIGHT_EFFORT, compiler_options
from sentspace_jax.models.capabilities import capabilities_of
from sentspace_jax.models.conditioning import step_function

_POSITIONS = 24
# Texts, probes of each, and directions damped. Few probes can show only the strongest ones.
_EFFORT = 32, 16, 128
_EFFORT_IF_COSTLY = 8, 4, 4


class Preconditioner(struct.PyTreeNode):
    """A linear map from a solver's coordinates to z. A unit step moves a logit by about one.

    P = diag(scale) (I - directions^T diag(shrinkage) directions)
    """

    scale: Array  # [Z]
    directions: Array  # [R, Z], orthonormal
    shrinkage: Array  # [R]: the share removed along each direction

    def __call__(self, point: Array) -> Array:
        along = (point @ self.directions.T) * self.shrinkage
        return self.scale * (point - along @ self.directions)


def precondition(preconditioner: Preconditioner | None, point: Array) -> Array:
    """P u: a move of z, from a move in the solver's coordinates. None is the identity."""
    return point if preconditioner is None else preconditioner(point)


def pull_back(preconditioner: Preconditioner | None, gradient: Array) -> Array:
    """P^T g: a gradient in the solver's coordinates, from one with respect to z."""
    if preconditioner is None:
        return gradient
    return jax.linear_transpose(preconditioner, gradient)(gradient)[0]


def estimate_preconditioner(
    model: LanguageModel, injection: Injection, *, floor: float = 0.5
) -> Preconditioner:
    """Equalises z's coordinates, then damps the most sensitive directions that remain.

    It whitens the logits' gradients g [Z], as a natural gradient does (Amari 1998), by a diagonal
    and a low-rank part. With the largest eigenpairs (l, d) of E[(scale g) (scale g)^T]:

        scale = E[g^2]^-1/2,    directions = d,    shrinkage = 1 - (1 + l / floor)^-1/2

    So directions less sensitive than `floor` times the average are left nearly as they are.
    """
    start_id, rank = model.tokenizer.start_id, _effort(model.network)[2]
    probe = _jitted_probe(jax.default_backend())
    gradients = np.asarray(probe(model.network, injection, start_id), np.float64)
    gradients = np.nan_to_num(gradients, nan=0.0, posinf=0.0, neginf=0.0)
    if not gradients.any():  # z has no effect, or the model gives NaN; the fit will say which
        gradients = np.eye(*gradients.shape)
    # Unit rows, so that one unstable text does not decide the result.
    norms = np.linalg.norm(gradients, axis=1, keepdims=True)
    samples = gradients / np.where(norms > 0, norms, 1)
    power = np.mean(samples**2, axis=0)
    scale = (power + 1e-3 * power.mean()) ** -0.5
    samples *= scale
    # The samples are fewer than Z in large spaces, so their Gram matrix is the cheaper to solve.
    values, mixtures = np.linalg.eigh(samples @ samples.T)
    strongest = np.flatnonzero(values > 1e-9 * values[-1])[-rank:]
    directions = (mixtures[:, strongest] / np.sqrt(values[strongest])).T @ samples
    shrinkage = 1 - (1 + values[strongest] / len(samples) / floor) ** -0.5
    pulled_back = gradients * scale
    pulled_back -= (pulled_back @ directions.T * shrinkage) @ directions
    typical = np.median(np.linalg.norm(pulled_back, axis=1)[norms[:, 0] > 0]) / np.sqrt(_POSITIONS)
    parts = scale / typical, directions, shrinkage
    return Preconditioner(*(jnp.asarray(part.astype(np.float32)) for part in parts))


def blank_preconditioner(network: Model, dim: int) -> Preconditioner:
    """Zeros in the shapes that a measured one nearly always has, to compile for in the meantime."""
    rank = min(dim, _effort(network)[2])
    parts = [np.zeros(shape, np.float32) for shape in (dim, (rank, dim), rank)]
    return Preconditioner(*jax.device_put(parts))


def _effort(network: Model) -> tuple[int, int, int]:
    return _EFFORT_IF_COSTLY if capabilities_of(network).costly else _EFFORT


@functools.cache
def _jitted_probe(platform: str) -> Callable[..., Array]:
    return jit_by_class(_probe, compiler_options=compiler_options(platform, LIGHT_EFFORT))


def _probe(network: Model, injection: Injection, start_id: int) -> Array:
    """[samples, Z]: gradients at z = 0 of sums of logit differences, with random signs."""
    positions = min(_POSITIONS, network.max_positions or _POSITIONS)
    origin = jnp.zeros(injection.dim, jnp.float32)
    step = step_function(network, injection, origin)

    def sample(carry: PyTree, quantile: Array) -> tuple[PyTree, tuple[Array, Array]]:
        state, logits = step(*carry)
        below = jnp.cumsum(jax.nn.softmax(logits))[:-1] < quantile
        token = below.sum(dtype=jnp.int32)
        return (state, token), (carry[1], token)

    def probe_text(quantiles: Array, rivals: Array, signs: Array) -> Array:
        first = network.initial_state(positions), jnp.int32(start_id)
        inputs, targets = jax.lax.scan(sample, first, quantiles)[1]
        precomputed = network.precompute(inputs)
        _, pullback = jax.vjp(lambda z: network.features(precomputed, injection(z)), origin)
        rows = network.readout.weight[targets].astype(jnp.float32)
        return jax.vmap(pullback)(signs[..., None] * (rows - rows[rivals]))[0]

    # NumPy's stream costs no compilation, and no JAX setting changes it.
    random = np.random.RandomState(0)
    texts, probes, _ = _effort(network)
    shape = texts, probes, positions
    return jax.vmap(probe_text)(
        jnp.asarray(random.random_sample((texts, positions)), jnp.float32),
        jnp.asarray(random.randint(positions, size=shape)),
        jnp.asarray(random.choice([-1, 1], shape), jnp.float32),
    ).reshape(-1, injection.dim)
