"""The main job, on the bundled model."""

from pathlib import Path

import jax
import numpy as np
import pytest

import sentspace_jax as ss
from tests.helpers import AWKWARD_TEXTS
from tests.reference_decoder import ReferenceDecoder

FOLDER = Path(ss.__file__).parent / "assets" / "wiki-small"
SENTENCES = [
    "The council voted on Monday to reopen the bridge.",
    "Shares in the bakery chain fell 6% after a warning.",
    "Nobody had told the keeper about the storm.",
]
ODD_LINES = ["good 👍", "Привет", "C:\\dir\\file", "a", "no " * 11 + "no", "", "two\nlines"]


def test_awkward_lines_come_back_like_any_other(bundled):
    texts = AWKWARD_TEXTS + ODD_LINES
    vectors = bundled.encode(texts)
    assert bundled.decode(vectors) == texts
    assert vectors.recovered.all()


@pytest.mark.parametrize(
    ("dim", "options"),
    [
        (None, {}),
        (512, {}),
        (4096, {}),
        (None, {"beam": 5}),
        (None, {"recipe": "paper", "early_stop": True, "steps": 400}),
    ],
)
def test_an_independent_decoder_reads_the_file(tmp_path, dim, options):
    ss.load(dim=dim, projection_seed=3).encode(SENTENCES, output=tmp_path / "v.npz", **options)
    width = ss.Vectors.load(tmp_path / "v.npz").beam
    reference = ReferenceDecoder(FOLDER, dim, projection_seed=3)
    with np.load(tmp_path / "v.npz") as saved:
        assert [reference.decode(z, width) for z in saved["z"]] == SENTENCES
        assert saved["recovered"].all()


def test_beam_search_agrees_with_the_independent_one_on_any_vector(bundled):
    z = 0.2 * np.random.RandomState(0).standard_normal((3, 1024))
    for vector, found in zip(z, bundled.search(z, beam=5), strict=True):
        ids, log_prob, finished = ReferenceDecoder(FOLDER).search(vector, 5)
        assert (found.ids, found.finished) == (list(ids), finished)
        assert found.log_prob == pytest.approx(log_prob, abs=1e-2)


def test_vectors_decode_alone_reordered_bare_and_rounded(bundled):
    vectors = bundled.encode(SENTENCES)
    assert [bundled.decode(vectors[row])[0] for row in range(3)] == SENTENCES
    assert bundled.decode(vectors[::-1]) == SENTENCES[::-1]
    assert bundled.decode(vectors.z.astype(np.float16)) == SENTENCES


def test_saved_vectors_do_not_depend_on_jaxs_random_stream(tmp_path):
    ss.load(dim=512).encode(SENTENCES, output=tmp_path / "v.npz")
    with jax.threefry_partitionable(not jax.config.jax_threefry_partitionable):
        vectors = ss.Vectors.load(tmp_path / "v.npz")
        assert ss.load_for(vectors).decode(vectors) == SENTENCES


def test_a_sentence_over_the_cap_is_never_cut(bundled):
    text = " ".join(["the"] * 130)
    long, short = bundled.recover([text, SENTENCES[0]], max_tokens=100)
    assert (long.status, long.recovered, long.tokens, long.text) == ("too_long", False, 130, text)
    assert short.recovered


def test_the_bundled_model_is_small_and_knows_english(bundled):
    assert sum(path.stat().st_size for path in FOLDER.iterdir()) < 10_000_000
    natural, shuffled = bundled.score(["He was born in 1950.", "born He 1950 in was."]).perplexity
    assert natural < 30 < 500 < shuffled
