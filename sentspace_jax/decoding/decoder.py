"""Decoding many vectors: batches of beam searches, as a plan lays them out."""

import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from sentspace_jax.base import Array, Injection, LanguageModel, Model
from sentspace_jax.decoding.beam import SearchResult, beam_search
from sentspace_jax.decoding.verdict import Decoded
from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.models.conditioning import step_function
from sentspace_jax.runtime import devices
from sentspace_jax.runtime.batching import pad_rows
from sentspace_jax.runtime.limits import DEFAULT_MAX_TOKENS, MAX_TOKENS
from sentspace_jax.runtime.plan import Plan


def length_cap(model: LanguageModel, max_tokens: int | None) -> int:
    """Checks a cap against the model's positions. None gives the default, or what they allow."""
    available = model.network.max_positions or MAX_TOKENS + 1
    if max_tokens is None:
        return min(DEFAULT_MAX_TOKENS, available - 1)
    check_integer("max_tokens", max_tokens, 1, MAX_TOKENS)
    if max_tokens >= available:
        raise InputError(
            f"max_tokens must be below the model's {available} positions, not {max_tokens}"
        )
    return max_tokens


class Decoder:
    """Beam search under one model, injection, width and cap."""

    def __init__(
        self, model: LanguageModel, injection: Injection, plan: Plan, *, beam: int, max_tokens: int
    ) -> None:
        self._caps = plan.cache_lengths(length_cap(model, max_tokens))
        self._plan, self._beam, self._tokenizer = plan, beam, model.tokenizer
        self._frozen = devices.resident((model.network, injection), plan.mesh)

    def decode(self, z: np.ndarray, limit: int | None = None) -> Iterator[Decoded]:
        """Decodes any number of vectors [N, Z] in order, up to `limit` tokens or to the cap."""
        rows, streams = self._rows(self._caps[0], len(z)), self._plan.streams
        batches = [z[start : start + rows] for start in range(0, len(z), rows)]
        search = functools.partial(self._search, limit=limit or self._caps[-1], count=len(z))
        with ThreadPoolExecutor(streams) as pool:
            for start in range(0, len(batches), 4 * streams):
                for decoded in pool.map(search, batches[start : start + 4 * streams]):
                    yield from decoded

    def _rows(self, cap: int, count: int) -> int:
        return self._plan.row_shards * self._plan.decode_rows(self._beam, cap, count)

    def _search(self, z: np.ndarray, *, limit: int, count: int) -> list[Decoded]:
        """Only the searches that outgrow one cache run again, with the next."""
        found: dict[int, Decoded] = {}
        pending = list(range(len(z)))
        for cap in self._caps:
            rows = self._rows(cap, count)
            for start in range(0, len(pending), rows):
                chosen = pending[start : start + rows]
                found.update(zip(chosen, self._batch(z[chosen], rows, cap, limit), strict=True))
            pending = [row for row in pending if not found[row].settled and cap < limit]
            count = len(pending)
        return [found[row] for row in range(len(z))]

    def _batch(self, z: np.ndarray, rows: int, cap: int, limit: int) -> Iterator[Decoded]:
        tokenizer = self._tokenizer
        specials = {"start_id": tokenizer.start_id, "end_ids": tuple(tokenizer.end_ids)}
        run = devices.map_rows(
            search_row, self._plan.mesh, width=self._beam, max_tokens=cap, **specials
        )
        # Spare rows get limit 0, so they never keep the loop running.
        limits = pad_rows(np.full(len(z), limit, np.int32), rows)
        best, settled = run(self._frozen, (pad_rows(z, rows), limits))
        for row in range(len(z)):
            ids = best.tokens[row, 0, : best.length[row, 0]].tolist()
            log_prob, finished = float(best.log_prob[row, 0]), bool(best.finished[row, 0])
            yield Decoded(tokenizer.decode(ids), ids, log_prob, finished, bool(settled[row]))


def search_row(
    frozen: tuple[Model, Injection],
    row: tuple[Array, Array],
    *,
    start_id: int,
    end_ids: tuple[int, ...],
    width: int,
    max_tokens: int,
) -> SearchResult:
    """The compiled part, for one vector and its limit."""
    (network, injection), (z, limit) = frozen, row
    return beam_search(
        step_function(network, injection, z),
        network.initial_state(max_tokens + 1),
        start_id=start_id,
        end_ids=end_ids,
        width=width,
        max_tokens=max_tokens,
        limit=limit,
    )
