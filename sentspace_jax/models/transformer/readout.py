"""A readout whose logits are capped."""

from flax import struct

from sentspace_jax.base import Array, Readout
from sentspace_jax.models.transformer.architecture import soft_cap


class CappedReadout(struct.PyTreeNode):
    """A `base.Readout` followed by `soft_cap`. Its leaves' rows are tokens, as there."""

    weight: Array  # [V, F]
    bias: Array  # [V]
    cap: float = struct.field(pytree_node=False)

    def __call__(self, features: Array) -> Array:
        return soft_cap(Readout(self.weight, self.bias)(features), self.cap)

    def of_few(self, features: Array) -> Array:
        return soft_cap(Readout(self.weight, self.bias).of_few(features), self.cap)

    def of_targets(self, features: Array, targets: Array) -> Array:
        return soft_cap(Readout(self.weight, self.bias).of_targets(features, targets), self.cap)
