import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import sentspace_jax as ss
from common import studying
from common.studying import ModelName, training_record
from paper.figures import bleu_bars
from sentspace_jax.analysis.sweep import read_rows
from tests import forking
from tests.analysis.test_recoverability import curve
from tests.helpers import cpu_environment, free_port, wait_for

ROOT = Path(__file__).parents[2]
EXPERIMENTS = "perplexity recoverability beam_width optimizers domains training_progress".split()  # noqa: SIM905


def launcher(name, *flags, scale="smoke"):
    flag_file = [f"--flagfile=experiments/flags/{scale}/{name}.cfg"] if scale else []
    return [sys.executable, f"experiments/paper/{name}.py", *flag_file, *flags]


def whole_study(folder, *flags):
    own = "--flags=experiments/flags/smoke", f"--output={folder}"
    return launcher("study", *own, *flags, scale=None)


# Flags are global, so each launcher needs a process. Forked ones share the seconds of importing.
FORK_EACH = """
import json, os, runpy, sys
sys.path.insert(0, "experiments")
import common.studying, paper.figures
for sys.argv in json.loads(sys.argv[1]):
    if not os.fork():
        runpy.run_path(sys.argv[0], run_name="__main__")
    print("exit", os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def launch_each(commands, status):
    script = [sys.executable, "-c", FORK_EACH, json.dumps([command[1:] for command in commands])]
    done = subprocess.run(script, cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert done.stdout.count(f"exit {status}\n") == len(commands), done.stderr
    return done


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    done = launch_each([whole_study(folder, "--against=dim=64,beam=2", "--plan=streams=1")], 0)
    assert all(f"Running {name}.py" in done.stderr for name in EXPERIMENTS)
    assert done.stdout.count("16:40") >= len(EXPERIMENTS)
    assert "already trained to step 0" not in done.stderr
    assert done.stderr.index("pausing at step 20 of 40") < done.stderr.index("resuming at step 20")
    return folder


def table(study, name):
    return pd.read_csv(study / "results" / f"{name}.csv")


@pytest.mark.slow
def test_each_experiment_measures_what_it_names(study):
    assert table(study, "perplexity.summary")["training_sentences"].tolist() == [20, 40]
    assert table(study, "recoverability.summary")[["dim", "runs"]].to_numpy().tolist() == [
        [32, 8],
        [64, 8],
    ]
    dimensions = table(study, "recoverability.effective_dimension")
    assert not table(study, "recoverability.summary")["recovered"].any()
    assert len(dimensions) == 4 and dimensions["dim"].isna().all()
    assert table(study, "beam_width.summary")["beam"].tolist() == [1, 2]
    assert set(table(study, "domains.summary")["dataset"]) == {
        "in-domain",
        "talk",
        "shuffled",
        "random",
    }


@pytest.mark.slow
def test_optimizers_get_equal_evaluations_and_the_best_rate_from_other_sentences(study):
    summary, tuning = table(study, "optimizers.summary"), table(study, "optimizers.tuning")
    compared = summary.set_index("recipe").loc[["cg", "adam 1e-4", "adam tuned"]]
    assert compared["evaluations"].tolist() == [20, 20, 20]
    assert set(tuning["dataset"]) == {"test"} and len(tuning) == 2
    assert summary["tuned_rate"][0] == tuning["recipe"][tuning["bleu"].idxmax()]


@pytest.mark.slow
def test_snapshots_run_from_the_untrained_model_to_the_finished_one(study):
    summary = table(study, "training_progress.summary")
    assert summary["training_percent"].tolist() == [0, 50, 100]
    run = study / "models/16-40"
    records = [training_record(run / part) for part in ("snapshots/0", "snapshots/50", ".")]
    total = records[-1]["total_steps"]
    assert [record["step"] for record in records] == [0, total // 2, total]
    assert summary["dev_perplexity"].nunique() == 3


@pytest.mark.slow
def test_one_command_draws_every_figure(study):
    drawn = {path.stem: path.read_bytes()[:4] for path in (study / "figures").iterdir()}
    assert drawn == dict.fromkeys([*EXPERIMENTS, "recoverability-by-dim"], b"\x89PNG")


@pytest.mark.slow
def test_differences_are_paired_means_and_go_when_the_study_is_run_again_without_them(study):
    means = table(study, "recoverability.summary").set_index("dim")
    [found] = table(study, "recoverability.differences").to_dict("records")
    assert (found["dim"], found["against"]) == (32, "dim 64")
    for measure in ("exact_match", "bleu"):
        gain = means[measure][32] - means[measure][64]
        assert found[measure] == pytest.approx(gain, abs=1e-3)
        assert found[f"{measure}_low"] <= found[measure] <= found[f"{measure}_high"]
    assert table(study, "beam_width.differences")["beam"].tolist() == [1]
    chunks = sorted(study.glob("chunks/*"))
    launch_each([whole_study(study)], 0)
    assert sorted(study.glob("chunks/*")) == chunks
    assert not list(study.glob("results/*.differences.csv"))


@pytest.mark.slow
def test_the_larger_flag_files_are_valid_up_to_the_text_that_they_lack(tmp_path):
    lacking = {name: ["--corpus=absent.gz"] for name in EXPERIMENTS}
    lacking["domains"].append("--datasets=examples/sentences.txt")
    lacking["sweep"] = ["--datasets=absent.gz"]
    commands = [
        launcher(name, *flags, f"--output={tmp_path}", scale=scale)
        for name, flags in lacking.items()
        for scale in ("laptop", "sizes", "paper")
        if (name, scale) != ("sweep", "sizes")
    ]
    errors = launch_each(commands, status=2).stderr
    assert errors.count("\n") == errors.count("cannot read absent.gz") == len(commands), errors


def test_a_bad_flag_or_output_gets_one_line_before_any_work(tmp_path):
    (tmp_path / "results").mkdir()
    (tmp_path / "figures").mkdir()
    for name in ("results/beam_width.summary.csv", "rows.jsonl", "figures/domains.png"):
        (tmp_path / name).write_text("mine")
    output = f"--output={tmp_path}"  # which may replace the flag file's
    refusals = {
        "64 and 128": launcher("recoverability", output, "--dims=100"),
        "--count was given twice": launcher("sweep", output, "--count=1", "--count", "2"),
        "summary.csv already exists": launcher("beam_width", output),
        "domains.png already exists": whole_study(tmp_path),
        "absent/domains.cfg is missing": launcher("study", output, "--flags=absent", scale=None),
        "--against takes SETTING=VALUE": launcher("domains", output, "--against=1024"),
        "cannot pair data sets": launcher("domains", output, "--against=dataset=talk"),
        "no size of model": launcher("domains", output, "--learning_rate=smal=0.1"),
        "stream": launcher("domains", output, "--plan=stream=1"),
        "no .csv file": launcher("beam_width", f"{output}/tables.csv"),
        "would overwrite the input": launcher(
            "capacity", output, f"--file={tmp_path}/rows.jsonl", "--overwrite", scale=None
        ),
    }
    errors = launch_each([*refusals.values()], 2).stderr.splitlines()
    assert all(wanted in error for wanted, error in zip(refusals, errors, strict=True)), errors
    assert len(list(tmp_path.iterdir())) == 3


def test_help_lists_a_launchers_own_flags_and_the_shared_ones(tmp_path):
    log = tmp_path / "log"
    forking.finish(
        forking.start(["experiments/paper/recoverability.py", "--help"], cwd=ROOT, log=log)
    )
    printed = log.read_text()
    assert all(f"--{flag}:" in printed for flag in ("corpus", "dims", "thresholds"))
    assert "--logtostderr" not in printed


@pytest.mark.parametrize("name", ["sweep", "figures"])
def test_without_pandas_a_launcher_names_the_extra_in_one_line(name, tmp_path):
    (tmp_path / "pandas.py").write_text("raise ModuleNotFoundError(name='pandas')")
    command = launcher(name, f"--output={tmp_path}", "--datasets=a.txt", scale=None)
    environment = cpu_environment() | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert done.stderr.endswith("pip install 'sentspace-jax[study]'\n")


def test_each_size_gets_its_own_learning_rate_or_else_the_common_one():
    entries = ["large=0.002", "0.01", "128=0.03"]
    rates = [studying.learning_rate(size, entries) for size in ("large", "small", "128")]
    assert rates == [0.002, 0.01, 0.03]
    assert studying.learning_rate("small", ["large=0.002"]) is None
    with pytest.raises(ss.InputError, match="two rates for small"):
        studying.learning_rate("small", ["small=0.1", "small=0.2"])


def test_the_share_at_the_limit_counts_fits_that_used_all_their_evaluations():
    [row] = curve(d8=[100])
    rows = [row | {"recipe": "cg", "evaluations": count} for count in (50, 50, 50, 49)]
    rows.append(row | {"recipe": "free", "evaluations": 50})
    found = studying.share_at_limit(rows, {"cg": "paper:evaluations=50", "free": "fast"})
    shares = found.set_index("recipe")["at_limit"]
    assert shares["cg"] == 75 and pd.isna(shares["free"])


def test_model_names():
    assert ModelName.parse("small:50M") == ("small", 50_000_000, 100)
    assert ModelName.parse("128:20k:0%") == ("128", 20_000, 0)
    with pytest.raises(ss.InputError, match="SIZE:SENTENCES"):
        ModelName.parse("huge:5")


@pytest.mark.slow
def test_a_sweep_has_the_same_rows_killed_and_resumed_or_on_two_hosts(tmp_path, tiny_folders):
    flags = f"--models={tiny_folders[0]}", "--inits=3", "--chunk_size=2", "--recipes=fast:steps=60"
    options = {"cwd": ROOT, "env": cpu_environment(), "stdout": subprocess.PIPE}

    def start(name, *more):
        return subprocess.Popen(
            launcher("sweep", f"--output={tmp_path / name}", *flags, *more), **options
        )

    def finish(*processes):
        printed = [process.communicate(timeout=600)[0] for process in processes]
        assert not any(process.returncode for process in processes)
        return printed

    assert b"examples shuffled" in finish(start("whole"))[0]
    with start("killed") as process:
        wait_for(lambda: list(tmp_path.glob("killed/chunks/*.json")), process)
        process.kill()
    assert not (tmp_path / "killed/rows.jsonl").exists()
    saved = {path: path.stat().st_mtime_ns for path in tmp_path.glob("killed/chunks/[!.]*")}
    finish(start("killed"))
    assert all(path.stat().st_mtime_ns == written for path, written in saved.items())
    hosts = f"--coordinator=127.0.0.1:{free_port()}", "--host_count=2"
    finish(*[start("shared", *hosts, f"--host_index={index}") for index in range(2)])
    whole = read_rows(tmp_path / "whole")
    assert (
        len(whole) == 12
        and read_rows(tmp_path / "killed") == read_rows(tmp_path / "shared") == whole
    )


def test_the_optimizers_figure_shows_the_interval_of_fits_with_one_start():
    row = {"cell": "small", "recipe": "cg", "bleu": 90, "bleu_low": 75, "bleu_high": 96}
    [panel] = bleu_bars(pd.DataFrame([row | {"bleu_sd": float("nan")}])).axes
    [error_bar] = panel.collections[0].get_segments()
    assert error_bar[:, 1].tolist() == [75, 96]
