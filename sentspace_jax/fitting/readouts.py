"""Readout policies: which logits an evaluation computes.

A policy is static in compiled code. `init` gives a sentence's first memory. In an `active` row,
`read` is exact at least where an inexact reading would be `decisive`.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array, Objective, PyTree, Readout, Tokens
from sentspace_jax.fitting.objectives import Evaluation, evaluate, split_logits
from sentspace_jax.runtime.precision import matmul_precision
from sentspace_jax.runtime.selection import largest
from sentspace_jax.runtime.trees import only_if


class Query(NamedTuple):
    """What an evaluation reads out."""

    objective: Objective
    readout: Readout
    features: Array  # [T, F]
    tokens: Tokens
    logit_bias: Array | None  # [V]


class Reading(NamedTuple):
    """What it finds."""

    cotangent: Array  # [T, F]: the gradient of `biased.loss` with respect to the features
    biased: Evaluation  # with the logit bias: what the solver sees
    plain: Evaluation  # without it: what is reported
    exact: Array  # whether `plain` counts the whole vocabulary
    memory: PyTree  # the policy's own, for its next reading


@dataclasses.dataclass(frozen=True)
class FullReadout:
    """Every evaluation reads out the whole vocabulary."""

    def init(self) -> None:
        return None

    def read(
        self, query: Query, memory: None, active: Array, decisive: Callable[[Reading], Array]
    ) -> Reading:
        return Reading(*_read(query, None), jnp.bool_(True), None)


class Shortlist(NamedTuple):
    """One sentence's nearest rivals."""

    ids: Array  # [M]
    uses_left: Array


@dataclasses.dataclass(frozen=True)
class ShortlistReadout:
    """Most evaluations read out only the `size` tokens that were closest to winning.

    Under a margin the others have no gradient, so this takes T M F products in place of T V F.
    An exact evaluation refreshes the list, at least once in `period`.
    """

    size: int
    period: int
    precision: str

    def init(self) -> Shortlist:
        return Shortlist(jnp.arange(self.size, dtype=jnp.int32), jnp.int32(0))

    def read(
        self, query: Query, memory: Shortlist, active: Array, decisive: Callable[[Reading], Array]
    ) -> Reading:
        aged = memory._replace(uses_left=memory.uses_left - 1)
        rough = Reading(*_read(query, memory.ids), jnp.bool_(False), aged)
        needed = active & ((memory.uses_left <= 0) | decisive(rough))
        return only_if(needed, functools.partial(_refresh, self), query, otherwise=rough)


ReadoutPolicy = FullReadout | ShortlistReadout


def choose_shortlist(query: Query, size: int) -> Array:
    """The `size` ids that come closest to winning at any position.

        closeness [V] = max_t (rival_t - max(best_t, (best_t + target_t) / 2))

    Here best_t is the best rival's logit. Up to half of the ids are the sentence's own tokens:
    fitting raises each of them at every position, so they soon become each other's rivals.
    """
    _, readout, features, tokens, logit_bias = query
    target, rivals = split_logits(readout, features, tokens, None, logit_bias)
    best_rival = rivals.max(axis=1)
    bar = jnp.where(tokens.mask, jnp.maximum(best_rival, (best_rival + target) / 2), jnp.inf)
    closeness = (rivals - bar[:, None]).max(axis=0)
    return largest(closeness.at[tokens.targets[: size // 2]].set(jnp.inf), size)


@functools.partial(jax.jit, static_argnums=0)  # so that it is traced once
def _refresh(policy: ShortlistReadout, query: Query) -> Reading:
    # `vmap` may trace this after the caller's block has ended, so the precision is set again.
    with matmul_precision(policy.precision), jax.named_scope("refresh_shortlist"):
        ids = choose_shortlist(query, policy.size)
        cotangent, biased, _ = _read(query, ids)
        # The compiler computes the full readout once, for the list and for this.
        plain = evaluate(query.objective, query.readout, query.features, query.tokens)
    shortlist = Shortlist(ids, jnp.int32(policy.period - 1))
    return Reading(cotangent, biased, plain, jnp.bool_(True), shortlist)


def _read(query: Query, ids: Array | None) -> tuple[Array, Evaluation, Evaluation]:
    objective, readout, features, tokens, logit_bias = query

    def loss(features: Array) -> tuple[Array, Evaluation]:
        biased = evaluate(objective, readout, features, tokens, ids, logit_bias)
        return biased.loss, biased

    cotangent, biased = jax.grad(loss, has_aux=True)(features)
    plain = biased if logit_bias is None else evaluate(objective, readout, features, tokens, ids)
    return cotangent, biased, plain
