"""A transformer language model that takes an offset at a site, as pure functions of its weights."""

import itertools
import math
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from flax import struct
from jax.sharding import PartitionSpec

from sentspace_jax.base import Array, ConstantOffset, Offset, Readout, Tap, numbered, untouched
from sentspace_jax.jax_utils.trees import any_row
from sentspace_jax.models.transformer.architecture import Architecture
from sentspace_jax.models.transformer.blocks import Block, Cache, Int, Norm, Stream
from sentspace_jax.models.transformer.products import rows_of
from sentspace_jax.models.transformer.readout import TransformerReadout
from sentspace_jax.models.transformer.sites import Site, parse_site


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
    site: Site = struct.field(pytree_node=False, default=Site())
    start_id: int = struct.field(pytree_node=False, default=0)  # a prefix is this plus the offset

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
        bias, cap = jnp.zeros(len(weight), self._activation_dtype), self.architecture.logit_cap
        if cap is None and weight.dtype == bias.dtype:
            return Readout(weight, bias)
        return cast(Readout, TransformerReadout(weight, bias, cap))

    @property
    def weight_dtype(self) -> str:
        """Of the embeddings and kernels. All else, and all arithmetic, is in float32."""
        return "bfloat16" if self.embedding.dtype == jnp.bfloat16 else "float32"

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
    def packs(self) -> bool:
        """Whether it is `base.Packable`. A prefix would add positions to each sentence."""
        return not self.site.prefix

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

    def partition_specs(self, axis: str, size: int) -> "Transformer":
        """A `PartitionSpec` for each leaf, to shard it over a mesh axis of `size` devices.

        As in Megatron-LM, input projections are split by outputs and output projections by inputs.
        What `size` does not divide is replicated.
        """

        def spec(path: tuple[Any, ...], leaf: Array) -> PartitionSpec:
            match [key.name for key in path]:
                case ["embedding" | "position_embedding" | "unembedding"]:
                    choices = [0, 1]
                case ["blocks", "attention_in" | "mlp_gate" | "mlp_in", _]:
                    choices = [1]
                case ["blocks", "attention_out" | "mlp_out", "kernel"]:
                    choices = [2]
                case _:
                    choices = []
            even = [choice for choice in choices if leaf.shape[choice] % size == 0]
            return PartitionSpec(*[None] * even[0], axis) if even else PartitionSpec()

        return jax.tree.map_with_path(spec, self)

    def embed_tokens(self, ids: Array) -> Array:
        """[..., width] in float32: what `transformers`' `get_input_embeddings()` gives for ids."""
        rows = rows_of(self.embedding, ids)
        return rows * self.architecture.width**0.5 if self.architecture.scaled_embedding else rows

    def initial_state(self, positions: int) -> State:
        sizes, prefix = self.architecture, self.site.prefix
        shape = sizes.depth, sizes.key_heads, prefix + positions, sizes.head_size
        empty = jnp.zeros(shape, self._activation_dtype)
        return State(jnp.int32(prefix), Cache(empty, empty))

    def step(
        self, state: State, token: Array, offset: Offset, tap: Tap = untouched
    ) -> tuple[State, Array]:
        state, hidden = self._advance(state, jnp.reshape(token, 1), offset, tap)
        return state, self.final_norm(self.architecture, hidden[0])

    def prefill(self, state: State, inputs: Array, offset: Offset) -> State:
        """The state after a `step` for each of `inputs` [T], in one pass."""
        return self._advance(state, inputs, offset, untouched)[0]

    def states_at_offset(self, inputs: Array) -> Array:
        """[T, S]: the plain model's residual stream before each block of the site."""
        positions, streams = jnp.arange(len(inputs)), []
        hidden = self._embed(inputs, positions)
        for done, block in itertools.pairwise((0, *self.site.blocks)):
            hidden = self._run(range(done, block), positions, (hidden, None), None)[0]
            streams.append(hidden)
        return jnp.concatenate(streams, axis=1)

    def precompute(self, inputs: Array) -> Array:
        return self.packed_precompute(inputs, self.site.prefix + jnp.arange(len(inputs)))

    def features(self, precomputed: Array, offset: Offset) -> Array:
        if self.site.prefix:
            precomputed = jnp.concatenate([self._prefix(offset), precomputed])
        offsets, positions = self._offsets(precomputed, offset), jnp.arange(len(precomputed))
        return self.packed_features(precomputed, offsets, positions)[self.site.prefix :]

    def packed_precompute(self, inputs: Array, positions: Array) -> Array:
        blocks = range(self.site.lowest_block)
        return self._run(blocks, positions, (self._embed(inputs, positions), None), None)[0]

    def packed_features(self, precomputed: Array, offsets: Array, positions: Array) -> Array:
        blocks = range(self.site.lowest_block, self.architecture.depth)
        shifts = self._shifts(offsets, positions)
        hidden, _ = self._run(blocks, positions, (precomputed, None), shifts)
        return self.final_norm(self.architecture, hidden)

    @property
    def _activation_dtype(self) -> Any:
        return self.final_norm.scale.dtype  # which is never held in bfloat16

    def _advance(
        self, state: State, inputs: Array, offset: Offset, tap: Tap
    ) -> tuple[State, Array]:
        position, cache = state
        blocks, here = range(self.architecture.depth), position + jnp.arange(len(inputs))
        if self.site.prefix:
            # Reading the prefix again would change nothing, so rows need not agree on when.
            first = jnp.arange(self.site.prefix)
            cache = jax.lax.cond(
                any_row(position == self.site.prefix),
                lambda cache: self._run(blocks, first, (self._prefix(offset), cache), None)[1],
                lambda cache: cache,
                cache,
            )
        # An offset that ignores the stream is known before any block, so one loop will do.
        known = 0 if isinstance(offset, ConstantOffset) else self.site.lowest_block
        hidden = self._embed(inputs, here)
        hidden, cache = self._run(blocks[:known], here, (hidden, cache), None, tap)
        shifts = self._shifts(self._offsets(hidden, offset), here)
        hidden, cache = self._run(blocks[known:], here, (hidden, cache), shifts, tap)
        return State(position + len(inputs), cache), hidden

    def _embed(self, inputs: Array, positions: Array) -> Array:
        hidden = self.embed_tokens(inputs)
        if self.position_embedding is None:
            return hidden
        return hidden + rows_of(self.position_embedding, positions)

    def _prefix(self, offset: Offset) -> Array:
        """[prefix, width]. No state comes before it, so attention gives the plain mean."""
        starts = self._embed(
            jnp.full(self.site.prefix, self.start_id), jnp.arange(self.site.prefix)
        )
        return starts + offset(jnp.zeros(self.offset_dim, starts.dtype)).reshape(starts.shape)

    def _run(
        self,
        blocks: range,
        positions: Array,
        stream: Stream,
        shifts: Array | None,
        tap: Tap = untouched,
    ) -> Stream:
        """Takes the stream through `blocks`, adding `shifts` before those of the site."""

        def advance(stream: Stream, index: Int, tap: Tap = untouched) -> Stream:
            hidden, cache = stream
            if shifts is not None:
                here = jnp.asarray(self.site.blocks) == index
                hidden += jnp.where(here[:, None], shifts, 0).sum(axis=1)
            return self.blocks.run(self.architecture, index, positions, (hidden, cache), tap)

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

    def _offsets(self, hidden: Array, offset: Offset) -> Array:
        """[T or 1, S], given the stream below all the site's blocks."""
        if isinstance(offset, ConstantOffset):
            return offset.value[None]
        # At its own length, which reaches thousands, the stream would saturate any softmax.
        state = jnp.tile(hidden, self.site.slices)
        return jax.vmap(offset)(state / (jnp.linalg.norm(state, axis=1)[:, None] + 1e-12))

    def _shifts(self, offsets: Array, positions: Array) -> Array | None:
        """[T or 1, slices, width]: what the site adds to the stream."""
        if not self.site.blocks:
            return None
        if self.site.first_only:
            offsets = jnp.where((positions == 0)[:, None], offsets, 0)
        return offsets.reshape(len(offsets), self.site.slices, -1)
