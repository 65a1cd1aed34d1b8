"""The corpora, models and encoders of 7283f4f open, resume, and lose what they gave away."""

import shutil
from pathlib import Path

import pytest

import sentspace_jax as ss
from sentspace_jax import seq2seq
from sentspace_jax.training import corpora
from tests.helpers import assert_trees_close
from tests.released.make_training_files import (
    PAUSED_AT,
    PREPARATION,
    STAND_IN,
    STEPS,
    train_encoder,
    train_finished,
    train_unfinished,
)
from tests.training.runs import assert_gives_nothing_away, snapshot, weights

KINDS = "trained", "frozen"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "2/training", tmp_path / "files"))


def test_a_prepared_corpus_is_reused_and_one_that_was_cut_is_mended():
    before = snapshot(Path("prepared"))
    ss.prepare("corpus.txt", "prepared", PREPARATION)
    assert snapshot(Path("prepared")) == before
    name = "train.preprocessed.txt"
    Path("prepared", name).write_bytes(before[name][:100])
    with pytest.raises(ss.InputError, match="has changed since it was prepared"):
        train_finished("new")
    ss.prepare("corpus.txt", "prepared", PREPARATION, workers=1)
    assert Path("prepared", name).read_bytes() == before[name]


def test_a_finished_model_that_is_run_again_stays_and_loses_its_text():
    folder = Path("finished/model")
    before = (folder / "model.safetensors").read_bytes()
    assert train_finished()[:2] == (STEPS, STEPS)
    assert_gives_nothing_away(folder, STAND_IN)
    shutil.rmtree(folder / "training")
    assert train_finished()[:2] == (STEPS, STEPS)
    assert (folder / "model.safetensors").read_bytes() == before


def test_a_finished_model_on_the_papers_schedule_is_lengthened(caplog):
    caplog.set_level("INFO", "sentspace_jax")
    before = train_finished()
    assert train_finished(steps=2 * STEPS).dev_perplexity < before.dev_perplexity
    assert f"resuming at step {STEPS}" in caplog.text


def test_an_unfinished_model_resumes_whatever_its_token_files_hold(caplog):
    caplog.set_level("INFO", "sentspace_jax")
    tokens = Path("unfinished/model/training/train.tokens")
    tokens.write_bytes(bytes(tokens.stat().st_size))
    assert train_unfinished().step == train_unfinished("unbroken").step == STEPS
    assert f"resuming at step {PAUSED_AT}" in caplog.text
    # The samples come from another machine, so the first steps were rounded differently.
    assert_trees_close(weights("unfinished/model"), weights("unbroken"), atol=1e-3)
    assert_gives_nothing_away(Path("unfinished/model"), STAND_IN)


def test_an_unfinished_model_takes_reading_flags_only_if_they_give_its_tokens():
    before = snapshot(Path("unfinished/model"))
    Path("other.txt").write_text("\n".join(Path("corpus.txt").read_text().splitlines()[::-1]))
    with pytest.raises(ss.InputError, match="begun on other sentences"):
        train_unfinished(text="other.txt")
    assert snapshot(Path("unfinished/model")).items() >= before.items()
    flagged = ss.TextFile("corpus.txt", format="text")
    for _ in range(2):
        assert train_unfinished(text=flagged, stop_at=PAUSED_AT).step == PAUSED_AT


def test_an_unfinished_model_is_refused_if_its_file_now_gives_other_sentences(monkeypatch):
    read = corpora.iter_sentences
    monkeypatch.setattr(corpora, "iter_sentences", lambda *given, **_: [*read(*given)][1:])
    with pytest.raises(ss.InputError, match=r"begun on other sentences.*--column"):
        train_unfinished()
    assert Path("unfinished/model/training/train.tokens").exists()


@pytest.mark.parametrize("kind", KINDS)
def test_a_finished_encoder_opens_and_loses_its_paths_when_it_is_run_again(kind):
    folder = Path("finished", kind)
    before = seq2seq.load(folder, "finished/model" if kind == "frozen" else None)
    assert train_encoder(kind, folder).step == STEPS
    assert_gives_nothing_away(folder, STAND_IN)
    assert_gives_nothing_away(folder, Path.cwd())
    after = seq2seq.load(folder)
    assert after.provenance == before.provenance
    assert_trees_close(after.weights, before.weights)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_an_unfinished_encoder_ends_as_the_release_did(kind, monkeypatch, caplog):
    caplog.set_level("INFO", "sentspace_jax")
    monkeypatch.setattr(ss.SentenceSpace, "preconditioner", property(lambda _: pytest.fail()))
    assert train_encoder(kind, f"unfinished/{kind}").step == STEPS
    assert f"resuming at step {PAUSED_AT}" in caplog.text
    released = seq2seq.load(f"finished/{kind}", "finished/model" if kind == "frozen" else None)
    assert_trees_close(seq2seq.load(f"unfinished/{kind}").weights, released.weights, atol=1e-3)
    assert_gives_nothing_away(Path("unfinished", kind), STAND_IN)
