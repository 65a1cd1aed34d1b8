"""Evaluation on minimal pairs: does a model prefer the grammatical sentence of each pair?

A minimal pair is two sentences that differ in one respect, such as "the keys are here" and "the
keys is here". `read_pairs` reads them from a file, `judge_pairs` scores both sentences of each, and
`accuracy` counts how often the grammatical sentence is the likelier. Preference data is
evaluated in the same way, with both answers of a pair scored after its prompt.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.stats

from sentspace_jax.errors import InputError
from sentspace_jax.space import SentenceSpace
from sentspace_jax.text.reading.minimal_pairs import MinimalPair, read_pairs
from sentspace_jax.text.sentences import as_text, check_lengths, tokenize

__all__ = [
    "Accuracy",
    "Judgement",
    "MinimalPair",
    "accuracy",
    "accuracy_by_set",
    "judge_pairs",
    "read_pairs",
]


class Judgement(NamedTuple):
    """The log-probabilities that a model gives to the two sentences of a minimal pair.

    The end token is not scored, so a pair may also consist of two unfinished sentences. In a chat
    each is a whole answer, so the token that ends the turn is scored too.

    Attributes:
        pair: The pair that was scored.
        good_log_prob: The natural logarithm of the probability of the grammatical sentence.
        bad_log_prob: The natural logarithm of the probability of the ungrammatical sentence.
    """

    pair: MinimalPair
    good_log_prob: float
    bad_log_prob: float

    @property
    def correct(self) -> bool:
        """Whether the model prefers the grammatical sentence. A tie counts as wrong."""
        return self.good_log_prob > self.bad_log_prob


class Accuracy(NamedTuple):
    """How often a model prefers the grammatical sentence of a minimal pair.

    Attributes:
        pairs: The number of pairs.
        accuracy: The percentage of the pairs that were judged correctly, from 0 to 100.
        low: The lower end of Wilson's 95% interval for that percentage.
        high: The upper end of that interval.
    """

    pairs: int
    accuracy: float
    low: float
    high: float


def judge_pairs(
    space: SentenceSpace,
    pairs: Sequence[MinimalPair],
    *,
    chat: bool = False,
    system: str | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> list[Judgement]:
    """Scores both sentences of each minimal pair under the model, without any vector.

    Args:
        space: The space whose model is evaluated.
        pairs: The minimal pairs, as `read_pairs` returns them. The sentences of a pair that has a
            prompt are scored after it.
        chat: Whether the prompts go through the model's chat template.
        system: In a chat, a system message that goes before each prompt.
        chat_template_kwargs: Variables for the chat template, such as `enable_thinking`.
        progress: Whether to show a progress bar.

    Returns:
        One judgement for each pair, in the same order.

    Raises:
        InputError: If a sentence is not a text, or is too long for the model, or if a
            prompt does not suit `chat`.
    """
    for pair in pairs:
        pair.check_suits(chat)
    originals = [
        as_text(getattr(pair, side), f"pairs[{row}].{side}")
        for row, pair in enumerate(pairs)
        for side in ("good", "bad")
    ]
    sentences = tokenize(space.model, originals)
    check_lengths(space.without_prefix().model, sentences)
    prompts = [
        prompt or "" for pair in pairs for prompt in (pair.prompt, pair.bad_prompt or pair.prompt)
    ]
    has_prompts = chat or any(prompts)
    # Each distinct text is scored once, so two texts that preprocessing makes equal tie exactly.
    # After a prompt, a space that preprocessing strips can still count.
    keys = [
        (json.dumps(prompt, default=repr), sentence.text, has_prompts and original[:1] == " ")
        for prompt, sentence, original in zip(prompts, sentences, originals, strict=True)
    ]
    rows = {key: row for row, key in enumerate(keys)}
    scores = space.score(
        [originals[row] for row in rows.values()],
        prompts=[prompts[row] for row in rows.values()] if has_prompts else None,
        chat=chat,
        system=system,
        chat_template_kwargs=chat_template_kwargs,
        progress=progress,
    )
    log_probs = scores.log_prob if chat else scores.log_prob - scores.end_log_prob
    found = dict(zip(rows, log_probs.tolist(), strict=True))
    both = np.reshape([found[key] for key in keys], (-1, 2)).tolist()
    return [Judgement(pair, *log_probs) for pair, log_probs in zip(pairs, both, strict=True)]


def accuracy(judgements: Sequence[Judgement]) -> Accuracy:
    """Computes the percentage of minimal pairs that were judged correctly, with its interval.

    If a share p of n pairs is correct, the 95% interval of Wilson 1927, with z = 1.96, is

        (p + z^2 / 2n +- z sqrt(p (1 - p) / n + z^2 / 4n^2)) / (1 + z^2 / n)

    Args:
        judgements: The result of `judge_pairs`.

    Returns:
        The number of pairs, the percentage and its interval.

    Raises:
        InputError: If there are no judgements.
    """
    if not judgements:
        raise InputError("accuracy needs at least one pair")
    correct = sum(judgement.correct for judgement in judgements)
    test = scipy.stats.binomtest(correct, len(judgements))
    shares = test.statistic, *test.proportion_ci(method="wilson")
    return Accuracy(len(judgements), *(100 * float(share) for share in shares))


def accuracy_by_set(judgements: Sequence[Judgement]) -> dict[str, Accuracy]:
    """Computes the accuracy separately for each set of minimal pairs.

    Args:
        judgements: The result of `judge_pairs`. A pair's `group` names the set that it belongs to.

    Returns:
        The accuracy of each set by its name, in the order in which the sets first appear.
    """
    groups: dict[str, list[Judgement]] = {}
    for judgement in judgements:
        groups.setdefault(judgement.pair.group, []).append(judgement)
    return {group: accuracy(members) for group, members in groups.items()}
