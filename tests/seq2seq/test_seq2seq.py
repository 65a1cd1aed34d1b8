"""Both modes, on a language whose sentences are ours in capitals and backwards."""

import functools
import json
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy

import sentspace_jax as ss
from paper.learned_start import measure_start
from sentspace_jax import seq2seq
from sentspace_jax.analysis.paraphrases import plot_states
from sentspace_jax.cli.main import main
from sentspace_jax.engine.cache.preconditioners import read_preconditioner
from sentspace_jax.text.reading.pairs import read_parallel
from tests.helpers import CORPUS, assert_trees_close, change_json, read_rows

TARGETS = CORPUS[::3]
SOURCES = [" ".join(reversed(text[:-1].upper().split())) for text in TARGETS]
SETTINGS = {"units": 32, "steps": 150, "batch_size": 24, "learning_rate": 0.02, "dropout": 0.05}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parallel")
    for name, lines in (("source.txt", SOURCES), ("target.txt", TARGETS)):
        (folder / name).write_text("\n".join(lines))
    return [folder / "source.txt", folder / "target.txt"]


def train(files, output, *, frozen=None, stop_at=None, **changes):
    settings = seq2seq.make_settings(**SETTINGS | changes)
    return seq2seq.train(files, output, settings, frozen=frozen, dev=files, stop_at=stop_at)


@pytest.fixture(scope="module")
def trained(files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items()]
    arguments = ["seq2seq", "train", *files, "--dev", *files, "--output", folder, *flags]
    assert main(list(map(str, arguments))) == 0
    return folder


@pytest.fixture(scope="module")
def start(files, tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("start")
    train(files[1:], folder, frozen=tiny, steps=400, dropout=0.0)
    return folder


def test_a_trained_decoder_translates_and_shuffled_sources_do_not(trained, files, tmp_path, capsys):
    rows = tmp_path / "r.jsonl"
    assert main(["seq2seq", "score", str(trained), *map(str, files), "--output", str(rows)]) == 0
    bleu, shuffled = map(float, capsys.readouterr().out.splitlines()[-1].split("\t")[:2])
    assert bleu == 100 and shuffled < 60
    assert [row["translation"] for row in read_rows(rows)] == TARGETS
    assert main(["seq2seq", "translate", str(trained), str(files[0])]) == 0
    assert capsys.readouterr().out.splitlines() == TARGETS


@pytest.mark.slow
def test_a_length_penalty_lengthens_translations(trained, files, capsys):
    flags = "--length-penalty=5", "--max-tokens=30"
    assert main(["seq2seq", "translate", str(trained), str(files[0]), *flags]) == 0
    found = capsys.readouterr().out.splitlines()
    assert len(found) == len(TARGETS) and len("".join(found)) > len("".join(TARGETS))
    scored = seq2seq.load(trained).score(SOURCES, TARGETS, length_penalty=5, max_tokens=30)
    assert scored.translations == found


def test_translations_keep_their_lines(trained, tmp_path, capsys):
    (tmp_path / "in").write_text(f"\n{SOURCES[0]}\n \n{SOURCES[1]}\n".replace(" ", "\r", 1))
    assert main(["seq2seq", "translate", str(trained), str(tmp_path / "in")]) == 0
    assert capsys.readouterr().out.splitlines() == ["", TARGETS[0], "", TARGETS[1]]


def test_one_wmt_file_holds_both_sides_and_bleu_names_its_tokenizer(trained, tmp_path, capsys):
    sides = {"src": SOURCES[0], 'ref translator="A"': "No.", 'ref translator="B"': TARGETS[0]}
    parts = (f"<{side}><seg>{text}</seg></{side[:3]}>" for side, text in sides.items())
    path = tmp_path / "wmt.xml"
    path.write_text(f"<dataset><doc>{''.join(parts)}</doc></dataset>")
    flags = "--target-side", "B", "--tokenize", "char"
    assert main(["seq2seq", "score", *map(str, [trained, path, path]), *flags]) == 0
    row = capsys.readouterr().out.splitlines()[-1]
    assert row.startswith("100.0\t") and "tok:char" in row


def test_a_state_depends_on_its_sentence_alone(trained):
    model = seq2seq.load(trained)
    padded = model.states([SOURCES[0], SOURCES[0] + " BOAT", ""])
    np.testing.assert_allclose(padded[0], model.states(SOURCES)[0], atol=1e-5)
    assert np.abs(padded[0] - padded[1]).max() > 0.01 and np.isfinite(padded).all()


def test_states_are_exported_and_plotted_by_group(trained, tmp_path, capsys):
    groups = [[SOURCES[0], SOURCES[0]], [SOURCES[-1] + " $^$"] * 2]
    (tmp_path / "in.txt").write_text("\n\n".join(map("\n".join, groups)))
    outputs = "--output", tmp_path / "s.npy", "--plot", tmp_path / "p.png"
    assert main(list(map(str, ["seq2seq", "states", trained, tmp_path / "in.txt", *outputs]))) == 0
    assert np.load(tmp_path / "s.npy").shape == (4, 128)
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    assert "4 of 4 sentences lie nearest" in capsys.readouterr().out


def test_a_long_label_wraps():
    figure = plot_states(np.eye(2), ["word " * 10, "other"])
    assert "word " * 7 + "word\nword word" in [one.get_text() for one in figure.axes[0].texts]


def test_a_paused_run_ends_with_the_same_weights_and_a_changed_one_is_refused(
    trained, files, tmp_path
):
    assert train(files, tmp_path, stop_at=70).step == 70
    with pytest.raises(ss.InputError, match="seed was 0 and is now 1"):
        train(files, tmp_path, seed=1)
    train(files, tmp_path)
    assert_trees_close(seq2seq.load(tmp_path).weights, seq2seq.load(trained).weights, atol=1e-6)


@pytest.mark.slow
def test_a_frozen_run_resumes_in_its_own_coordinates(start, files, tiny, tmp_path, monkeypatch):
    run = functools.partial(train, files[1:], tmp_path, frozen=tiny, steps=400, dropout=0.0)
    run(stop_at=390)
    other = jax.tree.map(lambda part: part / 2, tiny.preconditioner)
    monkeypatch.setattr(ss.SentenceSpace, "preconditioner", property(lambda _: other))
    run()
    assert_trees_close(seq2seq.load(tmp_path).weights, seq2seq.load(start).weights, atol=1e-6)


def test_a_stored_preconditioner_is_the_documented_map(start, tiny):
    path = start / "training/preconditioner.safetensors"
    stored = safetensors.numpy.load_file(path)
    point, directions = np.linspace(-1, 1, tiny.dim, dtype=np.float32), stored["directions"]
    documented = stored["scale"] * (point - (directions @ point * stored["shrinkage"]) @ directions)
    np.testing.assert_allclose(read_preconditioner(path)(point), documented, atol=1e-4)


@pytest.mark.slow
def test_an_encoder_translates_through_a_frozen_transformer(files, tiny_llama, tmp_path):
    space = ss.load(tiny_llama, dim=16)
    result = train(files, tmp_path, frozen=space, steps=30)
    model = seq2seq.load(tmp_path)
    assert model.provenance == space.provenance and not (tmp_path / "decoder").exists()
    # The exported encoder emits plain coordinates, and does what the one in training did.
    steered = space.score(TARGETS, model(SOURCES)).total_perplexity
    assert steered == pytest.approx(result.dev_perplexity, rel=1e-3)
    assert steered < 0.95 * space.score(TARGETS).total_perplexity


@pytest.mark.slow
def test_a_learned_start_saves_evaluations(start, tiny):
    found = measure_start(seq2seq.load(start), TARGETS[:8])
    assert found["learned_recovered"] == 8 and found["one_pass_recovered"] > 0
    assert (
        0 < found["evaluations_saved"] < found["random_evaluations"] - found["learned_evaluations"]
    )


def test_the_command_starts_from_an_encoder_an_array_or_vectors(start, tiny_folders, tmp_path):
    (tmp_path / "in.txt").write_text("\n".join(TARGETS[:8]))
    expected = seq2seq.load(start)(TARGETS[:8])
    np.save(tmp_path / "z.npy", expected)
    for number, init in enumerate([start, tmp_path / "z.npy", tmp_path / "0.npz"]):
        output = tmp_path / f"{number}.npz"
        flags = "--model", tiny_folders[0], "--init", init, "--steps", 0, "--output", output
        assert main(list(map(str, ["encode", tmp_path / "in.txt", *flags]))) == 0
        np.testing.assert_allclose(ss.Vectors.load(output).z, expected, atol=1e-6)


def test_an_encoder_is_refused_for_another_space(start, trained, tiny, tiny_folders):
    with pytest.raises(ss.InputError, match="encoder was trained for the model"):
        seq2seq.load(start, tiny_folders[1])
    with pytest.raises(ss.InputError, match="another injection"):
        ss.load(tiny.model, dim=8).encode("a", init=seq2seq.load(start))
    with pytest.raises(ss.InputError, match="encoder was trained for the model"):
        tiny.encode("a", init=seq2seq.load(trained))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 3}, "upgrade"),
        ({"units": 31}, "has shape"),
        ({"checksum": "0"}, "fail the checksum"),
        ({"decoder": {"model": 1}}, "which decoder"),
        ({"architecture": "lstm"}, "not a folder that sentspace seq2seq train wrote"),
    ],
)
def test_a_damaged_folder_is_refused(trained, tmp_path, changes, cause):
    folder = shutil.copytree(trained, tmp_path / "copy")
    change_json(folder / "config.json", **changes)
    with pytest.raises(ss.InputError, match=cause):
        seq2seq.load(folder)


def test_a_folder_may_move(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "my models/é", ignore=lambda *_: ["training"])
    model = seq2seq.load(folder)
    assert model.translate(SOURCES) == TARGETS and model.space.model.name == str(folder / "decoder")
    assert json.loads((folder / "config.json").read_text())["training"]["step"] == 150


def test_parallel_lines_pair_by_number(tmp_path, caplog):
    left, right = tmp_path / "left", tmp_path / "right"
    left.write_text("a\n\nc\nd\n\n")
    right.write_text("A\r\nB\r\n \r\nD", "utf-8-sig")
    assert read_parallel(left, right) == [((1, "a"), (1, "A")), ((4, "d"), (4, "D"))]
    assert "left out 2 pairs" in caplog.text
    right.write_text("A\nB\nC\n")
    with pytest.raises(ss.InputError, match=r"left has 4 lines, and .*right has 3"):
        seq2seq.train([left, right], tmp_path / "output")
    with pytest.raises(ss.InputError, match="byte_noise"):
        seq2seq.train(left, tmp_path / "output", ss.TrainingSettings.create())
    assert not (tmp_path / "output").exists()
