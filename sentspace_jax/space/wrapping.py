"""The work of `SentenceSpace.wrap`, which turns a caller's own array into `Vectors`."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from sentspace_jax.base import LanguageModel
from sentspace_jax.engine.engine import Engine
from sentspace_jax.errors import InputError
from sentspace_jax.fit.presets import make_recipe
from sentspace_jax.fit.recipe import Recipe
from sentspace_jax.jobs.job import Job, start_record
from sentspace_jax.space import checks
from sentspace_jax.space.examples import examples_to_fit, vectors_and_prompts
from sentspace_jax.space.interface import Space
from sentspace_jax.space.prompts import Prompts, record_without_rows
from sentspace_jax.storage.prompts import StoredPrompts
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.display import counted
from sentspace_jax.text.examples import Example, store_prompts
from sentspace_jax.text.messages import ChatSettings
from sentspace_jax.text.sentences import Texts, length_cap


def wrap(
    space: Space,
    z: ArrayLike,
    texts: Texts | None,
    prompts: Prompts | None,
    chat: bool,
    settings: ChatSettings,
    end: bool,
    beam: int,
    max_tokens: int | None,
) -> Vectors:
    """Wraps a copy of z, and measures it on any texts, as `SentenceSpace.wrap` describes."""
    model = space.model
    given = checks.as_array("z", z, space.provenance).copy()
    cap = length_cap(model, max_tokens)
    recipe = _measuring_recipe(model, beam)
    if_empty = record_without_rows(model, prompts, chat, settings, end)
    if texts is None:
        rows, row_prompts = vectors_and_prompts(
            model, space.provenance, given, prompts, chat, settings
        )
        stored = store_prompts(row_prompts, bool(end)) if row_prompts else if_empty
        unfitted = Vectors.unfitted(rows, space.provenance, beam, cap)
        return _without_texts(unfitted, given, model, stored)
    examples = examples_to_fit(model, space.tokenize(texts), prompts, chat, end, cap, settings)
    return _measured(space.engine(recipe, cap, precision="highest"), given, examples, if_empty)


def _measuring_recipe(model: LanguageModel, beam: int) -> Recipe:
    """Returns the recipe of a fit of no steps, without the parts that only speed up a search."""
    recipe = make_recipe(beam=beam, steps=0, model=model.network)
    return dataclasses.replace(recipe, precondition=False, shortlist=0, logit_bias=0.0)


def _measured(
    engine: Engine, z: np.ndarray, examples: Sequence[Example], prompts_if_empty: StoredPrompts
) -> Vectors:
    """Wraps z [N or 1, Z], with the loss, the margin and the status of N examples under it."""
    shared = len(z) == 1 and len(examples) > 1
    if len(z) != len(examples) and not shared:
        raise InputError(f"z has {counted(len(z), 'row')} for {counted(len(examples), 'text')}")
    job = Job(engine, init=z.copy(), shared=shared, prompts_if_empty=prompts_if_empty)
    return dataclasses.replace(job.encode_alone(examples), z=z)


def _without_texts(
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
