"""Text that the model writes itself: neutral text, and the answers of a prompted model."""

from collections.abc import Sequence

import numpy as np

from sentspace_jax.engine.generation import generate, make_strategy
from sentspace_jax.learning.items import Item
from sentspace_jax.learning.lanes import Passage
from sentspace_jax.learning.minibatches import LANE_PLACES, Schedule
from sentspace_jax.space.facade import SentenceSpace
from sentspace_jax.text.examples import Prompt, end_ids, prompt_length
from sentspace_jax.text.sentences import longest_sentence

# Neutral samples are short, because many subjects protect more knowledge than a few long texts do.
_NEUTRAL_TOKENS = 16
_HELD_OUT_SAMPLES = 32
# Sampling a token costs about as much as training on it, so each is used about this many times.
_USES_OF_A_SAMPLE = 2.5
_SAMPLE_RANGE = (32, 2048)

# A prompted model differs from the plain one most at the start of its answer, since the later
# tokens follow from the earlier. So only one answer in several is long enough to show its ending.
_SHORT_ANSWER = 32
_LONG_ANSWER = 192
_ONE_LONG_IN = 8


def most_kept(schedule: Schedule) -> int:
    """Returns the most items of neutral or kept text that a run's steps have room for."""
    return schedule.steps * schedule.neutral_lanes * LANE_PLACES // _NEUTRAL_TOKENS


def neutral_text(
    space: SentenceSpace, schedule: Schedule, seed: int, progress: bool
) -> tuple[list[Item], list[Item]]:
    """Samples text from the plain model, and returns the items to train on and to hold out."""
    start = Prompt("", (space.model.tokenizer.start_id,))
    count = int(np.clip(most_kept(schedule) / _USES_OF_A_SAMPLE, *_SAMPLE_RANGE))
    prompts = [start] * (count + _HELD_OUT_SAMPLES)
    items = continued(space, prompts, seed, progress)
    return items[_HELD_OUT_SAMPLES:], items[:_HELD_OUT_SAMPLES]


def continued(
    space: SentenceSpace, prompts: Sequence[Prompt], seed: int, progress: bool
) -> list[Item]:
    """Lets the plain model sample a few tokens after each prompt, and makes items to keep of them.

    In a chat only the answer is scored. Otherwise the prompt is text, and is scored too.
    """
    items = []
    answers = _answers(space, prompts, _NEUTRAL_TOKENS, 1.0, seed, progress)
    for prompt, answer in zip(prompts, answers, strict=True):
        ids = (*prompt.ids, *answer)
        items.append(Item((Passage(ids, len(answer) if prompt.chat else len(ids) - 1),)))
    return items


def blank_answers(count: int) -> np.ndarray:
    """Returns an array of the shape that `prompted_answers` returns, which holds no answer."""
    return np.full((count, _LONG_ANSWER + 1), -1, np.int32)


def prompted_answers(
    space: SentenceSpace, prompts: Sequence[Prompt], end: bool, progress: bool
) -> np.ndarray:
    """Decodes the answer to each of N prompts greedily, as ids [N, T] that are padded with -1.

    Outside a chat an answer ends with its first line, since the model would go on to invent further
    questions. Unless `end` is true, an end token is left out where there is text before it.
    """
    answers = blank_answers(len(prompts))
    rows = np.arange(len(prompts))
    is_long = (rows % _ONE_LONG_IN == 0) & prompts[0].chat
    for chosen, tokens in ((rows[~is_long], _SHORT_ANSWER), (rows[is_long], _LONG_ANSWER)):
        found = _answers(space, [prompts[row] for row in chosen], tokens, 0.0, 0, progress)
        for row, answer in zip(chosen, found, strict=True):
            ids = answer if prompts[row].chat else _first_line(space, answer)
            if not end and len(ids) > 1 and ids[-1] in end_ids(space.model.tokenizer, prompts[row]):
                ids = ids[:-1]
            answers[row, : len(ids)] = ids
    return answers


def _answers(
    space: SentenceSpace,
    prompts: Sequence[Prompt],
    tokens: int,
    temperature: float,
    seed: int,
    progress: bool,
) -> list[list[int]]:
    """Returns the ids, with any end token, that the plain model says after each prompt."""
    if not prompts:
        return []
    model = space.model
    strategy = make_strategy(
        samples=1,
        seed=seed,
        temperature=temperature,
        top_k=None,
        top_p=1.0,
        beam=None,
        length_penalty=0.0,
        clean=False,
    )
    zeros = np.broadcast_to(np.zeros(space.dim, np.float32), (len(prompts), space.dim))
    as_they_are = {prompt.ids for prompt in prompts}
    # A prompt that nearly fills the model's context gets a shorter answer, and no other does.
    caps = np.array([min(tokens, longest_sentence(model) - prompt_length(p)) for p in prompts])
    answers = {}
    for cap in np.unique(caps).tolist():
        rows = np.flatnonzero(caps == cap).tolist()
        chosen = [prompts[row] for row in rows]
        z = zeros[: len(rows)]
        found = generate(space, model.network, chosen, z, strategy, cap, as_they_are, progress)
        for row, generated in zip(rows, found, strict=True):
            ending = end_ids(model.tokenizer, prompts[row])[: generated.finished]
            answers[row] = [*generated.ids, *ending]
    return [answers[row] for row in range(len(prompts))]


def _first_line(space: SentenceSpace, ids: list[int]) -> list[int]:
    """Cuts ids after the token that holds the first line break after some text."""
    for count in range(1, len(ids)):
        if "\n" in space.model.tokenizer.decode(ids[:count]).lstrip():
            return ids[:count]
    return ids
