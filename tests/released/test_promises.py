"""What a release wrote still opens, and its unfinished work resumes."""

import ast
import json
import shutil
from pathlib import Path

import pytest

import sentspace_jax as ss
from sentspace_jax import seq2seq
from tests.released import version_1
from tests.released.make_files import (
    LONG_TEXT,
    PAUSED,
    PAUSED_AT,
    TEXTS,
    TRAINING,
    train_paused,
)

PREPROCESSED = ["the fox saw a boat .", "an owl drew the map ."]


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Makes a copy of the first release's files the working directory."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "1", tmp_path / "files"))


def checkpoint_keys(folder, step):
    metadata = json.loads(Path(folder, f"training/checkpoints/{step}/_METADATA").read_text())
    return {ast.literal_eval(path)[0] for path in metadata["tree_metadata"]} - {"checksum"}


@pytest.mark.parametrize("described", version_1.INJECTIONS, ids=lambda one: one["kind"])
def test_an_injection_is_described_as_in_version_1(bundled, described):
    assert ss.load(bundled.model, dim=described["dim"]).provenance.injection == described


def test_the_bundled_model_never_changes(bundled):
    """The fingerprint covers only the weights' and the tokenizer's files.

    The scores, which a release computed, also cover the config, the way in which those files are
    loaded, the start and end tokens, and the network's arithmetic.
    """
    released = "16977dbf068647d3752bcf783d6c6379864a910079af3e688a8912667e1cbe13"
    assert bundled.model.fingerprint == released
    texts = ["The fox saw a boat.", "In 1912, Zoë's 猫 didn't (quite) care."]
    scores = bundled.score(texts)
    assert scores.texts == texts
    assert scores.log_prob.tolist() == pytest.approx([-38.49113, -102.33335], abs=1e-3)


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("bundled", [*TEXTS, LONG_TEXT]),
        ("projected", TEXTS),
        ("attention", TEXTS),
        ("model", PREPROCESSED),
        ("llama", ["ab", "c"]),
    ],
)
def test_vectors_decode_to_the_same_text(files, tiny_llama, name, texts):
    vectors = ss.Vectors.load(f"{name}.npz")
    assert ss.load_for(vectors, tiny_llama if name == "llama" else None).decode(vectors) == texts


def test_a_checkpoint_and_its_prepared_corpus_resume(files):
    settings, before = ss.TrainingSettings.create(**TRAINING), ss.load("model").model.fingerprint
    Path("model/model.safetensors").unlink()
    paused = ss.train("prepared", "model", settings, stop_at=0)
    assert (paused.step, ss.load("model").model.fingerprint) == (140, before)
    done = ss.train("prepared", "model", settings)
    assert done.step == 150 and done.dev_perplexity == pytest.approx(paused.dev_perplexity, rel=0.1)
    assert checkpoint_keys("model", done.step) == version_1.CHECKPOINT_KEYS["model"]


def test_an_encoder_decoder_translates(files):
    assert seq2seq.load("seq2seq").translate(TEXTS, beam=1) == TEXTS


@pytest.mark.parametrize("kind", ["trained", "frozen"])
def test_a_paused_encoder_decoder_resumes(files, kind, monkeypatch):
    config, space = Path(f"unfinished/{kind}/config.json"), ss.load("model")
    recorded = json.loads(config.read_text())["training"]["dev_perplexity"]
    config.unlink()
    # 0.1.0 stored no preconditioner, so this also needs one measured as that release did.
    paused = train_paused(kind, space, stop_at=0)
    assert (paused.step, paused.dev_perplexity) == (PAUSED_AT, pytest.approx(recorded, rel=0.02))
    monkeypatch.setattr(ss.SentenceSpace, "preconditioner", property(lambda _: pytest.fail()))
    done = train_paused(kind, space)
    assert done.step == PAUSED["steps"] and done.dev_perplexity < recorded
    assert checkpoint_keys(config.parent, done.step) == version_1.CHECKPOINT_KEYS[kind]
    assert seq2seq.load(config.parent).space.dim == json.loads(config.read_text())["dim"]
