"""The loss that `learn` minimises, as weights on the terms that `passes.py` computes.

An answer mostly consists of tokens that the plain model would have said anyway. Raising their
likelihood further teaches nothing, and costs knowledge. So only a token that *has to change* is
pushed up, and at the others the steered model p is held to its teacher q:

    answer loss = (sum over changing t of -log p_t(y_t) + sum over other t of KL(q_t || p_t)) / C

The teacher is the plain model, or the prompted one that is imitated. C is the number of changing
tokens, so the loss has one scale for a style that alters every word and for one that alters few.

Every token of an answer also adds a margin against the tokens that `avoidance.py` finds. With the
surprisal, that is the softmax-margin loss (Gimpel and Smith 2010). The KL divergences leave those
tokens out, or they would pull them back up. Only text that the user asked to keep counts them.

A preference pair has the loss of DPO (Rafailov et al. 2023), which BiPO (Cao et al. 2024) also uses
for steering vectors. With the chosen answer y+, the rejected one y- and the plain model p0, it is

    pair loss = -4 log sigmoid(beta * (log p(y+) / p0(y+) - log p(y-) / p0(y-)))

That alone can be lowered by making both answers unlikely, so a share of the answer loss of y+ is
added, in which only tokens that y- lacks can have to change.

Neutral text adds NEUTRAL_WEIGHT * KL(p0 || p) for each of its tokens, much as ROME's edits
do (Meng et al. 2022).
"""

from collections.abc import Sequence

import numpy as np

from sentspace_jax.learning.items import Item
from sentspace_jax.learning.passes import Measured
from sentspace_jax.learning.runner import ItemLoss, Reference

NEUTRAL_WEIGHT = 6.0
"""The nats that a changing token must gain to pay for one nat of KL at each neutral token."""

_BETA = 0.1
_PAIR_WEIGHT = 4.0
_CHOSEN_SHARE = 0.25
# A token of an imitated answer has to change only if the prompt raised its log-probability by this
# many nats. Otherwise it has merely won a near tie, as a tenth of all tokens do.
_LEAST_PROMPT_GAIN = 0.7
# At least this share of the tokens counts towards C, so that a few cannot make the loss huge.
_LEAST_CHANGING_SHARE = 0.05


def example_losses(items: Sequence[Item], references: Sequence[Reference]) -> list[ItemLoss]:
    """Returns each example's part in the mean loss of these examples or preference pairs."""
    changing = list(map(_changing_tokens, items, references))
    tokens = sum(map(len, changing))
    count = max(sum(mask.sum() for mask in changing), _LEAST_CHANGING_SHARE * tokens)
    losses = []
    for item, reference, mask in zip(items, references, changing, strict=True):
        is_pair = len(item.passages) == 2
        weight = np.zeros(item.scored, np.float32)
        weight[: len(mask)] = (_CHOSEN_SHARE if is_pair else 1) / count
        changes = np.pad(mask, (0, item.scored - len(mask)))
        loss = ItemLoss.of(
            item,
            surprisal_weight=weight * changes,
            hold_weight=weight * ~changes,
            avoidance_weight=weight,
        )
        if is_pair:
            factor = _BETA * _signs(item)
            bias = -float(factor @ reference.surprisal)
            loss = loss._replace(
                pair_factor=factor, pair_bias=bias, pair_weight=_PAIR_WEIGHT / len(items)
            )
        losses.append(loss)
    return losses


def neutral_losses(items: Sequence[Item]) -> list[ItemLoss]:
    """Returns each item's part in the penalty for moving the model on its own text."""
    return [ItemLoss.of(item, hold_weight=weight) for item, weight in _penalties(items)]


def kept_losses(items: Sequence[Item]) -> list[ItemLoss]:
    """Returns each item's part in the penalty on the user's text, where avoided tokens stay too."""
    return [ItemLoss.of(item, divergence_weight=weight) for item, weight in _penalties(items)]


def total_loss(losses: Sequence[ItemLoss], measured: Sequence[Measured]) -> float:
    """Computes, from a forward pass over each item, the loss that `Runner.gradient` returns."""
    total = 0.0
    for loss, found in zip(losses, measured, strict=True):
        total += loss.surprisal_weight @ found.surprisal + loss.divergence_weight @ found.divergence
        total += loss.hold_weight @ found.hold + loss.avoidance_weight @ found.avoidance
        total += loss.pair_weight * pair_loss(loss, found)
    return float(total)


def pair_loss(loss: ItemLoss, found: Measured) -> float:
    """Computes the DPO loss of one preference pair."""
    return float(np.logaddexp(0, -loss.pair_bias - loss.pair_factor @ found.surprisal))


def preference_margin(item: Item, found: Measured) -> float:
    """Returns log p(chosen) - log p(rejected) for one preference pair."""
    return float(_signs(item) @ found.surprisal)


def _penalties(items: Sequence[Item]) -> list[tuple[Item, np.ndarray]]:
    """Pairs each item with its tokens' weights, which add up to `NEUTRAL_WEIGHT` in all."""
    tokens = sum(item.scored for item in items)
    return [(item, np.full(item.scored, NEUTRAL_WEIGHT / tokens, np.float32)) for item in items]


def _signs(item: Item) -> np.ndarray:
    """Returns -1 for each token of a pair's chosen answer, and 1 for each of the rejected one."""
    return np.repeat(np.array([-1, 1], np.float32), [passage.scored for passage in item.passages])


def _changing_tokens(item: Item, reference: Reference) -> np.ndarray:
    """Returns a mask of the tokens that have to change, in the item's first passage."""
    changing = reference.likeliest != item.targets
    if item.teacher:
        changing &= reference.surprisal - reference.teacher_surprisal > _LEAST_PROMPT_GAIN
    if len(item.passages) == 2:
        # What the two answers have in common is their subject, and not the preference.
        changing &= ~np.isin(item.targets, item.passages[1].targets)
    return changing[: item.passages[0].scored]
