"""The random vectors at which fits start."""

import zlib
from collections.abc import Sequence

import numpy as np

_STANDARD_DEVIATION = 0.01


def random_starts(
    sentences: Sequence[np.ndarray], dim: int, seeds: int | Sequence[int] | np.ndarray
) -> np.ndarray:
    """Draws a start for each sentence from N(0, 0.01^2).

    A start depends only on the seed and the sentence's ids. A sentence therefore starts at the same
    vector whatever else is in the job, and however the job is batched.

    Args:
        sentences: The token ids of each of N sentences.
        dim: The size of a vector.
        seeds: One seed for all sentences, or one for each.

    Returns:
        The starts, as float32 [N, dim].
    """
    starts = np.empty((len(sentences), dim), np.float32)
    # Philox takes a new key in a few microseconds. Seeding any generator takes ten times as long.
    bits = np.random.Philox(key=0)
    random = np.random.Generator(bits)
    state = bits.state
    for row, seed in enumerate(np.broadcast_to(seeds, len(sentences)).tolist()):
        state["state"]["key"][:] = seed, zlib.crc32(np.asarray(sentences[row], "<i4").tobytes())
        bits.state = state
        random.standard_normal(dtype=np.float32, out=starts[row])
    starts *= _STANDARD_DEVIATION
    return starts
