import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import sentspace_jax as ss
from sentspace_jax.analysis.study.workspace import ModelName, training_record
from sentspace_jax.analysis.sweep import read_rows
from tests.helpers import cpu_environment, free_port, wait_for

ROOT = Path(__file__).parents[2]
EXPERIMENTS = "perplexity recoverability beam_width optimizers domains training_progress".split()  # noqa: SIM905


def launcher(name, *flags, scale="smoke"):
    flag_file = [f"--flagfile=experiments/flags/{scale}/{name}.cfg"] if scale else []
    return [sys.executable, f"experiments/{name}.py", *flag_file, *flags]


def launch(*arguments, status=0, **options):
    done = subprocess.run(
        launcher(*arguments, **options), cwd=ROOT, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == status, done.stderr
    return done


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    for name in EXPERIMENTS:
        assert "16:40" in launch(name, f"--output={folder}").stdout
    return folder


def table(study, name):
    return pd.read_csv(study / "results" / f"{name}.csv")


def test_each_experiment_measures_what_it_names(study):
    assert table(study, "perplexity.summary")["training_sentences"].tolist() == [20, 40]
    assert table(study, "recoverability.summary")[["dim", "runs"]].to_numpy().tolist() == [
        [32, 8],
        [64, 8],
    ]
    assert len(table(study, "recoverability.effective_dimension")) == 4
    assert table(study, "beam_width.summary")["beam"].tolist() == [1, 2]
    assert set(table(study, "domains.summary")["dataset"]) == {
        "in-domain",
        "examples",
        "shuffled",
        "random",
    }


def test_optimizers_get_equal_evaluations_and_the_best_rate_from_other_sentences(study):
    summary, tuning = table(study, "optimizers.summary"), table(study, "optimizers.tuning")
    compared = summary.set_index("recipe").loc[["cg", "adam 1e-4", "adam tuned"]]
    assert compared["evaluations"].tolist() == [20, 20, 20]
    assert set(tuning["dataset"]) == {"test"} and len(tuning) == 2
    assert summary["tuned_rate"][0] == tuning["recipe"][tuning["bleu"].idxmax()]


def test_snapshots_run_from_the_untrained_model_to_the_finished_one(study):
    summary = table(study, "training_progress.summary")
    assert summary["training_percent"].tolist() == [0, 50, 100]
    assert summary["dev_perplexity"][0] > summary["dev_perplexity"][1]
    half = training_record(study / "models/16-40/snapshots/50")
    assert half["step"] == half["total_steps"] // 2


def test_one_command_draws_every_figure(study):
    launch("figures", f"--results={study}/results", f"--output={study}/figures", scale=None)
    drawn = {path.stem: path.read_bytes()[:4] for path in (study / "figures").iterdir()}
    assert drawn == dict.fromkeys([*EXPERIMENTS, "recoverability-by-dim"], b"\x89PNG")


@pytest.mark.parametrize("scale", ["laptop", "paper"])
@pytest.mark.parametrize("name", [*EXPERIMENTS, "sweep"])
def test_the_larger_flag_files_name_only_flags_that_exist(name, scale):
    def flag_names(path):
        lines = [line for line in path.read_text().splitlines() if line.startswith("--")]
        for flag, _, value in (line[2:].partition("=") for line in lines):
            yield from flag_names(ROOT / value) if flag == "flagfile" else [flag]

    shared = ["launching"] if name == "sweep" else ["launching", "studying"]
    source = "".join((ROOT / f"experiments/{one}.py").read_text() for one in [name, *shared])
    used = set(flag_names(ROOT / f"experiments/flags/{scale}/{name}.cfg"))
    assert "output" in used and not [flag for flag in used if f'"{flag}",' not in source]


@pytest.mark.parametrize(
    ("flag", "cause"), [("--dims=100", "64 and 128"), ("--corpus=absent.gz", "absent.gz")]
)
def test_a_bad_flag_gets_one_line_before_any_training(tmp_path, flag, cause):
    error = launch("recoverability", f"--output={tmp_path}", flag, status=2).stderr
    assert cause in error and error.count("\n") == 1 and not list(tmp_path.iterdir())


def test_model_names():
    assert ModelName.parse("small:50M") == ("small", 50_000_000, 100)
    assert ModelName.parse("128:20k:0%") == ("128", 20_000, 0)
    with pytest.raises(ss.InputError, match="SIZE:SENTENCES"):
        ModelName.parse("huge:5")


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
