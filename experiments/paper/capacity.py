"""Measures the longest start of a text that one vector can hold, as `sentspace capacity` does.

The search is run for each model, site, dim and method, within a budget of arithmetic for each
vector. The launcher prints a table, and writes rows.jsonl, summary.csv and capacity.png to OUTPUT.
"""

import sys
from pathlib import Path

from absl import flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

from common import launching
from common.launching import FLAGS
from sentspace_jax.analysis import capacity
from sentspace_jax.cli import measuring


def run() -> None:
    """Runs or resumes the searches, and prints their table."""
    file = None if FLAGS.file is None else launching.text_file(FLAGS.file)
    measuring.measure_and_report(FLAGS, FLAGS.models, file, plan={})


if __name__ == "__main__":
    launching.define_output_flag()
    flags.DEFINE_string("file", None, "A file with one long text a line.")
    flags.DEFINE_string(
        "random_words", None, "A file with one word a line, from which more texts are drawn."
    )
    flags.DEFINE_integer(
        "count", 3, "The number of texts from the file's start, and of random texts.", lower_bound=1
    )
    flags.DEFINE_list(
        "models",
        "wiki-small",
        "The models, each as a bundled model's name, a folder or a Hugging Face id.",
    )
    flags.DEFINE_list(
        "sites",
        [],
        "For transformers: the places where the vector enters; by default the middle block.",
    )
    flags.DEFINE_list(
        "dims", [], "The sizes of the vector z to try; by default the model's own size."
    )
    flags.DEFINE_list(
        "methods",
        "fast",
        "The ways of fitting, each as NAME[@LEARNING_RATE]. "
        f"The names are {', '.join(capacity.METHODS)}.",
    )
    flags.DEFINE_float("budget", 10, "The arithmetic that one vector may take, in TFLOP.")
    flags.DEFINE_integer(
        "max_tokens",
        None,
        "The most tokens that are tried; by default all that the model can read.",
    )
    flags.DEFINE_integer("seed", 0, "The seed of the fits' random starts, and of the random words.")
    launching.define_reading_flags()
    launching.define_overwrite_flag()
    launching.launch(run)
