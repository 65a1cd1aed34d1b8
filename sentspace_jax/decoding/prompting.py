"""Decoding after a prompt, with any decoder.

The model is wrapped so that it reads the prompt first, and is meanwhile certain of a filler token.
Rows whose prompts differ in length thus stay at one position, and a prompt may hold end tokens, as
a chat's does.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array, Injection, Model, PyTree, Tokens
from sentspace_jax.decoding.beam import Hypotheses, SearchResult, beam_search
from sentspace_jax.decoding.sampling import Sampler, sample
from sentspace_jax.jax_utils.precision import full_precision
from sentspace_jax.jax_utils.trees import max_over_rows, take
from sentspace_jax.models.capabilities import capabilities_of
from sentspace_jax.models.conditioning import step_function

_PREFILL_CHUNK = 16


class Draw(NamedTuple):
    """One sample, in place of a search."""

    key: Array
    sampler: Sampler


def search_after(
    network: Model,
    injection: Injection,
    z: Array,
    prompt: Tokens,
    *,
    end_ids: Sequence[int] | Array,
    max_tokens: int,
    limit: Array,
    width: int = 1,
    best: int = 1,
    length_penalty: float = 0.0,
    draw: Draw | None = None,
    first_tokens: Array | None = None,
    allowed: Array | None = None,
) -> SearchResult:
    """What z [Z] says after the prompt of `prompt`, if that has one. It is left out of the result.

    Args:
      network: the frozen model.
      injection: how z reaches it.
      z: acts over the prompt too.
      prompt: one row, of which any text is ignored.
      end_ids: any of these ends what follows the prompt.
      max_tokens: the cap on the prompt and what follows it together.
      limit: a lower one for this row; 0 in a row that is not wanted.
      width: of the beam.
      best: how many hypotheses to return.
      length_penalty: of the beam. The prompt is no part of a length.
      draw: samples one instead.
      first_tokens: bool [V], those that may follow the prompt directly; by default, all.
      allowed: bool [V], those that may follow it anywhere; likewise.
    """
    step, state = step_function(network, injection, z), network.initial_state(max_tokens + 1)

    def decode(step: Any, state: PyTree, skipped: Array | int) -> SearchResult:
        options: dict[str, Any] = {"start_id": prompt.inputs[0], "end_ids": end_ids}
        options |= {"max_tokens": max_tokens, "limit": jnp.minimum(limit, max_tokens) - skipped}
        options["allowed"] = allowed
        if length_penalty:
            forced = 0 if prompt.prompt_length is None else prompt.prompt_length - skipped
            options |= {"length_penalty": length_penalty, "forced": forced}
        if draw is None:
            return beam_search(step, state, width=width, best=best, **options)
        drawn = sample(step, state, draw.key, sampler=draw.sampler, skipped=skipped, **options)
        return SearchResult(Hypotheses(*take(drawn, None)), drawn.finished)

    if (length := prompt.prompt_length) is None:
        return decode(step, state, 0)
    filler = jnp.argmin(jnp.isin(jnp.arange(len(end_ids) + 1), jnp.asarray(end_ids)))

    def prompted(state: PyTree, token: Array) -> tuple[PyTree, Array]:
        inner, position = state
        inner, logits = step(inner, jnp.where(position <= length, prompt.inputs[position], token))
        if first_tokens is not None:
            logits = jnp.where(first_tokens | (position != length), logits, -jnp.inf)
        certain = jnp.where(jnp.arange(len(logits)) == filler, 0.0, -jnp.inf)
        return (inner, position + 1), jnp.where(position < length, certain, logits)

    skipped = jnp.int32(0)
    if (
        capabilities_of(network).can_prefill
        and min(max_tokens, len(prompt.inputs)) > _PREFILL_CHUNK
    ):
        state, skipped = _prefill(network, injection, z, state, prompt.inputs, length, limit > 0)
    found, settled = decode(prompted, (state, skipped), skipped)
    tokens = jnp.roll(found.tokens, skipped - length, axis=1)
    left = jnp.maximum(found.length + skipped - length, 0)
    return SearchResult(found._replace(tokens=tokens, length=left), settled)


@full_precision
def _prefill(
    network: Any,
    injection: Injection,
    z: Array,
    state: PyTree,
    inputs: Array,
    length: Array,
    wanted: Array,
) -> tuple[PyTree, Array]:
    """Reads whole chunks in parallel, as far as the batch's shortest prompt goes. Says how far."""
    longest = max_over_rows(jnp.where(wanted, length, 0))
    chunks = (longest - max_over_rows(jnp.where(wanted, longest - length, 0))) // _PREFILL_CHUNK

    def read(chunk: Array, state: PyTree) -> PyTree:
        given = jax.lax.dynamic_slice_in_dim(inputs, chunk * _PREFILL_CHUNK, _PREFILL_CHUNK)
        return network.prefill(state, given, injection(z))

    return jax.lax.fori_loop(0, chunks, read, state), chunks * _PREFILL_CHUNK
