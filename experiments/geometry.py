"""Sentiment transfer, similarity and the distances between fits, with and without regularising."""

import launching
from absl import flags
from launching import FLAGS

import sentspace_jax as ss
from sentspace_jax.analysis import geometry
from sentspace_jax.analysis.study.tables import format_table
from sentspace_jax.errors import InputError
from sentspace_jax.text.subsets import reservoir_sample

flags.DEFINE_string("output", None, "A folder for the tables.", required=True)
flags.DEFINE_list("reviews", None, "Two files: negative sentences, and positive.", required=True)
flags.DEFINE_list("rewrites", None, "Likewise, of a sentence, a tab and a rewrite.", required=True)
flags.DEFINE_string("pairs", None, "CSV: two sentences and their similarity.", required=True)
flags.DEFINE_integer("group", 150, "Reviews of each kind that set a direction.", lower_bound=1)
flags.DEFINE_integer("count", 100, "Reviews of each kind that are moved.", lower_bound=1)
flags.DEFINE_integer("pair_count", 200, "Pairs, drawn at random.", lower_bound=2)
flags.DEFINE_list("strengths", "1,2,4", "Multiples of the difference between the means.")
flags.DEFINE_list("recipes", "fast", "Each is [LABEL=]NAME[:OPTION=VALUE]...")
flags.DEFINE_string("model", "wiki-small", "Bundled, a folder or a Hugging Face id.")
flags.DEFINE_string("site", None, "For a transformer; by default its middle block.")
flags.DEFINE_integer("seed", 0, "Of the fits, the sample and the controls.", lower_bound=0)


def run() -> None:
    if not len(FLAGS.reviews) == len(FLAGS.rewrites) == 2:
        raise InputError("--reviews and --rewrites each take a negative file and a positive one")
    sides = [
        geometry.read_reviews(*files, group=FLAGS.group, count=FLAGS.count)
        for files in zip(FLAGS.reviews, FLAGS.rewrites, strict=True)
    ]
    rated = geometry.read_rated_pairs(FLAGS.pairs)
    pairs = reservoir_sample(rated, FLAGS.pair_count, FLAGS.seed)[0]
    recipes, strengths = launching.named("recipes"), launching.numbers("strengths", float)
    ss.enable_compilation_cache()
    space = ss.load(FLAGS.model, site=FLAGS.site)
    tables = geometry.run_geometry(
        space,
        recipes,
        sides,
        pairs,
        FLAGS.output,
        strengths=strengths,
        seed=FLAGS.seed,
        progress=True,
    )
    print(*map(format_table, tables.values()), sep="\n\n")


if __name__ == "__main__":
    launching.launch(run)
