"""A transformer language model that takes an offset at a site, as pure functions of its weights."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from sentspace_jax.base import Array, ConstantOffset, Offset, Readout, Tap, numbered, untouched
from sentspace_jax.models.transformer.blocks import (
    Architecture,
    Block,
    Cache,
    Norm,
    normalize,
    run_block,
)
from sentspace_jax.models.transformer.sites import Site
from sentspace_jax.runtime.lockstep import any_row

_Caches = Sequence[Cache | None]


class State(NamedTuple):
    """What a transformer remembers of the inputs so far."""

    position: Array  # of the next input, counting any prefix
    caches: _Caches  # one for each block


class Transformer(struct.PyTreeNode):
    """A `base.Inspectable`. What it precomputes is the residual stream below its site."""

    embedding: Array  # [V, width]
    position_embedding: Array | None  # [positions, width]
    blocks: tuple[Block, ...]
    final_norm: Norm
    unembedding: Array | None  # [V, width]; None where it is the embedding
    architecture: Architecture = struct.field(pytree_node=False)
    site: Site = struct.field(pytree_node=False)
    start_id: int = struct.field(pytree_node=False)  # a prefix is this token plus the offset

    costly = True

    @property
    def offset_dim(self) -> int:
        return self.site.slices * self.architecture.width

    @property
    def max_positions(self) -> int:
        return self.architecture.positions - self.site.prefix

    @property
    def readout(self) -> Readout:
        weight = self.embedding if self.unembedding is None else self.unembedding
        return Readout(weight, jnp.zeros(len(weight), weight.dtype))

    @property
    def unit_groups(self) -> dict[str, int]:
        sizes = {"mlp": self.architecture.mlp_width, "residual": self.architecture.width}
        blocks = range(len(self.blocks))
        return {f"{kind}{block}": size for block in blocks for kind, size in sizes.items()}

    def initial_state(self, positions: int) -> State:
        architecture, prefix = self.architecture, self.site.prefix
        shape = architecture.key_heads, prefix + positions, architecture.head_size
        empty = jnp.zeros(shape, self.embedding.dtype)
        return State(jnp.int32(prefix), [Cache(empty, empty)] * len(self.blocks))

    def step(
        self, state: State, token: Array, offset: Offset, tap: Tap = untouched
    ) -> tuple[State, Array]:
        position, caches = state
        if self.site.prefix:
            # Reading the prefix again would change nothing, so rows need not agree on when.
            caches = jax.lax.cond(
                any_row(position == self.site.prefix),
                lambda caches: self._above(self._prefix(offset), 0, caches, offset)[1],
                lambda caches: caches,
                caches,
            )
        hidden, caches = self._below(jnp.reshape(token, 1), position, caches, tap)
        features, caches = self._above(hidden, position, caches, offset, tap)
        return State(position + 1, caches), features[0]

    def precompute(self, inputs: Array) -> Array:
        return self._below(inputs, self.site.prefix, [None] * len(self.blocks))[0]

    def features(self, precomputed: Array, offset: Offset) -> Array:
        if self.site.prefix:
            precomputed = jnp.concatenate([self._prefix(offset), precomputed])
        return self._above(precomputed, 0, [None] * len(self.blocks), offset)[0][self.site.prefix :]

    def _embed(self, inputs: Array, start: Array | int) -> Array:
        hidden = self.embedding[inputs]
        if self.position_embedding is None:
            return hidden
        return hidden + self.position_embedding[start + jnp.arange(len(inputs))]

    def _prefix(self, offset: Offset) -> Array:
        """[prefix, width]. No state comes before it, so attention gives the plain mean."""
        starts = self._embed(jnp.full(self.site.prefix, self.start_id), 0)
        return starts + offset(jnp.zeros(self.offset_dim, starts.dtype)).reshape(starts.shape)

    def _below(
        self, inputs: Array, start: Array | int, caches: _Caches, tap: Tap = untouched
    ) -> tuple[Array, _Caches]:
        hidden, caches = self._embed(inputs, start), list(caches)
        for index, block in enumerate(self.blocks[: self.site.lowest_block]):
            hidden, caches[index] = run_block(
                self.architecture, block, hidden, start, caches[index], numbered(tap, index)
            )
        return hidden, caches

    def _above(
        self,
        hidden: Array,
        start: Array | int,
        caches: _Caches,
        offset: Offset,
        tap: Tap = untouched,
    ) -> tuple[Array, _Caches]:
        shifts, caches = self._shifts(hidden, start, offset), list(caches)
        for index in range(self.site.lowest_block, len(self.blocks)):
            if index in shifts:
                hidden += shifts[index]
            hidden, caches[index] = run_block(
                self.architecture,
                self.blocks[index],
                hidden,
                start,
                caches[index],
                numbered(tap, index),
            )
        return normalize(self.architecture, self.final_norm, hidden), caches

    def _shifts(self, hidden: Array, start: Array | int, offset: Offset) -> dict[int, Array]:
        """What is added before each of the site's blocks, given the stream below them all."""
        if not self.site.blocks:
            return {}
        if isinstance(offset, ConstantOffset):
            offsets = offset.value[None]
        else:
            # At its own length, which reaches thousands, the stream would saturate any softmax.
            state = jnp.tile(hidden, self.site.slices)
            offsets = jax.vmap(offset)(state / (jnp.linalg.norm(state, axis=1)[:, None] + 1e-12))
        if self.site.first_only:
            offsets = jnp.where((start + jnp.arange(len(hidden)) == 0)[:, None], offsets, 0)
        slices = jnp.split(offsets, self.site.slices, axis=1)
        return dict(zip(self.site.blocks, slices, strict=True))
