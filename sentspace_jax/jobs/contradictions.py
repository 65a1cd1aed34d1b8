"""Refusing examples that no one vector can all say exactly.

Under one vector, the model's next token depends only on the tokens that it has read. So two
examples contradict each other if they ask for different tokens after the same tokens. It does not
matter how many of those were a prompt's, and how many the model had to say itself.
"""

from collections.abc import Sequence

import numpy as np

from sentspace_jax.engine.engine import Engine
from sentspace_jax.errors import InputError
from sentspace_jax.jobs.rows import obstacles
from sentspace_jax.text.examples import Example

_END = -1  # It stands for the end token.


def check_no_contradiction(engine: Engine, examples: Sequence[Example], lines: np.ndarray) -> None:
    """Refuses a shared fit for exact answers in which two examples contradict each other.

    A loss on the whole distribution, such as the likelihood, can share the probability among
    several answers to one prompt. Its fit is never refused.

    Args:
        engine: The model and the recipe.
        examples: N whole texts, numbered from 0. Those that will not be fitted are ignored.
        lines: [N], the line on which each text began in its file, or 0.

    Raises:
        InputError: With the lines or the indices of the first two such examples.
    """
    if engine.recipe.traits.needs_all_logits:
        return
    reasons = obstacles(engine, examples)
    fitted = [example for example, reason in zip(examples, reasons, strict=True) if not reason]
    found = find_contradiction(fitted)
    if found is None:
        return
    numbers = [lines[example.text_index] for example in found]
    names = [f"texts[{example.text_index}]" for example in found]
    if all(numbers) and numbers[0] != numbers[1]:
        names = [f"line {number}" for number in numbers]
    remedy = "remove one of them" if found[0].prompt else "give them prompts, leave out --shared"
    raise InputError(
        f"one vector cannot say both {names[0]} and {names[1]}: {_cause(*found)}; {remedy}, "
        "or give --objective likelihood to make both likelier"
    )


def find_contradiction(examples: Sequence[Example]) -> tuple[Example, Example] | None:
    """Returns the first two examples that ask for different tokens after the same ones, if any."""
    # A context is a sequence of tokens. Each gets a number, from the context that it extends.
    contexts: dict[tuple[int, int], int] = {}
    demands: dict[int, tuple[int, Example]] = {}
    for example in examples:
        given = _prompt_ids(example)
        ending = [_END] if example.end else []
        context = -1
        for position, token in enumerate([*given, *example.ids.tolist(), *ending]):
            if position >= len(given):
                demanded, earlier = demands.setdefault(context, (token, example))
                if demanded != token:
                    return earlier, example
            context = contexts.setdefault((context, token), len(contexts))
    return None


def _prompt_ids(example: Example) -> tuple[int, ...]:
    return () if example.prompt is None else example.prompt.ids


def _cause(first: Example, second: Example) -> str:
    """Says how two examples contradict each other."""
    texts = f"{first.text!r:.40} and {second.text!r:.40}"
    if _prompt_ids(first) != _prompt_ids(second):
        return f"the prompt of one goes on as the other's text does, and then {texts} part ways"
    if first.prompt is None or second.prompt is None:
        prompts = "they have no prompts"
    elif first.prompt.given == second.prompt.given:
        prompts = "they have the same prompt"
    else:
        prompts = "the model reads their prompts as the same tokens"
    shorter, longer = sorted([first.text, second.text], key=len)
    if shorter == longer or (not first.end and longer.startswith(shorter)):
        return f"{prompts}, and {texts} spell their common start with different tokens"
    return f"{prompts}, and the different texts {texts}"
