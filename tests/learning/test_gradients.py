"""The runner and the losses, against each passage computed by itself."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.base import ConstantOffset
from sentspace_jax.learning import losses, runner as running
from sentspace_jax.learning.items import Item
from sentspace_jax.learning.lanes import Passage
from sentspace_jax.learning.runner import Runner
from tests.helpers import PRETRAINED, pretrained_folder, slow

PROMPT = (1, 5, 9, 2, 7, 7, 3, 8, 4, 6)
EXAMPLE = Item((Passage((*PROMPT, 11, 12, 13), 3),))
PAIR = Item((Passage((*PROMPT, 11, 14), 2), Passage((*PROMPT[:8], 15, 16, 17, 18), 3)))
IMITATED = Item((Passage((1, 5, 20, 21), 2),), Passage((1, 30, 31, 5, 20, 21), 2))
# These have more scored tokens together than one chunk of the readout.
NEUTRAL = [Item((Passage((1, *range(first, first + 25)), 25),)) for first in (40, 41, 42)]
OTHER_FAMILIES = sorted(path.name for path in PRETRAINED.iterdir() if path.name != "gemma2")


def log_probs(network, z, passage):
    features = network.features(network.precompute(jnp.array(passage.inputs)), ConstantOffset(z))
    return jax.nn.log_softmax(network.readout(features))[-passage.scored :]


def terms(network, z, item, avoided=False):
    """The surprisal, the divergence, the hold and the avoidance at each scored token."""
    parts = []
    for passage in item.passages:
        steered = log_probs(network, z, passage)
        teacher = log_probs(network, 0 * z, item.teacher or passage)
        targets = np.arange(passage.scored), np.array(passage.targets)
        avoidance = jax.nn.logsumexp(steered + 6.0 * avoided, axis=1)
        forward = (jnp.exp(teacher) * (teacher - steered)).sum(axis=1)
        p, q = (jax.nn.log_softmax(log - 1e4 * avoided) for log in (steered, teacher))
        allowed = (jnp.exp(teacher) * (1 - avoided)).sum(axis=1)
        hold = allowed * (jnp.exp(q) * (q - p)).sum(axis=1)
        parts.append(jnp.stack([-steered[targets], forward, hold, avoidance]))
    return jnp.concatenate(parts, axis=1)


def random_vector(space):
    return 0.3 * np.random.default_rng(0).normal(size=space.dim).astype(np.float32)


@pytest.mark.parametrize("family", ["gemma2", *map(slow, OTHER_FAMILIES)])
def test_a_tree_gives_what_each_passage_gives_alone(family, tmp_path):
    space = ss.load(pretrained_folder(family, tmp_path), site="block:1")
    z = random_vector(space)
    items = [EXAMPLE, PAIR, IMITATED]
    alone = jax.jit(lambda network: [terms(network, z, item) for item in items])
    measured = Runner(space, 2).measure(z, items)
    for found, expected in zip(measured, alone(space.model.network), strict=True):
        np.testing.assert_allclose(found[:4], expected, atol=5e-4)


def test_the_gradient_is_that_of_the_loss(tiny_llama):
    space = ss.load(tiny_llama, site="block:1-2")
    runner = Runner(space, 2)
    runner.avoided[50:150] = True
    examples = [EXAMPLE, PAIR, IMITATED]
    parts = losses.example_losses(examples, runner.references(examples))
    parts += losses.neutral_losses(NEUTRAL[:2]) + losses.kept_losses(NEUTRAL[2:])

    def loss(z):
        total = 0.0
        for part in parts:
            surprisal, divergence, hold, avoidance = terms(
                space.model.network, z, part.item, runner.avoided
            )
            total += part.surprisal_weight @ surprisal + part.hold_weight @ hold
            total += part.avoidance_weight @ avoidance + part.divergence_weight @ divergence
            if part.item == PAIR:
                gain = terms(space.model.network, 0 * z, PAIR)[0] - surprisal
                total -= 4 * jax.nn.log_sigmoid(0.1 * (gain[:2].sum() - gain[2:].sum())) / 3
        return total

    z = random_vector(space)
    expected, gradient = jax.jit(jax.value_and_grad(loss))(z)
    value, found = runner.gradient(z, parts)
    assert value == pytest.approx(float(expected), rel=1e-4)
    np.testing.assert_allclose(found, gradient, atol=1e-4 * np.abs(gradient).max())
    measured = runner.measure(z, [part.item for part in parts])
    assert losses.total_loss(parts, measured) == pytest.approx(value, rel=1e-4)


def test_a_token_that_the_model_says_anyway_is_held_and_not_raised(tiny_llama):
    space = ss.load(tiny_llama, site="block:1-2")
    zero = np.zeros(space.dim, np.float32)
    [own] = log_probs(space.model.network, zero, Passage((*PROMPT, 0), 1)).argmax(axis=1).tolist()
    items = [Item((Passage((*PROMPT, token), 1),)) for token in (own, own + 1)]
    runner = Runner(space, 2)
    said, new = losses.example_losses(items, runner.references(items))
    assert (said.surprisal_weight, said.hold_weight) == (0, 1)
    assert (new.surprisal_weight, new.hold_weight) == (1, 0)
    np.testing.assert_allclose(runner.gradient(zero, [said])[1], 0, atol=1e-5)


def test_references_that_were_forgotten_are_computed_again(tiny_llama, monkeypatch):
    monkeypatch.setattr(running, "_MOST_REMEMBERED_BYTES", 0)
    runner = Runner(ss.load(tiny_llama, site="block:1-2"), 2)
    first, _ = runner.references([EXAMPLE, PAIR])
    runner.references([PAIR, IMITATED])
    [again] = runner.references([EXAMPLE])
    assert again is not first
    np.testing.assert_allclose(again.features, first.features, atol=1e-5)
