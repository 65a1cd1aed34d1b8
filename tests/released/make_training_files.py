"""Writes what `prepare`, `train` and `seq2seq train` store, finished and unfinished.

The files in `2/training` are those of 7283f4f, and never change. With that release unpacked in
RELEASE, they came from:

    PYTHONPATH=RELEASE python tests/released/make_training_files.py tests/released/2/training

That release wrote absolute paths into its files. The samples keep them, but under `STAND_IN`.
"""

import os
import sys
from pathlib import Path

import sentspace_jax as ss
from sentspace_jax import seq2seq
from tests.helpers import CORPUS

STAND_IN = "/home/someone/runs"
STEPS, PAUSED_AT = 8, 4
PREPARATION = ss.PreparationSettings(merges=20, splitter="none", dev_share=0.1, test_share=0.1)
_SMALL = {"units": 4, "layers": 1, "vocab_size": 300, "batch_size": 16, "learning_rate": 0.02}


def train_finished(output="finished/model", steps=STEPS):
    """A language model on the prepared corpus and the paper's schedule, so it may be lengthened."""
    settings = ss.TrainingSettings.create(schedule="paper", steps=steps, **_SMALL)
    return ss.train("prepared", output, settings)


def train_unfinished(output="unfinished/model", stop_at=None, text="corpus.txt"):
    """A language model that learns its tokenizer, holds out dev text and adds byte noise."""
    settings = ss.TrainingSettings.create(steps=STEPS, **_SMALL)
    return ss.train(text, output, settings, stop_at=stop_at)


def train_encoder(kind, output, stop_at=None):
    """An encoder whose decoder is "trained" with it, or is the "frozen" finished model."""
    settings = seq2seq.make_settings(steps=STEPS, **_SMALL)
    if kind == "trained":
        return seq2seq.train(["corpus.txt"] * 2, output, settings, stop_at=stop_at)
    frozen = ss.load("finished/model")
    return seq2seq.train("corpus.txt", output, settings, frozen=frozen, stop_at=stop_at)


def make_files():
    Path("corpus.txt").write_text("\n".join(CORPUS) + "\n")
    ss.prepare("corpus.txt", "prepared", PREPARATION, workers=1)
    train_finished()
    train_unfinished(stop_at=PAUSED_AT)
    for kind in ("trained", "frozen"):
        train_encoder(kind, f"finished/{kind}")
        train_encoder(kind, f"unfinished/{kind}", stop_at=PAUSED_AT)

    for lock in Path().rglob("lock"):
        lock.unlink()
    for path in [*Path().rglob("commit_success.txt"), *Path().rglob("config.json")]:
        path.write_text(path.read_text().replace(str(Path.cwd()), STAND_IN))


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    os.chdir(sys.argv[1])
    print(f"writing with {Path(ss.__file__).parent}")
    make_files()
