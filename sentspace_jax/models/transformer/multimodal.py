"""Finds the language model's settings in the config of a model that also takes images.

Such a model keeps them under `text_config`. Given only text, it computes what its language model
does, so the rest of its config and of its tensors is left unread.
"""

import dataclasses

from sentspace_jax.models.transformer.config import Config
from sentspace_jax.models.transformer.families import FAMILIES, Family

MULTIMODAL = {"gemma3": ("gemma3_text",), "mistral3": ("mistral", "ministral", "ministral3")}
"""For each such `model_type`, the families that its language model may have, the default first."""

# For these keys `transformers` prefers the top level to `text_config`.
_OUTER_KEYS = "bos_token_id", "eos_token_id", "dtype", "torch_dtype"
_TIED = "tie_word_embeddings"


def text_part(config: Config) -> tuple[Config, Family]:
    """Returns the config and the family of the language model within a multimodal model.

    Args:
        config: The whole config.json, whose `model_type` is in `MULTIMODAL`. The result keeps that
            `model_type`.

    Raises:
        InputError: If the language model is not described, or is not of a supported family.
    """
    model_type = config.get("model_type", MULTIMODAL)
    for key in "quantization_config", "auto_map":
        config.require(key, None)
    text = Config(config.get("text_config", dict), f"{config.source}: text_config")
    names = MULTIMODAL[model_type]
    family = FAMILIES[text.get("model_type", names, names[0])]
    values = {**text.values, "model_type": model_type}
    values |= {key: config.get(key) for key in _OUTER_KEYS if config.get(key) is not None}
    # The readout belongs to the outer model, which does not apply Gemma's cap on the logits.
    values["final_logit_softcapping"] = None
    # The outer model ties its readout by default, but not if the checkpoint has one of its own.
    # That is how Mistral Small 3.1 loads, whose config does not mention tying.
    may_tie = config.get(_TIED, bool, True)
    if not may_tie:
        values[_TIED] = False
    return text._replace(values=values), dataclasses.replace(family, ties_if_absent=may_tie)
