"""Makes a `transformers` model compute and decode as the vector's fit did.

Each context manager here changes some of the model's settings for the length of a `steered` block,
and then restores them.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from sentspace_jax.storage.vectors import Vectors

# For each setting that changes what `generate` picks, the value under which it is plainly greedy.
_GREEDY = {
    "do_sample": False,
    "num_beams": 1,
    "num_return_sequences": 1,
    "repetition_penalty": 1.0,
    "encoder_repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "encoder_no_repeat_ngram_size": 0,
    "min_length": 0,
    **dict.fromkeys(["min_new_tokens", "suppress_tokens", "begin_suppress_tokens"]),
    **dict.fromkeys(["bad_words_ids", "sequence_bias", "exponential_decay_length_penalty"]),
    **dict.fromkeys(["forced_bos_token_id", "forced_eos_token_id", "guidance_scale"]),
}


def named_ids(model: Any, key: str) -> list[int]:
    """Returns the ids that the model's two configs give for this key.

    A fit reads both config.json and generation_config.json, which often differ in a fine-tune.
    `generate` reads only the second.
    """
    config = model.config
    if getattr(config, key, None) is None:  # a multimodal model may name it only for its text part
        config = config.get_text_config()
    configs = config, getattr(model, "generation_config", None)
    values = [getattr(config, key, None) for config in configs]
    return [int(token) for value in values if value is not None for token in np.ravel(value)]


def end_ids(model: Any, vector: Vectors) -> list[int]:
    """Returns the ids that end a text under this vector: the model's, and a chat's end of turn."""
    named = named_ids(model, "eos_token_id")
    ids = [token for token in named if 0 <= token < model.config.get_text_config().vocab_size]
    if vector.framing.end_of_turn is not None:
        ids.append(vector.framing.end_of_turn)
    return list(dict.fromkeys(ids))


@contextlib.contextmanager
def decoding_as_fitted(model: Any, vector: Vectors, is_exact: bool) -> Iterator[None]:
    """Sets the defaults of `generate`. Arguments that the caller passes to it still override them.

    Args:
        model: The causal language model.
        vector: The vector. The tokens that ended a text in its fit end a text here too.
        is_exact: Whether the vector is to say exact texts, which takes plain greedy decoding. Many
            checkpoints ask for sampling or for a repetition penalty.
    """
    config = getattr(model, "generation_config", None)
    changes: dict[str, Any] = {}
    if is_exact:
        # Settings that the checkpoint leaves open are set too, or a `pipeline` would sample.
        changes = {key: value for key, value in _GREEDY.items() if hasattr(config, key)}
    if config is not None and (is_exact or vector.chat):
        changes["eos_token_id"] = end_ids(model, vector) or None
    with contextlib.ExitStack() as stack:
        for key, value in changes.items():
            stack.callback(setattr, config, key, getattr(config, key))
            setattr(config, key, value)
        yield


@contextlib.contextmanager
def without_dropout(model: Any) -> Iterator[None]:
    """Puts the model in evaluation mode, in which the vector was fitted."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


@contextlib.contextmanager
def capping_attention(model: Any) -> Iterator[None]:
    """Makes Gemma 2 cap its attention scores, which its default attention, "sdpa", leaves out."""
    config = model.config
    has_cap = config.model_type == "gemma2" and config.attn_logit_softcapping is not None
    with contextlib.ExitStack() as stack:
        if has_cap and config._attn_implementation == "sdpa":
            stack.callback(model.set_attn_implementation, "sdpa")
            model.set_attn_implementation("eager")
        yield


@contextlib.contextmanager
def growing_cache(model: Any) -> Iterator[None]:
    """Makes `generate` use a dynamic cache, since a static one has no room for a prefix.

    A static cache only serves compilation, and the model is not compiled while it is steered.
    """
    if not hasattr(model, "generate"):
        yield
        return
    generate = model.generate
    was_replaced = "generate" in vars(model)

    @functools.wraps(generate)
    def generate_dynamically(*args: Any, **options: Any) -> Any:
        config = options.get("generation_config") or model.generation_config
        if "static" in (options.get("cache_implementation", config.cache_implementation) or ""):
            options["cache_implementation"] = "dynamic"
        return generate(*args, **options)

    model.generate = generate_dynamically
    try:
        yield
    finally:
        if was_replaced:
            model.generate = generate
        else:
            del model.generate
