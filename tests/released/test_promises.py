"""What a release wrote still opens, and its unfinished work resumes."""

import ast
import dataclasses
import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax import seq2seq
from sentspace_jax.analysis import capacity
from sentspace_jax.analysis.sweep import Dataset, Grid, read_rows, run_sweep, runner
from sentspace_jax.fitting.former import former_recipe, former_recipes
from tests.released import version_1
from tests.released.make_files import (
    ENCODE_OPTIONS,
    LONG_TEXT,
    PAUSED,
    PAUSED_AT,
    TEXTS,
    TRAINING,
    UNFINISHED_TEXTS,
    train_paused,
    unfinished_grid,
)

PREPROCESSED = ["the fox saw a boat .", "an owl drew the map ."]


@pytest.fixture(params=sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: path.name)
def files(request, tmp_path, monkeypatch):
    """Makes a copy of one release's files the working directory."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "files"))


def checkpoint_keys(folder, step):
    metadata = json.loads(Path(folder, f"training/checkpoints/{step}/_METADATA").read_text())
    return {ast.literal_eval(path)[0] for path in metadata["tree_metadata"]}


@pytest.mark.parametrize(("site", "options", "described"), version_1.RECIPES)
def test_a_former_recipe_is_described_as_in_version_1(
    bundled, tiny_llama, site, options, described
):
    model = (ss.load(tiny_llama, site=site) if site else bundled).model
    former = former_recipe(ss.make_recipe(**options, model=model), model.network)
    assert json.dumps(former.describe()) == json.dumps(described)


@pytest.mark.parametrize("described", version_1.INJECTIONS, ids=lambda one: one["kind"])
def test_an_injection_is_described_as_in_version_1(bundled, described):
    assert ss.load(bundled.model, dim=described["dim"]).provenance.injection == described


def test_the_bundled_model_never_changes(bundled):
    released = "16977dbf068647d3752bcf783d6c6379864a910079af3e688a8912667e1cbe13"
    assert bundled.model.fingerprint == released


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


def test_a_sweep_reads_and_is_not_computed_again(files, monkeypatch):
    rows = read_rows("sweep")
    assert [row["recovered"] for row in rows] == [True, True]
    monkeypatch.delattr(runner, "_run_chunk")
    grid = Grid(models={"lstm": "model"}, datasets={"own": Dataset("corpus.txt", 2)}, beams=[1])
    assert run_sweep(grid, "sweep") == rows


def test_a_capacity_run_is_reused_and_its_vector_decodes(files):
    [path], space = Path("capacity").glob("*.json"), ss.load("model")
    saved = json.loads(path.read_text())
    held, [found] = saved["measures"]["tokens"], space.search(saved["z"])
    assert held and list(found.ids) == space.model.tokenizer.encode(PREPROCESSED[0])[:held]
    [row] = capacity.run_capacity(
        [space], [capacity.METHODS["fast"]], TEXTS[:1], "capacity", budget=1e9
    )
    assert row.items() >= saved["measures"].items()


def test_an_encoder_decoder_translates(files):
    assert seq2seq.load("seq2seq").translate(TEXTS, beam=1) == TEXTS


def marked_rows(path, dim):
    """A version-1 journal's rows, given counts that fitting them again would not give."""
    fields = [("key", "<i8"), ("z", "<f4", dim), ("status", "S24"), ("loss", "<f4")]
    rows = np.fromfile(path, [*fields, ("margin", "<f4"), ("evaluations", "<i4"), ("crc", "<u4")])
    rows["evaluations"] += 1_000_000
    rows["crc"] = [zlib.crc32(row.tobytes()[:-4]) for row in rows]
    rows.tofile(path)
    return np.sort(rows, order="key")


@pytest.mark.parametrize("name", ENCODE_OPTIONS)
def test_an_interrupted_encode_keeps_its_rows_and_fits_the_rest(files, name):
    space, output = ss.load("model"), f"unfinished/{name}.npz"
    rows = marked_rows(f"{output}.partial/rows.bin", space.dim)
    assert 0 < len(rows) < len(UNFINISHED_TEXTS)
    space.encode(UNFINISHED_TEXTS, output=output, **ENCODE_OPTIONS[name])
    vectors = ss.Vectors.load(output)
    kept = vectors.evaluations > 1_000_000
    for field in ("z", "loss", "margin", "evaluations"):
        assert getattr(vectors, field)[kept].tolist() == rows[field].tolist()
    assert vectors.status[kept].tolist() == rows["status"].astype(str).tolist()
    assert vectors.evaluations.all() and vectors.recovered[~kept].any()
    same = np.array(space.decode(vectors)) == UNFINISHED_TEXTS
    assert same.tolist() == vectors.recovered.tolist()
    assert not Path(f"{output}.partial").exists()
    assert (vectors.fitting["solver.share"], "softening" in vectors.fitting) == (0.5, False)


@pytest.mark.parametrize("change", [{"steps": 999}, {"solver": ss.Polyak(share=0.4)}, {"seed": 1}])
def test_an_interrupted_encode_still_refuses_other_settings(files, change):
    with pytest.raises(ss.InputError, match="cannot resume"):
        ss.load("model").encode(UNFINISHED_TEXTS, output="unfinished/default.npz", **change)


@pytest.mark.parametrize(
    ("make", "then"),
    [
        (lambda model: ss.make_recipe(steps=500), {"shortlist": 256, "solver.share": 0.5}),
        (
            lambda model: ss.make_recipe(ss.make_recipe(model=model), beam=5),
            {"shortlist": 1024, "solver.share": 0.45, "beam": 5},
        ),
        (
            lambda model: dataclasses.replace(ss.make_recipe(), round_length=6),
            {"shortlist": 256, "round_length": 6, "solver.share": 0.5},
        ),
    ],
)
def test_a_recipe_that_a_program_made_its_own_way_has_a_former_one(tiny_llama, make, then):
    model = ss.load(tiny_llama).model
    described = [one.describe() for one in former_recipes(make(model), model.network)]
    assert any(one.items() >= then.items() and "softening" not in one for one in described)


def test_a_folder_without_rows_begins_again_with_todays_recipe(files):
    Path("unfinished/default.npz.partial/rows.bin").write_bytes(b"")
    vectors = ss.load("model").encode(UNFINISHED_TEXTS, output="unfinished/default.npz")
    assert vectors.fitting == ss.make_recipe().describe() | {"seed": 0}


def test_an_unfinished_sweep_keeps_its_chunks_and_computes_the_rest(files, caplog):
    def chunks():
        paths = Path("unfinished/sweep/chunks").iterdir()
        return {(path.name, path.stat().st_mtime_ns, path.read_bytes()) for path in paths}

    before = chunks()
    rows = run_sweep(unfinished_grid("model"), "unfinished/sweep")
    assert [row["recovered"] for row in rows] == [True] * 3
    assert rows == read_rows("unfinished/sweep") and "has changed" not in caplog.text
    assert before < chunks() and (len(before), len(chunks())) == (3, 6)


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
