"""A transformer language model that takes an offset at a site, as pure functions of its weights."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax.sharding import PartitionSpec

from sentspace_jax.base import (
    Array,
    ConstantOffset,
    Offset,
    PyTree,
    Readout,
    Tap,
    numbered,
    untouched,
)
from sentspace_jax.models.transformer.blocks import (
    Architecture,
    Block,
    Cache,
    Linear,
    Norm,
    normalize,
    run_block,
)
from sentspace_jax.models.transformer.sites import Site, parse_site
from sentspace_jax.runtime.lockstep import any_row

_Stream = tuple[Array, Cache | None]


class State(NamedTuple):
    """What a transformer remembers of the inputs so far."""

    position: Array  # of the next input, counting any prefix
    cache: Cache | None


class Transformer(struct.PyTreeNode):
    """A `base.Inspectable`. What it precomputes is the residual stream below its site."""

    embedding: Array  # [V, width]
    position_embedding: Array | None  # [positions, width]
    blocks: Block  # every leaf is [depth, ...]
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
        blocks = range(self.architecture.depth)
        return {f"{kind}{block}": size for block in blocks for kind, size in sizes.items()}

    @property
    def groups_at_offset(self) -> tuple[str, ...]:
        """The unit groups that the offset is added to, in its order. Embeddings are not units."""
        blocks = self.site.blocks if self.site.lowest_block else ()
        return tuple(f"residual{block - 1}" for block in blocks)

    @property
    def prefix_length(self) -> int:
        """The positions that come before the start token."""
        return self.site.prefix

    @property
    def acts_at_start(self) -> bool:
        """Whether the offset reaches later positions only through attention."""
        return bool(self.site.prefix or self.site.first_only)

    @property
    def weights_after_offset(self) -> int:
        """The multiply-adds for each position that depend on the offset, without the readout."""
        kernels = [leaf for leaf in jax.tree.leaves(self.blocks) if leaf.ndim == 3]
        count = self.architecture.depth - self.site.lowest_block
        return count * sum(math.prod(kernel.shape[1:]) for kernel in kernels)

    def at_site(self, site: str | int | None) -> "Transformer":
        """The same weights with the offset added elsewhere. None is the default site."""
        sizes = self.architecture
        return self.replace(site=parse_site(site, depth=sizes.depth, positions=sizes.positions))

    def partition_specs(self, axis: str, size: int) -> PyTree:
        """A `PartitionSpec` for each leaf, to shard it over a mesh axis of `size` devices.

        As in Megatron-LM, input projections are split by outputs and output projections by inputs.
        What `size` does not divide is replicated.
        """

        def split(leaf: Array | None, *choices: int) -> Any:
            if leaf is None:
                return None
            for chosen in choices:
                if leaf.shape[chosen] % size == 0:
                    return PartitionSpec(*[None] * chosen, axis)
            return PartitionSpec()

        def by_outputs(layer: Linear) -> Linear:
            return Linear(split(layer.kernel, 1), split(layer.bias, 1))

        def by_inputs(layer: Linear) -> Linear:
            return Linear(split(layer.kernel, 2), split(layer.bias))

        replicated, blocks = jax.tree.map(split, self), self.blocks
        return replicated.replace(
            embedding=split(self.embedding, 0, 1),
            position_embedding=split(self.position_embedding, 0, 1),
            unembedding=split(self.unembedding, 0, 1),
            blocks=replicated.blocks.replace(
                attention_in=by_outputs(blocks.attention_in),
                attention_out=by_inputs(blocks.attention_out),
                mlp_gate=blocks.mlp_gate and by_outputs(blocks.mlp_gate),
                mlp_in=by_outputs(blocks.mlp_in),
                mlp_out=by_inputs(blocks.mlp_out),
            ),
        )

    def initial_state(self, positions: int) -> State:
        sizes, prefix = self.architecture, self.site.prefix
        shape = sizes.depth, sizes.key_heads, prefix + positions, sizes.head_size
        empty = jnp.zeros(shape, self.embedding.dtype)
        return State(jnp.int32(prefix), Cache(empty, empty))

    def step(
        self, state: State, token: Array, offset: Offset, tap: Tap = untouched
    ) -> tuple[State, Array]:
        position, cache = state
        blocks = range(self.architecture.depth)
        if self.site.prefix:
            # Reading the prefix again would change nothing, so rows need not agree on when.
            cache = jax.lax.cond(
                any_row(position == self.site.prefix),
                lambda cache: self._run(blocks, self._prefix(offset), 0, cache)[1],
                lambda cache: cache,
                cache,
            )
        # An offset that ignores the stream is known before any block, so one loop will do.
        known = 0 if isinstance(offset, ConstantOffset) else self.site.lowest_block
        hidden = self._embed(jnp.reshape(token, 1), position)
        hidden, cache = self._run(blocks[:known], hidden, position, cache, tap=tap)
        shifts = self._shifts(hidden, position, offset)
        hidden, cache = self._run(blocks[known:], hidden, position, cache, shifts, tap)
        return State(position + 1, cache), normalize(self.architecture, self.final_norm, hidden[0])

    def precompute(self, inputs: Array) -> Array:
        start = self.site.prefix
        return self._run(range(self.site.lowest_block), self._embed(inputs, start), start)[0]

    def features(self, precomputed: Array, offset: Offset) -> Array:
        if self.site.prefix:
            precomputed = jnp.concatenate([self._prefix(offset), precomputed])
        blocks = range(self.site.lowest_block, self.architecture.depth)
        hidden, _ = self._run(blocks, precomputed, 0, shifts=self._shifts(precomputed, 0, offset))
        return normalize(self.architecture, self.final_norm, hidden[self.site.prefix :])

    def _embed(self, inputs: Array, start: Array | int) -> Array:
        hidden = self.embedding[inputs]
        if self.position_embedding is None:
            return hidden
        return hidden + self.position_embedding[start + jnp.arange(len(inputs))]

    def _prefix(self, offset: Offset) -> Array:
        """[prefix, width]. No state comes before it, so attention gives the plain mean."""
        starts = self._embed(jnp.full(self.site.prefix, self.start_id), 0)
        return starts + offset(jnp.zeros(self.offset_dim, starts.dtype)).reshape(starts.shape)

    def _run(
        self,
        blocks: range,
        hidden: Array,
        start: Array | int,
        cache: Cache | None = None,
        shifts: Array | None = None,
        tap: Tap = untouched,
    ) -> _Stream:
        """Takes the stream through `blocks`, adding `shifts` before those of the site."""

        def advance(stream: _Stream, index: Array | int, tap: Tap = untouched) -> _Stream:
            hidden, cache = stream
            if shifts is not None:
                here = jnp.asarray(self.site.blocks) == index
                hidden += jnp.where(here[:, None], shifts, 0).sum(axis=1)
            return run_block(self.architecture, self.blocks, index, hidden, start, cache, tap)

        stream = hidden, cache
        if tap is not untouched or not blocks:
            # A tap is Python that goes by each block's name, so it cannot run in a compiled loop.
            for index in blocks:
                stream = advance(stream, index, numbered(tap, index))
            return stream
        # Keeping only products stops autodiff from saving a copy of each block's weights.
        policy = jax.checkpoint_policies.dots_saveable
        body = jax.checkpoint(advance, prevent_cse=False, policy=policy)
        # Over indices, because a slice of the stacked weights would be a copy.
        indices = jnp.arange(blocks.start, blocks.stop)
        return jax.lax.scan(lambda stream, index: (body(stream, index), None), stream, indices)[0]

    def _shifts(self, hidden: Array, start: Array | int, offset: Offset) -> Array | None:
        """[T or 1, slices, width]: what the site adds, given the stream below all its blocks."""
        if not self.site.blocks:
            return None
        if isinstance(offset, ConstantOffset):
            offsets = offset.value[None]
        else:
            # At its own length, which reaches thousands, the stream would saturate any softmax.
            state = jnp.tile(hidden, self.site.slices)
            offsets = jax.vmap(offset)(state / (jnp.linalg.norm(state, axis=1)[:, None] + 1e-12))
        if self.site.first_only:
            offsets = jnp.where((start + jnp.arange(len(hidden)) == 0)[:, None], offsets, 0)
        return offsets.reshape(len(offsets), self.site.slices, -1)
