import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

import sentspace_jax as ss
from sentspace_jax.cli.commands.space import EXAMPLES
from sentspace_jax.cli.main import main
from sentspace_jax.cli.printing import highlight_differences
from sentspace_jax.cli.process import run_reporting_errors
from sentspace_jax.text.display import printable
from tests.helpers import command, read_rows, run_command

ROW_KEYS = {"text", "decoded", "recovered", "status", "tokens", "margin", "evaluations"}
ROW_KEYS |= {"exact_match", "prefix_match", "bleu"}
LINES = ["red\u2029fox", "blue\u0085jay", "owl"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory, bundled):
    path = tmp_path_factory.mktemp("saved") / "v.npz"
    bundled.encode(["two\nlines", "a \x1b[2J", "word " * 300], output=path)
    return path


def test_encode_then_decode_in_a_new_process_elsewhere(tmp_path):
    piped = "\r\n".join(LINES).encode("utf-8-sig")
    encoded = run_command("encode", "-", "--output", "v.npz", input=piped, cwd=tmp_path)
    assert (encoded.stdout, b"recovered 3 of 3" in encoded.stderr) == (b"", True)
    decoded = run_command(
        "decode", tmp_path / "v.npz", "--output", tmp_path / "r.jsonl", "--strict"
    )
    assert decoded.stdout == "".join(f"{line}\n" for line in LINES).encode()
    assert [row["decoded"] for row in read_rows(tmp_path / "r.jsonl")] == LINES
    assert {path.name for path in tmp_path.iterdir()} == {"v.npz", "r.jsonl"}


def test_recover_runs_on_its_examples(run):
    status, out, err = run("recover", "--strict")
    assert status == 0
    assert all(out.count(text) == 2 for text in EXAMPLES)
    assert f"recovered {len(EXAMPLES)} of {len(EXAMPLES)}" in err


def test_recover_writes_a_row_for_every_sentence(run, tmp_path):
    (tmp_path / "in.txt").write_text("owl\n\n" + "word " * 300)
    arguments = "recover", "in.txt", "--text", LINES[0], "--output", "r.jsonl"
    status, out, err = run(*arguments)
    rows = read_rows(tmp_path / "r.jsonl")
    assert all(row.keys() >= ROW_KEYS for row in rows)
    assert [(row["line"], row["status"], row["bleu"]) for row in rows] == [
        (1, "recovered", 100),
        (3, "too_long", 0),
        (None, "recovered", 100),
    ]
    assert rows[1]["margin"] is None and rows[2]["text"] == LINES[0]
    assert "[-word" in out and "1 too_long (line 3)" in err and "1 blank texts" in err
    assert "or give --split" in err
    assert (status, run(*arguments, "--strict", "--overwrite")[0]) == (0, 1)


def test_a_table_is_encoded_in_pieces_and_comes_back_with_its_lines(run, tmp_path):
    long = "The fox saw a boat.\nAn owl fed two hens, and 猫 lost the map."
    table = f'Notes\n\nid;Review\n1;owl\n2;\n3;"{long}"\n4;fox\n'
    (tmp_path / "in.csv").write_text(table, "utf-16")
    flags = "in.csv", "--column", "review", "--split", "--max-tokens", 7, "--strict"
    status, _, err = run("encode", *flags, "--output", "v.npz")
    assert status == 0 and "vectors hold 3 texts" in err and "recovered 3 of 3" in err
    out = run("decode", "v.npz", "--output", "decoded.jsonl")[1]
    assert out.splitlines() == ["owl", json.dumps(long, ensure_ascii=False), "fox"]
    run("recover", *flags, "--output", "recovered.jsonl")
    for name in ("decoded", "recovered"):
        rows = read_rows(tmp_path / f"{name}.jsonl")
        found = [(row["line"], row["decoded"], row["pieces"] > 1, row["bleu"]) for row in rows]
        assert found == [(4, "owl", False, 100), (6, long, True, 100), (8, "fox", False, 100)]
    assert "holds split texts" in run("neighbours", "v.npz", "--pool", "v.npz")[2]


def test_the_mean_is_over_sentences_not_batches(run):
    texts = [f"--text={text}" for text in ("owl", "fox", "hen", "jay", "word " * 300)]
    assert "mean exact match 80.0" in run("recover", *texts, "--batch-size", 4)[1]


def test_standard_streams_and_neighbouring_files_are_not_replaced(tmp_path):
    log, notes = tmp_path / "log", tmp_path / "v.npz.partial/notes"
    notes.parent.mkdir()
    for path in (log, notes):
        path.write_text("owl\n")
    with log.open() as source:
        assert subprocess.run(command("encode", "-", "--output", log), stdin=source).returncode == 2
    assert main(["encode", str(log), "--output", str(tmp_path / "v.npz")]) == 0
    with log.open("a") as sink:
        decode = command("decode", tmp_path / "v.npz", "--output", "/dev/stdout")
        subprocess.run(decode, stdout=sink, check=True)
    first, row, last = log.read_text().splitlines()
    assert (first, '"decoded": "owl"' in row, last) == ("owl", True, "owl")
    assert list(notes.parent.iterdir()) == [notes]


def test_decode_keeps_lines_aligned_and_the_output_exact(run, saved, tmp_path):
    status, out, err = run("decode", saved, "--output", "r.jsonl", "--strict")
    assert out.split("\n")[:2] == ['"two\\nlines"', "a \x1b[2J"] and out.count("\n") == 3
    assert "1 text is printed as a JSON string" in err and "recovered 2 of 3" in err and status == 1
    rows = read_rows(tmp_path / "r.jsonl")
    assert all(row.keys() >= ROW_KEYS for row in rows)
    assert [row["text"] for row in rows] == ["two\nlines", "a \x1b[2J", None]


def test_decode_notices_vectors_that_no_longer_give_their_text(run, saved, tmp_path):
    vectors = ss.Vectors.load(saved)
    vectors.z[0] = 0
    vectors.save("changed.npz")
    assert "recovered 1 of 3" in run("decode", "changed.npz", "--output", "r.jsonl")[2]
    row = read_rows(tmp_path / "r.jsonl")[0]
    assert (row["status"], row["fit_status"]) == ("decoded_differently", "recovered")


def test_a_terminal_is_sent_no_control_codes(run, saved, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "a \\x1b[2J" in run("decode", saved)[1]
    assert printable("a\u202eb\rc\x9b 猫") == "a\\u202eb\\rc\\x9b 猫"


def test_differences_are_marked():
    marked = highlight_differences("the red fox", "the blue fox ran", colour=False)
    assert marked == ("the [-red-] fox", "the {+blue+} fox{+ ran+}")


def test_score_prints_a_table_and_totals(run, bundled, tmp_path):
    status, out, err = run("score", "--text", "a\tb", "--text", "He won.", "--output", "r.jsonl")
    expected = bundled.score(["a\tb", "He won."])
    table = [line.split("\t") for line in out.splitlines()]
    assert (status, [len(row) for row in table]) == (0, [4, 4, 4])
    assert [float(row[0]) for row in table[1:]] == pytest.approx(expected.log_prob, abs=1e-3)
    assert f"perplexity {expected.total_perplexity:.2f}" in err
    rows = read_rows(tmp_path / "r.jsonl")
    assert [row["perplexity"] for row in rows] == pytest.approx(expected.perplexity)


def test_a_platform_that_is_not_there_is_named():
    variables = os.environ | {"JAX_PLATFORMS": "cuda", "CUDA_VISIBLE_DEVICES": ""}
    folder = Path(__file__).parents[1] / "released/1/seq2seq"  # JAX filters this one's traceback
    arguments = command("seq2seq", "translate", folder, "--text", "a", "--quiet")
    done = subprocess.run(arguments, env=variables, capture_output=True, text=True, timeout=600)
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith("sentspace: error: JAX_PLATFORMS is cuda")


def test_the_platform_is_blamed_only_for_an_error_when_jax_cannot_start(monkeypatch, capsys):
    monkeypatch.setenv("JAX_PLATFORMS", "gpu")
    with pytest.raises(ZeroDivisionError):
        run_reporting_errors(lambda: 1 // 0)
    assert run_reporting_errors(Mock(side_effect=RuntimeError("(set JAX_PLATFORMS='')"))) == 2
    monkeypatch.setattr("jax.devices", Mock(side_effect=RuntimeError("no backend 'rocm'")))
    with pytest.raises(SystemExit):
        main(["--version"])
    assert run_reporting_errors(lambda: 1 // 0) == 2
    assert capsys.readouterr().err.endswith("install JAX for that platform\n")


def test_a_sentence_is_far_likelier_under_its_vector(run, saved):
    ss.Vectors.load(saved)[:2].save("fitted.npz")
    texts = "--text", "two\nlines", "--text", "b"
    plain, steered = (
        float(run("score", *texts, *extra)[1].splitlines()[1].split("\t")[0])
        for extra in ([], ["--vectors", "fitted.npz"])
    )
    assert steered > plain + 10


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("encode absent.txt --output old", "absent.txt: No such file"),
        ("encode empty.txt --output old", "empty.txt holds no sentence"),
        ("encode --output old", "no sentences"),
        ("encode v.npz --output old", "ZIP archive"),
        ("encode in.txt --output old --column body", "no column 'body'"),
        ("encode in.txt --output old --column 1 --format text", "takes no --column"),
        ("encode in.txt --output old --delimiter ab", "one character"),
        ("recover in.txt --page old --split", "takes no --split"),
        ("encode in.txt --output old --dim 1500", "1024 and 2048"),
        ("encode in.txt --output old --dim x", "invalid int"),
        ("encode in.txt --output old --model absent", "model absent is neither"),
        ("encode in.txt --output old --model .", "has no config.json"),
        ("encode in.txt --output old --coordinator x:1", "go together"),
        ("encode in.txt --output absent/v.npz", "folder absent does not exist"),
        ("encode in.txt --output .", "it is a folder"),
        ("encode in.txt --output ./in.txt", "would overwrite the input"),
        ("encode in.txt", "--output"),
        ("recover in.txt --output old --recipe slow", "one of fast, paper"),
        ("recover empty.txt --output old", "is empty"),
        ("decode absent.npz --output old", "absent.npz: No such file"),
        ("decode in.txt --output old", "not a vector file"),
        ("decode cut.npz --output old", "cut.npz is damaged"),
        ("decode v.npz --output old --dim 512", "has dim 1024, not 512"),
        ("decode v.npz --output old --model other", "fitted for the model wiki-small"),
        ("score in.txt --model other --output other/config.json", "a model's file"),
        ("recover in.txt --page in.txt", "in.txt would overwrite the input"),
        ("recover in.txt --init old --output old", "would overwrite the input"),
        ("agreement old in.txt --output in.txt", "would overwrite the input"),
        ("steer in.txt --from in.txt --to old --output old", "would overwrite the input"),
        ("neurons in.txt --labels old --output old", "would overwrite the input"),
        ("neurons in.txt --labels old --unit 1", "not allowed with argument --labels"),
        ("seq2seq states . in.txt --plot -", "name of a file"),
        ("score in.txt --out r.jsonl", "unrecognized arguments: --out"),
        ("prepare empty.txt --output corpus", "is empty"),
        ("score empty.txt --output old", "is empty"),
        ("score in.txt --vectors v.npz --output old", "3 rows for 1 text\n"),
        ("train absent.txt --output model", "absent.txt: No such file"),
        ("train in.txt --output old", "that is a file"),
        ("", "COMMAND"),
    ],
)
def test_bad_input_gets_one_line_and_loses_nothing(
    run, tmp_path, saved, tiny_folders, arguments, cause
):
    files = {"old": b"old", "in.txt": b"owl\n", "empty.txt": b"", "v.npz": saved.read_bytes()}
    files["cut.npz"] = files["v.npz"][:-99]
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "other").symlink_to(tiny_folders[0])
    status, out, err = run(*arguments.split(), *["--overwrite"] * (" old" in arguments))
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert {
        path.name: path.read_bytes() for path in tmp_path.iterdir() if path.name != "other"
    } == files


def test_a_closed_pipe_ends_quietly(saved):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command("decode", saved), **pipes) as process:
        process.stdout.close()
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 141


def test_a_document_is_marked_from_its_first_difference_to_its_last():
    words = "the same words " * 20_000
    assert highlight_differences(words, words, colour=False) == (words, words)
    marked = highlight_differences(f"{words}a b c {words}", f"{words}x b y {words}", colour=False)
    assert marked == (f"{words}[-a b c-] {words}", f"{words}{{+x b y+}} {words}")
