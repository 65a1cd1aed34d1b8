"""Token healing, for a prompt that ends in a space.

Most tokenizers join a space to the word after it, so a model has seldom seen a space as a token by
itself. A *healed* prompt loses its last space, and the first new token must then begin with one.
Any further spaces stay in the prompt, because they may be indentation.
"""

import logging
from collections.abc import Collection, Sequence

import numpy as np

from sentspace_jax.base import LanguageModel
from sentspace_jax.text.examples import Prompt

logger = logging.getLogger(__name__)


def heal_prompts(
    model: LanguageModel, prompts: Sequence[Prompt], untouched: Collection[tuple[int, ...]]
) -> tuple[Sequence[Prompt], np.ndarray, np.ndarray | None]:
    """Takes the last space off each prompt that ends in one. Chats and token ids stay as they are.

    Args:
        model: The model that will continue the prompts.
        prompts: N prompts.
        untouched: The ids of prompts that must stay as they are.

    Returns:
        The N prompts to read, a mask [N] of those that were healed, and a mask [V] of the tokens
        that may follow a healed prompt. The last is None if no prompt was healed.
    """
    tokenizer = model.tokenizer

    def text_to_heal(prompt: Prompt) -> str:
        if prompt.chat or not isinstance(prompt.given, str) or prompt.ids in untouched:
            return ""
        return model.preprocess(prompt.given)

    texts = [text_to_heal(prompt) for prompt in prompts]
    healed = np.array([text.endswith(" ") and not text.isspace() for text in texts], bool)
    still_spaced = sum(text == " " or text.endswith("  ") for text in texts)
    if still_spaced:
        logger.warning(
            f"{still_spaced} of {len(texts)} prompts end in a space that follows no word, "
            "which a model seldom sees outside code"
        )
    if not healed.any():
        return prompts, healed, None
    allowed = _begins_with_a_space(model)
    if allowed.sum() < 2:  # This tokenizer does not join spaces to words.
        return prompts, np.zeros_like(healed), None
    shorter = list(prompts)
    for row in np.flatnonzero(healed).tolist():
        ids = (tokenizer.start_id, *tokenizer.encode(texts[row][:-1]))
        shorter[row] = prompts[row]._replace(ids=ids)
    return shorter, healed, allowed


def _begins_with_a_space(model: LanguageModel) -> np.ndarray:
    """Returns a mask [V] of the tokens whose text begins with a space."""
    tokenizer = model.tokenizer
    # Each token is decoded after some text, since a tokenizer may drop a text's leading space.
    anchor = tokenizer.encode("a")
    wanted = tokenizer.decode(anchor) + " "
    vocabulary = range(len(model.network.readout.bias))
    return np.array([tokenizer.decode([*anchor, token]).startswith(wanted) for token in vocabulary])
