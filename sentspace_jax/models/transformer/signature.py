"""A short signature by which the same weights are known in another library and another dtype.

The fingerprint hashes every value as it is stored, so it is slow, and rounding changes it. The
signature hashes a sample of each tensor, after rounding it to both bfloat16 and float16. Rounding
to a type a second time changes nothing, so weights that were converted to one of these types keep
the hash that begins with that type. Training moves some of the many sampled values across a
rounding boundary, which changes both hashes.

Tensors are known by their shapes and blocks, and not by their names, which wrappers change.
"""

import hashlib
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

# At least this many values are sampled from a tensor, unless it has fewer.
_FEWEST_SAMPLES = 1024
_ROUNDINGS: dict[str, tuple[Any, Any]] = {
    "bfloat16_first": (ml_dtypes.bfloat16, np.float16),
    "float16_first": (np.float16, ml_dtypes.bfloat16),
}


class Sample(NamedTuple):
    """The values of one tensor that enter the signature."""

    name: str
    shape: tuple[int, ...]
    values: np.ndarray  # float32, from the tensor's `sampled_indices`


def sampled_indices(shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Chooses the entries of a tensor that are sampled, as one array of indices for each axis.

    They lie on wrapped diagonals, so every row and every column of a matrix has one. A change to a
    single token's embedding therefore shows.
    """
    count = min(math.prod(shape), max((*shape, _FEWEST_SAMPLES)))
    steps = np.arange(count)
    diagonal = steps // max(1, math.lcm(*shape))
    return tuple((steps + axis * diagonal) % size for axis, size in enumerate(shape))


def hash_samples(samples: Iterable[Sample]) -> dict[str, str]:
    """Computes the signature's hashes from a sample of each of a model's tensors.

    The order of the samples does not count, and neither does a second copy of a tied tensor.
    """
    digests: dict[str, set[bytes]] = {key: set() for key in _ROUNDINGS}
    for sample in samples:
        block = [part for part in sample.name.split(".") if part.isdigit()][-1:]
        label = repr((block, sample.shape)).encode()
        for key, (first, second) in _ROUNDINGS.items():
            with np.errstate(over="ignore"):
                rounded = sample.values.astype(first).astype(np.float32).astype(second)
            digests[key].add(hashlib.sha256(label + rounded.astype("<f4").tobytes()).digest())
    return {
        key: hashlib.sha256(b"".join(sorted(found))).hexdigest()[:16]
        for key, found in digests.items()
    }


def same_weights(signature: Mapping[str, Any], hashes: Mapping[str, str]) -> bool:
    """Tells whether the result of `hash_samples` matches a signature, in whichever dtype."""
    return any(signature.get(key) == value for key, value in hashes.items())
