"""The readout: from a sentence's features to its loss, and back to the gradient of the features.

A *readout policy* decides which logits an evaluation computes. `FullReadout`, here, computes all of
them. `shortlist.ShortlistReadout` mostly computes a few. A policy is static in compiled code, and
has the two methods `init` and `read`.

A *tile* is a run of positions that are read out together. A loop over tiles begins after any prompt
and stops at the sentence's end, so that neither the prompt nor the padding costs much. It also
keeps a long text from holding all of its logits at once.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array, Objective, PyTree, Readout, Tokens
from sentspace_jax.fit.objectives import Measures, split_logits
from sentspace_jax.fit.surrogate import Surrogate
from sentspace_jax.jax_utils.loops import map_tiles, map_wanted, untile
from sentspace_jax.jax_utils.trees import take

# A tile that a batch's sentences share is this many times as long as the tile of one sentence.
_POOLED_TILE_FACTOR = 2


class Query(NamedTuple):
    """One sentence's features, with everything that is needed to turn them into a loss.

    Attributes:
        objective: The loss at each position.
        readout: The network's map from features to logits.
        features: The network's features [T, F].
        tokens: The sentence [T].
        logit_bias: What is added to each rival's logit [V], or None.
        surrogate: The reshaping of the loss that the solver sees, or None.
        extra_lead: What is added to the logits of all rivals at each position [T], or None.
    """

    objective: Objective
    readout: Readout
    features: Array
    tokens: Tokens
    logit_bias: Array | None
    surrogate: Surrogate | None = None
    extra_lead: Array | None = None


class ReadoutResult(NamedTuple):
    """The answer of a readout policy to a `Query`.

    Attributes:
        gradient: The gradient [T, F] of `solver_measures.loss` with respect to the features.
        solver_measures: The loss and margin with the logit bias, extra lead and surrogate.
        measures: The loss and margin without those, which are the ones that are reported.
        is_exact: Whether `measures` covers the whole vocabulary.
        memory: What the policy wants back in its next `read`.
    """

    gradient: Array
    solver_measures: Measures
    measures: Measures
    is_exact: Array
    memory: PyTree


@dataclasses.dataclass(frozen=True)
class FullReadout:
    """The policy under which every evaluation is exact, as it computes all V logits.

    Attributes:
        tile: The positions in a tile, or None to read all positions at once.
        pooled: Whether the sentences of a batch fill the same tiles, so that short sentences and
            finished fits cost nothing. That rules out a logit bias and a surrogate.
    """

    tile: int | None = None
    pooled: bool = False

    def init(self) -> None:
        """Gives the policy's first memory. This policy needs none."""
        return

    def read(
        self,
        query: Query,
        memory: None,
        is_active: Array,
        needs_exact: Callable[[ReadoutResult], Array],
    ) -> ReadoutResult:
        """Answers a query exactly. It takes the arguments of `ShortlistReadout.read`."""
        if self.tile is None or not self.pooled:
            return read_against(query, None, self.tile)
        scoring = _Scoring(query.objective, query.readout, logit_bias=None, surrogate=None)
        wanted = query.tokens.mask & is_active
        arrays = query.features, query.tokens.targets, wanted, query.extra_lead
        tile = _POOLED_TILE_FACTOR * self.tile
        by_position = map_wanted(_read_positions, scoring, arrays, wanted, tile)
        return _sum_positions(query, by_position, is_exact=True)


def read_against(query: Query, rival_ids: Array | None, tile: int | None) -> ReadoutResult:
    """Answers a query against some rivals.

    Args:
        query: The sentence's features.
        rival_ids: The ids [M] of the rivals, or None for the whole vocabulary.
        tile: The positions in a tile, or None to read all positions at once.

    Returns:
        The result, which has no `memory`.
    """
    listed = None
    logit_bias = query.logit_bias
    if rival_ids is not None:
        listed = rival_ids, _rows_of(query.readout, rival_ids)
        logit_bias = take(logit_bias, rival_ids)
    scoring = _Scoring(query.objective, query.readout, logit_bias, query.surrogate)
    read_tile = functools.partial(_read_positions, scoring, listed=listed)
    by_position = join_query_tiles(map_query_tiles(read_tile, query, tile), query, tile)
    return _sum_positions(query, by_position, is_exact=rival_ids is None)


def map_query_tiles(function: Callable[..., PyTree], query: Query, tile: int | None) -> PyTree:
    """Calls `function(features, targets, mask, extra_lead)` on each tile, and stacks the results.

    The first tile begins after any prompt. Without a `tile`, the whole row is one tile.
    """
    tokens = query.tokens
    arrays = query.features, tokens.targets, tokens.mask, query.extra_lead
    if _is_one_tile(query, tile):
        return jax.tree.map(lambda leaf: leaf[None], function(*arrays))
    if tokens.prompt_length is not None:
        arrays = _rolled(arrays, -tokens.prompt_length)
    return map_tiles(function, arrays, tokens.without_prompt().length, tile or 0)


def join_query_tiles(by_tile: PyTree, query: Query, tile: int | None) -> PyTree:
    """Turns the results [tiles, tile, ...] of `map_query_tiles` into a row's results [T, ...]."""
    joined = untile(by_tile, len(query.features))
    if _is_one_tile(query, tile) or query.tokens.prompt_length is None:
        return joined
    return _rolled(joined, query.tokens.prompt_length)


def _is_one_tile(query: Query, tile: int | None) -> bool:
    return tile is None or len(query.features) <= tile


def _rolled(arrays: PyTree, shift: Array) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[(jnp.arange(len(leaf)) - shift) % len(leaf)], arrays)


class _Scoring(NamedTuple):
    """The parts of a `Query` that are the same at every position."""

    objective: Objective
    readout: Readout
    logit_bias: Array | None
    surrogate: Surrogate | None


class _PositionResults(NamedTuple):
    """The parts of a `ReadoutResult`, for each position and before the surrogate's weights."""

    gradient: Array  # [T, F]
    sensitivity: Array  # [T]: how fast the token's lead changes with the features
    solver_measures: Measures
    measures: Measures


def _read_positions(
    scoring: _Scoring,
    features: Array,
    targets: Array,
    mask: Array,
    extra_lead: Array | None,
    listed: tuple[Array, Readout] | None = None,
) -> _PositionResults:
    """Computes the loss and its gradient at each of some positions."""
    (target, true_rivals), logits_to_features = jax.vjp(
        lambda features: split_logits(scoring.readout, features, targets, listed), features
    )
    rivals = true_rivals
    if scoring.logit_bias is not None:
        rivals = rivals + scoring.logit_bias
    if extra_lead is not None:
        rivals = rivals + extra_lead[:, None]

    if scoring.surrogate is None:
        loss, loss_to_logits = jax.vjp(scoring.objective, target, rivals)
        slopes = loss_to_logits(jnp.ones_like(loss))
    else:
        loss, slopes = scoring.surrogate.losses(scoring.objective, target, rivals)
    [gradient] = logits_to_features(slopes)
    gradient = jnp.where(mask[:, None], gradient, 0)
    target_slope, _ = slopes
    return _PositionResults(
        gradient=gradient,
        sensitivity=jnp.linalg.norm(gradient, axis=1) / jnp.abs(target_slope),
        solver_measures=Measures(loss, target - rivals.max(axis=1)),
        measures=Measures.of(scoring.objective, target, true_rivals),
    )


def _sum_positions(query: Query, by_position: _PositionResults, is_exact: bool) -> ReadoutResult:
    """Weights the positions as any surrogate says, and reduces them to the sentence's result."""
    gradient, sensitivity, solver_measures, measures = by_position
    if query.surrogate is not None:
        weights = query.surrogate.weights(sensitivity)
        gradient = weights[:, None] * gradient
        solver_measures = solver_measures._replace(loss=weights * solver_measures.loss)
    return ReadoutResult(
        gradient=gradient,
        solver_measures=solver_measures.total(query.tokens.mask),
        measures=measures.total(query.tokens.mask),
        is_exact=jnp.bool_(is_exact),
        memory=None,
    )


def _rows_of(readout: Readout, ids: Array) -> Readout:
    """Takes the rows of the readout that belong to the tokens `ids` [M]."""
    if readout.weight.dtype == jnp.bfloat16:
        # Without the barrier, XLA converts the whole matrix to float32 before it takes the rows.
        readout, ids = jax.lax.optimization_barrier((readout, ids))
    return take(readout, ids)
