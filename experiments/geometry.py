"""Whether the space suits editing: distances between fits, sentiment transfer and similarity.

Each recipe is measured beside two baselines that need no fit: hidden states, and random vectors.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import launching
import nltk
import numpy as np
import scipy.stats
from absl import flags
from launching import FLAGS
from reporting import Table, format_table, write_tables

import sentspace_jax as ss
from sentspace_jax.analysis import editing
from sentspace_jax.analysis.steering import mean_activations
from sentspace_jax.errors import InputError
from sentspace_jax.fit.presets import parse_recipe
from sentspace_jax.text.bleu import bleu_for
from sentspace_jax.text.reading import TextFile
from sentspace_jax.text.reading.columns import Column
from sentspace_jax.text.reading.formats import read_records
from sentspace_jax.text.reading.texts import checked
from sentspace_jax.text.sentences import longest_sentence
from sentspace_jax.text.subsets import reservoir_sample

_MAX_TOKENS = 64  # a moved vector may never reach an end token, and no review is this long
_RELATIVE_NOISE = 0.25  # of a vector's length
_RESAMPLES = 1000
_REWRITE_COLUMNS = Column(("source", "sentence")), Column(("rewrite",))
_RATING_COLUMNS = Column(("sentence1",)), Column(("sentence2",)), Column(("score", "rating"))


def describe_fits(
    space: ss.SentenceSpace, texts: Sequence[str], fits: ss.Vectors, seed: int, **options: Any
) -> dict[str, float]:
    """How long the `fits` of distinct texts are, how robust, and how far from other fits.

    The texts are fitted again, with the options of `encode`: from the next seed and, as two seeds'
    starts nearly coincide, from the vector of another text. Distances are Euclidean.
    """
    z, random = fits.z, np.random.RandomState(seed)
    refits = space.encode(texts, seed=seed + 1, **options)
    cycle, others = random.permutation(len(z)), np.empty_like(z)
    others[cycle] = refits.z[np.roll(cycle, 1)]
    from_afar = space.encode(texts, seed=seed + 1, init=others, **options).z

    def percent_recovered(moved: np.ndarray) -> float:
        return 100 * space.verify(replace(fits, z=moved)).count(ss.Status.RECOVERED) / len(z)

    lengths = np.linalg.norm(z, axis=1)
    noise = random.standard_normal(z.shape) * lengths[:, None] * space.dim**-0.5
    midpoints = space.search((z + others) / 2, beam=fits.beam, max_tokens=fits.max_tokens)
    # As ids, because decoded text is already preprocessed.
    said = [space.model.tokenizer.encode(one.text) for one in midpoints]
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
        "midpoints_ended": 100 * np.mean([one.finished for one in midpoints]),
        "midpoint_bits_per_byte": space.score(said).bits_per_byte,
        "text_bits_per_byte": space.score(texts).bits_per_byte,
    }


def read_pairs(file: str, *, rated: bool, count: int | None = None) -> list[tuple[Any, ...]]:
    """Up to `count` records: a sentence and its rewrite, or two sentences and their rating."""
    expected = "two sentences and a number" if rated else "a sentence, a tab and its rewrite"
    source, pairs = TextFile.of(file), []
    records = read_records(source, _RATING_COLUMNS if rated else _REWRITE_COLUMNS)
    for line, cells, *_ in itertools.islice(checked(source, records, "skip"), count):
        texts = [str(cell or "") for cell in cells[:2]]
        try:
            numbers = [float(str(cell)) for cell in cells[2:]]
        except ValueError:
            numbers = [np.nan]
        if not (all(map(str.strip, texts)) and np.isfinite(numbers).all()):
            raise InputError(f"{file}, line {line}: expected {expected}")
        pairs.append((*texts, *numbers))
    return pairs


class SentimentTransfer:
    """Does a direction flip a review, and keep the rest of it? After Li, Jia, He and Liang 2018.

    Naive Bayes over a text's words judges its sentiment, and corpus BLEU how much of it is left.

    Attributes:
      examples: `group` negative reviews, and as many positive, whose means set a direction.
      sources: `count` reviews of each kind that are to be moved, the negative ones first.
      rewrites: people's own attempts at that.
      signs: the sentiment wanted of each source, 1 for positive and -1 for negative.
    """

    def __init__(self, reviews: list[str], rewrites: list[str], group: int, count: int) -> None:
        self.examples, cases, labelled = [], [], []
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
        """Of one text for each source."""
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
        """Rates z + sign x strength x direction. Each direction gets the length of the first."""
        length = np.linalg.norm(next(iter(directions.values())))
        for name, direction in directions.items():
            shifts = np.outer(self.signs, direction * length / (np.linalg.norm(direction) or 1))
            for strength in launching.numbers("strengths", float):
                moved = editing.steer(space, sources, shifts, strength=strength)
                yield {"direction": name, "strength": strength} | self.rate(moved)


def _words(text: str) -> dict[str, bool]:
    return dict.fromkeys(nltk.wordpunct_tokenize(text.lower()), True)


def correlate(z: np.ndarray, ratings: np.ndarray, seed: int = 0) -> dict[str, float]:
    """`resampled_spearman`, with the `low` and `high` of a 95% percentile bootstrap interval."""
    spearman, *draws = resampled_spearman(z, ratings, seed)
    low, high = np.percentile(draws, [2.5, 97.5])
    return {"spearman": spearman, "low": low, "high": high}


def resampled_spearman(
    z: np.ndarray, ratings: np.ndarray, seed: int = 0, resamples: int = _RESAMPLES
) -> np.ndarray:
    """100 times Spearman's correlation of cos(a - m, b - m) with ratings [pairs].

    z [2 x pairs, dim] holds each pair's a and b in turn, and m is its mean. The first value is of
    all the pairs, and each other of a resample.
    """
    units = editing.unit_rows(z - z.mean(axis=0))
    cosines = np.sum(units[::2] * units[1::2], axis=1)

    def spearman(rows: np.ndarray) -> float:
        if np.ptp(cosines[rows]) == 0 or np.ptp(ratings[rows]) == 0:
            return 0.0
        return 100 * float(scipy.stats.spearmanr(cosines[rows], ratings[rows]).statistic)

    draws = np.random.RandomState(seed).randint(len(ratings), size=(resamples, len(ratings)))
    return np.array([spearman(rows) for rows in (np.arange(len(ratings)), *draws)])


def run() -> None:
    if not len(FLAGS.reviews) == len(FLAGS.rewrites) == 2:
        raise InputError("--reviews and --rewrites each take a negative file and a positive one")
    task = SentimentTransfer(FLAGS.reviews, FLAGS.rewrites, FLAGS.group, FLAGS.count)
    pairs, _ = reservoir_sample(read_pairs(FLAGS.pairs, rated=True), FLAGS.pair_count, FLAGS.seed)
    rated = [text for first, second, _ in pairs for text in (first, second)]
    ratings = np.array([rating for _, _, rating in pairs])
    for strength in launching.numbers("strengths", float):
        editing.check_strength(strength)
    ss.enable_compilation_cache()
    space, seed = ss.load(FLAGS.model, site=FLAGS.site), FLAGS.seed
    named = launching.named("recipes")
    recipes = {label: parse_recipe(text, model=space.model) for label, text in named.items()}
    launching.make_output_folder(FLAGS.output)
    for table in ("fits", "sentiment", "similarity"):
        path = Path(FLAGS.output, f"geometry.{table}.csv")
        launching.check_output(path, ".csv", inputs=[*FLAGS.reviews, *FLAGS.rewrites, FLAGS.pairs])

    random = np.random.RandomState(seed)
    baselines = {
        "hidden states": editing.direction(
            space, *(mean_activations(space, s) for s in task.examples)
        ),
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

    fits, tables = [], {}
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
    flags.DEFINE_string("output", None, "A folder for the tables.", required=True)
    flags.DEFINE_list("reviews", None, "Two files of sentences: negative, positive.", required=True)
    flags.DEFINE_list("rewrites", None, "Likewise, of sentence, tab and rewrite.", required=True)
    flags.DEFINE_string("pairs", None, "CSV: two sentences and their similarity.", required=True)
    flags.DEFINE_integer("group", 150, "Reviews of each kind that set a direction.", lower_bound=1)
    flags.DEFINE_integer("count", 100, "Reviews of each kind that are moved.", lower_bound=1)
    flags.DEFINE_integer("pair_count", 200, "Pairs, drawn at random.", lower_bound=2)
    flags.DEFINE_list("strengths", "1,2,4", "Multiples of the difference between the means.")
    flags.DEFINE_list("recipes", "fast", "Each is [LABEL=]NAME[:OPTION=VALUE]...")
    flags.DEFINE_string("model", "wiki-small", "Bundled, a folder or a Hugging Face id.")
    flags.DEFINE_string("site", None, "For a transformer; by default its middle block.")
    flags.DEFINE_integer("seed", 0, "Of the fits, the sample and the controls.", lower_bound=0)
    launching.define_overwrite_flag()
    launching.launch(run)
