"""Measures how long a user waits for a first result, in one or more checkouts of the package.

It times `sentspace recover --text` from the start of the process to its exit: first with empty
caches, and then on another sentence with the caches that the first run filled. The launcher prints
the medians, and --output saves every run's time.
"""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from absl import flags
from tabulate import tabulate

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

import sentspace_jax as ss
from common import launching
from common.launching import FLAGS
from sentspace_jax.errors import InputError
from sentspace_jax.storage.outputs import ROW_SUFFIXES, check_file_output
from sentspace_jax.storage.tables import write_results


def time_command(checkout: str, model: str, text: str, cache: str) -> float:
    """Returns the seconds that a new process takes to recover one sentence.

    Args:
        checkout: The folder that holds the `sentspace_jax` package to run.
        model: The value of --model.
        text: The sentence.
        cache: The folder for the process's caches. Downloaded models stay in their usual place.
    """
    hub = os.environ.get(
        "HF_HOME", Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")
    )
    variables = {"PYTHONPATH": checkout, "XDG_CACHE_HOME": cache, "HF_HOME": str(hub)}
    variables |= {"JAX_COMPILATION_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-P", "-m", "sentspace_jax", "recover", "--strict"]
    start = time.perf_counter()
    done = subprocess.run(
        [*command, "--model", model, f"--text={text}"],
        env=os.environ | variables,
        capture_output=True,
    )
    if done.returncode:
        raise InputError(f"{checkout} did not recover a sentence: {done.stderr.decode()[-300:]}")
    return time.perf_counter() - start


def run() -> None:
    """Times every model in every checkout, taking turns, and prints the median times."""
    if FLAGS.output:
        check_file_output(
            FLAGS.output, ROW_SUFFIXES, overwrite=FLAGS.overwrite, inputs=[FLAGS.file]
        )
    texts = ss.read_sentences(launching.text_file(FLAGS.file))
    if len(texts) < 2 * FLAGS.repeats:
        raise InputError(f"{FLAGS.repeats} repeats need {2 * FLAGS.repeats} sentences")
    for checkout in FLAGS.checkouts:
        if not Path(checkout, "sentspace_jax").is_dir():
            raise InputError(f"{checkout} holds no sentspace_jax")
        # An untimed run lets Python compile the checkout's bytecode.
        with tempfile.TemporaryDirectory() as cache:
            time_command(checkout, FLAGS.models[0], "A sentence.", cache)
    runs = itertools.product(FLAGS.models, range(FLAGS.repeats), enumerate(FLAGS.checkouts))
    times = defaultdict(list)
    rows = []
    for model, repeat, (index, checkout) in runs:
        with tempfile.TemporaryDirectory() as cache:
            for sentence, caches in enumerate(["empty", "warm"], start=2 * repeat):
                seconds = time_command(checkout, model, texts[sentence], cache)
                times[model, caches, index].append(seconds)
                row = {"model": model, "caches": caches, "checkout": index, "sentence": sentence}
                rows.append(row | {"seconds": round(seconds, 2)})
    if FLAGS.output:
        write_results(FLAGS.output, rows)
    medians = {key: statistics.median(seconds) for key, seconds in sorted(times.items())}
    cells = [
        [model, caches, FLAGS.checkouts[index], median, median / medians[model, caches, 0]]
        for (model, caches, index), median in medians.items()
    ]
    print(tabulate(cells, ["Model", "Caches", "Checkout", "Seconds", "Ratio"], "github", ".2f"))


if __name__ == "__main__":
    flags.DEFINE_list(
        "checkouts", ".", "The folders that hold a sentspace_jax package. Ratios are to the first."
    )
    flags.DEFINE_list(
        "models",
        "wiki-small",
        "The models, each as a bundled model's name, a folder or a Hugging Face id.",
    )
    flags.DEFINE_string(
        "file", None, "A file of sentences. Each repeat takes the next two.", required=True
    )
    flags.DEFINE_integer(
        "repeats",
        3,
        "The number of times each measurement is made. The median is reported.",
        lower_bound=1,
    )
    flags.DEFINE_string("output", None, "A CSV, TSV or JSON Lines file that gets each run's time.")
    launching.define_overwrite_flag()
    launching.define_reading_flags()
    launching.launch(run)
