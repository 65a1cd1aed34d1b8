"""Laying token ids out as padded arrays for teacher forcing."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from sentspace_jax.base import Array, Tokenizer, Tokens
from sentspace_jax.errors import InputError
from sentspace_jax.text.examples import Example, Prompt, end_ids

TokenIds = Sequence[int] | np.ndarray


def check_ids(ids: np.ndarray, vocab_size: int) -> None:
    """Refuses an id outside the vocabulary, which a device would silently clamp."""
    outside = ids[(ids < 0) | (ids >= vocab_size)]
    if len(outside):
        raise InputError(f"token id {outside[0]} is outside the vocabulary of {vocab_size}")


def pad_tokens(
    sentences: Sequence[TokenIds],
    *,
    start_id: int,
    end_id: int,
    positions: int | None = None,
    rows: int | None = None,
    vocab_size: int | None = None,
    prompts: Sequence[TokenIds] | None = None,
    end: bool = True,
) -> Tokens:
    """Pads sentences to one length, as the inputs and targets of teacher forcing.

    A row's targets are its prompt, its sentence and the end token. Its inputs are the same tokens
    one position later, after the start token.

    Args:
        sentences: The token ids of N sentences, without start or end tokens.
        start_id: The first input of every row.
        end_id: The token that ends a sentence. It also fills the padding.
        positions: The padded length T. By default it is just enough for the longest row.
        rows: The number of rows, by default N. Any further rows have length 0.
        vocab_size: If it is given, the ids are checked against it. Compiled code cannot refuse
            an id that is too large.
        prompts: The ids of one prompt for each sentence, without the start token. A prompt
            precedes its sentence and carries no loss.
        end: Whether an end token follows each sentence.

    Returns:
        `Tokens` of NumPy arrays: `inputs` and `targets` [rows, T], `length` [rows] and, if there
        are prompts, `prompt_length` [rows].

    Raises:
        InputError: If an id is outside the vocabulary, or prompts and sentences differ in number.
    """
    if rows is None:
        rows = len(sentences)
    prompt_length = None
    if prompts is not None:
        if len(prompts) != len(sentences):
            raise InputError(f"{len(prompts)} prompts do not pair with {len(sentences)} sentences")
        prompt_length = np.zeros(rows, np.int32)
        prompt_length[: len(prompts)] = [len(prompt) for prompt in prompts]
        sentences = [[*prompt, *ids] for prompt, ids in zip(prompts, sentences, strict=True)]
    if positions is None:
        positions = max(map(len, sentences)) + end
    targets = np.full((rows, positions), end_id, np.int32)
    length = np.zeros(rows, np.int32)
    length[: len(sentences)] = list(map(len, sentences))
    if len(sentences):
        targets[np.arange(positions) < length[:, None]] = np.concatenate(sentences)
    length[: len(sentences)] += end
    inputs = np.roll(targets, 1, axis=1)
    inputs[:, 0] = start_id
    if vocab_size is not None:
        check_ids(np.append(targets, start_id), vocab_size)
    arrays = cast(tuple[Array, Array, Array, Array], (inputs, targets, length, prompt_length))
    return Tokens(*arrays, end=bool(end))


def pad_for(
    tokenizer: Tokenizer,
    sentences: Sequence[TokenIds],
    positions: int | None = None,
    rows: int | None = None,
) -> Tokens:
    """Calls `pad_tokens` with a tokenizer's start token and its first end token."""
    return pad_tokens(
        sentences,
        start_id=tokenizer.start_id,
        end_id=tokenizer.end_ids[0],
        positions=positions,
        rows=rows,
    )


def pad_examples(
    examples: Sequence[Example], tokenizer: Tokenizer, positions: int | None = None
) -> Tokens:
    """Pads one or more examples to [N, positions], each preceded by its prompt.

    By default there are just enough positions for the longest.
    """
    prompts = [example.prompt for example in examples]
    texts = [example.ids for example in examples]
    return _pad_after(prompts, texts, examples[0].end, tokenizer, positions)


def pad_prompts(prompts: Sequence[Prompt | None], tokenizer: Tokenizer, positions: int) -> Tokens:
    """Pads one or more prompts to [N, positions], for a decoder to continue."""
    return _pad_after(prompts, [[]] * len(prompts), True, tokenizer, positions)


def _pad_after(
    prompts: Sequence[Prompt | None],
    texts: Sequence[TokenIds],
    end: bool,
    tokenizer: Tokenizer,
    positions: int | None,
) -> Tokens:
    start_id: Any = tokenizer.start_id
    prompt_ids = None
    if prompts[0] is not None:
        # A chat template chooses its own first input, so each row gets the one from its prompt.
        start_id = [prompt.ids[0] for prompt in prompts if prompt is not None]
        prompt_ids = [prompt.ids[1:] for prompt in prompts if prompt is not None]
    end_id = end_ids(tokenizer, prompts[0])[0]
    return pad_tokens(
        texts, start_id=start_id, end_id=end_id, positions=positions, prompts=prompt_ids, end=end
    )
