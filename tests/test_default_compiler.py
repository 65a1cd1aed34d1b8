"""Fits under the compiler options that users get. `make test` turns those off for other tests.

The library chooses XLA's effort by the size of a job and the cost of the model, so these jobs
between them cover each level. A wrong option, or wrong code from an optimisation, shows only here.
"""

import os
from pathlib import Path

import numpy as np
import pytest

import sentspace_jax as ss
from tests.helpers import CORPUS, run_command
from tests.reference_decoder import ReferenceDecoder


def encode_as_a_user(texts, folder, *flags):
    """Runs `sentspace encode` without XLA_FLAGS and with an empty cache, and reads its file."""
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    environment.pop("XLA_FLAGS", None)
    (folder / "texts.txt").write_text("\n".join(texts) + "\n")
    files = folder / "texts.txt", "--output", folder / "v.npz"
    run_command("encode", *files, "--strict", *flags, env=environment)
    return ss.Vectors.load(folder / "v.npz")


@pytest.mark.parametrize("count", [1, 12], ids=["a small job", "a usual job"])
def test_the_bundled_models_vectors_decode_in_numpy(count, tmp_path):
    vectors = encode_as_a_user(CORPUS[:count], tmp_path)
    reference = ReferenceDecoder(Path(ss.__file__).parent / "assets" / "wiki-small")
    assert [reference.decode(z) for z in vectors.z] == CORPUS[:count]


def test_a_transformers_packed_fits_have_the_margins_that_they_report(tiny_llama, tmp_path):
    texts = list("abcdefghij")
    vectors = encode_as_a_user(texts, tmp_path, "--model", tiny_llama, "--no-end")
    measured = ss.load(tiny_llama).wrap(vectors.z, texts, end=False)
    assert measured.recovered.all()
    np.testing.assert_allclose(vectors.margin, measured.margin, atol=1e-3)
