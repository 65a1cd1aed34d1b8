"""The shortlist: most evaluations compute the logits of only a few hundred likely rivals.

Under a margin objective, a token that is far from winning has no gradient. Leaving such tokens out
costs T M F multiplications for a shortlist of M tokens, where the whole vocabulary costs T V F. As
z moves, other tokens come close, so an exact evaluation *refreshes* the list now and then.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array
from sentspace_jax.fit.objectives import Measures, split_logits
from sentspace_jax.fit.readouts import (
    Query,
    ReadoutResult,
    join_query_tiles,
    map_query_tiles,
    read_against,
)
from sentspace_jax.jax_utils.classes import jit_by_class
from sentspace_jax.jax_utils.precision import matmul_precision
from sentspace_jax.jax_utils.selection import largest
from sentspace_jax.jax_utils.trees import only_if


class Shortlist(NamedTuple):
    """The nearest rivals of one sentence.

    Attributes:
        ids: The rivals' ids [M].
        uses_left: How many more evaluations may use the list before it is refreshed.
    """

    ids: Array
    uses_left: Array


@dataclasses.dataclass(frozen=True)
class ShortlistReadout:
    """The readout policy under which most evaluations see only a shortlist of rivals.

    Attributes:
        size: The number of tokens M on the list.
        period: The most evaluations that one list serves.
        precision: The precision of the search's matrix products.
        tile: The positions that are read out together, or None for all at once.
        skips_idle_rows: Whether the rows of a batch are read a few at a time, and only if their
            result is used. That pays in a packed batch, of whose rows many are empty.
    """

    size: int
    period: int
    precision: str
    tile: int | None = None
    skips_idle_rows: bool = False

    def init(self) -> Shortlist:
        """Gives a list that is already used up, so that the first evaluation is exact."""
        return Shortlist(jnp.arange(self.size, dtype=jnp.int32), jnp.int32(0))

    def read(
        self,
        query: Query,
        memory: Shortlist,
        is_active: Array,
        needs_exact: Callable[[ReadoutResult], Array],
    ) -> ReadoutResult:
        """Answers a query from the shortlist, and then again exactly if that is needed.

        Args:
            query: The sentence's features.
            memory: The `memory` of the last result, or the one from `init`.
            is_active: Whether the result will be used. If not, it may be anything.
            needs_exact: Tells from an approximate result whether it must be replaced.

        Returns:
            The result, with the shortlist for the next call as its `memory`.
        """
        aged = memory._replace(uses_left=memory.uses_left - 1)
        if self.skips_idle_rows:
            read = functools.partial(_read_list, self)
            nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(read, query, memory.ids))
            is_used = is_active & (memory.uses_left > 0)
            approximate = only_if(is_used, read, query, memory.ids, otherwise=nothing)
        else:
            approximate = read_against(query, memory.ids, self.tile)
        approximate = approximate._replace(memory=aged)
        is_due = is_active & ((memory.uses_left <= 0) | needs_exact(approximate))
        return only_if(is_due, functools.partial(_refresh, self), query, otherwise=approximate)


def choose_shortlist(query: Query, size: int, tile: int | None = None) -> tuple[Array, Measures]:
    """Computes all logits, and picks the tokens that come closest to winning at any position.

    With best_t the logit of the best rival at position t, each token v is ranked by

        closeness_v = max_t (rival_tv - max(best_t, (best_t + target_t) / 2))

    The second term discounts the positions at which the target is already well ahead. Up to half of
    the list goes to the sentence's own tokens: a fit raises each of them at every position, so
    they soon become each other's rivals.

    Args:
        query: The sentence's features.
        size: The number of tokens to pick.
        tile: The positions that are read out together, or None for all at once.

    Returns:
        The ids [size], and the sentence's exact measures, which come at no further cost.
    """
    vocabulary = jnp.arange(len(query.readout.bias)), query.readout

    def read_tile(
        features: Array, targets: Array, mask: Array, extra_lead: object
    ) -> tuple[Array, Measures]:
        target, true_rivals = split_logits(query.readout, features, targets, vocabulary)
        rivals = true_rivals if query.logit_bias is None else true_rivals + query.logit_bias
        best = rivals.max(axis=1)
        level = jnp.where(mask, jnp.maximum(best, (best + target) / 2), jnp.inf)
        closeness = (rivals - level[:, None]).max(axis=0)
        return closeness, Measures.of(query.objective, target, true_rivals)

    own = query.tokens.without_prompt()
    closeness_by_tile, measures_by_tile = map_query_tiles(read_tile, query, tile)
    was_read = jnp.arange(0, len(own.targets), tile or len(own.targets)) < own.length
    closeness = closeness_by_tile.max(axis=0, where=was_read[:, None], initial=-jnp.inf)
    ids = largest(closeness.at[own.targets[: size // 2]].set(jnp.inf), size)
    return ids, join_query_tiles(measures_by_tile, query, tile).total(query.tokens.mask)


# `only_if` calls the next two several times while it is traced. Jitting them leaves one trace.
@functools.partial(jit_by_class, static_argnums=0)
def _read_list(policy: ShortlistReadout, query: Query, ids: Array) -> ReadoutResult:
    """Answers a query approximately, against the rivals `ids` [M]."""
    with matmul_precision(policy.precision):
        return read_against(query, ids, policy.tile)


@functools.partial(jit_by_class, static_argnums=0)
def _refresh(policy: ShortlistReadout, query: Query) -> ReadoutResult:
    """Makes a new shortlist, and gives the exact measures with the gradient against that list."""
    # `vmap` may trace this after the caller's block has ended, so the precision is set again.
    with matmul_precision(policy.precision), jax.named_scope("refresh_shortlist"):
        ids, exact_measures = choose_shortlist(query, policy.size, policy.tile)
        result = read_against(query, ids, policy.tile)
    shortlist = Shortlist(ids, uses_left=jnp.int32(policy.period - 1))
    return result._replace(measures=exact_measures, is_exact=jnp.bool_(True), memory=shortlist)
