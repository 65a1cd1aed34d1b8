import dataclasses
import json
import os
import shutil
import sys

import pandas as pd
import pytest

import sentspace_jax as ss
from sentspace_jax.analysis.sweep import Dataset, Grid, folder, read_rows, run_sweep, runner
from sentspace_jax.cli.main import main
from sentspace_jax.engine.decoding import Decoded
from sentspace_jax.fit import presets as recipes
from sentspace_jax.fit.presets import parse_recipe
from sentspace_jax.fit.solvers.optax_adapter import Adam
from sentspace_jax.text.examples import Example, Source
from tests.helpers import CORPUS, digit_model

DIGITS = ["0123", "321", "00", "1212", "33301"]
RUN = "model", "dim", "dataset", "recipe", "beam", "sentence", "init", "projection"
MEASURE = runner._measure


def grid_in(folder, **changes):
    return Grid(
        **{
            "models": {"digits é": digit_model()},
            "datasets": {"text": Dataset(folder / "digits.txt", 4)},
            "dims": [8, None],
            "recipes": {"whole": "paper:solver=adam:rate=0.5:steps=12", "fast": "fast:steps=40"},
            "beams": [1, 2],
            "inits": 2,
            "projections": 2,
            "max_tokens": 7,
            "chunk_size": 4,
        }
        | changes
    )


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    (folder / "digits.txt").write_text("\n".join(DIGITS))
    return folder, run_sweep(grid_in(folder), folder / "out")


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "copy")


@pytest.fixture
def fitted(monkeypatch):
    """The chunks that get fitted."""
    seen, fit = [], runner._fit
    monkeypatch.setattr(
        runner, "_fit", lambda chunk, *rest: seen.append(chunk) or fit(chunk, *rest)
    )
    return seen


def test_there_is_one_row_for_each_run_and_no_text(finished):
    folder, rows = finished
    assert len({tuple(row[key] for key in RUN) for row in rows}) == len(rows) == 3 * 2 * 2 * 4 * 2
    assert {(row["dim"], row["projection"]) for row in rows} == {(8, 0), (8, 1), (60, None)}
    assert all(row["recovered"] and row["bleu"] == 100 for row in rows if row["dim"] == 60)
    assert not all(row["recovered"] for row in rows if row["dim"] == 8)
    assert read_rows(folder / "out") == rows and not {"text", "decoded"} & rows[0].keys()


def test_only_a_recipe_that_stops_early_is_fitted_for_each_width(finished):
    pairs = {(row["recipe"], row["beam"], row["fit_beam"]) for row in finished[1]}
    assert pairs == {("whole", 1, 5), ("whole", 2, 5), ("fast", 1, 1), ("fast", 2, 2)}


def test_a_recipe_that_names_its_width_runs_at_that_one(tmp_path):
    [(_, recipe, beams)] = grid_in(tmp_path, recipes={"fast": "fast:beam=3"}).fittings()
    assert (recipe, beams) == (ss.make_recipe(beam=3), (3,))


def test_repeats_differ(finished):
    rows = [
        row
        for row in finished[1]
        if (row["dim"], row["recipe"], row["sentence"]) == (8, "whole", 0)
    ]
    assert len({row["loss"] for row in rows}) == 4


def test_cut_and_missing_files_give_every_run_exactly_once(finished, copy, fitted):
    results = copy / "out/rows.jsonl"
    whole = results.read_bytes()
    results.write_bytes(whole[: whole.rindex(b"\\u00e9") + 3])
    with pytest.raises(ss.InputError, match="damaged: run the sweep again"):
        read_rows(copy / "out")
    first, second = sorted((copy / "out/chunks").glob("*.npz"))[:2]
    for path in [*first.parent.glob(f"{first.stem}*"), *first.parent.glob(f"{second.stem}*.json")]:
        path.write_bytes(path.read_bytes()[:99])
    assert run_sweep(grid_in(copy), copy / "out") == finished[1]
    assert results.read_bytes() == whole
    assert [chunk.key for chunk in fitted] == [first.stem]


@pytest.mark.slow
def test_a_new_width_reuses_the_fits_that_do_not_depend_on_it(finished, copy, fitted):
    rows = run_sweep(grid_in(copy, beams=[1, 2, 3]), copy / "out")
    assert [row for row in rows if row["beam"] < 3] == finished[1] and len(rows) == 144
    assert {(chunk.recipe_name, chunk.recipe.beam) for chunk in fitted} == {("fast", 3)}


SMALL = {"dims": [None], "recipes": {"fast": "fast:steps=40"}, "beams": [1], "inits": 1}


@pytest.mark.parametrize("more", ["inits", "count", "dataset", "chunk_size"])
def test_more_runs_keep_the_finished_rows_though_the_chunks_are_cut_anew(copy, more):
    text = Dataset(copy / "digits.txt", 3)
    before = run_sweep(grid_in(copy, **SMALL, datasets={"text": text}), copy / "new")
    for path in (copy / "new/chunks").iterdir():
        path.unlink()
    changes = {
        "inits": {"inits": 2},
        "count": {"datasets": {"text": dataclasses.replace(text, count=4)}},
        "dataset": {"datasets": {"text": text, "mixed": dataclasses.replace(text, seed=1)}},
        "chunk_size": {"chunk_size": 1},
    }
    rows = run_sweep(
        grid_in(copy, **SMALL | {"datasets": {"text": text}} | changes[more]), copy / "new"
    )
    assert [row for row in rows if row in before] == before
    assert len(rows) == {"inits": 6, "count": 4, "dataset": 6, "chunk_size": 3}[more]


@pytest.mark.parametrize(
    "change", ["seed", "model digits é", "dataset text", "recipe whole", "beams", "inits"]
)
def test_another_sweep_is_refused_unless_it_may_overwrite(finished, copy, change):
    changes = {}
    if change == "dataset text":
        (copy / "digits.txt").write_text("\n".join(line[::-1] + "1" for line in DIGITS))
    elif change == "recipe whole":
        changes["recipes"] = {"whole": "paper:solver=adam:rate=0.4:steps=12"}
    elif change == "model digits é":
        other = dataclasses.replace(digit_model(gain=0.5), fingerprint="other")
        changes["models"] = {"digits é": other}
    else:
        changes[change] = {"seed": 7, "beams": [1], "inits": 1}[change]
    with pytest.raises(ss.InputError, match=f"{change} was .*--overwrite"):
        run_sweep(grid_in(copy, **changes), copy / "out")
    assert read_rows(copy / "out") == finished[1]
    if change not in ("beams", "inits"):
        few = {"dims": [None], "recipes": {"whole": "paper:solver=adam:rate=0.5:steps=12"}}
        rows = run_sweep(grid_in(copy, **few | changes), copy / "out", overwrite=True)
        assert not {row["loss"] for row in rows} & {row["loss"] for row in finished[1]}


def test_a_retuned_default_never_mixes_silently_with_earlier_rows(copy, monkeypatch, fitted):
    before = run_sweep(grid_in(copy, **SMALL), copy / "new")
    fast = recipes._fast
    monkeypatch.setattr(
        recipes, "_fast", lambda *given: dataclasses.replace(fast(*given), round_length=5)
    )
    wider = grid_in(copy, **SMALL | {"dims": [None, 8]})
    with pytest.raises(ss.InputError, match="in recipe fast, round_length was 6 and is now 5"):
        run_sweep(wider, copy / "new")
    monkeypatch.setattr(folder, "VERSION", "99.0")
    rows = run_sweep(wider, copy / "new")
    assert [row for row in rows if row["dim"] == 60] == before
    recorded = json.loads((copy / "new/sweep.json").read_text())["recipes"]
    used = {(row["dim"], recorded[row["recipe_id"]]["round_length"]) for row in rows}
    assert used == {(60, 6), (8, 5)}


def test_someones_folder_is_left_as_it_is(copy):
    (copy / "mine").mkdir()
    (copy / "mine/summary.csv").write_text("mine")
    with pytest.raises(ss.InputError, match="is not empty"):
        run_sweep(grid_in(copy), copy / "mine")
    assert [path.read_text() for path in (copy / "mine").iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"dims": [8, 70]}, "60 and 120"),
        ({"beams": [2, 2]}, "none twice"),
        ({"recipes": {"x": "paper:pace=2"}}, "a recipe's option"),
        ({"recipes": {"x": "paper:rate=2"}}, "with solver=adam"),
        ({"recipes": {"x": "fast:steps=many"}}, "steps takes a number"),
        ({"max_tokens": 1}, "1 tokens or fewer"),
    ],
)
def test_a_bad_grid_is_refused_before_any_work(copy, changes, cause):
    with pytest.raises(ss.InputError, match=cause):
        run_sweep(grid_in(copy, **changes), copy / "new")
    assert not (copy / "new").exists()


def test_recipes_are_read_from_text():
    recipe = parse_recipe("paper:solver=adam:rate=1e-4:evaluations=9:precondition=true")
    assert (recipe.solver, recipe.evaluations, recipe.precondition) == (Adam(1e-4), 9, True)
    assert parse_recipe("fast", beam=5) == ss.make_recipe(beam=5)


@pytest.mark.parametrize("solver", ["cg", "adam"])
def test_a_cap_on_evaluations_is_exact_for_any_solver(solver):
    recipe = parse_recipe(f"paper:solver={solver}:evaluations=6")
    vectors = ss.load(digit_model(gain=0.01)).encode("0123", recipe=recipe, max_tokens=7)
    assert vectors.evaluations.tolist() == [6]


def test_what_follows_the_first_error_is_counted():
    found = Decoded("", [1, 9, 3, 9, 5], 0.0, finished=True, settled=True)
    measured = runner._measure(Example("text", [1, 2, 3, 4, 5, 6], Source(0)), found, None)
    assert (measured["tokens_after_error"], measured["right_after_error"]) == (4, 2)


def test_the_controls_keep_the_words_or_the_lengths(tiny, corpus):
    text, shuffled, drawn = (
        Dataset(corpus, 9, kind).sentences(tiny.model, 100)
        for kind in ("text", "shuffled", "random")
    )
    assert {one.text for one in text} < set(CORPUS) and len(text) == 9
    assert [one.text for one in text] != [one.text for one in shuffled]
    for one, mixed, made_up in zip(text, shuffled, drawn, strict=True):
        assert sorted(one.text.split()) == sorted(mixed.text.split())
        assert len(made_up.ids) == len(one.ids) and made_up.ids.min() >= 259


def test_iwslts_xml_is_a_data_set(tiny, tmp_path):
    (tmp_path / "talk.xml").write_text(
        '<mteval><doc id="1">\n<seg> An owl. </seg>\n</doc></mteval>'
    )
    assert [one.text for one in Dataset(tmp_path / "talk.xml").sentences(tiny.model, 99)] == [
        "An owl."
    ]


def test_the_command_goes_on_from_saved_fits_and_reports(copy, fitted, monkeypatch, capsys):
    monkeypatch.setattr(runner, "load_model", lambda name, plan: digit_model())
    flags = "--count=4 --beams=1,2 --inits=2 --projections=2 --max-tokens=7 --chunk-size=4"
    given = "--dims=8, 60,", "--recipes=fast:steps=40", f"--output={copy / 'out'}", *flags.split()
    assert main(["sweep", str(copy / "digits.txt"), *given, "--overwrite"]) == 0 and not fitted
    summary = pd.read_csv(copy / "out/summary.csv")
    assert summary["dim"].tolist() == [8, 8, 60, 60] and set(summary["dataset"]) == {"digits.txt"}
    assert summary["bleu"][0] < summary["bleu"][2] == 100
    assert (copy / "out/recoverability.png").read_bytes().startswith(b"\x89PNG")
    assert "effective dimension of wiki-small, beam 1: 60" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--dims=1k", "--dims takes numbers"),
        ("--dims=,", "at least one size"),
        ("--dims=1500", "1024 and 2048"),
        ("--recipes=slow", "fast, paper"),
        ("--controls=text", "shuffled, random"),
        ("--thresholds=100", "below 100"),
        ("--count=0", "at least 1"),
        ("--output=", "name of a folder"),
    ],
)
def test_the_command_refuses_a_bad_flag_before_any_work(flag, cause, corpus, tmp_path, capsys):
    flags = {"--dims": "--dims=8", "--output": f"--output={tmp_path / 'out'}"}
    assert main(["sweep", str(corpus), *(flags | {flag.partition("=")[0]: flag}).values()]) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ss.InputError, match="not pipes"):
        Dataset(tmp_path / "pipe")


@pytest.mark.slow
def test_the_command_fits_a_transformer_at_each_site(tiny_llama, corpus, tmp_path):
    flags = f"--model={tiny_llama} --site=1,2 --dims=32 --count=2 --recipes=fast:steps=3 --beams=1"
    flags += " --max-tokens=30"
    assert main(["sweep", str(corpus), f"--output={tmp_path / 'out'}", *flags.split()]) == 0
    summary = pd.read_csv(tmp_path / "out/summary.csv")
    assert summary["model"].tolist() == [f"{tiny_llama.name} {site}" for site in (1, 2)]
    assert len(list(tmp_path.glob("out/chunks/*.npz"))) == 2


def test_the_command_names_the_extra_before_any_work(corpus, tmp_path, monkeypatch, capsys):
    for name in ("sweep.report", "plotting"):
        monkeypatch.delitem(sys.modules, f"sentspace_jax.analysis.{name}", raising=False)
    monkeypatch.delattr(ss.analysis.sweep, "report", raising=False)
    monkeypatch.delitem(vars(ss.analysis), "plotting", raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert main(["sweep", str(corpus), "--dims=8", f"--output={tmp_path / 'out'}"]) == 2
    assert "[study]" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_progress_moves_within_a_chunk_and_ends_at_the_total(copy, monkeypatch):
    bar, seen = runner.progress_bar("sweep", unit="fits", shown=True), []
    monkeypatch.setattr(runner, "progress_bar", lambda *_, **__: bar)
    monkeypatch.setattr(runner, "_measure", lambda *given: seen.append(bar.n) or MEASURE(*given))
    run_sweep(grid_in(copy, dims=[60], recipes={"fast": "fast:steps=40"}, beams=[1]), copy / "new")
    assert seen[0] == 4 and bar.n == 8
