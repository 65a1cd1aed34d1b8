"""Decoding many vectors: batches of beam searches, as a plan lays them out."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from sentspace_jax.base import Array, Injection, Model, PyTree, Tokens
from sentspace_jax.decoding.beam import SearchResult
from sentspace_jax.decoding.prompting import search_after
from sentspace_jax.decoding.verdict import Decoded
from sentspace_jax.engine.batching import Space, map_batches
from sentspace_jax.jax_utils.trees import take
from sentspace_jax.process.progress import progress_bar
from sentspace_jax.storage.framing import PLAIN, Framing
from sentspace_jax.text.padding import pad_framed
from sentspace_jax.text.sentences import cap_with_prompts

_FEW_HYPOTHESES = 8


def decode(
    space: Space,
    z: np.ndarray,
    framing: Framing = PLAIN,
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
    model, plan = space.model, space.plan
    frozen, tokenizer = (model.network, space.injection), model.tokenizer
    options = {"end_ids": framing.end_ids(tokenizer), "width": beam}
    prompt_lengths = np.array([framing.prompt_length(row) for row in range(len(z))], np.int32)
    caps = plan.cache_lengths(cap_with_prompts(model, framing, max_tokens))
    limits = np.minimum(prompt_lengths + min(limit or max_tokens, max_tokens), caps[-1])

    def lay_out(cap: int, rows: Sequence[int]) -> tuple[PyTree, ...]:
        positions = 1 if framing.prompts is None else cap + 1
        prompts = pad_framed(framing.take(rows), tokenizer, [[]] * len(rows), positions)
        # Spare rows get limit 0, so they never keep the loop running.
        return z[list(rows)], prompts, limits[list(rows)]

    found: dict[int, Decoded] = {}
    small_job = len(z) * beam <= _FEW_HYPOTHESES
    with progress_bar("decoding", unit="vectors", shown=progress, total=len(z)) as bar:
        for cap in caps:
            able = np.flatnonzero(prompt_lengths <= cap).tolist()
            pending = sorted(set(able) - found.keys(), key=lambda row: (prompt_lengths[row], row))
            groups = [(pending, plan.decode_rows(beam, cap, len(pending)))]
            at_cap = functools.partial(lay_out, cap)
            for row, (best, settled) in map_batches(
                search_row, frozen, groups, at_cap, plan, small_job, max_tokens=cap, **options
            ):
                if settled or cap >= limits[row]:
                    found[row] = Decoded.of(take(best, 0), tokenizer, bool(settled))
                    bar.update()
    return [found[row] for row in range(len(z))]


def search_row(
    network: Model, injection: Injection, z: Array, prompt: Tokens, limit: Array, **options: Any
) -> SearchResult:
    """The paper's backward estimation for one z [Z]. The `options` are those of `search_after`."""
    return search_after(network, injection, z, prompt, limit=limit, **options)
