"""What a run may write over, what its folder gives away, and what damage to it is noticed."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings, strategies as st

import sentspace_jax as ss
from sentspace_jax.cli.main import main
from sentspace_jax.training import language_model, update
from sentspace_jax.training.checkpoints import Checkpoints
from tests.helpers import assert_trees_close, change_json, small_tokenizer
from tests.training.runs import (
    FAST,
    assert_gives_nothing_away,
    assert_resumes,
    flags,
    flip_a_bit,
    snapshot,
    weights,
)

OTHER = dataclasses.replace(FAST, seed=1)


@pytest.fixture
def no_work(monkeypatch):
    """Fails the test if a run begins to tokenize."""
    monkeypatch.setattr(language_model, "make_corpora", lambda *_: pytest.fail("it began"))


def remove_export(folder):
    for name in ("config.json", "model.safetensors", "tokenizer.model"):
        (folder / name).unlink()


@pytest.mark.parametrize("has_state", [True, False])
def test_the_same_run_finds_its_work_done_and_changes_nothing(runs, no_work, has_state):
    if not has_state:
        shutil.rmtree(runs / "whole/training")
    (runs / "whole/README.md").write_text("mine")
    before = snapshot(runs)
    assert ss.train(runs / "corpus.txt", runs / "whole", FAST)[:2] == (6, 6)
    assert ss.train(runs / "corpus.txt", runs / "paused", FAST, stop_at=3)[:2] == (4, 6)
    assert snapshot(runs) == before and (runs / "whole/training").exists() == has_state


@pytest.mark.parametrize("has_state", [True, False])
def test_another_run_never_replaces_a_model(runs, no_work, has_state):
    if not has_state:
        shutil.rmtree(runs / "whole/training")
    before = snapshot(runs)
    with pytest.raises(ss.InputError, match=r"holds a model.*seed was 0 and is now 1"):
        ss.train(runs / "corpus.txt", runs / "whole", OTHER, overwrite=True)
    assert snapshot(runs) == before


def test_a_model_that_was_put_in_a_runs_folder_is_not_replaced(runs, no_work, tiny_folders):
    path = runs / "paused/model.safetensors"
    safetensors.numpy.save_file(safetensors.numpy.load_file(path), path)  # as PyTorch would
    with pytest.raises(ss.InputError, match="another tool wrote"):
        ss.train(runs / "corpus.txt", runs / "paused", FAST, overwrite=True)
    shutil.copytree(tiny_folders[0], runs / "paused", dirs_exist_ok=True)
    with pytest.raises(ss.InputError, match="holds a model"):
        ss.train(runs / "corpus.txt", runs / "paused", FAST, overwrite=True)


@pytest.mark.parametrize(
    ("name", "overwrite", "cause"),
    [
        ("thesis.txt", False, "is not empty; choose another output, or give --overwrite"),
        ("model.safetensors", True, "holds weights"),
        ("training/tokenizer.model", False, "no training run wrote"),
        ("training/checkpoints/100/weights.pt", True, "no training run wrote"),
    ],
)
def test_a_folder_with_other_files_is_refused_untouched(runs, no_work, name, overwrite, cause):
    path = runs / "project" / name
    path.parent.mkdir(parents=True)
    path.write_text("mine")
    with pytest.raises(ss.InputError, match=cause):
        ss.train(runs / "corpus.txt", runs / "project", FAST, overwrite=overwrite)
    assert snapshot(runs / "project") == {name: b"mine"}


def test_an_input_is_never_replaced(runs, no_work):
    (runs / "out").mkdir()
    text = shutil.copy(runs / "corpus.txt", runs / "out/tokenizer.model")
    for files, output, options in [
        (text, "out", {}),
        (runs / "corpus.txt", "out", {"dev": text}),
        (runs / "corpus.txt", "whole", {"init": runs / "whole"}),
    ]:
        with pytest.raises(ss.InputError, match="would overwrite the input"):
            ss.train(files, runs / output, FAST, overwrite=True, **options)


def test_overwrite_replaces_another_runs_checkpoints_and_nothing_else(runs):
    folder = runs / "paused"
    remove_export(folder)
    change_json(folder / "training/run.json", seed=1)
    (folder / "notes.txt").write_text("mine")
    (folder / "tokenizer.model").symlink_to(folder / "notes.txt")
    (runs / "long.txt").write_text("word " * 1200)
    before = snapshot(folder)
    command = ["train", f"--output={folder}", *flags(steps=6)]
    assert main([*command, str(runs / "corpus.txt")]) == 2
    assert main([*command, str(runs / "long.txt"), "--overwrite"]) == 2  # bad input
    assert snapshot(folder) == before
    assert main([*command, str(runs / "corpus.txt"), "--overwrite", "--stop-at=0"]) == 0
    assert Checkpoints(folder / "training/checkpoints").steps() == [0]
    assert (folder / "notes.txt").read_text() == "mine"
    assert_resumes(runs)


def test_a_run_that_saved_nothing_leaves_its_folder_free(runs, monkeypatch):
    def fail(*_):
        assert_gives_nothing_away(runs / "new", runs)  # as a kill would leave it
        raise ss.InputError("diverged")

    with monkeypatch.context() as patch, pytest.raises(ss.InputError, match="diverged"):
        patch.setattr(update, "learning_rate", fail)
        ss.train(runs / "corpus.txt", runs / "new", FAST)
    change_json(runs / "new/training/run.json", learning_rate=9.0)
    assert ss.train(runs / "corpus.txt", runs / "new", FAST, stop_at=0).step == 0


def test_a_tilde_is_the_home_folder(runs, monkeypatch):
    monkeypatch.setenv("HOME", str(runs))
    monkeypatch.chdir(runs)
    ss.train("~/corpus.txt", "~/new", FAST, dev=ss.TextFile("~/corpus.txt"), stop_at=0)
    assert (runs / "new/config.json").exists() and not Path("~").exists()


@pytest.mark.parametrize("name", ["whole", "paused"])
def test_a_models_folder_holds_neither_the_text_nor_a_path(paused, name):
    assert_gives_nothing_away(paused / name, paused)


def largest_file(folder):
    return max(
        (path for path in folder.rglob("*") if path.is_file()), key=lambda p: p.stat().st_size
    )


@settings(max_examples=12)
@given(st.floats(0, 1, exclude_max=True))
def test_a_checkpoint_with_a_flipped_bit_never_restores_to_other_values(tmp_path_factory, place):
    folder = tmp_path_factory.mktemp("checkpoints")
    state = {"weights": np.random.RandomState(0).standard_normal(4000).astype(np.float32)}
    Checkpoints(folder).save(1, state)
    flip_a_bit(largest_file(folder), place)
    restored = Checkpoints(folder).restore(state)
    assert restored is None or np.array_equal(restored[1]["weights"], state["weights"])


def test_a_checkpoint_is_checked_against_its_step_too(tmp_path, caplog):
    state = {"weights": np.ones(3, np.float32)}
    Checkpoints(tmp_path).save(1, state)
    (tmp_path / "1").rename(tmp_path / "3")
    assert Checkpoints(tmp_path).restore(state) is None and "ChecksumError" in caplog.text


@pytest.mark.parametrize(("damaged", "step"), [(["4"], 2), (["2", "4"], 0)])
def test_flipped_bits_send_a_run_back_to_an_older_checkpoint(runs, caplog, damaged, step):
    checkpoints = runs / "paused/training/checkpoints"
    for name in damaged:
        for path in (checkpoints / name).glob("ocdbt.process_0/d/*"):
            if path.stat().st_size > 5000:
                flip_a_bit(path)
    assert_resumes(runs)
    assert "passing over damaged checkpoint 4" in caplog.text
    assert f"training again from step {step}" in caplog.text
    assert (checkpoints / "4.damaged").exists() == (step == 0)


def test_a_paused_run_whose_state_was_deleted_starts_again(runs):
    shutil.rmtree(runs / "paused/training")
    assert_resumes(runs)


def test_a_model_is_not_trained_again_only_to_change_its_dtype(runs):
    shutil.rmtree(runs / "whole/training")
    before = weights(runs / "whole")
    with pytest.raises(ss.InputError, match="checkpoint of its model is gone"):
        ss.train(runs / "corpus.txt", runs / "whole", FAST, dtype="float16")
    assert_trees_close(weights(runs / "whole"), before)


def test_a_damaged_export_is_written_again(runs):
    before = snapshot(runs / "whole")
    flip_a_bit(runs / "whole/model.safetensors")
    ss.train(runs / "corpus.txt", runs / "whole", FAST)
    assert snapshot(runs / "whole") == before


@pytest.mark.parametrize("damage", ["another tokenizer", "zeros", "its checksum"])
def test_a_damaged_tokenizer_is_learned_again(runs, damage):
    state = runs / "paused/training"
    before = snapshot(state)
    if damage == "its checksum":
        change_json(state / "checksums.json", **{"tokenizer.model": "0"})
    else:
        content = bytes(5000) if damage == "zeros" else small_tokenizer().serialized + b"\xc2\x0c\0"
        (state / "tokenizer.model").write_bytes(content)
    assert_resumes(runs)
    for name in ("tokenizer.model", "checksums.json"):
        assert (state / name).read_bytes() == before[name]


def test_checkpoints_are_not_resumed_with_another_tokenizer(runs):
    state = runs / "paused/training"
    (state / "tokenizer.model").unlink()
    change_json(state / "checksums.json", **{"tokenizer.model": "of another library"})
    with pytest.raises(ss.InputError, match="making it again gives another result"):
        ss.train(runs / "corpus.txt", runs / "paused", FAST)
