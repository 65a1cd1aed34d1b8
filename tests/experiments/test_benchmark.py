import dataclasses
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, strategies as st

import sentspace_jax as ss
from sentspace_jax.text.sentences import tokenize
from speed.benchmark import Method, same_mix_of_lengths
from speed.benchmark_prepare import measure_preparation
from speed.scipy_baseline import fit_with_scipy
from tests.forking import ROOT
from tests.helpers import CORPUS, change_json, read_rows

LAUNCHER = ROOT / "experiments" / "speed" / "benchmark.py"


@pytest.mark.slow
def test_the_launcher_measures_each_method(tmp_path, corpus):
    flags = f"--files={corpus}", f"--output={tmp_path / 'figures.json'}", "--count=2", "--stability"
    methods = "--methods=scipy:1,adam@0.1:2,fast"
    done = subprocess.run(
        [sys.executable, LAUNCHER, *flags, methods], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "| fast | 2 of 2 | 100.0 |" in re.sub(" +", " ", done.stdout)
    rows = json.loads((tmp_path / "figures.json").read_text())["rows"]
    assert [(row["method"], row["recovered"]) for row in rows] == [
        ("scipy", 1),
        ("adam", 2),
        ("fast", 2),
    ]
    assert all(row["compile_seconds"] > row["compile_seconds_in_timed_run"] == 0 for row in rows)
    assert rows[2]["survivors"] == {"alone": 2, "shuffled": 2, "float16": 2}


@pytest.mark.slow
def test_the_benchmark_applies_moses_once(launch, tmp_path):
    folder = shutil.copytree(Path(ss.__file__).parent / "assets/wiki-small", tmp_path / "moses")
    change_json(folder / "config.json", preprocessing={"moses": True})
    (tmp_path / "text.txt").write_text("The owl's boat didn't sink.\n")
    flags = f"--model={folder}", "--files=text.txt", "--methods=fast", "--output=figures.json"
    launch("benchmark", *flags)
    [row] = json.loads((tmp_path / "figures.json").read_text())["rows"]
    assert (row["recovered"], row["bleu"]) == (1, 100)


def test_a_preparation_is_measured_in_its_own_process(tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(f"Line {number}." for number in range(900)))
    assert measure_preparation(tmp_path / "text.txt", 900).peak_bytes > 0
    with pytest.raises(ss.InputError, match="only 900 lines"):
        measure_preparation(tmp_path / "text.txt", 901)


@pytest.mark.slow
def test_the_baseline_stops_at_recovery_or_at_its_cap(bundled):
    [sentence] = tokenize(bundled.model, CORPUS[:1])

    def fit(**options):
        recipe = ss.make_recipe("paper", beam=1, steps=60)
        recipe = dataclasses.replace(recipe, safe_margin=0.0, **options)
        return fit_with_scipy(bundled, sentence, recipe, seed=0)

    early, whole = fit(early_stop=True), fit(early_stop=False)
    assert bundled.decode(np.stack([early.z, whole.z])) == CORPUS[:1] * 2
    assert early.recovered and early.evaluations < whole.evaluations
    assert fit(early_stop=True, evaluations=2)[1:] == (False, 2)


@pytest.mark.pretrained
def test_the_torch_baseline_takes_the_steps_of_our_adam():
    torch_baseline = pytest.importorskip("speed.torch_baseline")
    space, texts = ss.load("openai-community/gpt2"), ["It rained all day in Cork.", "No.", "Why?"]
    recipe = ss.make_recipe("paper", beam=1, solver=ss.Adam(1.0), steps=50, early_stop=True)
    recipe = dataclasses.replace(recipe, safe_margin=0.0)
    fits = torch_baseline.fit_with_torch(space, space.tokenize(texts), recipe, 0, batch_size=2)
    assert fits.recovered.all() and space.decode(fits.z) == texts
    assert list(fits.evaluations) == list(space.encode(texts, recipe=recipe).evaluations)


@pytest.mark.slow
def test_a_first_result_is_timed_from_empty_caches_and_from_warm(launch, tmp_path, corpus):
    flags = f"--file={corpus}", f"--checkouts={ROOT}", "--repeats=1"
    assert "| wiki-small | warm" in launch("first_result", *flags, "--output=times.jsonl")
    rows = read_rows(tmp_path / "times.jsonl")
    assert [(row["caches"], row["sentence"]) for row in rows] == [("empty", 0), ("warm", 1)]


@pytest.mark.slow
def test_throughput_keeps_a_row_for_each_process(launch, tmp_path):
    flags = "--model=trivial", "--count=8", "--repeats=2", "--output=runs.jsonl"
    assert '"ratio": 1.0' in launch("throughput", f"--checkouts={ROOT}", *flags)
    rows = read_rows(tmp_path / "runs.jsonl")
    assert [(row["checkout"], row["recovered"]) for row in rows] == [(0, 8), (0, 8)]


@given(st.integers(0, 99))
def test_a_subsample_keeps_the_mix_of_lengths(seed):
    lengths = np.random.RandomState(0).permutation(100)
    chosen = same_mix_of_lengths(lengths, 10, seed)
    assert sorted(lengths[chosen] // 10) == list(range(10))


@pytest.mark.parametrize("text", ["newton", "adam@fast", "fast:0", "adam@-1"])
def test_bad_methods_are_refused(text):
    with pytest.raises(ss.InputError):
        Method.parse(text)
