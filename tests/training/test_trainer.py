import dataclasses
import signal

import orbax.checkpoint as ocp
import pytest

import sentspace_jax as ss
from sentspace_jax.cli.main import main
from sentspace_jax.training import update
from sentspace_jax.training.loop import Loop
from sentspace_jax.training.update import Plateau, learning_rate
from tests.helpers import CORPUS, assert_trees_close, change_json, run_command
from tests.training.runs import (
    FAST,
    SMALL,
    assert_gives_nothing_away,
    assert_resumes,
    flags,
    weights,
)


def test_it_learns_and_loads_from_another_folder_whatever_the_names(tmp_path, monkeypatch):
    (tmp_path / "my data").mkdir()
    (tmp_path / "my data/a,b é.txt").write_text("\n".join(CORPUS))
    monkeypatch.chdir(tmp_path)
    text = "my data/a,b é.txt"
    settings = dataclasses.replace(FAST, steps=400, learning_rate=0.03, eval_every=1000)
    result = ss.train(text, "runs/try 1", settings, dev=text)
    monkeypatch.chdir(tmp_path / "my data")
    perplexity = ss.load("../runs/try 1").score(CORPUS).total_perplexity
    assert perplexity == pytest.approx(result.dev_perplexity, rel=1e-3)
    assert perplexity < 3


def test_three_steps_and_three_in_a_new_process_equal_six(tmp_path, corpus):
    # On dev text unlike the corpus, perplexity rises as the model learns.
    (tmp_path / "dev.txt").write_text("#@!\n")
    changes = {"schedule": "paper", "learning_rate": 0.05, "eval_every": 1}

    def train(name, steps):
        settings = ss.TrainingSettings.create(steps=steps, **SMALL, **changes)
        return ss.train(corpus, tmp_path / name, settings, dev=tmp_path / "dev.txt")

    train("whole", 6)
    assert train("parts", 3).halvings > 0
    arguments = corpus, "--output", tmp_path / "parts", "--dev", tmp_path / "dev.txt"
    assert (
        b"resuming at step 3" in run_command("train", *arguments, *flags(steps=6, **changes)).stderr
    )
    assert_trees_close(weights(tmp_path / "parts"), weights(tmp_path / "whole"))
    with pytest.raises(ss.InputError, match="at step 6, and cannot be shortened to 5"):
        train("parts", 5)


def test_a_run_resumes_in_mixed_precision_and_ends_near_the_unbroken_one(runs):
    arguments = "train", runs / "corpus.txt", "--output", runs / "paused", *flags(steps=6)
    assert main([*map(str, arguments), "--mixed-precision"]) == 0
    mixed, whole = weights(runs / "paused"), weights(runs / "whole")
    assert (mixed.embedding != whole.embedding).any()
    assert_trees_close(mixed, whole, atol=1e-3)


def test_four_devices_match_one_and_their_checkpoint_restores_on_one(runs):
    arguments = "train", runs / "corpus.txt", "--output", runs / "four", *flags(steps=6)
    run_command(*arguments, "--stop-at", 4, devices=4)
    saved = weights(runs / "four")
    assert_trees_close(saved, weights(runs / "paused"), atol=1e-4)
    (runs / "four/model.safetensors").unlink()
    ss.train(runs / "corpus.txt", runs / "four", FAST, stop_at=4)
    assert_trees_close(weights(runs / "four"), saved)


def test_half_written_and_damaged_checkpoints_are_passed_over(runs, caplog):
    checkpoints = runs / "paused/training/checkpoints"
    for name in ("6.partial", "6.partial.orbax-checkpoint-tmp", "best"):
        (checkpoints / name).mkdir()
    for path in (checkpoints / "4").rglob("*"):
        if path.is_file():
            path.write_bytes(path.read_bytes()[:50])
    assert_resumes(runs)
    assert "passing over damaged checkpoint 4" in caplog.text
    assert sorted(path.name for path in checkpoints.iterdir()) == ["4", "6", "best"]


def test_a_failed_last_save_exits_with_an_error_and_can_be_resumed(runs, monkeypatch, capsys):
    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(ocp.Checkpointer, "save", full_disk)
        arguments = [str(runs / "corpus.txt"), "--output", str(runs / "paused"), *flags(steps=6)]
        assert main(["train", *arguments]) == 2
    assert "cannot save step 6" in capsys.readouterr().err
    assert_resumes(runs)


def test_a_changed_run_is_refused_with_the_change_named(runs):
    corpus = runs / "corpus.txt"
    with pytest.raises(ss.InputError, match="seed was 0 and is now 1"):
        ss.train(corpus, runs / "paused", dataclasses.replace(FAST, seed=1))
    corpus.write_text("\n".join(["One changed line.", *CORPUS[1:]]))
    with pytest.raises(ss.InputError, match="training_text was"):
        ss.train(corpus, runs / "paused", FAST)


def test_ctrl_c_saves_the_step_under_way(runs, monkeypatch, interruptible):
    def rate_then_interrupt(*arguments):
        signal.raise_signal(signal.SIGINT)
        return learning_rate(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(update, "learning_rate", rate_then_interrupt)
        ss.train(runs / "corpus.txt", runs / "paused", FAST)
    assert_gives_nothing_away(runs / "paused", runs)
    # The export is of step 4, so there is a newer checkpoint to export.
    assert ss.train(runs / "corpus.txt", runs / "paused", FAST, stop_at=0).step == 5
    assert_resumes(runs)


def test_sigterm_saves_the_step_under_way_however_often_it_comes(runs, monkeypatch, capsys):
    def rate_then_terminate(*arguments):
        assert callable(signal.getsignal(signal.SIGTERM))  # or it would end the tests
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
        return learning_rate(*arguments)

    command = ["train", str(runs / "corpus.txt"), f"--output={runs / 'paused'}"]
    with monkeypatch.context() as patch:
        patch.setattr(update, "learning_rate", rate_then_terminate)
        assert main([*command, *flags(steps=6, eval_every=2)]) == 143
    assert capsys.readouterr().err.endswith("interrupted; the same command resumes\n")
    assert (runs / "paused/training/checkpoints/5").exists()
    assert_resumes(runs)


def test_a_run_can_pause_before_its_first_step(runs):
    assert ss.train(runs / "corpus.txt", runs / "new", FAST, stop_at=0)[:2] == (0, 6)
    ss.train(runs / "corpus.txt", runs / "new", FAST)
    assert_trees_close(weights(runs / "new"), weights(runs / "whole"))


def test_running_again_exports_the_same_model(runs):
    def export(**options):
        ss.train(runs / "corpus.txt", runs / "whole", FAST, **options)
        return ss.load(runs / "whole").model.fingerprint

    assert export() != export(dtype="float16") == export()


def test_training_goes_on_from_another_model_and_inherits_its_byte_noise(runs):
    config = runs / "whole/config.json"
    change_json(config, training={"byte_noise": 0.04})
    settings = dataclasses.replace(FAST, units=99, learning_rate=1e-6)
    ss.train(runs / "corpus.txt", runs / "child", settings, init=runs / "whole")
    assert_trees_close(weights(runs / "child"), weights(runs / "whole"), atol=1e-4)
    assert ss.load(runs / "child").model.tokenizer.byte_noise
    assert not ss.load(runs / "paused").model.tokenizer.byte_noise
    assert_gives_nothing_away(runs / "child", runs)


def test_the_papers_settings_and_schedule():
    paper = ss.TrainingSettings.create("large", "paper")
    assert (paper.units, paper.layers, paper.dropout, paper.batch_size) == (1024, 2, 0.3, 100)
    plateau, rates = Plateau(), []
    for perplexity in (90, 80, 85, 84, 86):
        plateau = plateau.after(perplexity)
        rates.append(learning_rate(paper, 0, 10, plateau))
    assert rates == [1e-4, 1e-4, 5e-5, 5e-5, 2.5e-5]


def test_the_fast_schedule_warms_up_and_decays():
    rates = [learning_rate(FAST, step, 1000, Plateau()) for step in (0, 19, 500, 999)]
    assert rates == pytest.approx([FAST.learning_rate * x for x in (0.05, 0.981, 0.5, 0.001)])


@pytest.mark.parametrize(
    "change", [{"dropout": 1.0}, {"learning_rate": float("nan")}, {"units": 0}]
)
def test_bad_settings_are_named(change):
    with pytest.raises(ss.InputError, match=next(iter(change))):
        ss.TrainingSettings.create(**change)


def test_steps_are_not_queued_ahead_so_a_signal_has_few_to_wait_for(tmp_path, corpus, monkeypatch):
    compile_for_loop = Loop._compile
    losses, unfinished = [], []

    def compile_and_watch(loop, function, *arguments, **static):
        run = compile_for_loop(loop, function, *arguments, **static)

        def watched_step(*inputs):
            unfinished.append(sum(not loss.is_ready() for loss in losses))
            learner, loss = run(*inputs)
            losses.append(loss)
            return learner, loss

        return watched_step if function is update.train_step else run

    monkeypatch.setattr(Loop, "_compile", compile_and_watch)
    # The model is wide so that a step takes longer to run than to queue.
    ss.train(corpus, tmp_path / "run", dataclasses.replace(FAST, units=256, steps=8, eval_every=8))
    assert len(unfinished) == 8
    assert max(unfinished) <= 1
