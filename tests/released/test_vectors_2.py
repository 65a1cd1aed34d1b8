"""Vector files of format version 2, and an unfinished shared fit. The stored ones never change.

`prompted.npz` is of TEXTS after PROMPTS with no end token, the second given as ids.
"""

import logging
import shutil
from pathlib import Path

import numpy as np
import pytest

import sentspace_jax as ss

FOLDER = Path(__file__).parent / "vectors_2"
TEXTS, PROMPTS = ["a whale.", "seven"], ["The biggest is", "How many?"]
FINISHED = shutil.ignore_patterns("shared.npz")


def fit_shared(space, folder):
    return space.encode(TEXTS, prompts=PROMPTS, shared=True, output=folder / "shared.npz")


def test_prompts_ids_and_open_ends_are_read(bundled):
    vectors = ss.Vectors.load(FOLDER / "prompted.npz")
    assert (vectors.prompts, vectors.end, vectors.by_ids.tolist()) == (
        PROMPTS,
        False,
        [False, True],
    )
    assert bundled.verify(vectors) == ["recovered"] * 2


def test_a_shared_vector_is_read(bundled):
    assert bundled.decode(ss.Vectors.load(FOLDER / "shared.npz")) == TEXTS


def test_their_texts_stay_apart_from_their_prompts(bundled, tmp_path):
    ss.Vectors.load(FOLDER / "shared.npz").save(tmp_path / "again.npz")
    old = ss.Vectors.load(tmp_path / "again.npz")
    assert bundled.decode(old) == bundled.decode(old, prompts=PROMPTS) == TEXTS
    assert [one.recovered for one in bundled.compare(TEXTS, old)] == [True, True]
    assert bundled.score(TEXTS, old).log_prob.tolist() == pytest.approx(
        [one.log_prob for one in bundled.search(old)], abs=1e-3
    )
    new = bundled.wrap(np.zeros(bundled.dim), " a", prompts="It is", end=False)
    with pytest.raises(ss.InputError, match="space after each prompt"):
        ss.Vectors.concatenate([ss.Vectors.load(FOLDER / "prompted.npz"), new])


def test_an_unfinished_shared_fit_goes_on_from_its_vector(bundled, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "sentspace_jax"):
        vectors = fit_shared(bundled, shutil.copytree(FOLDER, tmp_path / "copy", ignore=FINISHED))
    assert "resuming from the best vector so far" in caplog.text
    assert vectors.recovered.all() and bundled.decode(vectors) == TEXTS
