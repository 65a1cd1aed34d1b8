"""What an encoder's run may write over, and what its folder gives away and survives."""

import json
import shutil
from pathlib import Path

import jax
import pytest

import sentspace_jax as ss
from sentspace_jax import seq2seq
from sentspace_jax.seq2seq import export
from tests.helpers import CORPUS, assert_trees_close
from tests.training.runs import assert_gives_nothing_away, flip_a_bit, snapshot

# The sizes and the frozen model of the released samples, so that both share compiled programs.
MODEL = Path(__file__).parents[1] / "released/2/training/finished/model"
SETTINGS = seq2seq.make_settings(units=4, steps=4, batch_size=16, vocab_size=300)
KINDS = "trained", "frozen"


def train(folder, kind, output=None, settings=SETTINGS, **options):
    files = [folder / "corpus.txt"] * (2 if kind == "trained" else 1)
    frozen = ss.load(folder / "model") if kind == "frozen" else None
    return seq2seq.train(files, folder / (output or kind), settings, frozen=frozen, **options)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """A corpus, a model, and an encoder of each kind: paused, and as KIND-whole, unbroken."""
    folder = tmp_path_factory.mktemp("encoders")
    (folder / "corpus.txt").write_text("\n".join(CORPUS))
    shutil.copytree(MODEL, folder / "model", ignore=shutil.ignore_patterns("training"))
    for kind in KINDS:
        train(folder, kind, stop_at=2)
        train(folder, kind, f"{kind}-whole")
    return folder


@pytest.fixture
def runs(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "runs")


def assert_is_whole(runs, kind):
    found, whole = seq2seq.load(runs / kind), seq2seq.load(runs / f"{kind}-whole")
    assert_trees_close(found.weights, whole.weights)
    assert found.provenance.fingerprint == whole.provenance.fingerprint


@pytest.mark.parametrize("kind", KINDS)
def test_the_folder_holds_neither_the_text_nor_a_path(originals, kind):
    assert_gives_nothing_away(originals / kind, originals)


def test_a_frozen_model_is_found_beside_its_encoder_or_where_it_was(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert json.loads((runs / "frozen/config.json").read_text())["decoder"]["model"] == "../model"
    assert seq2seq.load(runs / "frozen").space.model.name == str(runs / "model")
    moved = shutil.move(runs / "frozen", tmp_path / "moved")
    assert seq2seq.load(moved).space.model.fingerprint == ss.load(runs / "model").model.fingerprint


@pytest.mark.parametrize("kind", KINDS)
def test_a_finished_encoder_is_found_done_without_its_state_and_never_replaced(runs, kind):
    output = f"{kind}-whole"
    shutil.rmtree(runs / output / "training")
    before = snapshot(runs)
    assert train(runs, kind, output).step == 4
    other = seq2seq.make_settings(units=4, steps=5, batch_size=16, vocab_size=300)
    with pytest.raises(ss.InputError, match=r"holds a model.*steps was 4 and is now 5"):
        train(runs, kind, output, other, overwrite=True)
    assert snapshot(runs) == before


def test_neither_the_frozen_model_nor_a_model_named_decoder_is_replaced(runs):
    with pytest.raises(ss.InputError, match="would overwrite the input"):
        train(runs, "frozen", "model", overwrite=True)
    shutil.copytree(runs / "model", runs / "project/decoder")
    with pytest.raises(ss.InputError, match="is not empty"):
        train(runs, "trained", "project")
    with pytest.raises(ss.InputError, match="holds weights"):
        train(runs, "trained", "project", overwrite=True)


def test_the_folder_loads_at_every_moment_of_an_export_over_an_earlier_one(runs, monkeypatch):
    write, moments = export.atomic_write, []

    def copy_then_write(path):
        moments.append(shutil.copytree(runs / "trained", runs / f"killed-{len(moments)}"))
        return write(path)

    with monkeypatch.context() as patch:
        patch.setattr(export, "atomic_write", copy_then_write)
        train(runs, "trained")
    assert len(moments) > 6
    allowed = [
        seq2seq.load(folder).provenance.fingerprint for folder in (moments[0], runs / "trained")
    ]
    assert {seq2seq.load(folder).provenance.fingerprint for folder in moments} == set(allowed)
    train(runs, "trained", moments[4].name)
    assert snapshot(moments[4]) == snapshot(runs / "trained")


@pytest.mark.parametrize(
    ("kind", "name"), [("trained", "source.model"), ("frozen", "preconditioner.safetensors")]
)
def test_a_damaged_tokenizer_or_preconditioner_is_made_again(runs, kind, name, caplog):
    flip_a_bit(runs / kind / "training" / name, 0.9)
    train(runs, kind)
    assert f"{name} was missing or damaged" in caplog.text
    assert_is_whole(runs, kind)


def test_checkpoints_are_not_resumed_in_other_coordinates(runs, monkeypatch):
    other = jax.tree.map(lambda part: part / 2, ss.load(runs / "model").preconditioner)
    monkeypatch.setattr(ss.SentenceSpace, "preconditioner", property(lambda _: other))
    (runs / "frozen/training/preconditioner.safetensors").unlink()
    with pytest.raises(ss.InputError, match="making it again gives another result"):
        train(runs, "frozen")
