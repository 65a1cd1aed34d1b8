"""No command destroys a file, invents a text, or loses one in printing it."""

import argparse
import json
import os
import sys
from pathlib import Path

import pytest
from hypothesis import example, given, strategies as st

import sentspace_jax as ss
from sentspace_jax.cli import options
from sentspace_jax.cli.main import build_parser
from sentspace_jax.cli.printing import as_line
from tests.helpers import digit_model


@pytest.fixture
def digits(run, monkeypatch):
    """Runs a command on a model of digits, beside s.txt, whose second line is too long for it."""
    space = ss.load(digit_model())
    monkeypatch.setattr(options, "load_space", lambda *_, **__: space)
    Path("s.txt").write_text("0123\n" + "01" * 9 + "\n321\n")
    return run


def commands_of(parser, name=()):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, inner in action.choices.items():
                yield from commands_of(inner, (*name, word))
    yield " ".join(name), parser._option_string_actions


def test_every_command_with_an_output_can_overwrite_it():
    writing = {name: flags for name, flags in commands_of(build_parser()) if "--output" in flags}
    assert len(writing) > 15
    assert [name for name, flags in writing.items() if "--overwrite" not in flags] == []


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("encode --text 01 --output", "v.npz"),
        ("recover --text 01 --output", "r.jsonl"),
        ("recover --text 01 --page", "p.html"),
        ("score --text 01 --output", "r.csv"),
        ("generate --output", "r.json"),
    ],
)
def test_a_file_is_replaced_only_with_overwrite(digits, command, name):
    Path(name).write_text("mine")
    status, printed, said = digits(*command.split(), name)
    assert (status, printed, Path(name).read_text()) == (2, "", "mine") and "--overwrite" in said
    assert digits(*command.split(), name, "--overwrite")[0] == 0
    assert Path(name).read_bytes() != b"mine"


@pytest.mark.parametrize(
    "command",
    [
        "encode s.txt --output thesis.txt",
        "encode s.txt --output v.npy",
        "recover s.txt --output keep.npz",
        "score s.txt --output budget.xlsx",
        "benchmark --output figures.csv",
        "recover s.txt --output same --page ./same",
    ],
)
def test_a_name_that_cannot_be_honoured_is_refused_before_the_work(digits, command):
    status, printed, said = digits(*command.split(), "--overwrite")
    assert (status, printed, said.count("\n")) == (2, "", 1)
    assert [path.name for path in Path().iterdir()] == ["s.txt"]


def test_an_input_that_comes_through_a_pipe_is_not_replaced(digits, monkeypatch):
    content = b'{"text": "01"}\n'
    Path("s.jsonl").write_bytes(content)
    reading, writing = os.pipe()
    os.write(writing, content)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        status, _, said = digits("score", "-", "--output", "s.jsonl", "--overwrite")
    assert (status, Path("s.jsonl").read_bytes()) == (2, content) and "the input" in said


def test_a_file_that_another_run_wrote_meanwhile_is_kept(digits, monkeypatch):
    load = options.load_space
    monkeypatch.setattr(options, "load_space", lambda *_: Path("r.csv").write_text("b") and load())
    assert digits("score", "--text", "01", "--output", "r.csv")[0] == 2
    assert Path("r.csv").read_text() == "b"


def test_a_tilde_is_expanded_in_inputs_and_outputs(digits, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert digits("encode", "~/s.txt", "--output=~/v.npz")[0] == 0
    digits("decode", "~/v.npz", "--output=~/r.json")
    assert len(json.loads(Path("r.json").read_text())) == 3 and not Path("~").exists()


@pytest.mark.parametrize(
    "flags",
    [
        "score --vectors a.npz --vectors b.npz",
        "score s.txt --prompt-column a --prompt-column=b",
        "sweep s.txt --dims 8 --dims 16 --output o",
        "score s.txt --plan batch_size=2 --batch-size 4",
        "generate --clamp c1:1=2 --clamp c1:1=3",
    ],
)
def test_a_flag_that_takes_one_value_refuses_a_second(run, flags):
    Path("s.txt").write_text("A sentence.\n")
    status, _, said = run(*flags.split())
    assert status == 2 and "twice" in said


def test_a_text_that_was_never_fitted_gets_no_invented_one(digits):
    digits("encode", "s.txt", "--output", "v.npz")
    groups = "--from", "v.npz", "--to", "v.npz"
    for command in (["decode", "v.npz"], ["steer", "v.npz", *groups], ["steer", "s.txt", *groups]):
        status, printed, said = digits(*command)
        assert (status, printed) == (1, "0123\n\n321\n")
        assert "line 2 (too_long)" in said and "--split" in said
    status, printed, said = digits("neighbours", "v.npz", "--pool", "v.npz", "--top", "1")
    assert [line.split("\t")[-1] for line in printed.splitlines()[1:]] == ["0123", "", "321"]
    assert status == 1 and "line 2" in said
    for command in (["steer", *groups], ["neighbours", "--pool", "s.txt"]):
        status, _, said = digits(*command, "--text", "01")
        assert status == 1 and f"line 2 of {command[1]} (too_long)" in said
    for command in (["generate"], ["score", *["--text", "0"] * 3]):
        status, printed, said = digits(*command, "--vectors", "v.npz")
        assert (status, printed) == (2, "") and "line 2" in said and "--split" in said


def test_score_leaves_no_line_out_of_its_total(digits):
    status, printed, said = digits("score", "--text", "0", "--text", "0123", "--max-tokens", "3")
    assert (status, printed) == (2, "") and "raise --max-tokens" in said


def is_quoted(line):
    """Whether it is a JSON string of a text with a line break, or of another such string."""
    try:
        content = json.loads(line) if line[:1] == line[-1:] == '"' else ""
    except ValueError:
        return False
    return bool(content) and ("\r" in content or "\n" in content or is_quoted(content))


@given(st.text('"\\n\n\r a'), st.integers(0, 2))
@example("a\nb", 1)
def test_a_printed_text_is_one_line_from_which_it_can_be_had_again(text, quotings):
    for _ in range(quotings):
        text = json.dumps(text)
    line = as_line(text)
    assert not {"\r", "\n"} & set(line)
    assert (json.loads(line) if is_quoted(line) else line) == text


@pytest.mark.parametrize("text", ['"Yes," he said, "now."', '"Quoted."', "C:\\new", ""])
def test_a_text_of_one_line_is_printed_as_it_is(text):
    assert as_line(text) == text
