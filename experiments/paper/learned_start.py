"""Measures what a trained encoder recovers in one pass, and what it saves as the start of a fit.

The encoder comes from `sentspace seq2seq train`. One JSON row is printed for each file.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

import sentspace_jax as ss
from common import launching
from common.launching import FLAGS
from sentspace_jax import metrics, seq2seq
from sentspace_jax.analysis.operations import operations_per_position
from sentspace_jax.decoding.verdict import gives_back


def measure_start(
    encoder: seq2seq.EncoderDecoder, texts: list[str], beam: int = 1
) -> dict[str, Any]:
    """Decodes the encoder's vectors, and then fits the texts from three kinds of start.

    The starts are random vectors, the encoder's vectors, and as a control the mean of the encoder's
    vectors. An evaluation is one forward and backward pass of the language model, and

        saved = evaluations from a random start - evaluations from the encoder's - encoder's cost,

    where the encoder's cost is its arithmetic with weights, divided by that of one evaluation.

    Args:
        encoder: The trained encoder, with the frozen model that decodes its vectors.
        texts: The sentences to measure on.
        beam: The beam width.

    Returns:
        A row of figures, in which evaluations and tokens are means over the sentences.
    """
    space = encoder.space
    z = encoder(texts)
    recipe = ss.make_recipe("fast", beam=beam, model=space.model)
    pairs = list(zip(space.tokenize(texts), space.search(z, beam=beam), strict=True))
    match = metrics.mean_match(metrics.match(sentence.ids, found.ids) for sentence, found in pairs)
    tokens = float(np.mean([len(sentence.ids) for sentence, _ in pairs]))
    row: dict[str, Any] = {"sentences": len(pairs), "tokens": tokens}
    row["one_pass_recovered"] = sum(
        gives_back(found, sentence, space.model.tokenizer) for sentence, found in pairs
    )
    row |= {f"one_pass_{name}": value for name, value in match._asdict().items()}

    for name, init in {"random": None, "mean": z.mean(axis=0), "learned": encoder}.items():
        space.encode(texts, recipe=recipe, init=init)  # so that the timed run compiles nothing
        began = time.perf_counter()
        vectors = space.encode(texts, recipe=recipe, init=init)
        row[f"{name}_seconds"] = time.perf_counter() - began
        row[f"{name}_recovered"] = int(vectors.recovered.sum())
        row[f"{name}_evaluations"] = float(vectors.evaluations.mean())

    operations = 0.0  # the encoder's arithmetic for each position of a sentence
    for path, leaf in jax.tree.leaves_with_path(encoder.weights):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        if name.endswith("kernel"):
            # The output layer runs once for a sentence, so all positions share its cost.
            positions = tokens + 1 if name.startswith("output") else 1
            operations += 2 * leaf.size / positions
    cost = operations / operations_per_position(space.model.network, recipe)
    saved = row["random_evaluations"] - row["learned_evaluations"] - cost
    return row | {"encoder_evaluations": cost, "evaluations_saved": saved}


def run() -> None:
    """Prints a JSON row for each of --files."""
    files = {file: ss.read_sentences(launching.text_file(file)) for file in FLAGS.files}
    ss.enable_compilation_cache()
    encoder = seq2seq.load(FLAGS.encoder)
    for file, texts in files.items():
        row = measure_start(encoder, texts[: FLAGS.count], FLAGS.beam)
        print(json.dumps({"file": file} | row), flush=True)


if __name__ == "__main__":
    flags.DEFINE_string(
        "encoder", None, "A folder written by `sentspace seq2seq train`.", required=True
    )
    flags.DEFINE_list(
        "files", None, "The files of sentences to measure on. Each gets a row.", required=True
    )
    flags.DEFINE_integer(
        "count", 200, "The number of sentences taken from the start of each file.", lower_bound=1
    )
    flags.DEFINE_integer("beam", 1, "The beam width at which vectors are decoded.")
    launching.define_reading_flags()
    launching.launch(run)
