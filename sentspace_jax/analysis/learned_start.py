"""What an encoder is worth as the start of a fit, its own cost included."""

import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from sentspace_jax import metrics
from sentspace_jax.analysis.operations import operations_per_position
from sentspace_jax.decoding.verdict import gives_text
from sentspace_jax.fitting.recipes import make_recipe
from sentspace_jax.seq2seq import EncoderDecoder


def measure_start(
    encoder: EncoderDecoder, texts: Sequence[str], *, beam: int = 1
) -> dict[str, Any]:
    """Recovery in one pass, and the fast recipe from a random start and from the encoder's.

    The control starts every text at the mean of the encoder's vectors. Each fit runs twice and the
    second is timed, so that none pays for compiling.
    """
    space = encoder.space
    recipe = make_recipe("fast", beam=beam, model=space.model)
    pairs = list(zip(space.tokenize(texts), space.search(encoder(texts), beam=beam), strict=True))
    match = metrics.mean_match(metrics.match(one.ids, found.ids) for one, found in pairs)
    positions = np.array([len(one.ids) + 1 for one, _ in pairs])
    cost = _operations(encoder, positions.mean()) / (
        positions.mean() * operations_per_position(space.model.network, recipe)
    )
    row: dict[str, Any] = {"sentences": len(pairs), "tokens": float(positions.mean() - 1)}
    row["one_pass_recovered"] = sum(gives_text(found, one.text) for one, found in pairs)
    row |= {f"one_pass_{name}": value for name, value in match._asdict().items()}
    for name, init in (
        ("random", None),
        ("mean", encoder(texts).mean(axis=0)),
        ("learned", encoder),
    ):
        space.encode(texts, recipe=recipe, init=init)
        began = time.perf_counter()
        vectors = space.encode(texts, recipe=recipe, init=init)
        row[f"{name}_seconds"] = time.perf_counter() - began
        row[f"{name}_recovered"] = int(vectors.recovered.sum())
        row[f"{name}_evaluations"] = float(vectors.evaluations.mean())
    row["encoder_evaluations"] = float(cost)
    row["evaluations_saved"] = row["random_evaluations"] - row["learned_evaluations"] - float(cost)
    return row


def _operations(encoder: EncoderDecoder, positions: float) -> float:
    """Its products with weights, for one sentence."""
    total = 0.0
    for path, leaf in jax.tree.leaves_with_path(encoder.weights):
        if (name := jax.tree_util.keystr(path, simple=True, separator=".")).endswith("kernel"):
            total += 2 * leaf.size * (1 if name.startswith("output") else positions)
    return total
