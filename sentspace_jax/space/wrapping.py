"""A caller's own array as `Vectors`. One vector for several texts or prompts becomes shared."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from sentspace_jax.base import LanguageModel
from sentspace_jax.engine.engine import Engine
from sentspace_jax.errors import InputError
from sentspace_jax.fit.presets import make_recipe
from sentspace_jax.fit.recipe import Recipe
from sentspace_jax.jobs.job import Job, start_record
from sentspace_jax.jobs.shared_job import SharedJob
from sentspace_jax.storage.framing import Framing
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.sentences import Piece


def measuring_recipe(model: LanguageModel, beam: int) -> Recipe:
    """A fit of no steps, without what only a search needs."""
    recipe = make_recipe(beam=beam, steps=0, model=model.network)
    return dataclasses.replace(recipe, precondition=False, shortlist=0, logit_bias=0.0)


def measured(engine: Engine, z: np.ndarray, texts: Sequence[Piece]) -> Vectors:
    """z [N or 1, Z], with each text's loss, margin and verdict under it."""
    shared = len(z) == 1 < len(texts)
    if len(z) != len(texts) and not shared:
        raise InputError(f"z has {len(z)} rows for {len(texts)} texts")
    job = (SharedJob if shared else Job)(engine, init=z.copy())
    return dataclasses.replace(job.encode_alone(texts), z=z)


def without_texts(
    unfitted: Vectors, z: np.ndarray, model: LanguageModel, framing: Framing, end: bool
) -> Vectors:
    """z [N or 1, Z], in N `unfitted` rows with their `framing`."""
    return dataclasses.replace(
        unfitted,
        z=z if len(unfitted) else z[:0],
        shared=len(z) < len(unfitted),
        framing=dataclasses.replace(framing, end=end),
        text_length=None if end else np.zeros(len(unfitted), int),
        fitting=unfitted.fitting | start_record(model),
        weights_signature=model.weights_signature,
    )
