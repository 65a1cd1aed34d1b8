"""Token healing, for a prompt that ends in a space.

A space belongs to the word after it, so a model has seen one by itself only before rare bytes.
The prompt gives its last space back, and the first new token must then begin with one. Any others
stay, as they may be indentation.
"""

import logging
from collections.abc import Sequence

import numpy as np

from sentspace_jax.base import LanguageModel
from sentspace_jax.storage.framing import Framing, Prompt

logger = logging.getLogger(__name__)


def heal_prompts(
    model: LanguageModel, prompts: Sequence[Prompt], chat: bool, kept: Framing
) -> tuple[Sequence[Prompt], np.ndarray, np.ndarray | None]:
    """The prompts to read, which of them were healed [N], and the tokens that may follow [V]."""
    tokenizer, untouched = model.tokenizer, {one.ids for one in kept.prompts or ()}

    texts = [
        model.preprocess(one.given)
        if isinstance(one.given, str) and not chat and one.ids not in untouched
        else ""
        for one in prompts
    ]
    healed = np.array([text.endswith(" ") and not text.isspace() for text in texts], bool)
    if left := sum(text == " " or text.endswith("  ") for text in texts):
        logger.warning(
            f"{left} of {len(texts)} prompts end in a space that follows no word, "
            "which a model seldom sees outside code"
        )
    if not healed.any():
        return prompts, healed, None
    shorter = [
        one._replace(ids=(tokenizer.start_id, *tokenizer.encode(text[:-1]))) if flag else one
        for one, text, flag in zip(prompts, texts, healed, strict=True)
    ]
    # After some text, since a decoder may drop the space that a whole text begins with.
    anchor = tokenizer.encode("a")
    wanted, vocabulary = tokenizer.decode(anchor) + " ", range(len(model.network.readout.bias))
    allowed = np.array([tokenizer.decode([*anchor, one]).startswith(wanted) for one in vocabulary])
    if allowed.sum() < 2:  # this tokenizer joins no space to a word
        return prompts, np.zeros_like(healed), None
    return shorter, healed, allowed
