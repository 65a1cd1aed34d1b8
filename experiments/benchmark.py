"""Measures recovered sentences per second. docs/performance.md explains the method."""

import functools
import json
import sys
from typing import Any

import launching
from absl import flags

import sentspace_jax as ss
from sentspace_jax.analysis import benchmark
from sentspace_jax.runtime.limits import DEFAULT_MAX_TOKENS
from sentspace_jax.storage.files import check_writable
from sentspace_jax.storage.records import write_json

FLAGS = flags.FLAGS
flags.DEFINE_list("files", None, "Text files with one sentence a line.", required=True)
flags.DEFINE_integer("count", 500, "Sentences taken from the start of each file.", lower_bound=1)
flags.DEFINE_integer("min_tokens", 0, "Pass over shorter sentences.")
flags.DEFINE_integer("max_tokens", DEFAULT_MAX_TOKENS, "Pass over longer sentences.")
flags.DEFINE_list(
    "methods",
    "scipy:24,adam@0.15:120,paper:24,fast",
    f"Each is NAME[@ADAM_RATE][:SUBSAMPLE]. Names: {', '.join(benchmark.METHODS)}.",
)
flags.DEFINE_string("model", "wiki-small", "Bundled, a folder or a Hugging Face id.")
flags.DEFINE_string("site", None, "For a transformer; by default its middle block.")
flags.DEFINE_integer("dim", None, "Size of a vector; by default the model's own.")
flags.DEFINE_integer("beam", 1, "Beam width, for every method.")
flags.DEFINE_integer("cg_evaluations", 2000, "CG's cap for a sentence.", lower_bound=1)
flags.DEFINE_integer("adam_evaluations", 300, "Adam's cap for a sentence.", lower_bound=1)
flags.DEFINE_integer("steps", None, "One cap on iterations for every method, instead of their own.")
flags.DEFINE_bool("early_stop", True, "Stop each sentence once it is recovered.")
flags.DEFINE_integer("short_tokens", 64, "Also count recovery among sentences up to this long.")
flags.DEFINE_bool("stability", False, "Decode the fast recipe's vectors again in a new process.")
flags.DEFINE_integer("seed", 0, "Seed of the starts and the subsamples.")
flags.DEFINE_string("output", None, "A JSON file for all figures, rewritten after each method.")
launching.define_reading_flags()


def run() -> None:
    if FLAGS.output:
        check_writable(FLAGS.output)
    methods = [benchmark.Method.parse(text) for text in FLAGS.methods]
    fields = benchmark.BenchmarkSettings.__dataclass_fields__
    settings: dict[str, Any] = {name: FLAGS[name].value for name in fields}
    new_space = functools.partial(
        ss.load, ss.load(FLAGS.model, site=FLAGS.site).model, dim=FLAGS.dim
    )
    texts = benchmark.first_sentences(
        new_space(),
        list(map(launching.text_file, FLAGS.files)),
        FLAGS.count,
        FLAGS.min_tokens,
        FLAGS.max_tokens,
    )
    rows = []
    for row in benchmark.run_benchmark(
        new_space, texts, methods, benchmark.BenchmarkSettings(**settings)
    ):
        rows.append(row)
        print(json.dumps(row), file=sys.stderr, flush=True)
        if FLAGS.output:
            write_json(FLAGS.output, {"settings": settings, "rows": rows})
    print(benchmark.format_table(rows))


if __name__ == "__main__":
    launching.launch(run)
