"""`sentspace capacity`. Most tests replace the search, which tests/analysis covers."""

import csv
import math
import shutil
import sys
from pathlib import Path

import pytest

import sentspace_jax as ss
from sentspace_jax import analysis
from sentspace_jax.analysis import capacity, capacity_figure
from tests.helpers import read_rows


@pytest.fixture(autouse=True)
def inputs(tmp_path):
    (tmp_path / "texts.txt").write_text("Owls do audit.\nFoxes row.\nBoats hum along.\n")
    (tmp_path / "words.txt").write_text("owl\nfox\nboat\n")


@pytest.fixture
def measured(monkeypatch):
    """The texts that get measured. A vector holds up to 2,000 tokens, at 2 bits each."""
    texts = []

    def measure(space, text, method, *, max_tokens, **options):
        texts.append(text)
        tried = len(space.tokenize(text)[0].ids[:max_tokens])
        held = min(tried, 2000)
        limit = "text" if held == tried else "vector"
        return capacity.Capacity(held, held == tried, 2.0 * held, None, 1.0, 1.0, limit)

    monkeypatch.setattr(capacity, "measure_capacity", measure)
    return texts


def summary_of(folder):
    with Path(folder, "summary.csv").open() as file:
        return list(csv.DictReader(file))


def test_a_run_writes_its_three_files_and_is_then_found_done(run, tiny_llama, monkeypatch):
    command = "capacity", "texts.txt", "--model", tiny_llama, "--sites", "prefix,block:1"
    command += "--budget", "1e-4", "--count", "1", "--max-tokens", "6", "--output", "out"
    status, table, errors = run(*command)
    rows = read_rows(Path("out/rows.jsonl"))
    assert status == 0 and "search 2 of 2" in errors
    assert table == capacity.format_table(rows) + "\n"
    assert [row["site"] for row in rows] == ["prefix:1", "block:1"]
    for row, line in zip(rows, summary_of("out"), strict=True):
        assert row["budget"] == float(line["budget"]) == 1e-4 and row["operations"] <= 1e8
        assert row["nats"] == pytest.approx(row["bits"] * math.log(2))
        assert float(line["nats"]) == pytest.approx(row["nats"], rel=1e-5)
        assert line[f"limited_by_{row['limit']}"] == "1" and row["source"] == "input"
    assert Path("out/capacity.png").read_bytes().startswith(b"\x89PNG")

    monkeypatch.delattr(capacity, "measure_capacity")
    Path("out/capacity.png").unlink()
    status, again, errors = run(*command, "--quiet")
    assert (status, again) == (0, table) and "search" not in errors
    assert Path("out/capacity.png").exists()


def test_an_interrupted_run_resumes(run, measured, monkeypatch):
    measure = capacity.measure_capacity

    def interrupted(*arguments, **options):
        if measured:
            raise KeyboardInterrupt
        return measure(*arguments, **options)

    monkeypatch.setattr(capacity, "measure_capacity", interrupted)
    status, _, errors = run("capacity", "texts.txt", "--output", "out")
    assert status == 130 and "the same command resumes" in errors
    monkeypatch.setattr(capacity, "measure_capacity", measure)
    assert run("capacity", "texts.txt", "--output", "out")[0] == 0
    assert measured == Path("texts.txt").read_text().splitlines()


def test_the_default_site_is_the_middle_block_and_namesakes_stay_apart(run, tiny_llama, measured):
    models = [shutil.copytree(tiny_llama, f"{parent}/model") for parent in "ab"]
    flags = [word for model in (*models, "wiki-small") for word in ("--model", model)]
    assert run("capacity", "texts.txt", *flags, "--count", "1", "--output", "out")[0] == 0
    found = [(line["model"], line["site"]) for line in summary_of("out")]
    assert found == [("a/model", "block:1"), ("b/model", "block:1"), ("wiki-small", "")]


def test_a_long_text_is_tried_whole_and_a_cap_that_binds_is_reported(run, measured):
    Path("long.txt").write_text("the " * 1499 + "end\n")
    _, _, errors = run("capacity", "long.txt", "--output", "whole")
    [row] = read_rows(Path("whole/rows.jsonl"))
    assert row["tokens"] == 1500 and "were tried" not in errors
    _, _, errors = run("capacity", "long.txt", "--max-tokens", "256", "--output", "cut", "--quiet")
    assert "only the first 256 tokens were tried" in errors and "raise --max-tokens" in errors
    # Only a folder of release 0.1.0 passes its cap on to a run that names none.
    status, _, errors = run("capacity", "long.txt", "--output", "cut")
    assert status == 2 and "holds another job" in errors


def test_random_words_are_kept_apart_and_stay_when_the_count_grows(run, measured):
    command = "capacity", "texts.txt", "--random-words", "words.txt", "--max-tokens", "40"
    assert run(*command, "--count", "1", "--output", "out")[0] == 0
    status, table, _ = run(*command, "--count", "2", "--output", "out")
    assert status == 0 and len(measured) == len(set(measured)) == 4
    assert all(set(text.split(" ")) == {"owl", "fox", "boat"} for text in measured[1::2])
    assert "| random words | 10 | 40 | 40+, 40+ |" in table and "| input |" in table
    kinds = [(line["source"], line["texts"]) for line in summary_of("out")]
    assert kinds == [("input", "2"), ("random words", "2")]
    panel = capacity_figure.draw_capacity(read_rows(Path("out/rows.jsonl"))).axes[0]
    assert len({bar.get_facecolor() for bar in panel.patches}) == 2

    assert run("capacity", *command[2:], "--count", "2", "--output", "alone")[0] == 0
    assert measured[4:] == measured[1:4:2]
    assert run("capacity", *command[2:], "--count", "1", "--seed", "1", "--output", "other")[0] == 0
    assert measured[6] not in measured[:6]


def test_the_reading_flags_describe_input_or_else_the_word_list(run, measured):
    Path("table.csv").write_text("id,word\n1,owl\n2,owl\n")
    flags = "--column", "word", "--count", "1", "--max-tokens", "2"
    assert run("capacity", "--random-words", "table.csv", *flags, "--output", "a")[0] == 0
    both = "table.csv", "--random-words", "words.txt"
    assert run("capacity", *both, *flags, "--output", "b")[0] == 0
    assert measured[:2] == ["owl owl", "owl"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--output out", "no texts"),
        ("missing.txt --output out", "missing.txt"),
        ("empty.txt --output out", "empty.txt"),
        ("--random-words empty.txt --output out", "empty.txt"),
        ("--random-words texts.txt --output out", "texts.txt, line 1: each entry"),
        ("- --random-words - --output out", "both come from standard input"),
        ("texts.txt --budget 40e12 --output out", "in TFLOP"),
        ("texts.txt --budget nan --output out", "positive number of TFLOP"),
        ("texts.txt --count 0 --output out", "--count must be at least 1"),
        ("texts.txt --seed -1 --output out", "--seed must be at least 0"),
        ("texts.txt --max-tokens 0 --output out", "--max-tokens must be at least 1"),
        ("texts.txt --dims 8,x --output out", "--dims takes numbers"),
        ("texts.txt --methods best --output out", "method must be one of"),
        ("texts.txt --methods fast,fast --output out", "none twice"),
        ("texts.txt --site 1 --sites 2 --output out", "given twice"),
        ("texts.txt --output out.csv", "is a folder"),
        ("texts.txt --output words.txt/out", "cannot write"),
        ("texts.txt --output full", "is not empty"),
        ("full/summary.csv --output full --overwrite", "would overwrite the input"),
        ("--random-words full/summary.csv --output full --overwrite", "would overwrite the input"),
        ("texts.txt --model full --output full --overwrite", "would overwrite the input"),
    ],
)
def test_bad_input_is_refused_before_a_model_is_loaded(run, monkeypatch, flags, cause):
    Path("empty.txt").touch()
    Path("full").mkdir()
    Path("full/summary.csv").write_text("text\nmine\n")
    before = sorted(Path().rglob("*"))
    monkeypatch.setattr(ss, "load", lambda *_, **__: pytest.fail("a model was loaded"))
    status, _, errors = run("capacity", *flags.split())
    assert status == 2 and cause in errors and sorted(Path().rglob("*")) == before


def test_another_job_or_a_model_in_the_folder_is_refused(run, tiny_llama, measured, monkeypatch):
    command = "capacity", "texts.txt", "--count", "1"
    assert run(*command, "--output", "out")[0] == 0
    assert run(*command, "--budget", "2", "--output", "out", "--overwrite")[0] == 0
    twice = "--model", tiny_llama, "--site", "block,block:1"
    assert "at block:1 with dim 32 twice" in run(*command, *twice, "--output", "other")[2]
    monkeypatch.setattr(ss, "load", lambda *_, **__: pytest.fail("a model was loaded"))
    assert "its budget was 2 TFLOP, and is now 10" in run(*command, "--output", "out")[2]
    assert "its seed was 0" in run(*command, "--budget", "2", "--seed", "1", "--output", "out")[2]
    assert "holds a model" in run(*command, "--output", tiny_llama, "--overwrite")[2]


def test_without_matplotlib_the_command_stops_and_python_only_draws_nothing(
    run, measured, monkeypatch
):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    for name in "plotting", "capacity_figure":
        monkeypatch.delitem(sys.modules, f"sentspace_jax.analysis.{name}")
        monkeypatch.delattr(analysis, name)
    status, _, errors = run("capacity", "texts.txt", "--output", "out")
    assert status == 2 and "sentspace-jax[study]" in errors and not measured
    capacity.run_capacity([ss.load()], [capacity.METHODS["fast"]], "Owls.", "out", budget=1)
    assert summary_of("out") and not Path("out/capacity.png").exists()
