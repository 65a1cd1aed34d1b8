"""Encodings, sweeps and capacity runs of earlier releases open, and unfinished ones go on."""

import dataclasses
import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.analysis import capacity
from sentspace_jax.analysis.sweep import Dataset, Grid, read_rows, run_sweep, runner
from sentspace_jax.analysis.sweep.grid import identify
from sentspace_jax.fit import presets as recipes
from sentspace_jax.storage.records import digest, write_record
from tests.released import make_files, make_jobs, version_1
from tests.released.make_files import TEXTS, UNFINISHED_TEXTS

FIRST, SECOND = Path(__file__).parent / "1", Path(__file__).parent / "2/jobs"


@pytest.fixture(scope="module")
def space():
    return ss.load(FIRST / "model")


@pytest.fixture
def copy_of(tmp_path, monkeypatch):
    """Makes a copy of one release's files the working directory."""
    return lambda folder: monkeypatch.chdir(shutil.copytree(folder, tmp_path / "files"))


@pytest.fixture
def retuned(monkeypatch):
    """Today's `fast` differs from that of every release."""
    fast = recipes._fast
    monkeypatch.setattr(
        recipes, "_fast", lambda *given: dataclasses.replace(fast(*given), round_length=5)
    )


def marked_rows(path, dim):
    """A journal's rows, given counts that fitting them again would not give."""
    fields = [("key", "<i8"), ("z", "<f4", dim), ("status", "S24"), ("loss", "<f4")]
    rows = np.fromfile(path, [*fields, ("margin", "<f4"), ("evaluations", "<i4"), ("crc", "<u4")])
    rows["evaluations"] += 1_000_000
    rows["crc"] = [zlib.crc32(row.tobytes()[:-4]) for row in rows]
    rows.tofile(path)
    return np.sort(rows, order="key")


@pytest.mark.parametrize(
    ("folder", "name", "options"),
    [
        *((FIRST, *one) for one in make_files.ENCODE_OPTIONS.items()),
        *((SECOND, *one) for one in make_jobs.ENCODE_OPTIONS.items()),
    ],
)
def test_an_encode_keeps_its_rows_and_fits_the_rest_by_todays_recipe(
    copy_of, space, folder, name, options
):
    copy_of(folder)
    output = f"unfinished/{name}.npz"
    rows = marked_rows(f"{output}.partial/rows.bin", space.dim)
    assert 0 < len(rows) < len(UNFINISHED_TEXTS)
    space.encode(UNFINISHED_TEXTS, output=output, **options)
    vectors = ss.Vectors.load(output)
    kept = vectors.evaluations > 1_000_000
    for field in ("z", "loss", "margin", "evaluations"):
        assert getattr(vectors, field)[kept].tolist() == rows[field].tolist()
    assert vectors.status[kept].tolist() == rows["status"].astype(str).tolist()
    assert vectors.evaluations.all()
    same = np.array(space.decode(vectors)) == UNFINISHED_TEXTS
    assert same.tolist() == vectors.recovered.tolist()
    assert not Path(f"{output}.partial").exists()
    assert vectors.fitting["round_length"] == ss.make_recipe().round_length
    if folder == FIRST:
        assert [one["round_length"] for one in vectors.fitting["earlier_recipes"]] == [4]


@pytest.mark.parametrize("folder", [FIRST, SECOND])
@pytest.mark.parametrize(
    "change",
    [
        {"steps": 999},
        {"seed": 1},
        {"beam": 2},
        {"margin": 3.0},
        {"objective": make_files.Hinge(lead=3.0, power=2)},
    ],
)
def test_an_encode_still_refuses_what_the_user_changed(copy_of, space, folder, change):
    copy_of(folder)
    options = (make_files if folder == FIRST else make_jobs).ENCODE_OPTIONS["custom"] | change
    with pytest.raises(ss.InputError, match=f"cannot resume.*{next(iter(change))}"):
        space.encode(UNFINISHED_TEXTS, output="unfinished/custom.npz", **options)


def test_a_finished_encode_is_found_done(copy_of, space):
    copy_of(SECOND)
    content = Path("finished.npz").read_bytes()
    vectors = space.encode(TEXTS, output="finished.npz")
    assert space.verify(vectors) == vectors.status.tolist() == ["step_limit", "recovered"]
    assert Path("finished.npz").read_bytes() == content


def test_a_finished_file_whose_vectors_were_changed_is_not_found_done(copy_of, space):
    copy_of(SECOND)
    with np.load("finished.npz") as saved:
        np.savez("changed.npz", **dict(saved) | {"z": -saved["z"]})
    with pytest.raises(ss.InputError, match="not as encode wrote it"):
        space.encode(TEXTS, output="changed.npz")


def test_texts_stay_apart_from_their_prompts_only_in_the_job_that_began_so(copy_of, space):
    copy_of(SECOND)
    options = make_jobs.ENCODE_OPTIONS["prompted"]
    shutil.copytree("unfinished/prompted.npz.partial", "other.npz.partial")
    other = space.encode(UNFINISHED_TEXTS, output="other.npz", steps=0, overwrite=True, **options)
    assert other.framing.joined
    for _ in ("resumed", "found done"):
        same = space.encode(UNFINISHED_TEXTS, output="unfinished/prompted.npz", **options)
        assert not same.framing.joined


@pytest.mark.parametrize(("prompt", "text"), [("The fox ", "saw it."), ("The fox", "\tsaw it.")])
def test_preprocessing_keeps_a_text_apart_from_its_prompt(space, prompt, text):
    assert space.score(text, prompts=prompt).texts == [" saw it ."]


def first_grid(model):
    return Grid(models={"lstm": model}, datasets={"own": Dataset("corpus.txt", 2)}, beams=[1])


@pytest.mark.parametrize(("folder", "grid"), [(FIRST, first_grid), (SECOND, make_jobs.sweep_grid)])
def test_a_sweep_reads_and_is_not_computed_again(
    copy_of, space, monkeypatch, retuned, folder, grid
):
    copy_of(folder)
    rows = read_rows("sweep")
    assert rows and all(row["recovered"] for row in rows)
    monkeypatch.delattr(runner, "_run_chunk")
    assert run_sweep(grid(space.model), "sweep") == rows == run_sweep(grid(space.model), "sweep")


def test_a_sweep_that_named_its_model_by_an_absolute_path_goes_on(copy_of, space, monkeypatch):
    copy_of(FIRST)
    rows = read_rows("sweep")
    for path in Path("sweep/sweep.json"), Path("sweep/rows.jsonl"):
        path.write_text(path.read_text().replace("lstm", "/home/someone/lstm"))
    monkeypatch.delattr(runner, "_run_chunk")
    assert run_sweep(first_grid(space.model), "sweep") == rows


def test_another_sweep_takes_a_releases_chunks_from_their_store(copy_of, space, monkeypatch):
    copy_of(SECOND)
    monkeypatch.delattr(runner, "_run_chunk")
    rows = run_sweep(make_jobs.sweep_grid(space.model), "other", store="sweep/chunks")
    assert [row["loss"] for row in rows] == [row["loss"] for row in read_rows("sweep")]


@pytest.mark.parametrize(
    ("folder", "grid", "used"),
    [
        (FIRST, make_files.unfinished_grid, [(256, 4), (256, 4), (384, 5)]),
        (SECOND, make_jobs.sweep_grid, [(100, 6), (100, 6), (384, 5), (384, 6)]),
    ],
)
def test_an_unfinished_sweep_keeps_its_chunks_and_says_which_recipe_each_row_had(
    copy_of, space, retuned, folder, grid, used
):
    def chunks():
        paths = Path("unfinished/sweep/chunks").iterdir()
        return {(path.name, path.stat().st_mtime_ns, path.read_bytes()) for path in paths}

    copy_of(folder)
    before = chunks()
    rows = run_sweep(grid(space.model), "unfinished/sweep")
    assert all(row["recovered"] for row in rows) and rows == read_rows("unfinished/sweep")
    assert before < chunks() and len(chunks()) == 2 * len(used)
    recorded = json.loads(Path("unfinished/sweep/sweep.json").read_text())["recipes"]
    found = [recorded[row["recipe_id"]] for row in rows]
    assert sorted((one["shortlist"], one["round_length"]) for one in found) == used
    Path("unfinished/sweep/rows.jsonl").unlink()
    assert run_sweep(grid(space.model), "unfinished/sweep") == rows


def test_a_recipe_that_was_not_begun_does_not_take_the_chunks_of_its_variant(
    copy_of, space, retuned
):
    copy_of(SECOND)
    for path in Path("unfinished/sweep/chunks").glob("*.npz"):
        if ss.Vectors.load(path).fitting["shortlist"] != 100:
            path.unlink()
    rows = run_sweep(make_jobs.sweep_grid(space.model), "unfinished/sweep")
    recorded = json.loads(Path("unfinished/sweep/sweep.json").read_text())["recipes"]
    used = {(row["recipe"], recorded[row["recipe_id"]]["shortlist"]) for row in rows}
    assert used == {("short", 100), ("fast", 384)}


@pytest.fixture
def measured(monkeypatch):
    """The texts whose capacity gets measured, which takes no time here."""
    texts = []

    def measure(space, text, method, **options):
        texts.append(text)
        return capacity.Capacity(1, False, 1.0, None, 1.0, 1.0, "budget")

    monkeypatch.setattr(capacity, "measure_capacity", measure)
    return texts


def test_a_capacity_run_is_reused_and_its_vector_decodes(copy_of, space, measured):
    copy_of(FIRST)
    [path] = Path("capacity").glob("*.json")
    saved = json.loads(path.read_text())
    held, [found] = saved["measures"]["tokens"], space.search(saved["z"])
    assert held and list(found.ids) == space.tokenize(TEXTS)[0].ids[:held].tolist()
    fast = capacity.METHODS["fast"]
    [row] = capacity.run_capacity([space], [fast], TEXTS[:1], "capacity", budget=1e-3)
    assert row.items() >= saved["measures"].items() and not measured


def test_capacity_runs_keep_their_finished_searches(copy_of, space, measured, retuned):
    copy_of(SECOND)
    stored = [json.loads(line) for line in Path("capacity/rows.jsonl").read_text().splitlines()]
    for _ in ("as the release left it", "with today's rows"):
        rows = make_jobs.run_capacity(space.model, "capacity")
        assert not measured and [row["limit"] for row in rows] == [None, "text", None, None]
        for row, old in zip(rows, stored, strict=True):
            assert row.items() >= (old | {"budget": 1e-3, "source": "input"}).items()
            assert row["nats"] == pytest.approx(old["bits"] * np.log(2))
    assert capacity.format_table(stored) == capacity.format_table(rows)
    assert Path("capacity/summary.csv").exists() and Path("capacity/capacity.png").exists()
    rows = make_jobs.run_capacity(space.model, "unfinished/capacity")
    assert measured == [TEXTS[1]] * 2
    assert [row["bits"] for row in rows] == [stored[0]["bits"], 1.0, stored[2]["bits"], 1.0]
    assert {row["max_tokens"] for row in rows} == {256}
    assert make_jobs.run_capacity(space.model, "unfinished/capacity") == rows and len(measured) == 2


def test_an_old_capacity_folder_keeps_its_cap_until_another_is_given(copy_of, space, measured):
    copy_of(SECOND)
    min(Path("capacity").glob("*.json")).write_text("{")
    assert len(make_jobs.run_capacity(space.model, "capacity")) == 4 and len(measured) == 1
    with pytest.raises(ss.InputError, match="holds another job"):
        make_jobs.run_capacity(space.model, "capacity", max_tokens=16_384)
    rows = make_jobs.run_capacity(space.model, "capacity", max_tokens=16_384, overwrite=True)
    assert make_jobs.run_capacity(space.model, "capacity") == rows and len(measured) == 5


def test_a_users_own_summary_in_an_old_capacity_folder_is_kept(copy_of, space, measured):
    copy_of(SECOND)
    Path("capacity/summary.csv").write_text("mine")
    with pytest.raises(ss.InputError, match=r"summary\.csv already exists"):
        make_jobs.run_capacity(space.model, "capacity")
    assert Path("capacity/summary.csv").read_text() == "mine"


@pytest.mark.parametrize("operations", [0.0041 * 1e12, 4.1e9, 4_100_000_000])
@pytest.mark.parametrize(("site", "described"), version_1.FAST)
def test_a_capacity_search_is_found_under_each_name_that_it_had(
    space, tiny_llama, tmp_path, measured, site, described, operations
):
    space = ss.load(tiny_llama, site=site) if site else space
    options = {"budget": operations, "max_tokens": 9, "seed": 0}
    fitting = described | {"steps": 100_000_000}, 16
    name = digest([identify(space.model), space.described_injection, fitting, "ab", options])
    measures = {"tokens": 7, "whole": False, "bits": 1.0, "bits_per_number": 1.0}
    write_record(tmp_path / f"{name}.json", {"measures": measures, "z": None})
    fast = capacity.METHODS["fast"]
    [row] = capacity.run_capacity([space], [fast], "ab", tmp_path, **options | {"budget": 0.0041})
    assert row["tokens"] == 7 and not measured
