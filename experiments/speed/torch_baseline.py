"""The baseline that a PyTorch user would write: batched Adam on the likelihood, through a hook."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import transformers

import sentspace_jax as ss
from sentspace_jax.errors import InputError
from sentspace_jax.fit.starts import random_starts
from sentspace_jax.text.examples import Example
from sentspace_jax.text.padding import pad_for
from speed.scipy_baseline import BaselineFit


def fit_with_torch(
    space: ss.SentenceSpace,
    sentences: Sequence[Example],
    recipe: ss.Recipe,
    seed: int,
    batch_size: int,
) -> BaselineFit:
    """Fits a vector to each sentence with PyTorch's Adam, from the library's starts.

    The sentences are batched by length. A sentence leaves its batch once every token's logit leads
    all others by `safe_margin`, and the `generate` of transformers then confirms the result.

    Args:
        space: A transformer that takes z at a single block, at its own dim.
        sentences: The N sentences.
        recipe: Gives Adam's learning rate, the caps and the rule for stopping. Its beam must be 1.
        seed: The seed of the starts.
        batch_size: The most sentences in a batch.

    Returns:
        The N results, stacked in the order of `sentences`.
    """
    kind, _, block = (space.model.site or "").partition(":")
    own_dim = space.dim == space.model.network.offset_dim
    if not (kind == "block" and block.isdigit() and own_dim and recipe.beam == 1):
        raise InputError("the torch baseline takes a transformer at one block, its dim and width 1")
    model = _load(space.model.name, space.model.revision)
    order = np.argsort([len(sentence.ids) for sentence in sentences], kind="stable")
    fits = [
        _fit_batch(model, int(block), space, [sentences[row].ids for row in rows], recipe, seed)
        for rows in np.split(order, range(batch_size, len(order), batch_size))
    ]
    return BaselineFit(
        *(np.concatenate(parts)[np.argsort(order)] for parts in zip(*fits, strict=True))
    )


@functools.cache
def _load(name: str, revision: str | None) -> Any:
    load = transformers.AutoModelForCausalLM.from_pretrained
    return load(name, revision=revision, dtype=torch.float32).requires_grad_(False)


@contextlib.contextmanager
def _steered(model: Any, block: int, z: Any) -> Iterator[None]:
    """Adds z [B, dim] to the input of one block, at every position, within the context."""
    [blocks] = [
        child for child in model.base_model.children() if isinstance(child, torch.nn.ModuleList)
    ]
    with blocks[block].register_forward_pre_hook(
        lambda _, given: (given[0] + z[:, None], *given[1:])
    ):
        yield


def _fit_batch(
    model: Any, block: int, space: ss.SentenceSpace, ids: list[np.ndarray], recipe: Any, seed: int
) -> BaselineFit:
    """Fits one batch of sentences, which are given as their token ids."""
    tokens = pad_for(space.model.tokenizer, ids)
    inputs, targets, lengths = (
        torch.tensor(part).long() for part in (tokens.inputs, tokens.targets, tokens.length)
    )
    z = torch.tensor(random_starts(ids, space.dim, seed), requires_grad=True)
    optimizer = torch.optim.Adam([z], lr=recipe.solver.learning_rate)
    kept = z.detach().clone()  # each z as last evaluated; Adam's momentum keeps moving z itself
    evaluations = np.zeros(len(ids), int)
    active = torch.arange(len(ids))
    for _ in range(recipe.evaluations or recipe.steps + 1):
        mask = torch.arange(int(lengths[active].max())) < lengths[active, None]
        wanted = targets[active, : mask.shape[1]]
        with _steered(model, block, z[active]):
            logits = model(inputs[active, : mask.shape[1]], use_cache=False).logits
        evaluations[active.numpy()] += 1
        kept[active] = z.detach()[active]
        best, ranked = logits.detach().topk(2)
        wins = (ranked[..., 0] == wanted) & (best[..., 0] - best[..., 1] >= recipe.safe_margin)
        goes_on = (mask & ~wins).any(dim=1) | (not recipe.early_stop)
        if not goes_on.any():
            break
        optimizer.zero_grad()
        labels = wanted.masked_fill(~mask, -100).ravel()
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels, reduction="sum").backward()
        optimizer.step()
        active = active[goes_on]

    end_id = space.model.tokenizer.end_ids[0]
    start = inputs[:, :1]
    options = {"do_sample": False, "eos_token_id": end_id, "pad_token_id": end_id}
    with _steered(model, block, kept):
        said = model.generate(
            start, attention_mask=torch.ones_like(start), max_new_tokens=targets.shape[1], **options
        )[:, 1:]
    recovered = [
        torch.equal(generated[:count], wanted[:count])
        for generated, wanted, count in zip(said, targets, lengths, strict=True)
    ]
    return BaselineFit(kept.numpy(), np.array(recovered), evaluations)
