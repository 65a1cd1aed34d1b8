"""Recovery as training proceeds. The snapshot at 0% is the untrained control."""

import studying
from reporting import Tables

import sentspace_jax as ss


def run() -> Tables:
    stages: studying.Dims = {}
    for name, dims in studying.model_dims().items():
        if studying.ModelName.parse(name).percent != 100:
            raise ss.InputError(f"give the finished model, not {name}: every snapshot is measured")
        stages |= {f"{name}:{percent}%": dims for percent in studying.snapshots()} | {name: dims}
    return studying.sweep("training_progress", stages).tables


if __name__ == "__main__":
    studying.launch("training_progress", run)
