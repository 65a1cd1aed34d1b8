"""The steps of `SentenceSpace.wrap`, which turns a caller's own array into `Vectors`."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from sentspace_jax.base import LanguageModel
from sentspace_jax.engine.engine import Engine
from sentspace_jax.errors import InputError
from sentspace_jax.fit.presets import make_recipe
from sentspace_jax.fit.recipe import Recipe
from sentspace_jax.jobs.job import Job, start_record
from sentspace_jax.storage.prompts import StoredPrompts
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.display import counted
from sentspace_jax.text.examples import Example


def measuring_recipe(model: LanguageModel, beam: int) -> Recipe:
    """Returns the recipe of a fit of no steps, without the parts that only speed up a search."""
    recipe = make_recipe(beam=beam, steps=0, model=model.network)
    return dataclasses.replace(recipe, precondition=False, shortlist=0, logit_bias=0.0)


def measured(
    engine: Engine, z: np.ndarray, examples: Sequence[Example], prompts_if_empty: StoredPrompts
) -> Vectors:
    """Wraps z [N or 1, Z], with the loss, the margin and the status of N examples under it."""
    shared = len(z) == 1 and len(examples) > 1
    if len(z) != len(examples) and not shared:
        raise InputError(f"z has {counted(len(z), 'row')} for {counted(len(examples), 'text')}")
    job = Job(engine, init=z.copy(), shared=shared, prompts_if_empty=prompts_if_empty)
    return dataclasses.replace(job.encode_alone(examples), z=z)


def without_texts(
    unfitted: Vectors, z: np.ndarray, model: LanguageModel, prompts: StoredPrompts
) -> Vectors:
    """Wraps z [N or 1, Z] in N `unfitted` rows, which have these prompts and stand for no text."""
    return dataclasses.replace(
        unfitted,
        z=z if len(unfitted) else z[:0],
        shared=len(z) < len(unfitted),
        framing=prompts,
        text_length=None if prompts.end else np.zeros(len(unfitted), int),
        fitting=unfitted.fitting | start_record(model),
        weights_signature=model.weights_signature,
    )
