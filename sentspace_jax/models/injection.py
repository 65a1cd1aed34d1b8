"""The three injections, which turn a vector z [Z] into the offset z' [S] that a network adds.

They are the cases of the paper's Eq. 5. The size of z decides which applies.
"""

import hashlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from sentspace_jax.base import Array, ConstantOffset, Injection, Offset
from sentspace_jax.errors import InputError, check_integer, check_seed
from sentspace_jax.limits import MAX_DIM


class Identity(struct.PyTreeNode):
    """The injection for Z = S, where the offset is the vector itself: z' = z."""

    dim: int = struct.field(pytree_node=False)

    def __call__(self, z: Array) -> Offset:
        return ConstantOffset(z)


class Projection(struct.PyTreeNode):
    """The injection for Z < S, which projects the vector up to the offset's size: z' = W z.

    W is a fixed random Gaussian matrix whose columns have length 1 (Li et al. 2018).
    """

    matrix: Array  # W [S, Z]

    @property
    def dim(self) -> int:
        return self.matrix.shape[1]

    def __call__(self, z: Array) -> Offset:
        return ConstantOffset(z @ self.matrix.T)


class Attention(struct.PyTreeNode):
    """The injection for Z > S, in which the network's state attends to slices of the vector.

    The vector is cut into the rows of a matrix M [Z / S, S]. With the previous state h [S], the
    offset is z' = softmax(M h) M, so it differs from one position to the next.
    """

    slices: int = struct.field(pytree_node=False)
    offset_dim: int = struct.field(pytree_node=False)

    @property
    def dim(self) -> int:
        return self.slices * self.offset_dim

    def __call__(self, z: Array) -> Offset:
        slices = z.reshape(self.slices, self.offset_dim)
        return lambda state: jax.nn.softmax(slices @ state) @ slices


# Vector files store these names, so they must not change.
_KINDS: dict[type, str] = {Identity: "identity", Projection: "projection", Attention: "attention"}


def check_dim(offset_dim: int, dim: int) -> None:
    """Checks that some injection takes vectors of size `dim` to offsets of size `offset_dim`.

    Raises:
        InputError: If `dim` is out of range, or is above `offset_dim` and not a multiple of it.
    """
    check_integer("dim", dim, 1, MAX_DIM)
    slices, rest = divmod(int(dim), offset_dim)
    if slices and rest:
        raise InputError(
            f"dim {dim} is above this model's {offset_dim}, so it must be a multiple of it: "
            f"the nearest are {slices * offset_dim} and {(slices + 1) * offset_dim}"
        )


def make_injection(offset_dim: int, dim: int | None = None, projection_seed: int = 0) -> Injection:
    """Makes the injection for vectors of a given size.

    Args:
        offset_dim: The size S of the network's offset.
        dim: The size Z of a vector, or None for the same size as the offset.
        projection_seed: The seed of the random matrix, which is used only if Z < S.

    Raises:
        InputError: If the size or the seed is not valid.
    """
    dim = offset_dim if dim is None else dim
    check_dim(offset_dim, dim)
    check_seed("projection_seed", projection_seed)
    if dim == offset_dim:
        return Identity(offset_dim)
    if dim < offset_dim:
        # NumPy promises never to change the numbers of `RandomState`, and saved vectors depend on
        # them.
        matrix = np.random.RandomState(projection_seed).standard_normal((offset_dim, dim))
        return Projection(jnp.asarray((matrix / np.linalg.norm(matrix, axis=0)).astype(np.float32)))
    return Attention(int(dim) // offset_dim, offset_dim)


def describe_injection(
    injection: Injection, projection_seed: int, site: str | None = None
) -> dict[str, Any]:
    """Returns the JSON record of an injection that a vector file stores.

    The record is enough to build the injection again, and to check that the result is the same.
    """
    description: dict[str, Any] = {"kind": _KINDS[type(injection)], "dim": injection.dim}
    if isinstance(injection, Projection):
        # The matrix is hashed in half precision, so that a difference in the last bit between maths
        # libraries does not change the checksum.
        checksum = hashlib.sha256(np.asarray(injection.matrix).astype("<f2").tobytes()).hexdigest()
        description |= {"projection_seed": int(projection_seed), "checksum": checksum}
    if site:
        description["site"] = site
    return description
