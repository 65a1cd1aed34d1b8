"""Measures the throughput of `encode` in one or more checkouts of the package, taking turns.

For each measurement the launcher starts itself again with --here, and with the checkout on
PYTHONPATH. That process uses only names that every release has, so any release can be the baseline.
One JSON row is printed for each checkout. docs/results/speed.md explains the method.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from absl import app, flags, logging
from flax import struct

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

import sentspace_jax as ss
from sentspace_jax.analysis.operations import operations_per_position
from sentspace_jax.base import Array, LanguageModel, Offset, Readout

FLAGS = flags.FLAGS
flags.DEFINE_list(
    "checkouts", ".", "The folders that hold a sentspace_jax package. Ratios are to the first."
)
flags.DEFINE_string(
    "model",
    "wiki-small",
    "A bundled model's name, a folder, a Hugging Face id, or `trivial`: a network that "
    "computes almost nothing, so that only the library's own overhead is timed.",
)
flags.DEFINE_string("file", None, "A file with one sentence a line. The trivial model needs none.")
flags.DEFINE_string(
    "question_column",
    None,
    "Fit chat answers: --file is then JSON Lines, whose field `text` answers this field.",
)
flags.DEFINE_string("site", None, "A transformer's site; by default each checkout's own.")
flags.DEFINE_float("margin", None, "The margin of `encode`; by default each checkout's own.")
flags.DEFINE_integer(
    "skip", 0, "The number of sentences to skip. A negative number counts from the file's end."
)
flags.DEFINE_integer("count", 200, "The number of sentences that are timed.", lower_bound=1)
flags.DEFINE_integer(
    "warm_up", 0, "Warm up on this many later sentences, instead of on the timed ones."
)
flags.DEFINE_integer("beam", 1, "The beam width.")
flags.DEFINE_integer(
    "batch_size", None, "The batch size of `encode`; by default each checkout's own."
)
flags.DEFINE_integer(
    "repeats",
    3,
    "The number of processes for each checkout. The median is reported.",
    lower_bound=1,
)
flags.DEFINE_string(
    "output", None, "A CSV, TSV or JSON Lines file that gets each process's figures."
)
flags.DEFINE_bool("overwrite", False, "Replace an output that already exists.")
flags.DEFINE_bool("here", False, "Time the package that Python imports, and print one JSON row.")

_LETTERS = "abcdefg"
_POSITIONS = 32


class Trivial(struct.PyTreeNode):
    """A network that computes almost nothing: position t's logits are slice t of z."""

    max_positions = _POSITIONS
    offset_dim = _POSITIONS * (len(_LETTERS) + 1)

    @property
    def readout(self) -> Readout:
        return Readout(jnp.eye(len(_LETTERS) + 1), jnp.zeros(len(_LETTERS) + 1))

    def initial_state(self, positions: int) -> Array:
        return jnp.int32(0)

    def step(self, state: Array, token: Array, offset: Offset) -> tuple[Array, Array]:
        return state + 1, self.features(jnp.zeros(_POSITIONS), offset)[state]

    def precompute(self, inputs: Array) -> Array:
        return inputs

    def features(self, precomputed: Array, offset: Offset) -> Array:
        return offset(jnp.zeros(self.offset_dim)).reshape(_POSITIONS, -1)[: len(precomputed)]


class Letters:
    """The trivial network's tokenizer, which has one token for each letter."""

    start_id = len(_LETTERS)
    end_ids = (len(_LETTERS),)

    def encode(self, text: str) -> list[int]:
        return list(map(_LETTERS.index, text))

    def decode(self, ids: Sequence[int]) -> str:
        return "".join([_LETTERS[token] for token in ids])


def time_here() -> dict[str, Any]:
    """Times `encode` in this process, after one warm-up run, and returns the figures.

    If the warm-up was on the same sentences, the timed run compiles nothing.
    """
    questions = None
    if FLAGS.model == "trivial":
        space = ss.load(LanguageModel(Trivial(), Letters(), str, "trivial", "trivial"))
        random = np.random.RandomState(0)
        lengths = random.randint(8, 31, FLAGS.count + FLAGS.warm_up)
        texts = ["".join(random.choice(list(_LETTERS), length)) for length in lengths]
    else:
        space = ss.load(FLAGS.model, site=FLAGS.site)
        if FLAGS.question_column:
            rows = list(map(json.loads, Path(FLAGS.file).read_bytes().splitlines()))[FLAGS.skip :]
            texts = [row["text"] for row in rows]
            questions = [row[FLAGS.question_column] for row in rows]
        else:
            texts = ss.read_sentences(FLAGS.file)[FLAGS.skip :]
    timed = slice(FLAGS.count)
    warm_up = slice(FLAGS.count, FLAGS.count + FLAGS.warm_up) if FLAGS.warm_up else timed
    seconds = []
    for job in (warm_up, timed):
        options: dict[str, Any] = {"beam": FLAGS.beam, "margin": FLAGS.margin}
        if questions:
            options |= {"prompts": questions[job], "chat": True}
        start = time.perf_counter()
        vectors = space.encode(texts[job], batch_size=FLAGS.batch_size, **options)
        seconds.append(time.perf_counter() - start)
    texts = texts[timed]
    gigaflop = 0.0
    if FLAGS.model != "trivial" and not questions:
        positions = [len(sentence.ids) + 1 for sentence in space.tokenize(texts)]
        recipe = ss.make_recipe(beam=FLAGS.beam, model=space.model)
        per_position = operations_per_position(space.model.network, recipe)
        gigaflop = per_position * float(np.dot(positions, vectors.evaluations)) / 1e9
    return {
        "sentences": len(texts),
        "recovered": int(vectors.recovered.sum()),
        "evaluations": float(vectors.evaluations.mean()),
        "gigaflop": gigaflop,
        "first_seconds": seconds[0],
        "seconds": seconds[1],
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
    }


def main(argv: Sequence[str]) -> None:
    """Starts a process for each checkout and repeat, and prints each checkout's medians."""
    if argv[1:] or (FLAGS.model != "trivial" and not FLAGS.file):
        raise app.UsageError("give --file or --model=trivial, and nothing but flags")
    logging.set_verbosity(logging.WARNING)
    if FLAGS.here:
        print(json.dumps(time_here()))
        return
    # These are imported here because an older checkout, which runs only with --here, lacks them.
    from common import launching
    from sentspace_jax.analysis.meters import matrix_product_rate
    from sentspace_jax.storage.outputs import ROW_SUFFIXES, check_file_output
    from sentspace_jax.storage.tables import write_results

    try:
        launching.refuse_repeats(sys.argv)
        if FLAGS.output:
            rule = {"overwrite": FLAGS.overwrite, "inputs": [FLAGS.file]}
            FLAGS["output"].value = str(check_file_output(FLAGS.output, ROW_SUFFIXES, **rule))
    except ss.InputError as error:
        raise app.UsageError(str(error), exitcode=2) from error
    runs: dict[str, list[dict[str, Any]]] = {folder: [] for folder in FLAGS.checkouts}
    for folder in FLAGS.checkouts * FLAGS.repeats:
        if not Path(folder, "sentspace_jax").is_dir():
            raise app.UsageError(f"{folder} holds no sentspace_jax")
        command = [sys.executable, *sys.argv, "--here"]
        printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": folder})
        runs[folder].append(json.loads(printed))
    if FLAGS.output:
        numbered = enumerate(runs.values())
        listed = [{"checkout": at} | row for at, rows in numbered for row in rows]
        write_results(FLAGS.output, listed)
    rate = matrix_product_rate() / 1e9
    baseline = None
    for folder, rows in runs.items():
        row = {name: statistics.median(run[name] for run in rows) for name in rows[0]}
        row |= {
            "per_second": row["recovered"] / row["seconds"],
            "share": row["gigaflop"] / row["seconds"] / rate,
        }
        baseline = baseline or row["per_second"]
        row["ratio"] = row["per_second"] / baseline
        figures = {name: round(value, 2) for name, value in row.items()}
        print(json.dumps({"checkout": folder, **figures}))


if __name__ == "__main__":
    app.run(main)
