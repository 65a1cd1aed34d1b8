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
    """Fits a vector to each text, unless the folder already holds these very fits.

    Args:
        folder: The launcher's output folder. The vectors are kept in its `fits` subfolder.
        space: The model and the way in which vectors enter it.
        texts: The N texts to fit.
        recipe: How to fit them.
        seed: The seed of the starts.

    Returns:
        The N vectors.
    """
    model = space.model.fingerprint, space.described_injection
    name = digest([model, [*texts], recipe.record(space.dim).id, seed], 16)
    file = folder / "fits" / f"{name}.npz"
    file.parent.mkdir(parents=True, exist_ok=True)
    return space.encode(texts, recipe=recipe, seed=seed, output=file, progress=True)


def cached_array(folder: Path, key: object, compute: Callable[[], ArrayLike]) -> np.ndarray:
    """Computes an array, unless the folder already holds one under the same key.

    `joblib.Memory` is not used, because it would run pickles from a folder that people pass on.

    Args:
        folder: The launcher's output folder. The array is kept in its `cache` subfolder.
        key: Everything that the result depends on, as any value that `joblib.hash` accepts.
        compute: Returns the numbers or strings to keep.
    """
    cache = JobFolder(folder / "cache")
    cache.path.mkdir(parents=True, exist_ok=True)
    return cache.part(
        f"{joblib.hash(key)}.npz",
        lambda: np.asarray(compute()),
        load=lambda path: read_archive(path, ["array"]).get("array"),
        save=lambda path, array: write_archive(path, array=array),
    )
