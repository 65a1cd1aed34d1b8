import shutil

import pytest

import sentspace_jax as ss
from tests.helpers import CORPUS
from tests.training.runs import FAST


@pytest.fixture(scope="session")
def paused(tmp_path_factory):
    """A folder with a corpus, a run paused at step 4 of 6, and the same run left alone."""
    folder = tmp_path_factory.mktemp("runs")
    (folder / "corpus.txt").write_text("\n".join(CORPUS))
    ss.train(folder / "corpus.txt", folder / "whole", FAST)
    assert ss.train(folder / "corpus.txt", folder / "paused", FAST, stop_at=4)[:2] == (4, 6)
    return folder


@pytest.fixture
def runs(paused, tmp_path):
    """A copy of `paused` to change."""
    return shutil.copytree(paused, tmp_path / "runs")
