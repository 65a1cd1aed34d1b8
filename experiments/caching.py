"""Work that a launcher keeps on disk, so that a second run goes on where the first stopped."""

from collections.abc import Callable, Sequence
from pathlib import Path

import joblib
import numpy as np
from numpy.typing import ArrayLike

import sentspace_jax as ss
from sentspace_jax.fit.recipe import Recipe
from sentspace_jax.storage.arrays import read_archive, write_archive
from sentspace_jax.storage.job_folder import JobFolder
from sentspace_jax.storage.records import digest
from sentspace_jax.text.sentences import Text


def cached_fits(
    folder: Path, space: ss.SentenceSpace, texts: Sequence[Text], recipe: Recipe, seed: int
) -> ss.Vectors:
    """`space.encode`, unless the folder already holds its result."""
    model = space.model.fingerprint, space.described_injection
    name = digest([model, [*texts], recipe.record(space.dim).id, seed], 16)
    file = folder / "fits" / f"{name}.npz"
    file.parent.mkdir(parents=True, exist_ok=True)
    return space.encode(texts, recipe=recipe, seed=seed, output=file, progress=True)


def cached_array(folder: Path, key: object, compute: Callable[[], ArrayLike]) -> np.ndarray:
    """The numbers or texts that `compute` gives, unless the folder holds them under that key.

    `joblib.Memory` is not used, as it would run pickles from a folder that people pass on.
    """
    cache = JobFolder(folder / "cache")
    cache.path.mkdir(parents=True, exist_ok=True)
    return cache.part(
        f"{joblib.hash(key)}.npz",
        lambda: np.asarray(compute()),
        load=lambda path: read_archive(path, ["array"]).get("array"),
        save=lambda path, array: write_archive(path, array=array),
    )
