"""Fits that a launcher keeps on disk, so that a second run goes on where the first stopped."""

from collections.abc import Sequence
from pathlib import Path

import sentspace_jax as ss
from sentspace_jax.fitting.recipes import Recipe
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
