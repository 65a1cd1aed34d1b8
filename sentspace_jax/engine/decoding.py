"""Decoding many vectors, in batches of beam searches."""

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
from sentspace_jax.text.examples import Prompt, end_ids, prompt_length
from sentspace_jax.text.padding import pad_prompts
from sentspace_jax.text.sentences import cap_with_prompts

# With no more hypotheses than this in all, compiling takes longer than decoding does.
_FEW_HYPOTHESES = 8


def decode(
    space: Space,
    z: np.ndarray,
    prompts: Sequence[Prompt | None] | None = None,
    *,
    beam: int,
    max_tokens: int,
    limit: int | None = None,
    progress: bool = False,
) -> list[Decoded]:
    """Decodes each vector after its prompt.

    Every step of a transformer reads its whole key-value cache, used or not. The searches therefore
    begin with a short cache, and only those that outgrow it run again with the next longer one.

    Args:
        space: The model, the injection and the plan.
        z: The vectors [N, Z].
        prompts: A prompt for each vector. By default only the start token precedes a text.
        beam: The beam width.
        max_tokens: The cap on the tokens of a text, not counting its prompt.
        limit: A lower cap, which reuses the programs that were compiled for `max_tokens`.
        progress: Whether to show a progress bar.

    Returns:
        The best hypothesis for each vector.
    """
    if not len(z):
        return []
    model = space.model
    plan = space.plan
    row_prompts = [None] * len(z) if prompts is None else prompts
    prompt_lengths = np.array([prompt_length(prompt) for prompt in row_prompts], np.int32)
    caps = plan.cache_lengths(cap_with_prompts(model, row_prompts, max_tokens))
    limits = np.minimum(prompt_lengths + min(limit or max_tokens, max_tokens), caps[-1])

    def lay_out(cap: int, rows: Sequence[int]) -> tuple[PyTree, ...]:
        positions = 1 if row_prompts[0] is None else cap + 1
        tokens = pad_prompts([row_prompts[row] for row in rows], model.tokenizer, positions)
        # A batch's spare rows are filled with zeros. Their limit of 0 never keeps the loop running.
        return z[list(rows)], tokens, limits[list(rows)]

    found: dict[int, Decoded] = {}
    with progress_bar("decoding", unit="vectors", shown=progress, total=len(z)) as bar:
        for cap in caps:
            within_cap = np.flatnonzero(prompt_lengths <= cap).tolist()
            pending = [row for row in within_cap if row not in found]
            pending.sort(key=lambda row: prompt_lengths[row])
            if pending:
                row_bytes = plan.footprint.search(beam, cap)
                plan = plan.with_room_for(
                    row_bytes, f"decoding {cap:,} tokens at beam width {beam}"
                )
            searches = map_batches(
                search_row,
                (model.network, space.injection),
                [(pending, plan.decode_rows(beam, cap, len(pending)))],
                functools.partial(lay_out, cap),
                plan,
                small_job=len(z) * beam <= _FEW_HYPOTHESES,
                max_tokens=cap,
                end_ids=end_ids(model.tokenizer, row_prompts[0]),
                width=beam,
            )
            for row, (best, settled) in searches:
                if settled or cap >= limits[row]:
                    prompt = row_prompts[row]
                    found[row] = Decoded.of(take(best, 0), model.tokenizer, prompt, bool(settled))
                    bar.update()
    return [found[row] for row in range(len(z))]


def search_row(
    network: Model, injection: Injection, z: Array, prompt: Tokens, limit: Array, **options: Any
) -> SearchResult:
    """Decodes one z [Z], which the paper calls backward estimation.

    This is `search_after`, with its arguments in the order that `map_batches` passes them.
    """
    return search_after(network, injection, z, prompt, limit=limit, **options)
