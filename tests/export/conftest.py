import dataclasses

import numpy as np
import pytest

import sentspace_jax as ss


@pytest.fixture(scope="session")
def draw():
    """Makes random vectors in a model's space, as if each had been fitted and recovered."""

    def draw(model, site=None, rows=1, scale=1.0, **options):
        space = ss.load(model, site=site, **options)
        z = scale * np.random.RandomState(0).standard_normal((rows, space.dim)).astype(np.float32)
        vectors = ss.Vectors.unfitted(z, space.provenance, beam=1, max_tokens=8)
        recovered = {"recovered": np.ones(rows, bool), "status": np.full(rows, "recovered")}
        return space, dataclasses.replace(vectors, **recovered, evaluations=np.ones(rows, int))

    return draw
