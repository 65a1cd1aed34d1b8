"""The objective at a sentence's features: over the whole vocabulary, or over a shortlist."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array, Objective, Readout, Tokens

# Finite, so that a row whose every entry is masked yields no NaN.
_MASKED = -1e30


class Evaluation(NamedTuple):
    """How well a vector fits its sentence."""

    loss: Array
    margin: Array  # the least, over positions, of the target's logit less the best other


class Shortlist(NamedTuple):
    """Some rows of a readout."""

    ids: Array  # [M]
    readout: Readout

    @classmethod
    def of(cls, readout: Readout, ids: Array) -> "Shortlist":
        """Gathers the rows for `ids`."""
        return cls(ids, Readout(readout.weight[ids], readout.bias[ids]))


def evaluate(
    objective: Objective,
    readout: Readout,
    features: Array,
    tokens: Tokens,
    shortlist: Shortlist | None = None,
) -> Evaluation:
    """Evaluates features [T, F] against every token, or only against those shortlisted."""
    target, rivals = _logits(readout, features, tokens, shortlist)
    return _summarize(objective, target, rivals, tokens)


def evaluate_and_shortlist(
    objective: Objective, readout: Readout, features: Array, tokens: Tokens, size: int
) -> tuple[Evaluation, Array]:
    """The exact evaluation, and the `size` ids that come closest to winning at any position."""
    target, rivals = _logits(readout, features, tokens, None)
    best_rival = rivals.max(axis=1)
    bar = jnp.where(tokens.mask, jnp.maximum(best_rival, (best_rival + target) / 2), jnp.inf)
    threat = (rivals - bar[:, None]).max(axis=0)
    return _summarize(objective, target, rivals, tokens), jax.lax.top_k(threat, size)[1]


def _logits(
    readout: Readout, features: Array, tokens: Tokens, shortlist: Shortlist | None
) -> tuple[Array, Array]:
    ids, rows = shortlist or (jnp.arange(len(readout.bias)), readout)
    target = (features * readout.weight[tokens.targets]).sum(axis=1) + readout.bias[tokens.targets]
    return target, jnp.where(ids == tokens.targets[:, None], _MASKED, rows(features))


def _summarize(objective: Objective, target: Array, rivals: Array, tokens: Tokens) -> Evaluation:
    return Evaluation(
        loss=jnp.sum(objective(target, rivals), where=tokens.mask),
        margin=jnp.min(target - rivals.max(axis=1), where=tokens.mask, initial=jnp.inf),
    )
