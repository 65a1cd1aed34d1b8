"""Coherence against diversity, and the token probabilities of human, beam and sampled text."""

from pathlib import Path

import launching
from absl import flags
from launching import FLAGS

import sentspace_jax as ss
from sentspace_jax.analysis import diversity, plotting
from sentspace_jax.analysis.study.tables import format_table, write_tables

flags.DEFINE_string("output", None, "A folder for the tables and the figure.", required=True)
flags.DEFINE_string("file", None, "Human sentences, which also give the prompts.", required=True)
flags.DEFINE_integer("count", 200, "Sentences taken from the start of the file.", lower_bound=1)
flags.DEFINE_string("model", "wiki-small", "Bundled, a folder or a Hugging Face id.")
flags.DEFINE_string("judge", None, "The model that rates coherence; by default the same.")
flags.DEFINE_integer("max_tokens", 60, "The cap on a continuation.")
flags.DEFINE_integer("seed", 0, "Of the draws.")
launching.define_reading_flags()


def run() -> None:
    texts, output = (
        ss.read_sentences(launching.text_file(FLAGS.file))[: FLAGS.count],
        Path(FLAGS.output),
    )
    output.mkdir(parents=True, exist_ok=True)
    ss.enable_compilation_cache()
    space, judge = ss.load(FLAGS.model), FLAGS.judge and ss.load(FLAGS.judge)
    tables = diversity.compare_strategies(
        space, texts, judge=judge, max_tokens=FLAGS.max_tokens, seed=FLAGS.seed
    )
    write_tables(output, "generation", tables)
    plotting.save_figure(diversity.draw_strategies(tables), output / "generation.png")
    print(format_table(tables["summary"]))


if __name__ == "__main__":
    launching.launch(run)
