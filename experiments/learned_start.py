"""How much an encoder recovers in one pass, and what it saves as the start of a fit."""

import json
import time
from typing import Any

import jax
import launching
import numpy as np
from absl import flags
from launching import FLAGS

import sentspace_jax as ss
from sentspace_jax import metrics, seq2seq
from sentspace_jax.analysis.operations import operations_per_position
from sentspace_jax.decoding.verdict import gives_text


def measure_start(
    encoder: seq2seq.EncoderDecoder, texts: list[str], beam: int = 1
) -> dict[str, Any]:
    """Fits from a random start, from the encoder's, and as a control from the mean of those.

    saved = evaluations from a random start - those from the encoder's - the encoder's own cost,
    where that cost is its products with weights over those of one evaluation.
    """
    space, z = encoder.space, encoder(texts)
    recipe = ss.make_recipe("fast", beam=beam, model=space.model)
    pairs = list(zip(space.tokenize(texts), space.search(z, beam=beam), strict=True))
    match = metrics.mean_match(metrics.match(one.ids, found.ids) for one, found in pairs)
    tokens = float(np.mean([len(one.ids) for one, _ in pairs]))
    row: dict[str, Any] = {"sentences": len(pairs), "tokens": tokens}
    row["one_pass_recovered"] = sum(gives_text(found, one.text) for one, found in pairs)
    row |= {f"one_pass_{name}": value for name, value in match._asdict().items()}

    for name, init in {"random": None, "mean": z.mean(axis=0), "learned": encoder}.items():
        space.encode(texts, recipe=recipe, init=init)  # so that the timed run compiles nothing
        began = time.perf_counter()
        vectors = space.encode(texts, recipe=recipe, init=init)
        row[f"{name}_seconds"] = time.perf_counter() - began
        row[f"{name}_recovered"] = int(vectors.recovered.sum())
        row[f"{name}_evaluations"] = float(vectors.evaluations.mean())

    operations = 0.0  # for each position; the output layer runs once for all of them
    for path, leaf in jax.tree.leaves_with_path(encoder.weights):
        if (name := jax.tree_util.keystr(path, simple=True, separator=".")).endswith("kernel"):
            operations += 2 * leaf.size / (tokens + 1 if name.startswith("output") else 1)
    cost = operations / operations_per_position(space.model.network, recipe)
    saved = row["random_evaluations"] - row["learned_evaluations"] - cost
    return row | {"encoder_evaluations": cost, "evaluations_saved": saved}


def run() -> None:
    files = {file: ss.read_sentences(launching.text_file(file)) for file in FLAGS.files}
    ss.enable_compilation_cache()
    encoder = seq2seq.load(FLAGS.encoder)
    for file, texts in files.items():
        row = measure_start(encoder, texts[: FLAGS.count], FLAGS.beam)
        print(json.dumps({"file": file} | row), flush=True)


if __name__ == "__main__":
    flags.DEFINE_string("encoder", None, "A folder from sentspace seq2seq train.", required=True)
    flags.DEFINE_list("files", None, "Text files, each of which gets a row.", required=True)
    flags.DEFINE_integer("count", 200, "Sentences taken from the start of each.", lower_bound=1)
    flags.DEFINE_integer("beam", 1, "Beam width.")
    launching.define_reading_flags()
    launching.launch(run)
