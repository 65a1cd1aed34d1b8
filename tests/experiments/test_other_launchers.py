"""The launchers beyond the paper's study, each on a tiny case."""

import json

import pandas as pd
import pytest

from sentspace_jax import seq2seq
from tests import forking
from tests.helpers import CORPUS, read_rows

pytestmark = pytest.mark.slow


@pytest.fixture
def launch(tmp_path):
    def run(name, *flags):
        log = tmp_path / "log"
        process = forking.start([f"experiments/{name}.py", *flags], cwd=tmp_path, log=log)
        assert forking.finish(process) == 0, log.read_text()
        return log.read_text()

    return run


def test_capacity_by_site_and_method(launch, tiny_llama, corpus, tmp_path):
    flags = "--sites=0-2,prefix:2", "--methods=fast,subramani@0.1", "--budget=2e-4", "--count=1"
    launch("capacity", f"--models={tiny_llama}", f"--file={corpus}", "--output=.", *flags)
    rows = read_rows(tmp_path / "rows.jsonl")
    assert [row["dim"] for row in rows] == [96, 96, 64, 64]
    assert all(row["operations"] <= 2e8 for row in rows) and all(row["tokens"] for row in rows[:2])


def test_a_sweep_over_sites(launch, tiny_llama, corpus, tmp_path):
    flags = (
        "--sites=block:1,prefix",
        "--recipes=fast:steps=4:beam=1",
        "--count=1",
        "--max_tokens=60",
    )
    launch("sweep", f"--models={tiny_llama}", f"--datasets={corpus}", "--output=.", *flags)
    first, second = read_rows(tmp_path / "rows.jsonl")
    assert "block:1" in first["model"] and "prefix" in second["model"]
    assert first["loss"] != second["loss"]


def test_generation(launch, tiny_folders, corpus, tmp_path):
    flags = f"--model={tiny_folders[0]}", f"--judge={tiny_folders[1]}", "--max_tokens=3"
    assert "top_p" in launch("generation", f"--file={corpus}", "--count=4", "--output=.", *flags)
    assert (tmp_path / "generation.png").read_bytes().startswith(b"\x89PNG")


def test_geometry(launch, tiny_folders, tmp_path):
    for word, other in (("lost", "fed"), ("fed", "lost")):
        texts = [text for text in CORPUS if word in text]
        (tmp_path / word).write_text("\n".join(texts))
        (tmp_path / f"{word}.tsv").write_text(f"{texts[0]}\t{texts[0].replace(word, other)}\n")
    (tmp_path / "pairs").write_text(f"{CORPUS[0]},{CORPUS[0]},5\n{CORPUS[0]},{CORPUS[-1]},0\n")
    files = "--reviews=lost,fed", "--rewrites=lost.tsv,fed.tsv", "--pairs=pairs", "--output=."
    recipes = "--recipes=plain=fast,short=fast:norm_penalty=10"
    launch("geometry", f"--model={tiny_folders[0]}", *files, recipes, "--group=2", "--strengths=1")
    assert pd.read_csv(tmp_path / "geometry.fits.csv")["recipe"].tolist() == ["plain", "short"]


def test_learned_start(launch, tiny, corpus, tmp_path):
    seq2seq.train(corpus, tmp_path / "start", seq2seq.make_settings(units=8, steps=2), frozen=tiny)
    printed = launch("learned_start", "--encoder=start", f"--files={corpus}", "--count=2")
    row = json.loads(printed.splitlines()[-1])
    assert row["sentences"] == 2 and row["encoder_evaluations"] > 0
