"""Writes a small file of each format: `python -m tests.released.make_files tests/released/N`.

Run it once for each new format version, into a new folder. The older folders never change.
"""

import dataclasses
import os
import shutil
import sys
import tempfile
from pathlib import Path

import sentspace_jax as ss
from sentspace_jax import seq2seq
from sentspace_jax.analysis import capacity
from sentspace_jax.analysis.sweep import Dataset, Grid, run_sweep
from tests.helpers import CORPUS, change_json, pretrained_folder

TEXTS = ["The fox saw a boat.", "An owl drew the map."]
LONG_TEXT = "Seven otters met at dawn.\nEven a 猫 came, and nobody had told the keeper."
TRAINING = {"units": 32, "vocab_size": 340, "steps": 150, "batch_size": 16, "learning_rate": 0.02}
TRAINING |= {"byte_noise": 0.0, "dropout": 0.0}


def make_files():
    Path("corpus.txt").write_text("\n".join(CORPUS) + "\n")
    ss.load().encode([*TEXTS, LONG_TEXT], split=True, max_tokens=14, output="bundled.npz")
    ss.load(dim=256, projection_seed=3).encode(TEXTS, beam=3, output="projected.npz")
    ss.load(dim=2048).encode(TEXTS, output="attention.npz")

    preparation = ss.PreparationSettings(merges=60, splitter="none", dev_share=0.1, test_share=0.1)
    ss.prepare("corpus.txt", "prepared", preparation, workers=1)
    ss.train("prepared", "model", ss.TrainingSettings.create(**TRAINING), stop_at=140)
    # A folder's vectors would record this machine's path to it.
    model = dataclasses.replace(ss.load("model").model, name="model")
    ss.load(model).encode(TEXTS, output="model.npz")
    with tempfile.TemporaryDirectory() as parent:
        llama = ss.load(pretrained_folder("llama-tied", Path(parent)), site="block:0-2").model
        ss.load(dataclasses.replace(llama, name="llama")).encode(["ab", "c"], output="llama.npz")

    run_sweep(
        Grid(models={"lstm": model}, datasets={"own": Dataset("corpus.txt", 2)}, beams=[1]), "sweep"
    )
    capacity.run_capacity(
        [ss.load(model)], [capacity.METHODS["fast"]], TEXTS[:1], "capacity", budget=1e9
    )

    settings = seq2seq.make_settings(**TRAINING | {"steps": 300, "weight_decay": 0.0})
    seq2seq.train("corpus.txt", "seq2seq", settings, dev="corpus.txt")
    recorded = seq2seq.load("seq2seq").provenance._replace(model="decoder")
    change_json(Path("seq2seq/config.json"), decoder=recorded._asdict())
    shutil.rmtree("seq2seq/training")
    for lock in Path().rglob("lock"):
        lock.unlink()
    for marker in Path().rglob("commit_success.txt"):
        marker.write_text("")  # orbax notes the absolute path there


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    ss.enable_compilation_cache()
    make_files()
