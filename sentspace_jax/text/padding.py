"""Laying token ids out as padded arrays for teacher forcing."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from sentspace_jax.base import Array, Tokenizer, Tokens
from sentspace_jax.errors import InputError
from sentspace_jax.storage.framing import Framing

TokenIds = Sequence[int] | np.ndarray


def check_ids(ids: np.ndarray, vocab_size: int) -> None:
    """Refuses an id outside the vocabulary, which a device would clamp silently."""
    if len(outside := ids[(ids < 0) | (ids >= vocab_size)]):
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
    """Lays sentences out as [rows, positions] on the host. Spare rows have length 0.

    Give `vocab_size` to have ids checked: compiled code cannot refuse one that is too large.
    `prompts` has one for each sentence, which follows the start token and carries no loss.
    Unless `end`, no end token follows a sentence.
    """
    prompt_length = None
    if prompts is not None:
        if len(prompts) != len(sentences):
            raise InputError(f"{len(prompts)} prompts do not pair with {len(sentences)} sentences")
        prompt_length = np.zeros(len(prompts) if rows is None else rows, np.int32)
        prompt_length[: len(prompts)] = [*map(len, prompts)]
        sentences = [[*prompt, *ids] for prompt, ids in zip(prompts, sentences, strict=True)]
    if positions is None:
        positions = max(map(len, sentences)) + end
    targets = np.full((len(sentences) if rows is None else rows, positions), end_id, np.int32)
    length = np.zeros(len(targets), np.int32)
    for row, ids in enumerate(sentences):
        targets[row, : len(ids)] = ids
        length[row] = len(ids) + end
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
    """`pad_tokens`, with a tokenizer's start token and its first end token."""
    specials: dict[str, Any] = {"start_id": tokenizer.start_id, "end_id": tokenizer.end_ids[0]}
    return pad_tokens(sentences, positions=positions, rows=rows, **specials)


def pad_framed(
    framing: Framing, tokenizer: Tokenizer, texts: Sequence[TokenIds], positions: int
) -> Tokens:
    """Pads the texts to [N, positions], each preceded by its prompt."""
    start_id: Any = tokenizer.start_id
    prompts = None
    if framing.prompts is not None:
        start_id = [one.ids[0] for one in framing.prompts]
        prompts = [one.ids[1:] for one in framing.prompts]
    specials = {"start_id": start_id, "end_id": framing.end_ids(tokenizer)[0]}
    return pad_tokens(texts, prompts=prompts, end=framing.end, positions=positions, **specials)
