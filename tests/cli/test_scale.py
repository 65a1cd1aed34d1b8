"""Several devices, several hosts and killed runs, each in real processes."""

import signal
import subprocess

import numpy as np
import pytest

import sentspace_jax as ss
from tests.helpers import (
    CORPUS,
    assert_trees_close,
    command,
    cpu_environment,
    free_port,
    run_command,
    wait_for,
)

TEXTS = CORPUS[:21]


@pytest.fixture
def texts(tmp_path):
    path = tmp_path / "texts.txt"
    path.write_text("\n".join(TEXTS))
    return path


def run_on_two_hosts(*arguments, second=()):
    address = f"127.0.0.1:{free_port()}"
    place = "--coordinator", address, "--host-count", 2, "--host-index"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    processes = [
        subprocess.Popen(command(*arguments, *place, index, *extra), env=cpu_environment(), **pipes)
        for index, extra in enumerate([(), second])
    ]
    try:
        return [(process.communicate(timeout=300)[0], process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.slow
def test_four_devices_fit_every_sentence_in_order(tmp_path, texts, bundled):
    flags = "--batch-size", 6, "--plan", "platform=gpu", "--show-plan"
    done = run_command("encode", texts, "--output", tmp_path / "v.npz", *flags, devices=4)
    assert b" 4 x cpu\n" in done.stderr
    vectors = ss.Vectors.load(tmp_path / "v.npz")
    assert bundled.decode(vectors) == TEXTS
    assert vectors.recovered.all()


@pytest.mark.slow
def test_four_devices_start_and_evaluate_as_one_does(tmp_path, texts, tiny, tiny_folders):
    options = "--model", tiny_folders[0], "--steps", 0, "--max-tokens", 16, "--recipe", "paper"
    run_command("encode", texts, "--output", tmp_path / "v.npz", *options, devices=4)
    four = ss.Vectors.load(tmp_path / "v.npz")
    one = tiny.encode(TEXTS, steps=0, max_tokens=16, recipe="paper")
    np.testing.assert_array_equal(four.z, one.z)
    np.testing.assert_allclose([four.loss, four.margin], [one.loss, one.margin], rtol=1e-4)


def test_two_hosts_write_every_sentence_once_in_order(tmp_path, texts, bundled):
    results = run_on_two_hosts("encode", texts, "--output", tmp_path / "v.npz")
    assert [(status, "recovered 21 of 21" in log) for log, status in results] == [
        (0, True),
        (0, False),
    ], results
    assert bundled.decode(ss.Vectors.load(tmp_path / "v.npz")) == TEXTS
    assert {path.name for path in tmp_path.iterdir()} == {"texts.txt", "v.npz"}


def test_hosts_with_different_settings_are_refused(tmp_path, texts):
    results = run_on_two_hosts(
        "encode", texts, "--output", tmp_path / "v.npz", second=["--seed", 1]
    )
    assert all(status != 0 for _, status in results)
    assert any("hosts were given different texts or settings" in log for log, _ in results)


@pytest.mark.slow
def test_two_hosts_train_as_one_does(tmp_path, corpus):
    flags = "--units", 16, "--steps", 6, "--batch-size", 7, "--vocab-size", 340, "--byte-noise", 0
    results = run_on_two_hosts("train", corpus, "--output", tmp_path / "two", *flags)
    assert [status for _, status in results] == [0, 0], results
    settings = ss.TrainingSettings.create(
        units=16, steps=6, batch_size=7, vocab_size=340, byte_noise=0.0
    )
    ss.train(corpus, tmp_path / "one", settings)
    networks = (ss.load(tmp_path / name).model.network for name in ("one", "two"))
    assert_trees_close(*networks, atol=1e-4)


@pytest.mark.slow
def test_encode_resumes_after_ctrl_c_and_after_a_kill(tmp_path, bundled, interruptible):
    many = [f"{text[:-1]} {number}." for number in range(4) for text in CORPUS]
    (tmp_path / "many.txt").write_text("\n".join(many))
    arguments = "encode", tmp_path / "many.txt", "--output", tmp_path / "v.npz", "--batch-size", 8
    journal = tmp_path / "v.npz.partial/rows.bin"
    saved = b""
    for stop, expected in [(signal.SIGINT, 130), (signal.SIGKILL, -9)]:
        with subprocess.Popen(command(*arguments), env=cpu_environment()) as process:
            size = len(saved)
            wait_for(lambda size=size: journal.exists() and journal.stat().st_size > size, process)
            process.send_signal(stop)
        assert process.returncode == expected
        assert journal.read_bytes().startswith(saved)
        saved = journal.read_bytes()
    assert b"resuming: " in run_command(*arguments, devices=1).stderr
    vectors = ss.Vectors.load(tmp_path / "v.npz")
    assert bundled.decode(vectors) == many
    assert sum(z.tobytes() in saved for z in vectors.z) == len(saved) // (4 * 1024 + 48) > 0
