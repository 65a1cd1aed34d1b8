"""Writes a small file of each format: `python -m tests.released.make_files tests/released/N`.

Run it once for each new format version, into a new folder. The older files never change.
A folder that exists gains only `unfinished/`, which its own release must write: with that release
unpacked in RELEASE, run `PYTHONPATH=RELEASE python tests/released/make_files.py tests/released/N`.
"""

import contextlib
import dataclasses
import os
import shutil
import sys
import tempfile
from pathlib import Path

import jax
from flax import struct

import sentspace_jax as ss
from sentspace_jax import seq2seq
from sentspace_jax.analysis import capacity
from sentspace_jax.analysis.sweep import Dataset, Grid, run_sweep
from tests.helpers import CORPUS, change_json, pretrained_folder

TEXTS = ["The fox saw a boat.", "An owl drew the map."]
LONG_TEXT = "Seven otters met at dawn.\nEven a 猫 came, and nobody had told the keeper."
TRAINING = {"units": 32, "vocab_size": 340, "steps": 150, "batch_size": 16, "learning_rate": 0.02}
TRAINING |= {"byte_noise": 0.0, "dropout": 0.0}
UNFINISHED_TEXTS = [text.lower().replace(".", " .") for text in CORPUS[::21]]
PAUSED = {"units": 8, "vocab_size": 340, "steps": 40, "batch_size": 16, "learning_rate": 0.02}
PAUSED_AT = 20


class Hinge(struct.PyTreeNode):
    """A user's objective. Version 1 records `lead`, and not the static `power`."""

    lead: float = 2.0
    power: int = struct.field(pytree_node=False, default=1)

    def __call__(self, target, rivals):
        return jax.nn.relu(self.lead + rivals.max(axis=-1) - target) ** self.power


ENCODE_OPTIONS = {"default": {}, "custom": {"objective": Hinge(lead=1.5, power=2)}}


def unfinished_grid(model):
    datasets = {"own": Dataset("corpus.txt", 3)}
    return Grid(models={"lstm": model}, datasets=datasets, beams=[1], chunk_size=1)


def train_paused(kind, space, stop_at=None):
    """Starts or resumes the run whose decoder is "trained" or "frozen"."""
    return seq2seq.train(
        ["corpus.txt"] * 2,
        f"unfinished/{kind}",
        seq2seq.make_settings(**PAUSED),
        frozen=space if kind == "frozen" else None,
        stop_at=stop_at,
    )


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
    _name_decoder_relatively("seq2seq")
    shutil.rmtree("seq2seq/training")
    _remove_local_traces(Path())


def make_unfinished_files():
    """Jobs that were stopped part of the way, on the model and corpus of `make_files`."""
    folder = Path("unfinished")
    folder.mkdir()
    model = dataclasses.replace(ss.load("model").model, name="model")

    for name, options in ENCODE_OPTIONS.items():
        rows = folder / f"{name}.npz.partial/rows.bin"
        with _interrupted(model, lambda rows=rows: rows.exists() and rows.stat().st_size) as doomed:
            output = folder / f"{name}.npz"
            ss.load(doomed).encode(UNFINISHED_TEXTS, batch_size=2, output=output, **options)

    # One chunk is done, one is fitted but not decoded, and one is not begun.
    with _interrupted(model, lambda: len(list(folder.glob("sweep/chunks/*.npz"))) == 2) as doomed:
        run_sweep(unfinished_grid(doomed), folder / "sweep")

    for kind in ("trained", "frozen"):
        train_paused(kind, ss.load(model), PAUSED_AT)
    _name_decoder_relatively(folder / "trained")
    _remove_local_traces(folder)


@contextlib.contextmanager
def _interrupted(model, is_time):
    """Yields the model, with a Ctrl-C at its first decoding once `is_time()`."""

    class Tokenizer:
        def __getattr__(self, name):
            if name == "decode" and is_time():
                raise KeyboardInterrupt
            return getattr(model.tokenizer, name)

    with contextlib.suppress(KeyboardInterrupt):
        yield dataclasses.replace(model, tokenizer=Tokenizer())
        raise AssertionError("the job finished")


def _name_decoder_relatively(folder):
    recorded = seq2seq.load(folder).provenance._replace(model="decoder")
    change_json(Path(folder, "config.json"), decoder=recorded._asdict())


def _remove_local_traces(folder):
    for lock in folder.rglob("lock"):
        lock.unlink()
    for marker in folder.rglob("commit_success.txt"):
        marker.write_text("")  # orbax notes the absolute path there


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    os.chdir(sys.argv[1])
    print(f"writing with {Path(ss.__file__).parent}")
    ss.enable_compilation_cache()
    if not any(Path().iterdir()):
        make_files()
    make_unfinished_files()
