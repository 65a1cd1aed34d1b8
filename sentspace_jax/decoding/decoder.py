"""Decoding many vectors: batches of beam searches, as a plan lays them out."""

from collections.abc import Sequence

import numpy as np

from sentspace_jax.base import Array, Injection, Model, PyTree
from sentspace_jax.decoding.beam import SearchResult, beam_search
from sentspace_jax.decoding.verdict import Decoded
from sentspace_jax.models.conditioning import Space, step_function
from sentspace_jax.runtime.batching import map_batches
from sentspace_jax.runtime.progress import progress_bar
from sentspace_jax.runtime.trees import take

_FEW_HYPOTHESES = 8


def decode(
    space: Space,
    z: np.ndarray,
    *,
    beam: int,
    max_tokens: int,
    limit: int | None = None,
    progress: bool = False,
) -> list[Decoded]:
    """What each row of z [N, Z] says. A `limit` below `max_tokens` shares that cap's programs.

    A step reads its whole key-value cache, so searches begin with a short one. Only those that
    outgrow it run again, with the next.
    """
    model, plan, most = space.model, space.plan, limit or max_tokens
    frozen, tokenizer = (model.network, space.injection), model.tokenizer
    options = {"start_id": tokenizer.start_id, "end_ids": tuple(tokenizer.end_ids), "width": beam}

    def lay_out(rows: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        # Spare rows get limit 0, so they never keep the loop running.
        return z[list(rows)], np.full(len(rows), most, np.int32)

    found: dict[int, Decoded] = {}
    brief = len(z) * beam <= _FEW_HYPOTHESES
    with progress_bar("decoding", unit="vectors", shown=progress, total=len(z)) as bar:
        for cap in plan.cache_lengths(max_tokens):
            pending = [row for row in range(len(z)) if row not in found]
            groups = [(pending, plan.decode_rows(beam, cap, len(pending)))]
            for row, (best, settled) in map_batches(
                search_row, frozen, groups, lay_out, plan, brief, max_tokens=cap, **options
            ):
                if settled or cap >= min(most, max_tokens):
                    found[row] = Decoded.of(take(best, 0), tokenizer, bool(settled))
                    bar.update()
    return [found[row] for row in range(len(z))]


def search_row(
    network: Model,
    injection: Injection,
    z: Array,
    limit: Array,
    *,
    max_tokens: int,
    **options: PyTree,
) -> SearchResult:
    """The paper's backward estimation for one z [Z]. The `options` are those of `beam_search`."""
    step, state = step_function(network, injection, z), network.initial_state(max_tokens + 1)
    return beam_search(step, state, max_tokens=max_tokens, limit=limit, **options)
