"""How much an encoder recovers in one pass, and what it saves as the start of a fit."""

import json

import launching
from absl import flags
from launching import FLAGS

import sentspace_jax as ss
from sentspace_jax import seq2seq
from sentspace_jax.analysis.learned_start import measure_start

flags.DEFINE_string("encoder", None, "A folder from sentspace seq2seq train.", required=True)
flags.DEFINE_list("files", None, "Text files, each of which gets a row.", required=True)
flags.DEFINE_integer("count", 200, "Sentences taken from the start of each.", lower_bound=1)
flags.DEFINE_integer("beam", 1, "Beam width.")
launching.define_reading_flags()


def run() -> None:
    texts = {
        file: ss.read_sentences(launching.text_file(file))[: FLAGS.count] for file in FLAGS.files
    }
    ss.enable_compilation_cache()
    encoder = seq2seq.load(FLAGS.encoder)
    for file, chosen in texts.items():
        row = {"file": file} | measure_start(encoder, chosen, beam=FLAGS.beam)
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    launching.launch(run)
