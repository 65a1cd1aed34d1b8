"""Readout policies: which logits an evaluation computes.

A policy is static in compiled code. `init` gives a sentence's first memory. In an `active` row,
`read` is exact at least where an inexact reading would be `decisive`. With a `tile` it reads so
many positions at a time and stops at the sentence's end, so that padding costs little.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array, Objective, PyTree, Readout, Tokens
from sentspace_jax.fit.objectives import Evaluation, split_logits
from sentspace_jax.fit.surrogate import Surrogate
from sentspace_jax.jax_utils.classes import jit_by_class
from sentspace_jax.jax_utils.loops import map_tiles, map_wanted, untile
from sentspace_jax.jax_utils.precision import matmul_precision
from sentspace_jax.jax_utils.selection import largest
from sentspace_jax.jax_utils.trees import only_if, take

_POOLED_TILE = 2  # times as long as one sentence's


class Query(NamedTuple):
    """What an evaluation reads out."""

    objective: Objective
    readout: Readout
    features: Array  # [T, F]
    tokens: Tokens
    logit_bias: Array | None  # [V]
    surrogate: Surrogate | None = None
    extra_lead: Array | None = None  # [T]: added to all of a position's rivals


class Reading(NamedTuple):
    """What it finds."""

    cotangent: Array  # [T, F]: the gradient of `biased.loss` with respect to the features
    biased: Evaluation  # with the logit bias, extra lead and surrogate: what the solver sees
    plain: Evaluation  # without them: what is reported
    exact: Array  # whether `plain` counts the whole vocabulary
    memory: PyTree  # the policy's own, for its next reading


@dataclasses.dataclass(frozen=True)
class FullReadout:
    """Every evaluation reads out the whole vocabulary.

    If `pooled`, a batch's sentences share their tiles. A logit bias or a surrogate rules that out,
    as each sentence has its own.
    """

    tile: int | None = None
    pooled: bool = False

    def init(self) -> None:
        return None

    def read(
        self, query: Query, memory: None, active: Array, decisive: Callable[[Reading], Array]
    ) -> Reading:
        if self.tile is None or not self.pooled:
            return Reading(*_read(query, None, self.tile), jnp.bool_(True), None)
        shared, wanted = (query.objective, query.readout, None, None), query.tokens.mask & active
        arrays = query.features, query.tokens.targets, wanted, query.extra_lead
        found = map_wanted(_read_positions, shared, arrays, wanted, _POOLED_TILE * self.tile)
        return Reading(*_total(query, *found), jnp.bool_(True), None)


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
    tile: int | None = None

    def init(self) -> Shortlist:
        return Shortlist(jnp.arange(self.size, dtype=jnp.int32), jnp.int32(0))

    def read(
        self, query: Query, memory: Shortlist, active: Array, decisive: Callable[[Reading], Array]
    ) -> Reading:
        aged = memory._replace(uses_left=memory.uses_left - 1)
        rough = Reading(*_read(query, memory.ids, self.tile), jnp.bool_(False), aged)
        needed = active & ((memory.uses_left <= 0) | decisive(rough))
        return only_if(needed, functools.partial(_refresh, self), query, otherwise=rough)


ReadoutPolicy = FullReadout | ShortlistReadout


def choose_shortlist(query: Query, size: int, tile: int | None = None) -> tuple[Array, Evaluation]:
    """The `size` ids that come closest to winning at any position, and the exact evaluation.

        closeness [V] = max_t (rival_t - max(best_t, (best_t + target_t) / 2))

    Here best_t is the best rival's logit. Up to half of the ids are the sentence's own tokens:
    fitting raises each of them at every position, so they soon become each other's rivals.
    """

    def of_tile(
        features: Array, targets: Array, mask: Array, _: object
    ) -> tuple[Array, Evaluation]:
        target, plain = split_logits(query.readout, features, targets, everything)
        rivals = plain if query.logit_bias is None else plain + query.logit_bias
        best = rivals.max(axis=1)
        bar = jnp.where(mask, jnp.maximum(best, (best + target) / 2), jnp.inf)
        return (rivals - bar[:, None]).max(axis=0), Evaluation.of(query.objective, target, plain)

    mask, everything = query.tokens.mask, (jnp.arange(len(query.readout.bias)), query.readout)
    closeness, exact = _map_tiles(of_tile, query, tile)
    was_read = jnp.arange(0, len(mask), tile or len(mask)) < query.tokens.length
    closeness = closeness.max(axis=0, where=was_read[:, None], initial=-jnp.inf)
    own = query.tokens.without_prompt().targets[: size // 2]
    ids = largest(closeness.at[own].set(jnp.inf), size)
    return ids, untile(exact, len(mask)).total(mask)


@functools.partial(jit_by_class, static_argnums=0)  # so that it is traced once
def _refresh(policy: ShortlistReadout, query: Query) -> Reading:
    # `vmap` may trace this after the caller's block has ended, so the precision is set again.
    with matmul_precision(policy.precision), jax.named_scope("refresh_shortlist"):
        ids, plain = choose_shortlist(query, policy.size, policy.tile)
        cotangent, biased, _ = _read(query, ids, policy.tile)
    shortlist = Shortlist(ids, jnp.int32(policy.period - 1))
    return Reading(cotangent, biased, plain, jnp.bool_(True), shortlist)


def _read(
    query: Query, ids: Array | None, tile: int | None
) -> tuple[Array, Evaluation, Evaluation]:
    shortlist = None if ids is None else (ids, _rows(query.readout, ids))
    bias = query.logit_bias if ids is None else take(query.logit_bias, ids)
    scoring = query.objective, query.readout, bias, query.surrogate

    of_tile = functools.partial(_read_positions, scoring, shortlist=shortlist)
    return _total(query, *untile(_map_tiles(of_tile, query, tile), len(query.features)))


def _rows(readout: Readout, ids: Array) -> Readout:
    if readout.weight.dtype == jnp.bfloat16:  # or all would be widened before these are taken
        readout, ids = jax.lax.optimization_barrier((readout, ids))
    return take(readout, ids)


def _read_positions(
    scoring: tuple[Objective, Readout, Array | None, Surrogate | None],
    features: Array,
    targets: Array,
    mask: Array,
    extra_lead: Array | None,
    shortlist: tuple[Array, Readout] | None = None,
) -> tuple[Array, Array, Evaluation, Evaluation]:
    objective, readout, logit_bias, surrogate = scoring
    (target, plain), to_features = jax.vjp(
        lambda features: split_logits(readout, features, targets, shortlist), features
    )
    rivals = plain if logit_bias is None else plain + logit_bias
    rivals = rivals if extra_lead is None else rivals + extra_lead[:, None]
    if surrogate is None:
        loss, to_logits = jax.vjp(objective, target, rivals)
        slopes = to_logits(jnp.ones_like(loss))
    else:
        loss, slopes = surrogate.losses(objective, target, rivals)
    cotangent = jnp.where(mask[:, None], to_features(slopes)[0], 0)
    sensitivity = jnp.linalg.norm(cotangent, axis=1) / jnp.abs(slopes[0])
    biased = Evaluation(loss, target - rivals.max(axis=1))
    return cotangent, sensitivity, biased, Evaluation.of(objective, target, plain)


def _total(
    query: Query, cotangent: Array, sensitivity: Array, biased: Evaluation, plain: Evaluation
) -> tuple[Array, Evaluation, Evaluation]:
    if query.surrogate is not None:
        weights = query.surrogate.weights(sensitivity)
        cotangent, biased = (
            weights[:, None] * cotangent,
            biased._replace(loss=weights * biased.loss),
        )
    return cotangent, biased.total(query.tokens.mask), plain.total(query.tokens.mask)


def _map_tiles(function: Callable[..., PyTree], query: Query, tile: int | None) -> PyTree:
    arrays = query.features, query.tokens.targets, query.tokens.mask, query.extra_lead
    if tile is None:
        return take(function(*arrays), None)
    return map_tiles(function, arrays, query.tokens.length, tile)
