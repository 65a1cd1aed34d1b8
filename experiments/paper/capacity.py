"""Measures the longest start of a text that one vector can hold.

The search is run for each model, site, dim and method, within a budget of arithmetic for each
vector. The launcher prints a table, and writes a row for each search to OUTPUT/rows.jsonl.
"""

import sys
from pathlib import Path

from absl import flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

import sentspace_jax as ss
from common import launching
from common.launching import FLAGS
from sentspace_jax.analysis import capacity
from sentspace_jax.analysis.capacity_folder import ROWS
from sentspace_jax.storage.outputs import check_folder_output


def run() -> None:
    """Runs or resumes the searches, and prints their table."""
    # `run_capacity` gets only the texts, so it cannot keep their file from being replaced.
    check_folder_output(FLAGS.output, [ROWS], is_same_job=True, inputs=[FLAGS.file])
    methods = [capacity.Method.parse(text) for text in FLAGS.methods]
    texts = ss.read_sentences(launching.text_file(FLAGS.file))[: FLAGS.count]
    dims: list[int | None] = [*launching.numbers("dims", int)] or [None]
    ss.enable_compilation_cache()
    spaces = [
        ss.load(model, site=site, dim=dim)
        for model in (ss.load(name).model for name in FLAGS.models)
        for site in FLAGS.sites or [None]
        for dim in dims
    ]
    options = {"budget": FLAGS.budget * 1e12, "max_tokens": FLAGS.max_tokens, "seed": FLAGS.seed}
    rows = capacity.run_capacity(
        spaces, methods, texts, FLAGS.output, overwrite=FLAGS.overwrite, **options
    )
    print(capacity.format_table(rows))


if __name__ == "__main__":
    launching.define_output_flag()
    flags.DEFINE_string("file", None, "A file with one long text a line.", required=True)
    flags.DEFINE_integer(
        "count", 3, "The number of texts taken from the start of the file.", lower_bound=1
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
        "max_tokens", None, "The length in tokens of the longest text tried; by default 256."
    )
    flags.DEFINE_integer("seed", 0, "The seed of the fits' random starts.")
    launching.define_reading_flags()
    launching.define_overwrite_flag()
    launching.launch(run)
