"""Decoding after a prompt, by beam search or by sampling.

The decoders know nothing of prompts. They are given a wrapped step function instead, which feeds
the prompt to the model and meanwhile reports that a filler token is certain. The fillers are cut
off the result. In this way rows with prompts of different lengths advance in step with each other,
and a prompt may hold end tokens, as a chat's does, without ending the search.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array, Injection, Model, PyTree, StepFunction, Tokens
from sentspace_jax.decoding.beam import Hypotheses, SearchResult, beam_search
from sentspace_jax.decoding.sampling import Sampler, sample
from sentspace_jax.jax_utils.precision import full_precision
from sentspace_jax.jax_utils.trees import max_over_rows, take
from sentspace_jax.models.capabilities import capabilities_of
from sentspace_jax.models.conditioning import step_function

# A model that can read many inputs in one pass reads a prompt in chunks of this many tokens.
_PREFILL_CHUNK = 16


class Draw(NamedTuple):
    """A request to draw one sample in place of a beam search."""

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
    """Decodes what the model says under one vector, after any prompt.

    Args:
        network: The frozen network.
        injection: How the vector reaches the network.
        z: The vector [Z]. It acts while the prompt is read, too.
        prompt: One row of tokens. Only its first input and its prompt are used, and not its text.
        end_ids: The ids that end a text.
        max_tokens: The static cap on the tokens of the prompt and the text together.
        limit: A lower cap for this row, which may be traced. It is 0 in a batch's spare rows.
        width: The beam width.
        best: The number of hypotheses to return.
        length_penalty: The beam's length penalty. A length does not count the prompt.
        draw: If this is given, one sample is drawn in place of the beam search.
        first_tokens: bool [V], the tokens that may follow the prompt directly. By default all may.
        allowed: bool [V], the tokens that the text may hold. By default it may hold any.

    Returns:
        The best hypotheses, without the prompt.
    """
    step = step_function(network, injection, z)
    state = network.initial_state(max_tokens + 1)

    def decode(step: StepFunction, state: PyTree, skipped: Array | int) -> SearchResult:
        """Runs the decoder from a state that has already read `skipped` inputs."""
        options: dict[str, Any] = {
            "start_id": prompt.inputs[0],
            "end_ids": end_ids,
            "max_tokens": max_tokens,
            "limit": jnp.minimum(limit, max_tokens) - skipped,
            "allowed": allowed,
        }
        if length_penalty:
            forced = 0 if prompt.prompt_length is None else prompt.prompt_length - skipped
            options |= {"length_penalty": length_penalty, "forced": forced}
        if draw is None:
            return beam_search(step, state, width=width, best=best, **options)
        drawn = sample(step, state, draw.key, sampler=draw.sampler, skipped=skipped, **options)
        return SearchResult(Hypotheses(*take(drawn, None)), drawn.finished)

    length = prompt.prompt_length
    if length is None:
        return decode(step, state, 0)
    # The filler is the lowest id that does not end a text.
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
    # The fillers stand first in each hypothesis, and are rolled out of the way.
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
    """Reads the start of a prompt a chunk at a time, which is faster than a token at a time.

    All rows of a batch must stay at one position, so this reads only as many whole chunks as the
    shortest prompt among the `wanted` rows has.

    Returns:
        The network's state, and the number of inputs that it has read.
    """
    longest = max_over_rows(jnp.where(wanted, length, 0))
    chunks = (longest - max_over_rows(jnp.where(wanted, longest - length, 0))) // _PREFILL_CHUNK

    def read(chunk: Array, state: PyTree) -> PyTree:
        given = jax.lax.dynamic_slice_in_dim(inputs, chunk * _PREFILL_CHUNK, _PREFILL_CHUNK)
        return network.prefill(state, given, injection(z))

    return jax.lax.fori_loop(0, chunks, read, state), chunks * _PREFILL_CHUNK
