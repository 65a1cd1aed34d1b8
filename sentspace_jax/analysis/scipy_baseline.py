"""The paper's own procedure, as a baseline: SciPy's CG on the likelihood, a sentence at a time."""

import contextlib
import functools
import math
from typing import NamedTuple

import jax
import numpy as np
import scipy.optimize

from sentspace_jax.base import Array, Injection, Model, PyTree, Tokens
from sentspace_jax.decoding.decoder import decode
from sentspace_jax.decoding.verdict import gives_text
from sentspace_jax.fitting.evaluation import evaluate
from sentspace_jax.fitting.objectives import Likelihood
from sentspace_jax.fitting.starts import random_starts
from sentspace_jax.fitting.step import DECODING_SLACK, RETRY_SHARE
from sentspace_jax.runtime.batching import pad_tokens
from sentspace_jax.runtime.limits import DEFAULT_MAX_TOKENS
from sentspace_jax.runtime.precision import full_precision
from sentspace_jax.runtime.trees import take
from sentspace_jax.space import SentenceSpace
from sentspace_jax.text.sentences import Sentence

# Finer than the library's buckets: a lone sentence shares its padding with nobody.
_PAD_TO = 8


class BaselineFit(NamedTuple):
    """One sentence's result."""

    z: np.ndarray
    recovered: bool
    evaluations: int


class _Stop(Exception):
    """Leaves SciPy's loop from inside an evaluation, even in the middle of a line search."""


def least_margin(beam: int) -> float:
    """From where a baseline tries the decoder: a beam can recover a token that loses narrowly."""
    return 0.0 if beam == 1 else -1.0


def fit_with_scipy(
    space: SentenceSpace,
    sentence: Sentence,
    *,
    beam: int,
    steps: int,
    most_evaluations: float = math.inf,
    early_stop: bool,
    seed: int,
) -> BaselineFit:
    """Fits from the library's start, and with `early_stop` ends at the first z that decodes."""
    model, tokenizer = space.model, space.model.tokenizer
    positions = _PAD_TO * (len(sentence.ids) // _PAD_TO + 1)
    padded = pad_tokens(
        [sentence.ids],
        start_id=tokenizer.start_id,
        end_id=tokenizer.end_ids[0],
        positions=positions,
    )
    tokens = jax.device_put(take(padded, 0))
    fixed = model.network, space.injection, _precompute(model.network, tokens.inputs), tokens
    best = random_starts([sentence.ids], space.dim, seed)[0]
    best_loss = retry_below = math.inf
    evaluations, recovered = 0, False

    def decodes(z: np.ndarray, limit: int) -> bool:
        [found] = decode(space, z[None], beam=beam, max_tokens=DEFAULT_MAX_TOKENS, limit=limit)
        conclusive = found.settled or limit >= DEFAULT_MAX_TOKENS
        return conclusive and gives_text(found, sentence.text)

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best, best_loss, retry_below, evaluations, recovered
        z = point.astype(np.float32)
        (loss, margin), gradient = jax.device_get(_evaluate(z, *fixed))
        evaluations += 1
        if early_stop and margin > least_margin(beam) and loss < retry_below:
            recovered = decodes(z, len(sentence.ids) + 1 + DECODING_SLACK)
            retry_below = RETRY_SHARE * loss
        if recovered or loss < best_loss:
            best, best_loss = z, loss
        if recovered or evaluations >= most_evaluations:
            raise _Stop
        return float(loss), gradient.astype(np.float64)

    with contextlib.suppress(_Stop):
        start = best.astype(np.float64)
        scipy.optimize.minimize(
            loss_and_gradient, start, jac=True, method="CG", options={"maxiter": steps}
        )
    return BaselineFit(best, recovered or decodes(best, DEFAULT_MAX_TOKENS), evaluations)


@jax.jit
@full_precision
def _precompute(network: Model, inputs: Array) -> PyTree:
    return network.precompute(inputs)


@jax.jit
@functools.partial(jax.value_and_grad, has_aux=True)
@full_precision
def _evaluate(
    z: Array, network: Model, injection: Injection, precomputed: PyTree, tokens: Tokens
) -> tuple[Array, Array]:
    features = network.features(precomputed, injection(z))
    return evaluate(Likelihood(), network.readout, features, tokens)
