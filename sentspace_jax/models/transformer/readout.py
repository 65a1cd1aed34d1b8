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

# A large matrix in bfloat16 is converted to float32 in up to this many parts.
READOUT_PARTS = 8
# A matrix with no more weights than this, such as a shortlist's, is converted whole.
_MOST_AT_ONCE = 2**22


class TransformerReadout(struct.PyTreeNode):
    """A stand-in for `base.Readout` that allows weights in bfloat16 and a `soft_cap` on logits.

    As in `base.Readout`, the leading axis of every leaf is the vocabulary.
    """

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
        """Computes capped logits [..., V] with `product`, which is a method of `base.Readout`.

        A large matrix in bfloat16 is converted a part at a time, so that it never exists whole in
        float32.
        """
        in_parts = self.weight.dtype == jnp.bfloat16 and self.weight.size > _MOST_AT_ONCE
        count = math.gcd(len(self.bias), READOUT_PARTS) if in_parts else 1
        if count == 1:
            whole = Readout(self.weight.astype(self.bias.dtype), self.bias)
            return soft_cap(product(whole, features), self.cap)

        @functools.partial(jax.checkpoint, prevent_cse=False)
        def part(index: Array) -> Array:
            # A part is every `count`-th row, so that devices which split the rows all have work.
            stacks = (
                self.weight.reshape(-1, count, features.shape[-1]),
                self.bias.reshape(-1, count),
            )
            return product(Readout(*(block_of(stack, index, axis=1) for stack in stacks)), features)

        logits = jnp.moveaxis(jax.lax.map(part, jnp.arange(count)), 0, -1)
        return soft_cap(logits.reshape(*features.shape[:-1], -1), self.cap)
