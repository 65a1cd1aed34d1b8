"""Writes finished and unfinished encodings, sweeps and capacity runs, as one release stores them.

With that release unpacked in RELEASE, run this in the project's root:

    PYTHONPATH=RELEASE:. python tests/released/make_jobs.py tests/released/N/jobs

The jobs use the model and the corpus of tests/released/1. Files that exist never change.
"""

import dataclasses
import os
import sys
from pathlib import Path

import optax

import sentspace_jax as ss
from sentspace_jax.analysis import capacity
from sentspace_jax.analysis.sweep import Dataset, Grid, run_sweep
from tests.released.make_files import (
    TEXTS,
    UNFINISHED_TEXTS,
    Hinge,
    _interrupted,
    _remove_local_traces,
)

FIRST = Path(__file__).resolve().parent / "1"
ENCODE_OPTIONS = {
    "default": {},
    "custom": {"objective": Hinge(lead=1.5, power=2), "solver": optax.adam(0.3)},
    "prompted": {"prompts": "the", "beam": 2},
}
BUDGET = 1e9 if ss.__version__ == "0.1.0" else 1e-3  # Release 0.1.0 counted single operations.
CAPACITY_METHODS = [capacity.METHODS["fast"], capacity.Method.parse("subramani@0.5")]


def sweep_grid(model, **changes):
    """Two recipes that differ only in a tuned setting, with a chunk for each sentence."""
    settings = {
        "models": {"lstm": model},
        "datasets": {"own": Dataset(FIRST / "corpus.txt", 2)},
        "recipes": {"short": "fast:shortlist=100", "fast": "fast"},
        "beams": [1],
        "chunk_size": 1,
    }
    return Grid(**settings | changes)


def run_capacity(model, output, budget=BUDGET, **options):
    spaces = [ss.load(model)]
    return capacity.run_capacity(spaces, CAPACITY_METHODS, TEXTS, output, budget=budget, **options)


def make_jobs():
    # A folder's vectors would record this machine's path to it.
    model = dataclasses.replace(ss.load(FIRST / "model").model, name="model")
    ss.load(model).encode(TEXTS, output="finished.npz")
    run_sweep(sweep_grid(model), "sweep")
    run_capacity(model, "capacity")

    folder = Path("unfinished")
    folder.mkdir()
    for name, options in ENCODE_OPTIONS.items():
        rows = folder / f"{name}.npz.partial/rows.bin"
        with _interrupted(model, lambda rows=rows: rows.exists() and rows.stat().st_size) as doomed:
            output = folder / f"{name}.npz"
            ss.load(doomed).encode(UNFINISHED_TEXTS, batch_size=2, output=output, **options)

    # The first recipe's chunks are done. Of the second's, one is fitted and one is not begun.
    with _interrupted(model, lambda: len(list(folder.glob("sweep/chunks/*.npz"))) == 3) as doomed:
        run_sweep(sweep_grid(doomed), folder / "sweep")

    # A run of the first text alone saves the same searches as one that is stopped after them.
    capacity.run_capacity(
        [ss.load(model)], CAPACITY_METHODS, TEXTS[:1], folder / "capacity", budget=BUDGET
    )
    (folder / "capacity/rows.jsonl").unlink()
    _remove_local_traces(Path())


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    os.chdir(sys.argv[1])
    print(f"writing with {Path(ss.__file__).parent}")
    make_jobs()
