"""Measures whether the vectors of a recipe suit editing.

There are three measurements, each with its table OUTPUT/geometry.NAME.csv:

- fits: how far apart the fits of the same sentence and of different sentences lie.
- sentiment: whether adding a direction flips a review and keeps the rest of it.
- similarity: how well the cosines between vectors follow people's ratings.

The last two include two baselines that need no fit: hidden states and random vectors.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import nltk
import numpy as np
from absl import flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

import sentspace_jax as ss
from common import launching
from common.launching import FLAGS
from common.reporting import Table, format_table, write_tables
from common.sentence_pairs import read_pairs, resampled_spearman
from sentspace_jax.analysis import editing
from sentspace_jax.analysis.steering import mean_activations
from sentspace_jax.errors import InputError
from sentspace_jax.fit.presets import parse_recipe
from sentspace_jax.models.loading import at_middle_block, load_model
from sentspace_jax.text.bleu import bleu_for
from sentspace_jax.text.sentences import longest_sentence
from sentspace_jax.text.subsets import reservoir_sample

_MAX_TOKENS = 64  # a moved vector may never reach an end token, and no review is this long
_RELATIVE_NOISE = 0.25  # the length of the added noise, as a share of the vector's length


def describe_fits(
    space: ss.SentenceSpace, texts: Sequence[str], fits: ss.Vectors, seed: int, **options: Any
) -> dict[str, float]:
    """Measures how long fitted vectors are, how robust, and how far from other fits.

    The texts are fitted twice more. The first refit uses the next seed. Because the starts of two
    seeds nearly coincide, the second refit starts from the vector of another text.

    Args:
        space: The space in which `fits` were made.
        texts: N distinct texts.
        fits: Their vectors.
        seed: The seed with which they were fitted.
        **options: The other keywords of `encode` with which they were fitted.

    Returns:
        A row of the table of fits. Distances are Euclidean, and shares are percentages.
    """
    z = fits.z
    random = np.random.RandomState(seed)
    refits = space.encode(texts, seed=seed + 1, **options)
    # Each text is given the vector of the text that precedes it in a random cycle.
    cycle = random.permutation(len(z))
    others = np.empty_like(z)
    others[cycle] = refits.z[np.roll(cycle, 1)]
    from_afar = space.encode(texts, seed=seed + 1, init=others, **options).z

    def percent_recovered(moved: np.ndarray) -> float:
        return 100 * space.verify(replace(fits, z=moved)).count(ss.Status.RECOVERED) / len(z)

    lengths = np.linalg.norm(z, axis=1)
    noise = random.standard_normal(z.shape) * lengths[:, None] * space.dim**-0.5
    midpoints = space.search((z + others) / 2, beam=fits.beam, max_tokens=fits.max_tokens)
    # The decoded texts are scored as ids, so that they are not preprocessed a second time.
    said = [space.model.tokenizer.encode(midpoint.text) for midpoint in midpoints]
    nearest = editing.nearest_neighbours(refits, fits, top=1).rows[:, 0]
    return {
        "sentences": len(texts),
        "recovered": 100 * fits.recovered.mean(),
        "evaluations": fits.evaluations.mean(),
        "length": lengths.mean(),
        "holds_under_noise": percent_recovered(z + _RELATIVE_NOISE * noise),
        "same_sentence_distance": np.linalg.norm(z - refits.z, axis=1).mean(),
        "distance_from_a_far_start": np.linalg.norm(z - from_afar, axis=1).mean(),
        "other_sentence_distance": np.linalg.norm(z - others, axis=1).mean(),
        "nearest_is_own": 100 * np.mean(nearest == np.arange(len(z))),
        "mean_of_two_fits_holds": percent_recovered((z + refits.z) / 2),
        "midpoints_ended": 100 * np.mean([midpoint.finished for midpoint in midpoints]),
        "midpoint_bits_per_byte": space.score(said).bits_per_byte,
        "text_bits_per_byte": space.score(texts).bits_per_byte,
    }


class SentimentTransfer:
    """The task of flipping a review's sentiment while keeping the rest (Li et al. 2018).

    A naive Bayes classifier over a text's words judges its sentiment, and corpus BLEU measures how
    much of the text is kept.

    Attributes:
        examples: The negative reviews and the positive reviews whose means set a direction.
        sources: The reviews that are to be moved, with the negative ones first.
        rewrites: A person's rewrite of each source.
        signs: The sentiment wanted of each source: 1 for positive and -1 for negative.
    """

    def __init__(self, reviews: list[str], rewrites: list[str], group: int, count: int) -> None:
        """Reads the task's files, and trains the judge on the reviews that are left over.

        Args:
            reviews: The file of negative reviews and the file of positive reviews.
            rewrites: The two files of sources with their rewrites, in the same order.
            group: The number of examples taken from each file of reviews.
            count: The number of sources taken from each file of rewrites.
        """
        self.examples = []
        cases = []
        labelled = []
        for sign, reviews_file, rewrites_file in zip((-1, 1), reviews, rewrites, strict=True):
            pairs = read_pairs(rewrites_file, rated=False, count=count)
            moved = {source for source, _ in pairs}
            texts = [text for text in ss.read_sentences(reviews_file) if text not in moved]
            if len(texts) <= group:
                raise InputError(f"{reviews_file} needs over {group} lines: the rest train a judge")
            self.examples.append(texts[:group])
            labelled += [(_words(text), sign) for text in texts[group:]]
            cases += [(source, rewrite, -sign) for source, rewrite in pairs]
        self.sources, self.rewrites, self.signs = map(list, zip(*cases, strict=True))
        self._judge = nltk.NaiveBayesClassifier.train(labelled)

    def rate(self, texts: list[str]) -> dict[str, float]:
        """Rates one edited text for each source, by percentages and by corpus BLEU."""
        signs = self._judge.classify_many(map(_words, texts))
        bleu = bleu_for(self.sources, lowercase=True)
        return {
            "flipped": 100 * np.equal(signs, self.signs).mean(),
            "unchanged": 100 * np.equal(texts, self.sources).mean(),
            "source_bleu": bleu.corpus_score(texts, [self.sources]).score,
            "rewrite_bleu": bleu.corpus_score(texts, [self.rewrites]).score,
        }

    def move(
        self, space: ss.SentenceSpace, sources: ss.Vectors, directions: dict[str, np.ndarray]
    ) -> Iterator[dict[str, Any]]:
        """Decodes z + sign * strength * direction for each source, and rates the texts.

        Args:
            space: The space of the vectors.
            sources: The fitted vectors z of the sources.
            directions: Directions [dim] from negative to positive, by name. Each is scaled to the
                length of the first.

        Yields:
            A row for each direction and each of --strengths.
        """
        length = np.linalg.norm(next(iter(directions.values())))
        for name, direction in directions.items():
            shifts = np.outer(self.signs, direction * length / (np.linalg.norm(direction) or 1))
            for strength in launching.numbers("strengths", float):
                moved = editing.steer(space, sources, shifts, strength=strength)
                yield {"direction": name, "strength": strength} | self.rate(moved)


def _words(text: str) -> dict[str, bool]:
    """Returns a text's words, as the features that NLTK's classifier takes."""
    return dict.fromkeys(nltk.wordpunct_tokenize(text.lower()), True)


def correlate(z: np.ndarray, ratings: np.ndarray, seed: int = 0) -> dict[str, float]:
    """Returns the correlation of `resampled_spearman`, with a 95% percentile bootstrap interval."""
    spearman, *draws = resampled_spearman(z, ratings, seed)
    low, high = np.percentile(draws, [2.5, 97.5])
    return {"spearman": spearman, "low": low, "high": high}


def run() -> None:
    """Measures the baselines and then each recipe, and rewrites the tables after each recipe."""
    if not len(FLAGS.reviews) == len(FLAGS.rewrites) == 2:
        raise InputError("--reviews and --rewrites each take a negative file and a positive one")
    task = SentimentTransfer(FLAGS.reviews, FLAGS.rewrites, FLAGS.group, FLAGS.count)
    pairs, _ = reservoir_sample(read_pairs(FLAGS.pairs, rated=True), FLAGS.pair_count, FLAGS.seed)
    rated = [text for first, second, _ in pairs for text in (first, second)]
    ratings = np.array([rating for _, _, rating in pairs])
    for strength in launching.numbers("strengths", float):
        editing.check_strength(strength)
    ss.enable_compilation_cache()
    space = ss.load(at_middle_block(load_model(FLAGS.model)), site=FLAGS.site)
    seed = FLAGS.seed
    named = launching.named("recipes")
    recipes = {label: parse_recipe(text, model=space.model) for label, text in named.items()}
    launching.make_output_folder(FLAGS.output)
    for table in ("fits", "sentiment", "similarity"):
        path = Path(FLAGS.output, f"geometry.{table}.csv")
        launching.check_output(path, ".csv", inputs=[*FLAGS.reviews, *FLAGS.rewrites, FLAGS.pairs])

    random = np.random.RandomState(seed)
    hidden_states = [mean_activations(space, reviews) for reviews in task.examples]
    baselines = {
        "hidden states": editing.direction(space, *hidden_states),
        "random": random.standard_normal(space.dim),
    }
    noise = random.standard_normal((len(rated), space.dim))
    similarity = [
        {"vectors": "hidden states"} | correlate(mean_activations(space, rated), ratings, seed),
        {"vectors": "random"} | correlate(noise, ratings, seed),
    ]
    unmoved = {"recipe": "", "strength": np.nan}
    sentiment = [
        unmoved | {"direction": "none"} | task.rate(task.sources),
        unmoved | {"direction": "people"} | task.rate(task.rewrites) | {"rewrite_bleu": np.nan},
    ]

    fits = []
    tables = {}
    # `describe_fits` needs distinct texts, so only one row of a repeated source is kept.
    distinct = sorted({text: row for row, text in enumerate(task.sources)}.values())
    for label, recipe in recipes.items():
        cap = longest_sentence(space.model, _MAX_TOKENS)
        options: dict[str, Any] = {"recipe": recipe, "max_tokens": cap, "progress": True}
        negative, positive, sources = (
            space.encode(texts, seed=seed, **options) for texts in (*task.examples, task.sources)
        )
        directions = {"z": editing.direction(space, negative, positive), **baselines}
        sentiment += [{"recipe": label} | row for row in task.move(space, sources, directions)]
        texts = [task.sources[row] for row in distinct]
        shape = describe_fits(space, texts, sources[distinct], seed, **options)
        fits.append({"recipe": label} | shape)
        z = space.encode(rated, recipe=recipe, seed=seed, progress=True).z
        similarity.append({"vectors": f"z, {label}"} | correlate(z, ratings, seed))
        rows = {"fits": fits, "sentiment": sentiment, "similarity": similarity}
        tables = {name: Table(lines) for name, lines in rows.items()}
        write_tables(Path(FLAGS.output), "geometry", tables)
    print(*map(format_table, tables.values()), sep="\n\n")


if __name__ == "__main__":
    launching.define_output_flag("The folder for the tables.")
    launching.define_reviews_flag()
    flags.DEFINE_list(
        "rewrites",
        None,
        "Two files, negative then positive, whose lines hold a review, a tab and a person's "
        "rewrite of it with the opposite sentiment.",
        required=True,
    )
    flags.DEFINE_string(
        "pairs",
        None,
        "A CSV file whose rows hold two sentences and a rating of their similarity.",
        required=True,
    )
    flags.DEFINE_integer(
        "group",
        150,
        "The number of reviews of each sentiment from which a direction is computed.",
        lower_bound=1,
    )
    flags.DEFINE_integer(
        "count", 100, "The number of reviews of each sentiment that are moved.", lower_bound=1
    )
    flags.DEFINE_integer(
        "pair_count", 200, "The number of rated pairs, which are drawn at random.", lower_bound=2
    )
    flags.DEFINE_list(
        "strengths",
        "1,2,4",
        "How far to move, in multiples of the difference between the two groups' means.",
    )
    flags.DEFINE_list(
        "recipes", "fast", "The ways of fitting to compare, each as [LABEL=]NAME[:OPTION=VALUE]..."
    )
    flags.DEFINE_string(
        "model", "wiki-small", "A bundled model's name, a folder or a Hugging Face id."
    )
    flags.DEFINE_string(
        "site", None, "For a transformer: where the vector enters; by default the middle block."
    )
    flags.DEFINE_integer(
        "seed", 0, "The seed of the fits, the sample of pairs and the baselines.", lower_bound=0
    )
    launching.define_overwrite_flag()
    launching.launch(run)
