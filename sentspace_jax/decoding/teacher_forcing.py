"""Running a function over many known sentences, each under its own vector, in batches."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from sentspace_jax.base import Array, Injection, LanguageModel, Model, PyTree, Tokens
from sentspace_jax.errors import InputError
from sentspace_jax.runtime import devices
from sentspace_jax.runtime.batching import group_by_bucket, pad_rows, pad_tokens
from sentspace_jax.runtime.limits import MAX_TOKENS
from sentspace_jax.runtime.plan import Plan
from sentspace_jax.runtime.progress import progress_bar
from sentspace_jax.runtime.trees import take
from sentspace_jax.text.sentences import Sentence


def longest_sentence(model: LanguageModel, max_tokens: int = MAX_TOKENS) -> int:
    """`max_tokens`, or as many as the model's positions allow."""
    return int(min(max_tokens, (model.network.max_positions or math.inf) - 1))


def check_lengths(model: LanguageModel, sentences: Sequence[Sentence], max_tokens: int) -> None:
    """Refuses a sentence over `longest_sentence`."""
    most = longest_sentence(model, max_tokens)
    for one in sentences:
        if len(one.ids) > most:
            raise InputError(
                f"the text {one.text[:30]!r}... has {len(one.ids):,} tokens; the most is {most:,}"
            )


def map_sentences(
    function: Callable[..., PyTree],
    model: LanguageModel,
    injection: Injection,
    plan: Plan,
    sentences: Sequence[Sentence],
    z: np.ndarray,
    *,
    progress: bool = False,
    **options: Any,
) -> Iterator[tuple[Sentence, PyTree]]:
    """Yields each sentence with `function(network, injection, z, tokens, **options)`.

    Shorter sentences come first. The function's leaves have the leading axis T, which is cut to
    the sentence's tokens and its end token. z is [N, Z], and a sentence takes its `row`.
    """
    shared = model.network, injection
    found = map_batches(
        _apply,
        shared,
        model,
        plan,
        sentences,
        lambda one: z[one.row],
        call=function,
        **options,
    )
    with progress_bar("reading", unit="sentences", shown=progress, total=len(sentences)) as bar:
        for one, result in found:
            yield one, take(result, slice(len(one.ids) + 1))
            bar.update()


def map_batches(
    function: Callable[..., PyTree],
    shared: PyTree,
    model: LanguageModel,
    plan: Plan,
    sentences: Sequence[Sentence],
    row_of: Callable[[Sentence], PyTree],
    **options: Any,
) -> Iterator[tuple[Sentence, PyTree]]:
    """Yields each sentence with `function(shared, (row_of(it), tokens), **options)`.

    Shorter sentences come first.
    """
    run = functools.partial(
        devices.map_rows(function, plan.mesh, **options), devices.resident(shared, plan.mesh)
    )
    batches = []
    lengths = (len(one.ids) + 1 for one in sentences)
    for bucket, members in group_by_bucket(lengths, plan.bucket).items():
        size = plan.row_shards * plan.fit_rows(bucket, len(members))
        positions = min(bucket, model.network.max_positions or bucket)
        batches += [
            (members[at : at + size], size, positions) for at in range(0, len(members), size)
        ]

    def compute(batch: tuple[list[int], int, int]) -> list[tuple[Sentence, PyTree]]:
        members, size, positions = batch
        tokens = pad_tokens(
            [sentences[member].ids for member in members],
            start_id=model.tokenizer.start_id,
            end_id=model.tokenizer.end_ids[0],
            positions=positions,
            rows=size,
        )
        rows = (row_of(sentences[member]) for member in members)
        found = run((jax.tree.map(lambda *leaves: pad_rows(np.stack(leaves), size), *rows), tokens))
        return [(sentences[member], take(found, index)) for index, member in enumerate(members)]

    threads = plan.streams
    with ThreadPoolExecutor(threads) as pool:
        for first in range(0, len(batches), 2 * threads):  # a few at a time, to bound the memory
            for results in pool.map(compute, batches[first : first + 2 * threads]):
                yield from results


def _apply(
    frozen: tuple[Model, Injection],
    row: tuple[Array, Tokens],
    *,
    call: Callable[..., PyTree],
    **options: Any,
) -> PyTree:
    return call(*frozen, *row, **options)
