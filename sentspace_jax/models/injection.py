"""The three ways to turn a vector z [Z] into an offset z' [S], which the paper's Eq. 5 gives."""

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
    """Z = S: z' = z."""

    dim: int = struct.field(pytree_node=False)

    def __call__(self, z: Array) -> Offset:
        return ConstantOffset(z)


class Projection(struct.PyTreeNode):
    """Z < S: z' = W z, for a fixed Gaussian W with columns of length 1 (Li et al. 2018)."""

    matrix: Array  # W [S, Z]

    @property
    def dim(self) -> int:
        return self.matrix.shape[1]

    def __call__(self, z: Array) -> Offset:
        return ConstantOffset(z @ self.matrix.T)


class Attention(struct.PyTreeNode):
    """Z > S: z' = softmax(M h) M, where M [Z / S, S] is z in slices and h the previous state."""

    slices: int = struct.field(pytree_node=False)
    offset_dim: int = struct.field(pytree_node=False)

    @property
    def dim(self) -> int:
        return self.slices * self.offset_dim

    def __call__(self, z: Array) -> Offset:
        slices = z.reshape(self.slices, self.offset_dim)
        return lambda state: jax.nn.softmax(slices @ state) @ slices


# Vector files hold these words.
_KINDS: dict[type, str] = {Identity: "identity", Projection: "projection", Attention: "attention"}


def check_dim(offset_dim: int, dim: int) -> None:
    """Refuses a size that no injection takes."""
    check_integer("dim", dim, 1, MAX_DIM)
    slices, rest = divmod(int(dim), offset_dim)
    if slices and rest:
        raise InputError(
            f"dim {dim} is above this model's {offset_dim}, so it must be a multiple of it: "
            f"the nearest are {slices * offset_dim} and {(slices + 1) * offset_dim}"
        )


def make_injection(offset_dim: int, dim: int | None = None, projection_seed: int = 0) -> Injection:
    """The injection for vectors of size `dim`, which defaults to the model's `offset_dim`."""
    dim = offset_dim if dim is None else dim
    check_dim(offset_dim, dim)
    check_seed("projection_seed", projection_seed)
    if dim == offset_dim:
        return Identity(offset_dim)
    if dim < offset_dim:
        # NumPy promises never to change this stream, and saved vectors depend on it.
        matrix = np.random.RandomState(projection_seed).standard_normal((offset_dim, dim))
        return Projection(jnp.asarray((matrix / np.linalg.norm(matrix, axis=0)).astype(np.float32)))
    return Attention(int(dim) // offset_dim, offset_dim)


def describe_injection(
    injection: Injection, projection_seed: int, site: str | None = None
) -> dict[str, Any]:
    """What a vector file records, to rebuild the injection and to check that it is the same."""
    description: dict[str, Any] = {"kind": _KINDS[type(injection)], "dim": injection.dim}
    if isinstance(injection, Projection):
        # At half precision, a last-bit difference between maths libraries does not show.
        checksum = hashlib.sha256(np.asarray(injection.matrix).astype("<f2").tobytes()).hexdigest()
        description |= {"projection_seed": int(projection_seed), "checksum": checksum}
    return description | ({"site": site} if site else {})
