"""`sentspace benchmark`, on small jobs."""

import dataclasses
import json

import jax
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.analysis.machine import benchmark, workloads
from sentspace_jax.analysis.machine.sentences import made_up_sentences
from sentspace_jax.cli.main import main
from tests.helpers import random_lstm

TEXTS = ["Rain fell on the harbour.", "Nobody minded."]


@pytest.fixture
def small(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    monkeypatch.setitem(workloads.RANDOM_NETWORKS, "large-lstm", random_lstm)
    monkeypatch.setattr(benchmark, "matrix_product_rate", lambda *_: 1e11)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)  # other tests need the cache


def test_it_checks_then_prints_a_table_and_writes_json(small, tmp_path, capsys):
    flags = "--models wiki-small,large-lstm --count 2 --output b.json"
    assert main(["benchmark", "texts.txt", *flags.split()]) == 0
    printed, saved = capsys.readouterr().out, json.loads((tmp_path / "b.json").read_text())
    assert "ok: wiki-small: 2 of 2 vectors decode on the CPU" in printed
    assert saved["versions"]["jax"] == jax.__version__ and saved["hardware"]["cores"] >= 1
    real, fixed = saved["rows"]
    assert (real["recovered"], fixed["recovered"]) == (2, None)
    assert (fixed["mean_tokens"], fixed["mean_evaluations"]) == (31, 20)
    for row in real, fixed:
        assert row["sentences_per_second"] == pytest.approx(2 / row["seconds"])
        assert 0 < row["host_share"] < 1 and row["share_of_rate"] > 0 < row["peak_host_bytes"]
        assert f"{row['host_share']:.1%}" in printed


@pytest.mark.parametrize("steps", [None, 0])
def test_wrong_vectors_or_none_fail_it(small, monkeypatch, capsys, steps):
    encode = ss.SentenceSpace.encode

    def faulty(*given, **options):
        vectors = encode(*given, **options, steps=steps)
        return dataclasses.replace(vectors, z=vectors.z * np.float32([[1], [0]]))

    monkeypatch.setattr(ss.SentenceSpace, "encode", faulty)
    assert main(["benchmark", "texts.txt", "--models", "wiki-small"]) == 1
    evidence = "1 of 2 vectors" if steps is None else "no sentence was recovered"
    assert f"FAILED: wiki-small: {evidence}" in capsys.readouterr().out


def test_a_device_that_scores_otherwise_fails_it(small):
    space, texts, _, _ = workloads.make_workload("large-lstm", {}, count=2)
    vectors, score = space.wrap(np.ones((2, space.dim))), space.score
    assert benchmark.check_on_cpu(space, texts, vectors, decode=False)[0]
    space.score = lambda texts, vectors: score(texts, 0.9 * vectors.z)
    assert not benchmark.check_on_cpu(space, texts, vectors, decode=False)[0]


def test_its_own_sentences_are_many_and_the_same_each_time():
    many = made_up_sentences(3000)
    assert len(set(many)) > 2900 and made_up_sentences(5) == many[:5]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--models gpt2", "one of wiki-small, large-lstm, gpt2-shape"),
        ("--count 0", "at least 1"),
        ("texts.txt --models gpt2-shape", "INPUT is for wiki-small"),
        ("missing.txt", "missing.txt"),
        ("--output missing/b.json", "missing"),
    ],
)
def test_bad_flags_are_refused_before_any_work(small, capsys, flags, message):
    with jax.no_tracing(True):
        assert main(["benchmark", *flags.split()]) == 2
    assert message in capsys.readouterr().err
