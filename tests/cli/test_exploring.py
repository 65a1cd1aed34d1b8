"""The commands that generate, inspect and edit."""

import re

import numpy as np
import pytest

from tests.helpers import CORPUS, read_rows

ENDS = "The owl saw a boat.", "My aunt lost the map."


def test_generate_is_seeded_and_keeps_its_prompt(run, tmp_path):
    arguments = "generate", "--prompt", "The city", "--samples", 4, "--max-tokens", 12
    first, again, other = (run(*arguments, "--seed", seed)[1].splitlines() for seed in (1, 1, 2))
    assert first == again != other and len(set(first)) == 4
    assert all(line.startswith("The city") for line in first)
    run(*arguments, "--temperature", 0, "--output", "r.jsonl")
    assert len({row["text"] for row in read_rows(tmp_path / "r.jsonl")}) == 1


@pytest.mark.slow
def test_generate_takes_a_length_penalty_and_can_leave_samples_unclean(run):
    search = "generate", "--prompt", "He was", "--beam", 5, "--max-tokens", 30
    assert len(run(*search, "--length-penalty", 1)[1]) > len(run(*search)[1])
    sample = "generate", "--samples", 60, "--max-tokens", 40
    clean, unclean = (run(*sample, *flag)[1].splitlines() for flag in ([], ["--no-clean"]))
    assert 0 < sum(map(str.__ne__, clean, unclean)) < 30


def test_neurons_finds_units_and_writes_a_page(run, tmp_path):
    texts = [f"--text={text}" for text in ENDS]
    status, out, _ = run("neurons", *texts, "--top", 2, "--output", "p.html")
    best = out.splitlines()[1].split("\t")
    assert status == 0 and abs(float(best[1])) > 0.9
    page = (tmp_path / "p.html").read_text()
    assert f"Unit {best[0]}" in page and page.count(">with z<") == 4


def test_agreement_prints_each_set(run, tmp_path):
    (tmp_path / "verbs.tsv").write_text(
        "They are here.\tThey is here.\nHe were here.\tHe was here."
    )
    status, out, _ = run("agreement", "verbs.tsv", "--output", "r.jsonl")
    table = [line.split("\t") for line in out.splitlines()[1:]]
    assert (status, [(row[0], row[-1]) for row in table]) == (
        0,
        [("50.0", "verbs"), ("50.0", "all")],
    )
    assert [row["correct"] for row in read_rows(tmp_path / "r.jsonl")] == [True, False]


def test_an_interpolations_ends_are_exact(run):
    status, out, _ = run("interpolate", *ENDS, "--points", 4, "--strict")
    lines = out.splitlines()
    assert (status, len(lines), lines[0], lines[-1]) == (0, 4, *ENDS)
    assert run("interpolate", *ENDS, "--points", 4, "--strict", "--steps", 0)[0] == 1


def test_steering_and_neighbours_take_text_or_vectors(run, bundled, tmp_path):
    vectors = bundled.encode(ENDS)
    for name, rows in (("a.npz", 0), ("b.npz", 1), ("both.npz", [0, 1])):
        vectors[rows].save(tmp_path / name)
    assert run("steer", "a.npz", "--from", "a.npz", "--to", "b.npz")[1] == ENDS[1] + "\n"
    run("neighbours", *(f"--text={text}" for text in ENDS), "--pool", "both.npz", "--output", "r")
    rows = read_rows(tmp_path / "r")
    assert [row["neighbour"] for row in rows] == [*ENDS, *ENDS[::-1]]
    np.testing.assert_allclose(rows[0]["similarity"], 1, atol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("generate --temperature -1", "temperature must be 0 or a positive"),
        ("generate --top-p 0", "top_p must be above 0"),
        ("generate --samples 0", "samples must be at least 1"),
        ("generate --beam 2 --top-k 5", "a beam does not sample"),
        ("generate --clamp c9:1=2", "has no unit 'c9:1'"),
        ("generate --clamp c1:1", "UNIT=VALUE"),
        ("neurons one.txt --unit 5000", "has no unit '5000'"),
        ("neurons one.txt --property mood", "one of quotes, brackets, position"),
        ("neurons one.txt --labels two.txt", "two.txt, line 1: labels must be numbers"),
        ("agreement one.txt", "line 1: a pair needs a good sentence and a bad one"),
        ("interpolate a b --points 1", "--points must be at least 2"),
        ("interpolate a b --noise -1", "noise must be 0 or a positive"),
        ("interpolate a b --corruption 1", "corruption must be at least 0 and below 1"),
        ("steer one.txt --from one.txt --to two.txt --infill", "no pair can be made"),
        ("steer one.txt --from one.txt --to absent", "absent: No such file"),
        ("steer one.txt --from one.txt --to two.txt --strength nan", "strength must be a finite"),
        ("neighbours one.txt --pool two.txt --top 0", "--top must be at least 1"),
        ("encode one.txt --init two.txt", "two.txt is not an array"),
        ("encode one.txt --init .", "not a folder that sentspace seq2seq train wrote"),
        ("seq2seq train one.txt two.txt", "one.txt has 1 lines, and two.txt has 2"),
        ("seq2seq train two.txt two.txt --dim 8", "need a frozen --model"),
        ("seq2seq train two.txt two.txt --dev two.txt", "dev takes as many files"),
        ("seq2seq score . two.txt one.txt", "equal lengths"),
        ("seq2seq translate absent one.txt", "absent is not a folder"),
        ("seq2seq states . one.txt --plot p.doc", "end its name in .png"),
    ],
)
def test_bad_input_gets_one_line_before_any_work(run, tmp_path, arguments, cause):
    files = {"one.txt": "owl\n", "two.txt": "owl\nfox\n"}
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    status, out, err = run(*arguments.split(), "--output", "new")
    assert (status, out, err.count("\n")) == (2, "", 1) and cause in err
    assert {path.name for path in tmp_path.iterdir()} == files.keys()


@pytest.mark.slow
def test_infill_changes_only_the_word_that_the_groups_differ_in(run, tmp_path):
    for word in ("lost", "fed"):
        (tmp_path / word).write_text("\n".join(text for text in CORPUS if word in text))
    arguments = "steer", "--text", "The fox lost a boat.", "--from", "lost", "--to", "fed"
    assert run(*arguments, "--infill", "--strength", 0)[1] == "The fox lost a boat.\n"
    assert run(*arguments, "--infill", "--strict")[:2] == (0, "The fox fed a boat.\n")
    run("encode", "--text", "The fox lost a boat.", "--output", "v.npz")
    assert run(*arguments, "--infill", "--init", "v.npz")[:2] == (0, "The fox fed a boat.\n")
    lines = run("interpolate", *CORPUS[:2], "--infill", "--points", 5)[1].splitlines()
    assert len(lines) == 5 and all(re.fullmatch(r"The fox saw.*\.", line) for line in lines)
