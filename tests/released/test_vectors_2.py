"""Vector files of format version 2, and an unfinished shared fit. The stored ones never change.

`python -m tests.released.test_vectors_2` wrote them.
"""

import contextlib
import logging
import shutil
from pathlib import Path
from unittest import mock

import sentspace_jax as ss
from sentspace_jax.storage.snapshot import Snapshot

FOLDER = Path(__file__).parent / "vectors_2"
TEXTS, PROMPTS = ["a whale.", "seven"], ["The biggest is", "How many?"]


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


def test_an_unfinished_shared_fit_resumes(bundled, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "sentspace_jax"):
        vectors = fit_shared(bundled, shutil.copytree(FOLDER, tmp_path / "copy"))
    assert vectors.recovered.all() and "resuming: 1 evaluations are done" in caplog.text


if __name__ == "__main__":
    FOLDER.mkdir()
    space, save = ss.load(), Snapshot.save
    texts = [TEXTS[0], space.model.tokenizer.encode(TEXTS[1])]
    space.encode(texts, prompts=PROMPTS, end=False, output=FOLDER / "prompted.npz")
    fit_shared(space, FOLDER)

    def save_and_stop(*given, **options):
        save(*given, **options)
        raise KeyboardInterrupt

    with mock.patch.object(Snapshot, "save", save_and_stop), contextlib.suppress(KeyboardInterrupt):
        fit_shared(space, FOLDER)
    (FOLDER / "shared.npz.partial/lock").unlink(missing_ok=True)
