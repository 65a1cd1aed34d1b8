"""The baseline that needs no fitting: the plain model's states, averaged over a sentence."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from sentspace_jax.base import Array, Injection, Model, Tokens
from sentspace_jax.decoding.scoring import map_sentences
from sentspace_jax.errors import InputError
from sentspace_jax.models.injection import Identity
from sentspace_jax.models.units import record_units
from sentspace_jax.space import SentenceSpace
from sentspace_jax.text.sentences import check_lengths


def groups_at_site(space: SentenceSpace) -> tuple[str, ...]:
    """The groups of units that z is added to, in z's order."""
    groups = getattr(space.model.network, "groups_at_offset", ())
    if groups and isinstance(space.injection, Identity):
        return groups
    raise InputError(
        "hidden states compare with z only at the model's own dim: "
        "of an LSTM, or of a transformer at blocks after the first"
    )


def mean_states(space: SentenceSpace, texts: Sequence[str]) -> np.ndarray:
    """[N, dim]: the state that z would be added to, averaged over each text's tokens."""
    groups, sentences = groups_at_site(space), space.tokenize(texts)
    check_lengths(space.model, sentences)
    z, means = space.rows_for(None, len(sentences)), np.zeros((len(sentences), space.dim))
    for one, states in map_sentences(_states, space, sentences, z, groups=groups):
        means[one.row] = states[1:].mean(axis=0)
    return means


def _states(
    network: Model, injection: Injection, z: Array, tokens: Tokens, *, groups: Sequence[str]
) -> Array:
    recorded = record_units(network, injection(z), tokens.inputs)
    return jnp.concatenate([recorded[group] for group in groups], axis=1)
