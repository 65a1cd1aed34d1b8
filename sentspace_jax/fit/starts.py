"""Where fits begin."""

import zlib
from collections.abc import Sequence

import numpy as np

_SCALE = 0.01


def random_starts(
    sentences: Sequence[np.ndarray], dim: int, seeds: int | Sequence[int] | np.ndarray
) -> np.ndarray:
    """[N, dim]: N(0, 0.01^2) noise that depends on the seed and the ids, not on their place."""
    starts = np.empty((len(sentences), dim), np.float32)
    # Philox takes a new key in a few microseconds. Seeding any generator takes ten times as long.
    bits = np.random.Philox(key=0)
    random, state = np.random.Generator(bits), bits.state
    for row, seed in enumerate(np.broadcast_to(seeds, len(sentences)).tolist()):
        state["state"]["key"][:] = seed, zlib.crc32(np.asarray(sentences[row], "<i4").tobytes())
        bits.state = state
        random.standard_normal(dtype=np.float32, out=starts[row])
    starts *= _SCALE
    return starts
