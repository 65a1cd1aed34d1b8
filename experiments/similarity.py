"""How well cosines between fitted vectors follow people's ratings, beside mean hidden states.

The baseline takes the layer that is best on development pairs. Each kind of vector is rated as it
is and with its coordinates standardised, since a few huge ones can decide a transformer's cosines.
"""

from pathlib import Path
from typing import Any

import jax.numpy as jnp
import launching
import numpy as np
from absl import flags
from caching import cached_array, cached_fits
from geometry import read_pairs, resampled_spearman
from launching import FLAGS
from reporting import Table, format_table, write_tables

import sentspace_jax as ss
from sentspace_jax.analysis.steering import mean_activations
from sentspace_jax.base import Array, ConstantOffset, Injection, Tokens
from sentspace_jax.engine.scoring import map_sentences
from sentspace_jax.errors import InputError
from sentspace_jax.fit.presets import parse_recipe
from sentspace_jax.text.sentences import check_lengths


class RatedPairs:
    """A file's pairs, or a sample of them. Each distinct text is fitted or read only once."""

    def __init__(self, file: str, count: int | None, seed: int) -> None:
        pairs = read_pairs(file, rated=True)
        if len(pairs) < 2:
            raise InputError(f"{file} needs at least two pairs")
        if count is not None:
            pairs = [
                pairs[at] for at in np.random.RandomState(seed).permutation(len(pairs))[:count]
            ]
        rows: dict[str, int] = {}
        self._rows = [rows.setdefault(text, len(rows)) for pair in pairs for text in pair[:2]]
        self.texts, self.ratings = list(rows), np.array([pair[2] for pair in pairs])

    def rate(self, z: np.ndarray, standardised: bool, resamples: int = 1000) -> np.ndarray:
        """`resampled_spearman` for z [texts, dim]. All calls resample alike."""
        if standardised:
            z = z / np.where(z.std(axis=0) > 0, z.std(axis=0), 1)
        return resampled_spearman(z[self._rows], self.ratings, resamples=resamples)


def mean_states(space: ss.SentenceSpace, texts: list[str]) -> np.ndarray:
    """[layers, texts, width]: a transformer's token embeddings and each block's output, averaged.

    An LSTM has one layer here, the state that z is added to.
    """
    if not space.model.site:
        return mean_activations(space, texts)[None]
    sentences, zeros = space.tokenize(texts), np.zeros((len(texts), space.dim), np.float32)
    check_lengths(space.model, sentences)
    found = map_sentences(_layers, space, sentences, zeros, progress=True)
    means = {one.row: states[1:].mean(axis=0) for one, states in found}  # after the start token
    return np.stack([means[row] for row in range(len(texts))], axis=1)


def _layers(network: Any, injection: Injection, z: Array, tokens: Tokens) -> Array:
    last, width = network.architecture.depth - 1, network.architecture.width
    states = network.at_site(f"block:1-{last}").states_at_offset(tokens.inputs)
    final = network.at_site(last).features(states[:, -width:], ConstantOffset(jnp.zeros(width)))
    layers = jnp.concatenate([network.embed_tokens(tokens.inputs), states, final], axis=1)
    return layers.reshape(len(layers), -1, width)


def _interval(name: str, draws: np.ndarray) -> dict[str, float]:
    low, high = np.percentile(draws[1:], [2.5, 97.5])
    return {name: draws[0], f"{name}_low": low, f"{name}_high": high}


def run() -> None:
    folder, seed = Path(FLAGS.output), FLAGS.seed
    dev, test = (
        RatedPairs(FLAGS.dev, FLAGS.dev_count, seed),
        RatedPairs(FLAGS.test, FLAGS.count, seed),
    )
    launching.claim_results(folder, "similarity", ["similarity.summary.csv"])
    ss.enable_compilation_cache()
    space, named = ss.load(FLAGS.model, site=FLAGS.site), launching.named("recipes")
    recipes = {label: parse_recipe(text, model=space.model) for label, text in named.items()}

    def read(texts: list[str]) -> np.ndarray:
        key = space.model.fingerprint, texts
        return cached_array(folder, key, lambda: mean_states(space, texts))

    on_dev, on_test = read(dev.texts), read(test.texts)

    rows, baselines = [], {}
    for standardised in (False, True):
        layer = int(np.argmax([dev.rate(states, standardised, 0)[0] for states in on_dev]))
        baselines[standardised] = test.rate(on_test[layer], standardised)
        row = {"vectors": f"hidden states, layer {layer}", "standardised": standardised}
        rows.append(row | _interval("spearman", baselines[standardised]))
    for label, recipe in recipes.items():
        fits = cached_fits(folder, space, test.texts, recipe, seed)
        cost = {"recovered": 100 * fits.recovered.mean(), "evaluations": fits.evaluations.mean()}
        for standardised, baseline in baselines.items():
            draws = test.rate(fits.z, standardised)
            row = {"vectors": f"z, {label}", "standardised": standardised}
            rows.append(
                row | _interval("spearman", draws) | _interval("gain", draws - baseline) | cost
            )
        write_tables(folder, "similarity", {"summary": Table(rows).assign(pairs=len(test.ratings))})
    print(format_table(Table(rows)))


if __name__ == "__main__":
    flags.DEFINE_string("output", None, "A folder for the table and the fits.", required=True)
    flags.DEFINE_string("test", None, "CSV: two sentences and their similarity.", required=True)
    flags.DEFINE_string("dev", None, "Likewise, to choose the baseline's layer.", required=True)
    flags.DEFINE_integer("count", None, "Test pairs, drawn at random; or all.", lower_bound=2)
    flags.DEFINE_integer("dev_count", 500, "Development pairs, drawn at random.", lower_bound=2)
    flags.DEFINE_list("recipes", "plain=fast,corrupted=fast:corruption=0.3", "[LABEL=]RECIPE,...")
    flags.DEFINE_string("model", "openai-community/gpt2", "Bundled, a folder or a Hugging Face id.")
    flags.DEFINE_string("site", None, "For a transformer; by default its middle block.")
    flags.DEFINE_integer("seed", 0, "Of the fits and the sample.", lower_bound=0)
    launching.define_overwrite_flag()
    launching.launch(run)
