"""Trains a vector both with and without the start token, for tools that do not add one.

This library begins every text with the start token. For GPT-2, Pythia, SmolLM2 and Qwen, neither
`transformers` nor llama.cpp does. The first position draws much of every block's attention (Xiao et
al. 2024), so a vector that has only ever met the start token there works badly without it.
"""

from collections.abc import Sequence

from sentspace_jax.base import LanguageModel
from sentspace_jax.learning.items import Item
from sentspace_jax.learning.lanes import Passage
from sentspace_jax.text.tokenizer import PretrainedTokenizer


def start_is_optional(model: LanguageModel) -> bool:
    """Tells whether other tools give the model a text, outside a chat, without the start token."""
    tokenizer = model.tokenizer
    if not isinstance(tokenizer, PretrainedTokenizer):
        return False
    # A GGUF file says in its metadata what a tokenizer.json says in its post-processor.
    return not (tokenizer.adds_start or model.chat_needs_start)


def drop_alternate_starts(items: Sequence[Item], step: int) -> list[Item]:
    """Takes the start token off every second item. Which half loses it changes with the `step`.

    The two halves are listed apart, so that each still shares its common beginning in a lane.
    """
    return [*items[step % 2 :: 2], *map(without_start, items[1 - step % 2 :: 2])]


def without_start(item: Item) -> Item:
    """Returns an item without its start token, or unchanged if that would spoil what it teaches.

    A text that has no prompt loses its first scored token, since nothing is left to predict that
    from. So a text of one token keeps its start, as does a pair whose answers begin differently.
    """
    passages = tuple(Passage(ids[1:], min(scored, len(ids) - 2)) for ids, scored in item.passages)
    shorter = Item(passages)
    begin_alike = len({passage.ids[0] for passage in passages}) == 1
    if not begin_alike or not all(passage.scored for passage in passages):
        return item
    return shorter._replace(teacher=item.teacher and item.teacher._replace(scored=shorter.scored))
