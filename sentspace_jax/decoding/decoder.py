"""Decoding many vectors: batches of beam searches on every local device."""

import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from sentspace_jax.base import Array, Injection, LanguageModel, Model, is_costly
from sentspace_jax.batching import fit_rows, pad_rows
from sentspace_jax.conditioning import step_function
from sentspace_jax.decoding.beam import SearchResult, beam_search
from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.limits import DEFAULT_MAX_TOKENS, MAX_TOKENS
from sentspace_jax.runtime import devices

# A decoding step handles one position of each hypothesis, where fitting handles about this many.
_TYPICAL_LENGTH = 16
_LEAST_HYPOTHESES = 32  # with fewer, a step mostly waits for the weights
# A costly model's step reads its whole cache, so searches try a small one first.
_ROOMS = (64, 256, 1024, 4096)


class Decoded(NamedTuple):
    """What one vector decodes to."""

    text: str
    ids: list[int]  # without the end token
    log_prob: float
    finished: bool  # it reached an end token
    settled: bool  # a higher cap would change nothing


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


def decoding_rows(mesh: Mesh, network: Model, dim: int, beam: int, count: int) -> int:
    """How many of a job's `count` searches share a batch."""
    hypotheses = devices.batch_positions(mesh, network, dim) // _TYPICAL_LENGTH
    return devices.round_up_rows(fit_rows(max(hypotheses, _LEAST_HYPOTHESES) // beam, count), mesh)


class Decoder:
    """Beam search under one model, injection, width and cap, for a job of `count` vectors."""

    def __init__(
        self, model: LanguageModel, injection: Injection, *, beam: int, max_tokens: int, count: int
    ) -> None:
        length_cap(model, max_tokens)
        mesh = devices.row_mesh(jax.local_devices())
        self.rows = decoding_rows(mesh, model.network, injection.dim, beam, count)
        self.beam, self.max_tokens = beam, max_tokens
        self._tokenizer = model.tokenizer
        self._threads = devices.parallel_batches(mesh)
        self._frozen = devices.replicate((model.network, injection), mesh)
        small = [room for room in _ROOMS if room < max_tokens and is_costly(model.network)]
        self._rooms = [*small, max_tokens]
        self._search_with = functools.partial(
            devices.map_rows,
            _search,
            mesh,
            start_id=model.tokenizer.start_id,
            end_ids=model.tokenizer.end_ids,
            width=beam,
        )

    def decode_batch(self, z: np.ndarray, limits: np.ndarray | None = None) -> list[Decoded]:
        """Decodes at most `rows` vectors, each up to its limit or to the cap."""
        if limits is None:
            limits = np.full(len(z), self.max_tokens)
        # Spare rows get limit 0, so they never keep the loop running.
        batch = pad_rows(z, self.rows), pad_rows(limits.astype(np.int32), self.rows)
        expected = limits[limits < self.max_tokens].max(initial=0)
        for room in (room for room in self._rooms if room >= expected):
            best, settled = self._search_with(max_tokens=room)(self._frozen, batch)
            if (settled | (batch[1] <= room)).all():
                break
        decoded = []
        for row in range(len(z)):
            ids = best.tokens[row, 0, : best.length[row, 0]].tolist()
            log_prob, finished = float(best.log_prob[row, 0]), bool(best.finished[row, 0])
            decoded.append(
                Decoded(self._tokenizer.decode(ids), ids, log_prob, finished, bool(settled[row]))
            )
        return decoded

    def decode(self, z: np.ndarray) -> Iterator[Decoded]:
        """Decodes any number of vectors [N, Z], in order."""
        batches = [z[start : start + self.rows] for start in range(0, len(z), self.rows)]
        with ThreadPoolExecutor(self._threads) as pool:
            for start in range(0, len(batches), 4 * self._threads):
                group = batches[start : start + 4 * self._threads]
                for decoded in pool.map(self.decode_batch, group):
                    yield from decoded


def _search(
    frozen: tuple[Model, Injection],
    row: tuple[Array, Array],
    *,
    start_id: int,
    end_ids: tuple[int, ...],
    width: int,
    max_tokens: int,
) -> SearchResult:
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
