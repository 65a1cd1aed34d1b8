"""The launchers beyond the paper's study, each on a tiny case."""

import json

import pytest

from sentspace_jax import seq2seq
from tests.helpers import chat_folder, read_rows

pytestmark = pytest.mark.slow


def test_capacity_by_site_and_method(launch, tiny_llama, corpus, tmp_path):
    flags = "--sites=0-2,prefix:2", "--methods=fast,subramani@0.1", "--budget=2e-4", "--count=1"
    launch(
        "capacity",
        f"--models={tiny_llama}",
        f"--file={corpus}",
        "--output=.",
        "--overwrite",
        *flags,
    )
    rows = read_rows(tmp_path / "rows.jsonl")
    assert [row["dim"] for row in rows] == [96, 96, 64, 64]
    assert all(row["operations"] <= 2e8 for row in rows) and all(row["tokens"] for row in rows[:2])


def test_the_commonest_words_feed_capacity(launch, tiny_llama, tmp_path):
    (tmp_path / "a.txt").write_text("The owl's 2nd owl-boat.\nZoë, x² THE the\n", encoding="utf-8")
    (tmp_path / "b.txt").write_text("zoë a_b\n", encoding="utf-8")
    launch("common_words", "--files=a.txt,b.txt", "--count=6", "--output=words.txt")
    words = (tmp_path / "words.txt").read_text(encoding="utf-8")
    assert words == "the\nowl\nzoë\na\nb\nboat\n"
    flags = "--random_words=words.txt", "--budget=1e-5", "--count=1", "--output=out"
    assert "| random words |" in launch("capacity", f"--models={tiny_llama}", *flags)
    [row] = read_rows(tmp_path / "out/rows.jsonl")
    assert row["site"] == "block:1" and (tmp_path / "out/capacity.png").exists()


def test_a_sweep_over_sites(launch, tiny_llama, corpus, tmp_path):
    flags = (
        "--sites=block:1,prefix",
        "--recipes=fast:steps=4:beam=1",
        "--count=1",
        "--max_tokens=60",
    )
    launch(
        "sweep",
        f"--models={tiny_llama}",
        f"--datasets={corpus}",
        "--output=.",
        "--overwrite",
        *flags,
    )
    first, second = read_rows(tmp_path / "rows.jsonl")
    assert "block:1" in first["model"] and "prefix" in second["model"]
    assert first["loss"] != second["loss"]


def test_learned_start(launch, tiny, corpus, tmp_path):
    seq2seq.train(corpus, tmp_path / "start", seq2seq.make_settings(units=8, steps=2), frozen=tiny)
    printed = launch("learned_start", "--encoder=start", f"--files={corpus}", "--count=2")
    row = json.loads(printed.splitlines()[-1])
    assert row["sentences"] == 2 and row["encoder_evaluations"] > 0


def test_style(launch, tmp_path):
    for part in ("train", "test"):
        (tmp_path / f"{part}.csv").write_text("prompt,plain,styled,keyword\nhi,k,Ok,k\n")
    flags = "--folder=.", "--parts=test", "--markers=^O", "--instruction=x", "--max_tokens=4"
    model = f"--model={chat_folder(tmp_path)}", "--site=block:1-2"
    printed = launch("style", *model, *flags, "--strengths=1", "--recipes=fast")
    rows = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
    assert [row["norm"] > 0 for row in rows] == [False, False, True, True]
    assert (rows[0]["both"], rows[-1]["both"], rows[-1]["first"]) == (0, 1, "Ok")
