"""Measures how well the cosines between fitted vectors follow people's ratings of similarity.

The baseline is the mean hidden state at the layer that does best on development pairs. Each kind of
vector is rated as it is, and also with its coordinates standardised, because a few huge coordinates
can decide a transformer's cosines. The table goes to OUTPUT/similarity.summary.csv.
"""

import sys
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from absl import flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

import sentspace_jax as ss
from common import launching
from common.caching import cached_array, cached_fits
from common.launching import FLAGS
from common.reporting import Table, format_table, write_tables
from common.sentence_pairs import read_pairs, resampled_spearman
from sentspace_jax.analysis.steering import mean_activations
from sentspace_jax.base import Array, ConstantOffset, Injection, Tokens
from sentspace_jax.engine.scoring import map_examples
from sentspace_jax.errors import InputError
from sentspace_jax.fit.presets import parse_recipe
from sentspace_jax.models.loading import at_middle_block, load_model
from sentspace_jax.text.sentences import check_lengths


class RatedPairs:
    """The rated pairs of a file, or a random sample of them.

    Attributes:
        texts: The distinct texts of the pairs, so that each is fitted only once.
        ratings: The rated similarity of each pair, [pairs].
    """

    def __init__(self, file: str, count: int | None, seed: int) -> None:
        pairs = read_pairs(file, rated=True)
        if len(pairs) < 2:
            raise InputError(f"{file} needs at least two pairs")
        if count is not None:
            order = np.random.RandomState(seed).permutation(len(pairs))
            pairs = [pairs[index] for index in order[:count]]
        rows: dict[str, int] = {}
        self._rows = [rows.setdefault(text, len(rows)) for pair in pairs for text in pair[:2]]
        self.texts = list(rows)
        self.ratings = np.array([rating for _, _, rating in pairs])

    def rate(self, z: np.ndarray, standardised: bool, resamples: int = 1000) -> np.ndarray:
        """Correlates the cosines of the texts' vectors with the ratings.

        Args:
            z: A vector for each of `texts`, [texts, dim].
            standardised: Whether each coordinate is first divided by its standard deviation.
            resamples: The number of bootstrap resamples. Every call draws the same resamples, so
                the results of two calls can be subtracted.

        Returns:
            The correlations of `resampled_spearman`, [1 + resamples].
        """
        if standardised:
            z = z / np.where(z.std(axis=0) > 0, z.std(axis=0), 1)
        return resampled_spearman(z[self._rows], self.ratings, resamples=resamples)


def mean_states(space: ss.SentenceSpace, texts: list[str]) -> np.ndarray:
    """Returns each text's hidden states, averaged over its tokens, as [layers, texts, width].

    A transformer's layers are its token embeddings and the output of each block. An LSTM counts as
    one layer here, which is the state that z is added to.
    """
    if not space.model.site:
        return mean_activations(space, texts)[None]
    sentences = space.tokenize(texts)
    zeros = np.zeros((len(texts), space.dim), np.float32)
    check_lengths(space.model, sentences)
    found = map_examples(_layers, space, sentences, zeros, progress=True)
    # Position 0 holds the start token, which is no part of the text.
    means = {sentence.text_index: states[1:].mean(axis=0) for sentence, states in found}
    return np.stack([means[row] for row in range(len(texts))], axis=1)


def _layers(network: Any, injection: Injection, z: Array, tokens: Tokens) -> Array:
    """Returns the states of every layer for one text, [T, layers, width], without any vector."""
    last = network.architecture.depth - 1
    width = network.architecture.width
    states = network.at_site(f"block:1-{last}").states_at_offset(tokens.inputs)
    final = network.at_site(last).features(states[:, -width:], ConstantOffset(jnp.zeros(width)))
    layers = jnp.concatenate([network.embed_tokens(tokens.inputs), states, final], axis=1)
    return layers.reshape(len(layers), -1, width)


def _interval(name: str, draws: np.ndarray) -> dict[str, float]:
    """Returns the columns for the value draws[0], with the 95% interval of the other draws."""
    low, high = np.percentile(draws[1:], [2.5, 97.5])
    return {name: draws[0], f"{name}_low": low, f"{name}_high": high}


def run() -> None:
    """Rates the baseline and then each recipe, and rewrites the table after each recipe."""
    folder = Path(FLAGS.output)
    seed = FLAGS.seed
    dev = RatedPairs(FLAGS.dev, FLAGS.dev_count, seed)
    test = RatedPairs(FLAGS.test, FLAGS.count, seed)
    launching.claim_results(folder, "similarity", ["similarity.summary.csv"])
    ss.enable_compilation_cache()
    space = ss.load(at_middle_block(load_model(FLAGS.model)), site=FLAGS.site)
    named = launching.named("recipes")
    recipes = {label: parse_recipe(text, model=space.model) for label, text in named.items()}

    def read(texts: list[str]) -> np.ndarray:
        key = space.model.fingerprint, texts
        return cached_array(folder, key, lambda: mean_states(space, texts))

    on_dev = read(dev.texts)
    on_test = read(test.texts)

    rows = []
    baselines = {}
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
    launching.define_output_flag("The folder for the table and the cached fits.")
    flags.DEFINE_string(
        "test",
        None,
        "A CSV file whose rows hold two sentences and a rating of their similarity.",
        required=True,
    )
    flags.DEFINE_string(
        "dev", None, "A file like --test, on which the baseline's layer is chosen.", required=True
    )
    flags.DEFINE_integer(
        "count",
        None,
        "The number of test pairs, which are drawn at random; by default all.",
        lower_bound=2,
    )
    flags.DEFINE_integer(
        "dev_count",
        500,
        "The number of development pairs, which are drawn at random.",
        lower_bound=2,
    )
    flags.DEFINE_list(
        "recipes",
        "plain=fast,corrupted=fast:corruption=0.3",
        "The ways of fitting to compare, each as [LABEL=]NAME[:OPTION=VALUE]...",
    )
    flags.DEFINE_string(
        "model", "openai-community/gpt2", "A bundled model's name, a folder or a Hugging Face id."
    )
    flags.DEFINE_string(
        "site", None, "For a transformer: where the vector enters; by default the middle block."
    )
    flags.DEFINE_integer(
        "seed", 0, "The seed of the fits and of the samples of pairs.", lower_bound=0
    )
    launching.define_overwrite_flag()
    launching.launch(run)
