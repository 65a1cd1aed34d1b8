"""Measures how recovery changes as a model is trained, as in the paper's Section 4.

Each model is measured at every one of --snapshots and when it is finished. The snapshot at 0% is
the untrained control. The tables are written to OUTPUT/results/training_progress.*.csv.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

import sentspace_jax as ss
from common import studying
from common.reporting import Tables


def run() -> Tables:
    """Runs one sweep over all the snapshots of all the models."""
    stages: studying.Dims = {}
    for name, dims in studying.model_dims().items():
        if studying.ModelName.parse(name).percent != 100:
            raise ss.InputError(f"give the finished model, not {name}: every snapshot is measured")
        for percent in studying.snapshots():
            stages[f"{name}:{percent}%"] = dims
        stages[name] = dims
    return studying.sweep("training_progress", stages).tables


if __name__ == "__main__":
    studying.launch("training_progress", run)
