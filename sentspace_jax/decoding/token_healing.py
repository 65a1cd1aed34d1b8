"""Token healing, for a prompt that ends in a space.

A space belongs to the word after it, so a model has seen one by itself only before rare bytes.
The prompt gives its last space back, and the first new token must then begin with one.
"""

from collections.abc import Sequence

import numpy as np

from sentspace_jax.base import LanguageModel
from sentspace_jax.storage.framing import Framing, Prompt


def heal_prompts(
    model: LanguageModel, prompts: Sequence[Prompt], chat: bool, kept: Framing
) -> tuple[Sequence[Prompt], np.ndarray, np.ndarray | None]:
    """The prompts to read, which of them were healed [N], and the tokens that may follow [V]."""
    tokenizer, untouched = model.tokenizer, {one.ids for one in kept.prompts or ()}

    def needs_healing(prompt: Prompt) -> bool:
        if chat or not isinstance(prompt.given, str) or prompt.ids in untouched:
            return False
        text = model.preprocess(prompt.given)
        return text.endswith(" ") and not text.isspace()

    def heal(prompt: Prompt) -> Prompt:
        ids = tokenizer.encode(model.preprocess(prompt.given)[:-1])
        return prompt._replace(ids=(tokenizer.start_id, *ids))

    healed = np.array([*map(needs_healing, prompts)], bool)
    if not healed.any():
        return prompts, healed, None
    shorter = [heal(one) if flag else one for one, flag in zip(prompts, healed, strict=True)]
    # After some text, since a decoder may drop the space that a whole text begins with.
    anchor = tokenizer.encode("a")
    wanted, vocabulary = tokenizer.decode(anchor) + " ", range(len(model.network.readout.bias))
    allowed = np.array([tokenizer.decode([*anchor, one]).startswith(wanted) for one in vocabulary])
    if allowed.sum() < 2:  # this tokenizer joins no space to a word
        return prompts, np.zeros_like(healed), None
    return shorter, healed, allowed
