"""Steering vectors that are read from a model's activations instead of being fitted.

They are the usual way to steer a model, and so the baseline for a fitted shared vector.
"""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from sentspace_jax.base import Array, Injection, Tokens
from sentspace_jax.engine.scoring import map_examples
from sentspace_jax.errors import InputError
from sentspace_jax.jax_utils.precision import full_precision
from sentspace_jax.limits import DEFAULT_MAX_SCORED_TOKENS
from sentspace_jax.models.capabilities import capabilities_of
from sentspace_jax.models.units import record_units
from sentspace_jax.space import SentenceSpace
from sentspace_jax.space.examples import examples_to_fit
from sentspace_jax.space.prompts import Prompts
from sentspace_jax.text.messages import ChatSettings
from sentspace_jax.text.sentences import Texts, check_lengths

__all__ = ["mean_activations", "mean_difference"]


def mean_activations(
    space: SentenceSpace,
    texts: Texts,
    *,
    prompts: Prompts | None = None,
    chat: bool = False,
    system: str | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
) -> np.ndarray:
    """Averages the model's hidden state over the tokens of each text, without any vector.

    The state is read where z would be added, so the result can be used as a z.

    Args:
        space: A space at the model's own dim. Its model must be an LSTM, or a transformer whose
            site consists of blocks after the first.
        texts: The N texts.
        prompts: One prompt for all the texts, or one for each. The model reads the prompt first,
            but the prompt's activations are not averaged.
        chat: Whether each prompt is a user's turn, which the model's chat template formats.
        system: In a chat, a system message that goes before each prompt.
        chat_template_kwargs: Variables for the chat template, such as `enable_thinking`.

    Returns:
        A float32 array of shape [N, dim].

    Raises:
        InputError: If the space is of another kind, or a text is empty or too long.
    """
    network = space.model.network
    if space.dim != network.offset_dim or not capabilities_of(network).groups_at_offset:
        raise InputError(
            "hidden states compare with z only at the model's own dim: "
            "of an LSTM, or of a transformer at blocks after the first"
        )
    sentences = space.tokenize(texts)
    check_lengths(space.model, sentences)
    empty = [sentence.text_index for sentence in sentences if not len(sentence.ids)]
    if empty:
        raise InputError(f"texts[{empty[0]}] is empty, so it has no activations")
    settings = ChatSettings(system, chat_template_kwargs)
    examples = examples_to_fit(
        space.model, sentences, prompts, chat, True, DEFAULT_MAX_SCORED_TOKENS, settings
    )
    means = np.zeros((len(sentences), space.dim), np.float32)
    for example, states in map_examples(_states, space, examples, means.copy()):
        # The first state belongs to the token before the text.
        means[example.text_index] = states[1:].mean(axis=0)
    return means


def mean_difference(
    space: SentenceSpace,
    source: Texts,
    target: Texts,
    *,
    prompts: Prompts | None = None,
    chat: bool = False,
    system: str | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
) -> np.ndarray:
    """Computes a steering vector as the difference between two groups' mean activations.

    This is contrastive activation addition (Panickssery et al. 2024), with each text's activations
    averaged over its tokens. Multiply the result by a strength, and use it wherever a z is taken.

    Args:
        space: A space that `mean_activations` accepts.
        source: Texts of the kind to steer away from.
        target: Texts of the kind to steer towards.
        prompts: The prompts that precede the texts of both groups: one for all, or one for each
            text of a group.
        chat: Whether each prompt is a user's turn, which the model's chat template formats.
        system: In a chat, a system message that goes before each prompt.
        chat_template_kwargs: Variables for the chat template, such as `enable_thinking`.

    Returns:
        The target group's mean minus the source group's mean, of shape [dim].

    Raises:
        InputError: If a group has no text, or `mean_activations` refuses the space or a text.
    """
    if prompts is not None and not isinstance(prompts, str):
        prompts = prompts if hasattr(prompts, "__len__") else list(prompts)  # it is read twice
    options: dict[str, Any] = {
        "prompts": prompts,
        "chat": chat,
        "system": system,
        "chat_template_kwargs": chat_template_kwargs,
    }
    source_means = mean_activations(space, source, **options)
    target_means = mean_activations(space, target, **options)
    if not len(source_means) or not len(target_means):
        raise InputError("a mean difference needs at least one source text and one target text")
    return target_means.mean(axis=0) - source_means.mean(axis=0)


@full_precision
def _states(network: Any, injection: Injection, z: Array, tokens: Tokens) -> Array:
    """Returns the hidden states [T, dim] of one text, at the place where the offset is added."""
    if capabilities_of(network).has_states_at_offset:
        return network.states_at_offset(tokens.inputs)
    recorded = record_units(network, injection(z), tokens.inputs)
    return jnp.concatenate([recorded[group] for group in network.groups_at_offset], axis=1)
