"""Whether recovered vectors still decode once they leave the process that fitted them."""

import dataclasses
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from sentspace_jax.space import load_for
from sentspace_jax.status import Status
from sentspace_jax.storage.vectors import Vectors


def survivors(vectors: Vectors) -> dict[str, int]:
    """How many recovered vectors decode in a new process: alone, shuffled, and as float16."""
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context) as pool:
        path = Path(folder) / "vectors.npz"
        vectors[vectors.recovered].save(path)
        return pool.submit(_count, path).result()


def _count(path: Path) -> dict[str, int]:
    vectors = Vectors.load(path)
    space = load_for(vectors)

    def count(chosen: Vectors, dtype: type = np.float32) -> int:
        rounded = dataclasses.replace(chosen, z=chosen.z.astype(dtype))
        return space.verify(rounded).count(Status.RECOVERED)

    return {
        "alone": sum(count(vectors[row]) for row in range(len(vectors))),
        "shuffled": count(vectors[np.random.RandomState(0).permutation(len(vectors))]),
        "float16": count(vectors, np.float16),
    }
