"""Random vectors with the record that `learn` gives its result."""

import dataclasses

import numpy as np

import sentspace_jax as ss
from sentspace_jax.jobs.job import start_record
from sentspace_jax.space.chats import template_of
from sentspace_jax.storage.prompts import StoredPrompts
from tests.other_vectors import normal

REPORT = {"source": "examples", "examples": 32, "held_out": 8, "steps": 40, "best_step": 40}
REPORT |= {"blocks": [2], "size": 0.1, "rows": []}


def learned(space, seed=0, chat=False, **settings):
    model = space.model
    vector = ss.Vectors.unfitted(normal(1, space.dim, seed=seed), space.provenance, 1, 6)
    end_of_turn = template_of(model).end_of_turn if chat else None
    return dataclasses.replace(
        vector,
        evaluations=np.array([40]),
        weights_signature=model.weights_signature,
        fitting={"method": "learn", "beam": 1, "report": REPORT} | start_record(model),
        framing=StoredPrompts(end_of_turn=end_of_turn, **settings),
    )
