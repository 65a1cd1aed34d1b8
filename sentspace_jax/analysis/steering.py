"""Steering vectors that are read from a model's activations, to compare fitted ones with."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from sentspace_jax.base import Array, Injection, Tokens
from sentspace_jax.engine.scoring import map_sentences
from sentspace_jax.errors import InputError
from sentspace_jax.jax_utils.precision import full_precision
from sentspace_jax.limits import DEFAULT_MAX_SCORED_TOKENS
from sentspace_jax.models.capabilities import capabilities_of
from sentspace_jax.models.units import record_units
from sentspace_jax.space import SentenceSpace
from sentspace_jax.space.prompts import Prompts, frame_texts
from sentspace_jax.text.sentences import Texts, check_lengths

__all__ = ["mean_activations", "mean_difference"]


def mean_activations(
    space: SentenceSpace, texts: Texts, *, prompts: Prompts | None = None, chat: bool = False
) -> np.ndarray:
    """[N, dim]: the plain model's state that z would be added to, averaged over each text."""
    network = space.model.network
    if space.dim != network.offset_dim or not capabilities_of(network).groups_at_offset:
        raise InputError(
            "hidden states compare with z only at the model's own dim: "
            "of an LSTM, or of a transformer at blocks after the first"
        )
    sentences = space.tokenize(texts)
    check_lengths(space.model, sentences)
    if empty := [one.row for one in sentences if not len(one.ids)]:
        raise InputError(f"texts[{empty[0]}] is empty, so it has no activations")
    framing = frame_texts(space.model, sentences, prompts, chat, True, DEFAULT_MAX_SCORED_TOKENS)
    means = np.zeros((len(sentences), space.dim), np.float32)
    for one, states in map_sentences(_states, space, sentences, means.copy(), framing):
        means[one.row] = states[1:].mean(axis=0)  # the first is of the input before the text
    return means


def mean_difference(
    space: SentenceSpace,
    source: Texts,
    target: Texts,
    *,
    prompts: Prompts | None = None,
    chat: bool = False,
) -> np.ndarray:
    """mean(activations of target) - mean(activations of source) [dim], after the same prompts.

    It is contrastive activation addition (Panickssery et al. 2024), with each text's activations
    averaged over its tokens. Multiply it by a strength, and use it wherever a z is taken.
    """
    if prompts is not None and not isinstance(prompts, str):
        prompts = prompts if hasattr(prompts, "__len__") else list(prompts)  # it is read twice
    means = [mean_activations(space, one, prompts=prompts, chat=chat) for one in (source, target)]
    if not all(map(len, means)):
        raise InputError("a mean difference needs at least one source text and one target text")
    return means[1].mean(axis=0) - means[0].mean(axis=0)


@full_precision
def _states(network: Any, injection: Injection, z: Array, tokens: Tokens) -> Array:
    if capabilities_of(network).has_states_at_offset:
        return network.states_at_offset(tokens.inputs)
    recorded = record_units(network, injection(z), tokens.inputs)
    return jnp.concatenate([recorded[group] for group in network.groups_at_offset], axis=1)
