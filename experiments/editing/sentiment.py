"""Measures how often each way of editing flips a review's sentiment, and how much text it keeps.

The first lines of each file of reviews are held out, and choose each method's strength. The other
lines form the negative and the positive group, from which a method may learn. No method of editing
sees a human rewrite, and only the mixture baseline consults the judge while it edits. The launcher
writes OUTPUT/editing.summary.csv and OUTPUT/editing.png.
"""

import dataclasses
import functools
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from absl import flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

import sentspace_jax as ss
from common import launching
from common.caching import cached_array, cached_fits
from common.launching import FLAGS
from common.reporting import Table, format_table, write_tables
from common.sentence_pairs import read_pairs
from editing import transfer, transfer_baselines
from editing.transfer import Task
from sentspace_jax.analysis import editing, plotting
from sentspace_jax.errors import InputError
from sentspace_jax.models.loading import at_middle_block, load_model
from sentspace_jax.text.sentences import Text, longest_sentence

# The tables report the mixture baseline at this accuracy, in percent.
_MIXTURE_ACCURACY = 60
_FEWEST_WORDS = 7  # in a development sentence, since few test sentences are shorter
_MAX_TOKENS = 32  # a moved vector may never reach an end token, and no review is this long
_CORRUPTION = 0.3  # the recipe's `corruption` in corrupted fits
_SALIENCES = 1.5, 2.5, 7  # the values that take the place of strengths for word swaps


class Method(NamedTuple):
    """One way of editing with `editing.steer`.

    Attributes:
        fits: The vectors that are moved: "plain" fits, "corrupted" fits (whose recipe has
            `corruption`), or "no" fits, for z = 0.
        direction: "mean" is the difference between the two groups' mean vectors, "paired" is
            learned from pairs of sentences, and "random" has the length of "paired".
        gaps: Whether only the words that mark the source's sentiment may change. Otherwise the
            moved vector is decoded freely.
        strengths: The multiples of the direction that are tried.
    """

    fits: str
    direction: str
    gaps: bool
    strengths: tuple[float, ...]

    @property
    def name(self) -> str:
        """The method's name in the table and the figure."""
        name = f"{self.fits} fits + {self.direction} direction"
        return f"{name} + gaps" if self.gaps else name


INFILL = Method("plain", "paired", True, (0.5, 1, 1.5, 2, 3))
METHODS = (
    INFILL,
    Method("plain", "mean", False, (1, 2, 3, 5)),
    Method("corrupted", "mean", False, (1, 2, 3, 5)),
    Method("corrupted", "paired", False, (0.25, 0.5, 1)),
    # Controls, each of which changes one part of INFILL.
    Method("plain", "random", True, (1, 2)),
    Method("plain", "mean", True, (3, 5, 8)),
    Method("no", "paired", True, (0.5, 1, 2)),
    Method("corrupted", "paired", True, (0.5, 1, 1.5, 2, 3)),
)


class Editor:
    """Moves negative sentences to positive, and positive sentences to negative.

    Fits, directions and edits are cached in a folder. The cache's keys cover the inputs but not the
    library's code, so use a new folder after changing that code.

    Attributes:
        space: The space in which sentences are fitted and moved.
        groups: The negative reviews and the positive reviews that methods learn from.
        markers: For each group, the word counts of that group against the other.
    """

    def __init__(
        self, space: ss.SentenceSpace, groups: list[list[str]], folder: Path, seed: int
    ) -> None:
        self.space = space
        self.groups = groups
        self._folder = folder
        self._seed = seed
        self.markers = [editing.Markers(space, groups[side], groups[1 - side]) for side in (0, 1)]
        self._pairs = [markers.pairs() for markers in self.markers]

    def edit(self, method: Method, task: Task, strength: float) -> list[str]:
        """Returns one edited text for each of the task's sources."""
        kind = "plain" if method.fits == "no" else method.fits
        vectors = self._fit(kind, task.sources)
        cap = longest_sentence(self.space.model, _MAX_TOKENS)
        z = np.zeros_like(vectors.z) if method.fits == "no" else vectors.z
        vectors = dataclasses.replace(vectors, z=z, max_tokens=cap)
        shifts = self._directions(kind, method.direction)[1 - task.wanted]
        sides = zip(self.markers, task.sides, strict=True)
        templates = [template for markers, texts in sides for template in markers.templates(texts)]
        options = {"strength": strength, "templates": templates if method.gaps else None}
        return self._cached("steer", vectors, shifts, **options).tolist()

    def swap_words(self, task: Task, salience: float) -> list[str]:
        """Edits the task's sources by the baseline that replaces marker words from counts alone."""
        swap = functools.partial(transfer_baselines.swap_words, self.space.model.tokenizer)
        sides = zip(self.markers, self.groups[::-1], task.sides, strict=True)
        return [text for side in sides for text in swap(*side, salience)]

    def _fit(self, kind: str, texts: Sequence[Text]) -> ss.Vectors:
        corruption = _CORRUPTION if kind == "corrupted" else None
        recipe = ss.make_recipe(corruption=corruption, model=self.space.model)
        return cached_fits(self._folder, self.space, texts, recipe, self._seed)

    def _directions(self, kind: str, name: str) -> np.ndarray:
        """Returns the directions that lead away from negative and away from positive, [2, dim].

        Every direction is learned from the same sentences.

        Args:
            kind: The kind of fits to learn from: "plain" or "corrupted".
            name: The `direction` of a `Method`.
        """
        fits = self._fit(kind, [text for pairs in self._pairs for text, _ in pairs])
        negative_count = len(self._pairs[0])
        sides = fits[:negative_count], fits[negative_count:]
        if name == "mean":
            return np.outer([1, -1], self._cached("direction", *sides))
        learn = functools.partial(self._cached, "paired_direction", seed=self._seed)
        paired = np.stack([learn(*given) for given in zip(self._pairs, sides, strict=True)])
        if name == "paired":
            return paired
        random = np.random.RandomState(self._seed).standard_normal(paired.shape)
        return editing.unit_rows(random) * np.linalg.norm(paired, axis=1, keepdims=True)

    def _cached(self, name: str, *arguments: Any, **options: Any) -> np.ndarray:
        """Calls the function `name` of `editing` on the space, unless its result is cached.

        The key leaves the space out, because the `Vectors` among the arguments identify it.
        """
        call = functools.partial(getattr(editing, name), self.space, *arguments, **options)
        return cached_array(self._folder, (name, arguments, options), call)


def compare(editor: Editor, dev: Task, test: Task, rewrites: list[str]) -> Iterator[dict[str, Any]]:
    """Rates every method and baseline at each of its strengths.

    Args:
        editor: Makes the edits.
        dev: The sentences on which each method's strength is chosen.
        test: The sentences that are reported.
        rewrites: A person's rewrite of each test sentence.

    Yields:
        A row for each method and strength. `chosen` marks the strength at which the most sentences
        of `dev` both flip and are kept.
    """

    def row(name: str, strength: float, texts: list[str], chosen: bool) -> dict[str, Any]:
        found = {"method": name, "strength": strength, "chosen": chosen} | test.rate(texts)
        if texts is not rewrites:
            found["rewrite_bleu"] = test.total(test.measure(texts, rewrites))["bleu"]
        if chosen or name == INFILL.name:
            found["bits_per_byte"] = editor.space.score([*map(str.lower, texts)]).bits_per_byte
        return found

    yield row("unchanged", np.nan, test.sources, True)
    yield row("people", np.nan, rewrites, True)
    ways: dict[str, tuple[Any, Sequence[float]]] = {
        method.name: (functools.partial(editor.edit, method), method.strengths)
        for method in METHODS
    }
    ways["word swaps"] = editor.swap_words, _SALIENCES
    for name, (edit, strengths) in ways.items():
        tuning = [dev.total(dev.measure(edit(dev, strength))) for strength in strengths]
        best = max(tuning, key=lambda totals: totals["both"])
        for strength, tuned in zip(strengths, tuning, strict=True):
            found = row(name, strength, edit(test, strength), tuned is best)
            yield found | {f"dev_{measure}": value for measure, value in tuned.items()}
    # The mixture needs no tuning: it replaces just enough to reach each accuracy.
    mixtures = list(transfer_baselines.mixtures(test, editor.groups, editor.markers[0]))
    reached = np.array([100 * test.flipped(texts).mean() for texts in mixtures])
    for accuracy in range(10, 101, 10):
        count = min(int(np.sum(reached < accuracy - 1e-9)), len(mixtures) - 1)
        share = count / len(test.sources)
        yield row("mixture", share, mixtures[count], accuracy == _MIXTURE_ACCURACY)


def draw(table: Table) -> plotting.Figure:
    """Plots against BLEU the share of sentences that flip, and the share that flip and are kept.

    The bars at each method's chosen strength are 95% intervals.
    """
    figure = plotting.new_figure(3.2, 1.6)
    panels = figure.subplots(1, 2)
    styles = {"people": "k*", "unchanged": "ks", "mixture": "k:", "word swaps": "k^--"}
    for index, method in enumerate(METHODS):
        is_control = index >= 4
        styles[method.name] = f"C{index}.--" if is_control else f"C{index}o-"
    titles = {"accuracy": "Flips", "both": f"Flips, and keeps a BLEU of {transfer.KEPT_BLEU}"}
    for panel, (measure, title) in zip(panels, titles.items(), strict=True):
        for name, rows in table.groupby("method", sort=False):
            weight = {"lw": 2.5, "zorder": 3} if name == INFILL.name else {"lw": 1}
            size = 11 if name == "people" else 5
            [line] = panel.plot(
                rows["bleu"], rows[measure], styles[name], label=name, ms=size, **weight
            )
            for _, point in rows[rows["chosen"]].iterrows():
                bar = {"color": line.get_color(), "lw": 0.8, "alpha": 0.6}
                interval = point[[f"{measure}_low", f"{measure}_high"]]
                panel.plot(point[["bleu_low", "bleu_high"]], [point[measure]] * 2, **bar)
                panel.plot([point["bleu"]] * 2, interval, **bar)
        plotting.percent_axes(panel, "BLEU against the source", "Sentences (%)", title)
        panel.set_xlim(-3, 103)
    lines, names = panels[0].get_legend_handles_labels()
    figure.legend(lines, names, loc="outside right center", frameon=False)
    return figure


def read_data() -> tuple[list[list[str]], list[list[str]], list[list[str]], list[str]]:
    """Reads and splits the reviews, so that no sentence that is judged is also learned from.

    Returns:
        The groups to learn from, the development sentences and the test sentences, each as a list
        of negative texts and a list of positive texts. Last come the rewrites of the test
        sentences, in one list.
    """
    if not len(FLAGS.reviews) == len(FLAGS.rewrites) == 2:
        raise InputError("--reviews and --rewrites each take a negative file and a positive one")
    reviews = [ss.read_sentences(file) for file in FLAGS.reviews]
    pairs = [read_pairs(file, rated=False) for file in FLAGS.rewrites]
    dev = []
    for texts in reviews:
        held_out = texts[: FLAGS.held_out]
        long_enough = [text for text in held_out if len(text.split()) >= _FEWEST_WORDS]
        dev.append(long_enough[: FLAGS.dev_count])
    if not all(dev):
        raise InputError(f"each file's held-out lines need one of at least {_FEWEST_WORDS} words")
    unseen = {*dev[0], *dev[1], *(text for side in pairs for text, _ in side)}
    groups = [[text for text in texts[FLAGS.held_out :] if text not in unseen] for texts in reviews]
    pairs = [side[: FLAGS.count] for side in pairs]
    test = [[text for text, _ in side] for side in pairs]
    return groups, dev, test, [rewrite for side in pairs for _, rewrite in side]


def run() -> None:
    """Rates every method, rewriting the table after each row, and draws the figure."""
    folder = Path(FLAGS.output)
    groups, dev, test, rewrites = read_data()
    launching.claim_results(folder, "editing", ["editing.summary.csv", "editing.png"])
    judge = transfer.load_judge(FLAGS.judge)
    ss.enable_compilation_cache()
    model = at_middle_block(load_model(FLAGS.model))
    space = ss.load(model, site=FLAGS.site, plan={"decode_hypotheses": 64})
    editor = Editor(space, groups, folder, FLAGS.seed)
    rows = []
    for row in compare(editor, Task(dev, judge), Task(test, judge), rewrites):
        rows.append(row | {"sentences": len(rewrites)})
        write_tables(folder, "editing", {"summary": Table(rows)})
    table = Table(rows)
    plotting.save_figure(draw(table), folder / "editing.png")
    print(format_table(table[table["chosen"]]))


if __name__ == "__main__":
    launching.define_output_flag("The folder for the table, the figure and the cached work.")
    launching.define_reviews_flag()
    flags.DEFINE_list(
        "rewrites",
        None,
        "Two files, negative then positive, whose lines hold a test review, a tab and a "
        "person's rewrite of it with the opposite sentiment.",
        required=True,
    )
    flags.DEFINE_integer(
        "count",
        100,
        "The number of test reviews taken from the start of each file of rewrites.",
        lower_bound=1,
    )
    flags.DEFINE_integer(
        "held_out",
        200,
        "The number of lines at the start of each file of reviews that are held out.",
        lower_bound=1,
    )
    flags.DEFINE_integer(
        "dev_count",
        40,
        "How many of each file's held-out reviews are used to choose the strengths.",
        lower_bound=1,
    )
    flags.DEFINE_string(
        "model", "openai-community/gpt2", "A bundled model's name, a folder or a Hugging Face id."
    )
    flags.DEFINE_string(
        "site", None, "For a transformer: where the vector enters; by default the middle block."
    )
    flags.DEFINE_string(
        "judge",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "The Hugging Face id of a sentiment classifier whose label 1 is positive.",
    )
    flags.DEFINE_integer("seed", 0, "The seed of the fits and the directions.", lower_bound=0)
    launching.define_overwrite_flag()
    launching.launch(run)
