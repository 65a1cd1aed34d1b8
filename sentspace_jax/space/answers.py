"""Taking off a caller's text what the model's input holds anyway, so that it is not there twice."""

import logging
from collections.abc import Sequence

import numpy as np

from sentspace_jax.base import LanguageModel
from sentspace_jax.space.chats import template_of
from sentspace_jax.text.continuation import adds_a_space, tokenizer_after
from sentspace_jax.text.display import counted
from sentspace_jax.text.examples import Example, Prompt, end_ids
from sentspace_jax.text.messages import continues_a_turn

logger = logging.getLogger(__name__)


def trimmed(
    model: LanguageModel, examples: Sequence[Example], *, notice: bool = True
) -> list[Example]:
    """Returns examples, which have their prompts and endings, as they are fitted and scored.

    Token ids lose a start token before them and an end token after them, as other libraries'
    tokenizers add. An answer loses its leading spaces where a chat template writes a space of its
    own in their place, which is reported under `notice`.
    """
    if not any(example.source.by_ids or example.prompt for example in examples):
        return list(examples)
    results = []
    for example in examples:
        trim = _without_start_and_end if example.by_ids else _without_leading_spaces
        results.append(trim(model, example))
    pairs = zip(examples, results, strict=True)
    count = sum(not old.by_ids and old.text != new.text for old, new in pairs)
    if count and notice:
        subject = counted(count, "answer")
        logger.warning(f"the chat template takes the leading spaces off {subject}")
    return results


def _without_start_and_end(model: LanguageModel, example: Example) -> Example:
    ids = example.ids.tolist()
    if len(ids) > 1 and ids[0] == model.tokenizer.start_id:
        ids = ids[1:]
    ends = end_ids(model.tokenizer, example.prompt) if example.end else ()
    if ids and ids[-1] in ends:
        ids = ids[:-1]
    elif len(ids) > 1 and ids[-2] in ends and model.tokenizer.decode(ids[-1:]) == "\n":
        ids = ids[:-2]  # Many chat templates write a line break after the end of a turn.
    if len(ids) == len(example.ids):
        return example
    text = tokenizer_after(example.prompt, model.tokenizer).decode(ids)
    return example._replace(text=text, ids=np.array(ids, np.int32))


def _without_leading_spaces(model: LanguageModel, example: Example) -> Example:
    prompt = example.prompt
    text = example.text.lstrip(" ")
    if text in (example.text, "") or prompt is None or not _has_own_space(model, prompt):
        return example
    ids = tokenizer_after(prompt, model.tokenizer).encode(text)
    return example._replace(text=text, ids=np.array(ids, np.int32))


def _has_own_space(model: LanguageModel, prompt: Prompt) -> bool:
    """Tells whether one space comes before the answer to a prompt, however many it begins with."""
    if not prompt.chat or prompt.joined or continues_a_turn(prompt.given):
        return False
    if not prompt.spaced and not adds_a_space(model.tokenizer, model.tokenizer.encode("Hello")):
        return False
    return template_of(model).drops_leading_spaces(prompt.settings.chat_template_kwargs)
