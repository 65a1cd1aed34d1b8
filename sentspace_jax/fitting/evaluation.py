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
    handicaps: Array | None = None,
) -> Evaluation:
    """Evaluates features [T, F] against every token, or only against those shortlisted.

    `handicaps` [V] are added to the rivals' logits, and so count in the loss and the margin.
    """
    return _summarize(objective, *_logits(readout, features, tokens, shortlist, handicaps), tokens)


def choose_shortlist(
    readout: Readout,
    features: Array,
    tokens: Tokens,
    size: int,
    handicaps: Array | None = None,
    *,
    with_targets: bool = False,
) -> Array:
    """The `size` ids that come closest to winning at any position.

    `with_targets` gives up to half the places to the sentence's own tokens. Fitting raises each
    of them at every position, so they soon become each other's rivals.
    """
    target, rivals = _logits(readout, features, tokens, None, handicaps)
    best_rival = rivals.max(axis=1)
    bar = jnp.where(tokens.mask, jnp.maximum(best_rival, (best_rival + target) / 2), jnp.inf)
    closeness = (rivals - bar[:, None]).max(axis=0)
    if with_targets:
        closeness = closeness.at[tokens.targets[: size // 2]].set(jnp.inf)
    return jax.lax.top_k(closeness, size)[1]


def _logits(
    readout: Readout,
    features: Array,
    tokens: Tokens,
    shortlist: Shortlist | None,
    handicaps: Array | None,
) -> tuple[Array, Array]:
    ids, rows = shortlist or (jnp.arange(len(readout.bias)), readout)
    target = (features * readout.weight[tokens.targets]).sum(axis=1) + readout.bias[tokens.targets]
    rivals = rows(features)
    if handicaps is not None:
        rivals += handicaps[ids] if shortlist else handicaps
    return target, jnp.where(ids == tokens.targets[:, None], _MASKED, rivals)


def _summarize(objective: Objective, target: Array, rivals: Array, tokens: Tokens) -> Evaluation:
    return Evaluation(
        loss=jnp.sum(objective(target, rivals), where=tokens.mask),
        margin=jnp.min(target - rivals.max(axis=1), where=tokens.mask, initial=jnp.inf),
    )
