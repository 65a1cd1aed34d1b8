"""The paper's own procedure, as a baseline: SciPy's CG on the likelihood, a sentence at a time."""

import contextlib
import functools
import math
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.optimize

import sentspace_jax as ss
from sentspace_jax.base import Array, Injection, Model, PyTree, Tokens
from sentspace_jax.decoding.verdict import gives_back
from sentspace_jax.engine.decoding import decode
from sentspace_jax.fit.algorithm import DECODING_SLACK, RETRY_SHARE
from sentspace_jax.fit.objectives import measure_features
from sentspace_jax.fit.starts import random_starts
from sentspace_jax.jax_utils.precision import full_precision
from sentspace_jax.jax_utils.trees import take
from sentspace_jax.limits import DEFAULT_MAX_TOKENS
from sentspace_jax.text.examples import Example
from sentspace_jax.text.padding import pad_for

# Lengths are padded to a multiple of this. It is finer than the library's padding, because a
# sentence that is fitted alone need not share a shape with others.
_PAD_TO = 8

_precompute = jax.jit(full_precision(lambda network, inputs: network.precompute(inputs)))


class BaselineFit(NamedTuple):
    """The result of a baseline for one sentence, or for several stacked along a leading axis.

    Attributes:
        z: The fitted vector, [..., dim].
        recovered: Whether decoding z gives the sentence back, [...].
        evaluations: The number of forward and backward passes that the fit took, [...].
    """

    z: np.ndarray
    recovered: Any
    evaluations: Any


def fit_with_scipy(
    space: ss.SentenceSpace, sentence: Example, recipe: ss.Recipe, seed: int
) -> BaselineFit:
    """Finds z = argmin -Σ_t log p(x_t | x_<t, z) by nonlinear conjugate gradients (Polak-Ribière).

    This is the forward estimation of Subramani, Bowman and Cho 2019, Eq. 6, from the library's
    start and with compiled gradients.

    Args:
        space: The model and the way in which z enters it.
        sentence: The sentence x.
        recipe: Gives only the beam width, the caps and the rule for stopping. With `early_stop`,
            the search ends at the first z whose margin passes `safe_margin` and which decodes.
        seed: The seed of the start.

    Returns:
        The z that ended the search early, or else the z with the lowest loss.
    """
    network = space.model.network
    ids = sentence.ids
    padded = pad_for(space.model.tokenizer, [ids], _PAD_TO * (len(ids) // _PAD_TO + 1))
    tokens = jax.device_put(take(padded, 0))
    fixed = network, space.injection, _precompute(network, tokens.inputs), tokens
    best = random_starts([ids], space.dim, seed)[0]
    best_loss = math.inf
    retry_below = math.inf  # after a failed decoding, the loss must fall below this for another
    evaluations = 0
    recovered = False

    def decodes(z: np.ndarray, limit: int) -> bool:
        """Returns whether a search of at most `limit` tokens shows that z gives the sentence."""
        cap = DEFAULT_MAX_TOKENS
        [found] = decode(space, z[None], beam=recipe.beam, max_tokens=cap, limit=limit)
        return (found.settled or limit >= cap) and gives_back(
            found, sentence, space.model.tokenizer
        )

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best, best_loss, retry_below, evaluations, recovered
        z = point.astype(np.float32)
        (loss, margin), gradient = jax.device_get(_evaluate(z, *fixed))
        evaluations += 1
        if recipe.early_stop and margin > recipe.safe_margin and loss < retry_below:
            recovered = decodes(z, len(ids) + 1 + DECODING_SLACK)
            retry_below = RETRY_SHARE * loss
        if recovered or loss < best_loss:
            best = z
            best_loss = loss
        if recovered or evaluations == recipe.evaluations:
            raise _Stop
        return float(loss), gradient.astype(np.float64)

    with contextlib.suppress(_Stop):
        start = best.astype(np.float64)
        options = {"maxiter": recipe.steps}
        scipy.optimize.minimize(loss_and_gradient, start, jac=True, method="CG", options=options)
    return BaselineFit(best, recovered or decodes(best, DEFAULT_MAX_TOKENS), evaluations)


class _Stop(Exception):
    """Leaves SciPy's loop from inside an evaluation, even in the middle of a line search."""


@jax.jit
@functools.partial(jax.value_and_grad, has_aux=True)
@full_precision
def _evaluate(
    z: Array, network: Model, injection: Injection, precomputed: PyTree, tokens: Tokens
) -> tuple[Array, Array]:
    """Computes the loss and the margin. As decorated, it also returns the loss's gradient."""
    features = network.features(precomputed, injection(z))
    return measure_features(ss.Likelihood(), network.readout, features, tokens)
