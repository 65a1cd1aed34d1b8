"""Regularising z by a norm penalty, by noise and by corrupted inputs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct

from sentspace_jax.base import Array, PyTree, Tokens
from sentspace_jax.fit.preconditioner import Preconditioner, precondition, pull_back

_PEAK_RATE = 0.25
# Corrupted fits take few steps, so their rate rises until rate x steps is this.
_CORRUPTED_REACH = 16.0
# Noise soon outdates a shortlist.
STEPS_A_SHORTLIST = 4


class RegularizerState(NamedTuple):
    """One sentence's."""

    seed: Array  # uint32
    adam: PyTree


class Regularizer(struct.PyTreeNode):
    """A fit's first `steps` evaluations, which move its start. With preconditioner P they minimise

        E[loss(z + noise P e)] + norm_penalty mean(z^2) / mean(P.scale^2),    e ~ N(0, I)

    by Adam in P's coordinates, where both strengths mean the same on any model. The solver then
    has nothing left to do, unless the sentence does not decode yet.

    At each step, each input is also replaced by a random token with probability `corruption`, while
    the targets stay. It is the word dropout of Bowman et al. 2016, "Generating Sentences from a
    Continuous Space": z must then carry on with the sentence after a word has changed.
    """

    preconditioner: Preconditioner | None
    norm_penalty: float
    noise: float
    steps: int = struct.field(pytree_node=False)
    corruption: float = struct.field(pytree_node=False, default=0.0)

    def init(self, z: Array, tokens: Tokens, seed: Array) -> RegularizerState:
        """The noise follows the seed and the sentence, whatever its padding."""
        weights = jnp.cumprod(jnp.full(len(tokens.targets), 1_000_003, jnp.uint32))
        digest = jnp.sum((tokens.targets + 1).astype(jnp.uint32) * weights, where=tokens.mask)
        key = jax.random.fold_in(jax.random.key(seed), digest.astype(jnp.uint32))
        return RegularizerState(jax.random.bits(key, dtype=jnp.uint32), self._adam().init(z))

    def perturb(self, state: RegularizerState, z: Array, step: Array) -> Array:
        """Where evaluation number `step` is made."""
        draw = jax.random.normal(jax.random.fold_in(jax.random.key(state.seed), step), z.shape)
        return z + self.noise * precondition(self.preconditioner, draw.astype(z.dtype))

    def corrupt(
        self, state: RegularizerState, tokens: Tokens, step: Array, vocab_size: int
    ) -> Array:
        """The inputs [T] of evaluation number `step`. The start token and any prompt stay."""
        key = jax.random.fold_in(jax.random.key(~state.seed), step)

        def draw(position: Array) -> tuple[Array, Array]:  # by position, so padding changes none
            whether, which = jax.random.split(jax.random.fold_in(key, position))
            token = jax.random.randint(which, (), 0, vocab_size, tokens.inputs.dtype)
            return jax.random.bernoulli(whether, self.corruption), token

        positions = jnp.arange(len(tokens.inputs))
        replaced, others = jax.vmap(draw)(positions)
        replaced &= positions > (0 if tokens.prompt_length is None else tokens.prompt_length)
        return jnp.where(replaced, others, tokens.inputs)

    def update(
        self, state: RegularizerState, z: Array, gradient: Array
    ) -> tuple[RegularizerState, Array]:
        """Moves z, given the loss's gradient at the perturbed point."""
        unit = 1.0 if self.preconditioner is None else jnp.mean(self.preconditioner.scale**2)
        gradient += 2 * self.norm_penalty * z / (len(z) * unit)
        gradient = pull_back(self.preconditioner, gradient)
        if self.corruption:  # or the first, huge gradients would hold Adam back to the end
            gradient /= jnp.linalg.norm(gradient) + 1e-12
        move, adam = self._adam().update(gradient, state.adam)
        moved = z + precondition(self.preconditioner, move)
        # The solver then meets the same fault, and gives it a status.
        return state._replace(adam=adam), jnp.where(jnp.isfinite(moved).all(), moved, z)

    def _adam(self) -> optax.GradientTransformation:
        rate = max(_PEAK_RATE, _CORRUPTED_REACH / self.steps) if self.corruption else _PEAK_RATE
        return optax.adam(optax.linear_schedule(rate, 0.0, self.steps), b1=0.8, b2=0.9)
