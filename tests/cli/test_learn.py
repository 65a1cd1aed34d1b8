import io
import json
from pathlib import Path

import msgspec
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.analysis import learning_figure
from tests.helpers import chat_folder

PROMPTS = [f"{letter}?" for letter in "abcde"]
COLUMNS = "--prompt-column", "prompt", "--column", "answer"


def write_lines(name, records):
    Path(name).write_text("".join(f"{json.dumps(record)}\n" for record in records))


def turn(role, content):
    return {"role": role, "content": content}


@pytest.fixture
def files(run):
    Path("pairs.csv").write_text("prompt,answer\n" + "".join(f"{p},y\n" for p in PROMPTS))
    Path("prompts.txt").write_text("\n".join(PROMPTS))
    write_lines("prefs.jsonl", ({"prompt": p, "chosen": "y", "rejected": "n"} for p in PROMPTS))
    write_lines(
        "chats.jsonl", ({"messages": [turn("user", p), turn("assistant", "y")]} for p in PROMPTS)
    )


@pytest.fixture
def received(run, files, monkeypatch):
    """Runs the command up to its call of `ss.learn`, and returns that call's arguments."""

    def refuse(model, examples, **options):
        raise LookupError(examples, options)

    def call(*flags):
        monkeypatch.setattr(ss, "learn", refuse)
        with pytest.raises(LookupError) as caught:
            run("learn", *flags, "--model", "m", "--output", "v.npz")
        return caught.value.args

    return call


def test_the_command_learns_what_the_function_does_and_shows_the_report(run, files, tmp_path):
    folder = chat_folder(tmp_path)
    flags = "pairs.csv", *COLUMNS, "--chat", "--model", folder, "--output", "v.npz"
    status, out, err = run("learn", *flags, "--plot", "p.png")
    vector = ss.Vectors.load("v.npz")
    assert status == 0 and out == f"{vector.report}\n"
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    np.testing.assert_array_equal(
        vector.z, ss.learn(folder, ["y"] * 5, prompts=PROMPTS, chat=True).z
    )
    assert run("learn", *flags, "--plot", "p.png")[:2] == (0, out)

    described = run("info", "v.npz")[1]
    assert described.endswith(out)
    exported = run("export", "v.npz", "--format", "gguf", "--output", "v.gguf")
    assert exported[0] == 0
    assert "recovered" not in f"{out}{err}{described}{exported}"


def test_a_finished_job_accepts_only_its_own_figure(run, files, tmp_path):
    flags = "pairs.csv", *COLUMNS, "--model", chat_folder(tmp_path), "--output", "v.npz"
    _, out, _ = run("learn", *flags)
    other = msgspec.structs.replace(ss.Vectors.load("v.npz").report, best_step=1)
    for plot in map(Path, ("p.png", "p.svg", "p.pdf")):
        assert run("learn", *flags, "--plot", plot)[:2] == (0, out)
        drawn = plot.stat().st_ino
        status, _, err = run("learn", *flags, "--plot", plot)
        assert (status, plot.stat().st_ino) == (0, drawn) and "warning" not in err
        assert not learning_figure.shows(plot, other)

    learning_figure.save_report(other, "p.png")
    status, printed, err = run("learn", *flags, "--plot", "p.png")
    assert (status, printed) == (2, "") and "p.png already exists" in err
    assert learning_figure.shows("p.png", other)
    assert run("learn", *flags, "--plot", "p.png", "--overwrite")[0] == 0
    assert learning_figure.shows("p.png", ss.Vectors.load("v.npz").report)


def test_a_vector_that_is_worse_than_none_fails_the_command(run, files, tmp_path):
    write_lines("dev.jsonl", ({"prompt": p * 2, "chosen": "n", "rejected": "y"} for p in PROMPTS))
    pairs = "prefs.jsonl", "--column=chosen", "--rejected-column=rejected", "--dev=dev.jsonl"
    places = "--model", chat_folder(tmp_path), "--output", "v.npz", "--plot", "p.png"
    status, out, err = run("learn", *pairs, *places)
    assert status == 1 and "no better than none" in err
    assert out == f"{ss.Vectors.load('v.npz.partial/best.npz').report}\n"
    assert not Path("v.npz").exists() and not Path("p.png").exists()


def test_each_kind_of_file_gives_its_examples(received):
    examples, options = received("chats.jsonl", "--chat", "--dev", "chats.jsonl")
    assert examples.texts == ["y"] * 5 and examples.names[1] == "chats.jsonl, line 2"
    assert options["dev"] == examples

    examples, _ = received("prefs.jsonl", "--column", "chosen", "--rejected-column", "rejected")
    assert examples[:3] == (["y"] * 5, PROMPTS, ["n"] * 5)

    for flags in (["prompts.txt"], ["pairs.csv", "--prompt-column", "prompt"]):
        examples, options = received(*flags, "--imitate", "Shout.", "--chat")
        assert examples[:3] == (None, PROMPTS, None) and options["imitate"] == "Shout."

    examples, _ = received("prompts.txt", "--prompt", "Ask:")
    assert examples[:2] == (PROMPTS, ["Ask:"] * 5)


@pytest.mark.parametrize("header", ["prompt,answer", "question,answer", "input,output"])
@pytest.mark.parametrize("chat", ["--chat", "--no-chat"])
def test_prompts_beside_the_answers_are_never_left_unread(received, header, chat):
    Path("qa.csv").write_text(f"{header}\n" + "".join(f"{p},y{p}\n" for p in PROMPTS))
    flags = "qa.csv", "--column", header.split(",")[1]
    assert received(*flags, chat)[0].prompts == PROMPTS
    assert received(*flags, "--no-prompts")[0].prompts is None


def pipe_in(monkeypatch, content):
    stream = io.BufferedReader(io.BytesIO(content.encode()))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(stream))


@pytest.mark.parametrize(
    "content",
    [
        "prompt,answer\na?,\nb?,y\n",
        "question,response\na?,y\nb?,y\n",
        "prompt,text\na?,y\nb?,y\n",
        *(json.dumps({key: "a?", "text": "y"}) for key in ("instruction", "question", "input")),
        json.dumps({"text": [turn("user", "a?"), turn("assistant", "y")]}),
        json.dumps({"prompt": "1 - 1?", "answer": 0}),
        json.dumps({"instruction": "a?", "input": "", "output": "y"}),
        json.dumps({"messages": [turn("user", "a?")]})
        + "\n"
        + json.dumps({"messages": [turn("user", "b?"), turn("assistant", "y")]}),
    ],
)
def test_imitation_refuses_answers_from_a_pipe(run, monkeypatch, content):
    pipe_in(monkeypatch, content)
    flags = "--imitate", "S", "--chat", "--model", "./none", "--output", "v.npz"
    status, _, err = run("learn", "-", *flags)
    assert status == 2 and "standard input holds answers too" in err


def test_a_piped_table_of_alpaca_is_not_read_as_whole_lines(received, monkeypatch):
    pipe_in(monkeypatch, "instruction,output\n" + "".join(f"{p},y\n" for p in PROMPTS))
    assert received("-")[0][:2] == (["y"] * 5, PROMPTS)


def test_imitation_takes_earlier_turns_and_blank_answers_from_a_pipe(received, monkeypatch):
    chats = [[turn("user", "Hi."), turn("assistant", "Hello."), turn("user", p)] for p in PROMPTS]
    pipe_in(monkeypatch, "\n".join(json.dumps({"messages": c, "answer": ""}) for c in chats))
    assert received("-", "--imitate", "S", "--chat")[0].prompts == chats


def test_the_columns_of_the_input_do_not_apply_to_the_kept_text(received):
    assert received("pairs.csv", *COLUMNS, "--keep", "prompts.txt")[1]["keep"] == PROMPTS
    flags = "--keep", "prefs.jsonl", "--keep-column", "prompt"
    assert received("pairs.csv", *COLUMNS, *flags)[1]["keep"] == PROMPTS


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("pairs.csv --prompt-column prompt --column answer --imitate S", "takes only prompts"),
        ("pairs.csv --column answer --imitate S", "takes only prompts"),
        ("pairs.csv --imitate S", "holds answers too"),
        ("chats.jsonl --chat --imitate S", "holds answers too"),
        ("prefs.jsonl --chat --imitate S", "holds answers too"),
        ("prefs.jsonl --rejected-column rejected --imitate S", "takes only prompts"),
        ("same.jsonl --column chosen --rejected-column rejected", "line 2: the rejected answer"),
        ("prefs.jsonl --column chosen --rejected-column worse", "worse"),
        ("prefs.jsonl --chat", "give --column"),
        ("few.txt", "2 different examples are too few"),
        ("prompts.txt --chat", "no prompt"),
        ("prompts.txt --keep-column a", "needs --keep"),
        ("prompts.txt --plot old.png", "old.png already exists"),
        ("pairs.csv --column text --imitate S", "takes only prompts"),
        ("prompts.txt --plot p", "figure's name"),
        ("prompts.txt --dev v.npz", "overwrite the input"),
    ],
)
def test_bad_input_is_refused_before_the_model_is_looked_for(run, files, flags, message):
    Path("old.png").write_text("another figure")
    Path("few.txt").write_text("One.\nTwo.\n")
    write_lines("same.jsonl", ({"prompt": "p", "chosen": "y", "rejected": r} for r in "nyab"))
    if "--dev" in flags:
        Path("v.npz").write_text("text")
    status, out, err = run("learn", *flags.split(), "--model", "./none", "--output", "v.npz")
    assert (status, out) == (2, "") and message in err
