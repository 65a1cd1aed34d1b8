"""The readout of a transformer whose logits are capped, or whose weights are held in bfloat16."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct

from sentspace_jax.base import Array, Readout
from sentspace_jax.models.transformer.activations import soft_cap
from sentspace_jax.models.transformer.products import block_of, rows_of

_PARTS = 8
_MOST_AT_ONCE = 2**22  # weights in bfloat16 that are widened whole, as a shortlist's are


class TransformerReadout(struct.PyTreeNode):
    """A `base.Readout` followed by `soft_cap`. Its leaves' rows are tokens, as there."""

    weight: Array  # [V, F]
    bias: Array  # [V]
    cap: float | None = struct.field(pytree_node=False)

    def __call__(self, features: Array) -> Array:
        return self._logits(Readout.__call__, features)

    def of_few(self, features: Array) -> Array:
        return self._logits(Readout.of_few, features)

    def of_targets(self, features: Array, targets: Array) -> Array:
        products = features * rows_of(self.weight, targets)
        return soft_cap(products.sum(axis=1) + self.bias[targets], self.cap)

    def _logits(self, product: Callable[[Readout, Array], Array], features: Array) -> Array:
        """A large weight in bfloat16 is widened a part at a time, and never kept in float32."""
        in_parts = self.weight.dtype == jnp.bfloat16 and self.weight.size > _MOST_AT_ONCE
        count = math.gcd(len(self.bias), _PARTS) if in_parts else 1
        if count == 1:
            whole = Readout(self.weight.astype(self.bias.dtype), self.bias)
            return soft_cap(product(whole, features), self.cap)

        @functools.partial(jax.checkpoint, prevent_cse=False)
        def part(index: Array) -> Array:
            # Every `count`-th row, so that each device that shards the rows has its share.
            stacks = (
                self.weight.reshape(-1, count, features.shape[-1]),
                self.bias.reshape(-1, count),
            )
            return product(Readout(*(block_of(one, index, axis=1) for one in stacks)), features)

        logits = jnp.moveaxis(jax.lax.map(part, jnp.arange(count)), 0, -1)
        return soft_cap(logits.reshape(*features.shape[:-1], -1), self.cap)
