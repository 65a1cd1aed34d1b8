"""Checks the examples of `learn` before a model is loaded. It needs neither JAX nor a tokenizer."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.storage.learning_report import Source
from sentspace_jax.text.display import counted

FEWEST_EXAMPLES = 4
"""The fewest different examples from which some can be held out."""


class Examples(NamedTuple):
    """A caller's examples, as lists of one length N. A list that is absent is None.

    Attributes:
        texts: The answers to learn from. They are absent if a prompt is imitated.
        prompts: What the model reads before each answer.
        rejected: For preference pairs, the answers to steer away from.
        names: What messages call each example, such as "pairs.csv, line 3".
        rejected_prompts: The prompts of the rejected answers, if any differs from its chosen
            answer's, as when each follows reasoning of its own.
    """

    texts: Sequence[Any] | None
    prompts: Sequence[Any] | None
    rejected: Sequence[Any] | None
    names: Sequence[str]
    rejected_prompts: Sequence[Any] | None = None

    @property
    def source(self) -> Source:
        """What kind of examples these are."""
        if self.texts is None:
            return "imitation"
        return "examples" if self.rejected is None else "preferences"

    @property
    def content(self) -> list[Any]:
        """Everything about the examples that can change a vector, as JSON values."""
        return [self.texts, self.prompts, self.rejected, self.rejected_prompts]

    def subjects(self) -> list[str]:
        """Returns a key for each example. Those with one key are held out together or not at all.

        The key is the prompt, since a held-out prompt must be a new one. Where too few prompts
        differ for that, as when one serves all the texts, the answer is part of the key.
        """
        blanks = [None] * len(self.names)
        prompts = [json.dumps(prompt, sort_keys=True) for prompt in self.prompts or blanks]
        if len(set(prompts)) >= FEWEST_EXAMPLES:
            return prompts
        return [json.dumps(parts) for parts in zip(prompts, self.texts or blanks, strict=True)]


def check_examples(train: Examples, dev: Examples | None, imitate: str | None, chat: bool) -> None:
    """Refuses examples that nothing can be learned from, or that do not suit the options.

    Args:
        train: The examples to learn from.
        dev: The caller's held-out examples, or None if a share of `train` is to be held out.
        imitate: The prompt to imitate, if any.
        chat: Whether the prompts go through the chat template.
    """
    if imitate is not None and not (isinstance(imitate, str) and imitate.strip()):
        raise InputError(f"--imitate takes the text of a prompt, not {imitate!r:.40}")
    for examples in filter(None, (train, dev)):
        _check_alone(examples, imitate is not None, chat)
    if dev is None:
        count = len(set(train.subjects()))
        if count < FEWEST_EXAMPLES:
            raise InputError(
                f"{counted(count, 'different example is', 'different examples are')} too few to "
                f"hold any out: give at least {FEWEST_EXAMPLES}, and better a few dozen, or give "
                "--dev; for exact answers to a few prompts, use encode --shared"
            )
    elif dev.source != train.source or (dev.prompts is None) != (train.prompts is None):
        raise InputError(
            "the held-out examples (dev) must have the same parts as the others: "
            "texts, any prompts and any rejected answers"
        )


def _check_alone(examples: Examples, imitates: bool, chat: bool) -> None:
    if imitates and (examples.texts is not None or examples.rejected is not None):
        raise answers_to_imitate("answers were given too", "leave out the answers")
    if not imitates and examples.texts is None:
        raise InputError("learn needs answers (texts), or a prompt to --imitate")
    if not examples.names:
        raise InputError("there are no examples to learn from, or none in the held-out ones (dev)")
    if examples.prompts is None and (chat or imitates):
        needs = "--imitate" if imitates else "a chat"
        raise InputError(f"{needs} needs prompts: give --prompt-column (prompts=)")
    for index, name in enumerate(examples.names):
        answers = [side[index] for side in (examples.texts, examples.rejected) if side is not None]
        if any(not (text.strip() if isinstance(text, str) else text) for text in answers):
            raise InputError(f"{name}: an answer is empty; write it, or remove the example")
        if len(answers) == 2 and answers[0] == answers[1]:
            raise same_answers(name)


def answers_to_imitate(cause: str, remedy: str) -> InputError:
    """Makes the error for answers that were given together with a prompt to imitate."""
    return InputError(
        f"--imitate takes only prompts, since the prompted model writes the answers, and {cause}: "
        f"leave out --imitate, or {remedy}"
    )


def same_answers(name: str) -> InputError:
    """Makes the error for a preference pair whose answers are equal."""
    return InputError(
        f"{name}: the rejected answer is the same as the chosen one; change it, or remove the pair"
    )


def columns_of(dev: object) -> Mapping[str, Any]:
    """Checks the argument `dev` of `learn`, and returns its `texts`, `prompts` and `rejected`."""
    names = "texts", "prompts", "rejected"
    if isinstance(dev, tuple) and len(dev) in (2, 3) and not isinstance(dev[0], str):
        return dict(zip(names, dev, strict=False))
    if not isinstance(dev, Mapping):
        return {"texts": dev}
    unknown = [key for key in dev if key not in names]
    if unknown:
        raise InputError(f"dev has the keys {', '.join(names)}, and not {unknown[0]!r:.40}")
    return dev
