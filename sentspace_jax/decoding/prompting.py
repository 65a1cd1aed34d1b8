"""Decoding after a prompt, with any decoder.

The model is wrapped so that it reads the prompt first, and is meanwhile certain of a filler token.
Rows whose prompts differ in length thus stay at one position, and a prompt may hold end tokens, as
a chat's does.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp

from sentspace_jax.base import Array, Injection, Model, PyTree, Tokens
from sentspace_jax.decoding.beam import Hypotheses, SearchResult, beam_search
from sentspace_jax.models.conditioning import step_function


def search_after(
    network: Model,
    injection: Injection,
    z: Array,
    prompt: Tokens,
    *,
    end_ids: Sequence[int] | Array,
    max_tokens: int,
    first_tokens: Array | None = None,
    decoder: Callable[..., SearchResult] = beam_search,
    **options: Any,
) -> SearchResult:
    """What z [Z] says after the prompt of `prompt`, if that has one. It is left out of the result.

    Args:
      network: the frozen model.
      injection: how z reaches it.
      z: acts over the prompt too.
      prompt: one row, of which any text is ignored.
      end_ids: any of these ends what follows the prompt.
      max_tokens: the cap on the prompt and what follows it together, as any `limit` is.
      first_tokens: bool [V], those that may follow the prompt directly; by default, all.
      decoder: `beam_search`, or a function like it.
      **options: the decoder's others.
    """
    step, state = step_function(network, injection, z), network.initial_state(max_tokens + 1)
    options |= {"start_id": prompt.inputs[0], "end_ids": end_ids, "max_tokens": max_tokens}
    if (length := prompt.prompt_length) is None:
        return decoder(step, state, **options)
    filler = jnp.argmin(jnp.isin(jnp.arange(len(end_ids) + 1), jnp.asarray(end_ids)))

    def prompted(state: PyTree, token: Array) -> tuple[PyTree, Array]:
        inner, position = state
        inner, logits = step(inner, jnp.where(position <= length, prompt.inputs[position], token))
        if first_tokens is not None:
            logits = jnp.where(first_tokens | (position != length), logits, -jnp.inf)
        certain = jnp.where(jnp.arange(len(logits)) == filler, 0.0, -jnp.inf)
        return (inner, position + 1), jnp.where(position < length, certain, logits)

    best, settled = decoder(prompted, (state, jnp.int32(0)), **options)
    tokens, left = jnp.roll(best.tokens, -length, axis=1), jnp.maximum(best.length - length, 0)
    return SearchResult(Hypotheses(tokens, left, best.log_prob, best.finished), settled)
