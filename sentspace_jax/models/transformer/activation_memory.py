"""Counts the memory that a transformer's passes need beside its weights.

The counts follow the arrays of `blocks.py`. Where XLA decides how many of them exist at once, the
factors are upper bounds on what its CUDA compiler reports, which `make test-gpu-compile` checks.
"""

from typing import NamedTuple

from sentspace_jax.jax_utils.loops import CHUNK
from sentspace_jax.models.transformer.architecture import Architecture
from sentspace_jax.models.transformer.readout import READOUT_PARTS

# The most bytes that the backward pass keeps for one text. A longer text computes each block's
# forward pass again instead, which takes about 40% more arithmetic (Chen et al. 2016, "Training
# Deep Nets with Sublinear Memory Cost").
_MOST_KEPT = 2**31
# The arrays of the size of a block's dense outputs, and of a chunk's scores, that exist at once.
_DENSE_COPIES = 3
_SCORE_COPIES = 4
_FLOAT32 = 4


class ActivationMemory(NamedTuple):
    """The memory of a transformer's forward and backward pass, in bytes.

    Attributes:
        sizes: The architecture.
        blocks: The number of blocks through which the backward pass runs.
        prefix: The number of positions that the site adds to each text.
        widens: Whether the matrices are held in bfloat16, and converted as they are used.
    """

    sizes: Architecture
    blocks: int
    prefix: int
    widens: bool

    def recomputes(self, positions: int) -> bool:
        """Tells whether a pass over so many positions is too long to keep its dense outputs."""
        return _FLOAT32 * positions * self.blocks * self._dense_outputs > _MOST_KEPT

    def of_text(self, positions: int, backward: bool = True) -> int:
        """Returns the memory of one text's forward pass and any backward pass, without logits."""
        sizes = self.sizes
        positions += self.prefix
        kept = sizes.width + (0 if self.recomputes(positions) else self._dense_outputs)
        scores = sizes.heads * min(positions, CHUNK)
        one_block = _DENSE_COPIES * self._dense_outputs + _SCORE_COPIES * scores
        return _FLOAT32 * positions * (backward * self.blocks * kept + one_block)

    @property
    def workspace(self) -> int:
        """The memory of the weights that are copied for a product, which a batch needs once.

        These are one block's matrices, taken from their stacks in float32, or else one part of a
        readout that is converted from bfloat16.
        """
        sizes = self.sizes
        block = sizes.width * (self._dense_outputs + sizes.mlp_width)
        readout = sizes.vocab_size * sizes.width // READOUT_PARTS if self.widens else 0
        return _FLOAT32 * max(block, readout)

    @property
    def _dense_outputs(self) -> int:
        """The numbers that one block's dense layers make at one position, and that are needed."""
        sizes = self.sizes
        attention = (sizes.heads + 2 * sizes.key_heads) * sizes.head_size + sizes.width
        mlp = (1 + sizes.gated_mlp) * sizes.mlp_width + sizes.post_norms * sizes.width
        return attention + mlp
