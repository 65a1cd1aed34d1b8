"""Sentiment transfer: how often each way of editing flips a review, and how much of it stays.

The reviews' first lines are held out, to choose each method's strength. The rest are the two
groups that a method may learn from. No method consults the judge, or sees a human rewrite.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import launching
import numpy as np
import transfer
from absl import flags
from caching import cached_array, cached_fits
from geometry import read_pairs
from launching import FLAGS
from reporting import Table, format_table, write_tables
from transfer import Task

import sentspace_jax as ss
from sentspace_jax.analysis import editing, plotting
from sentspace_jax.errors import InputError
from sentspace_jax.text.sentences import Text, longest_sentence

_TARGET_ACCURACY, _TARGET_BLEU = 60, 40
_FEWEST_WORDS = 7  # of a development sentence; few test sentences are shorter
_MAX_TOKENS = 32  # a moved vector may never end, and no review is this long
_CORRUPTION = 0.3
_SALIENCES = 1.5, 2.5, 7


class Method(NamedTuple):
    """One way to call `editing.steer`."""

    fits: str  # "plain", "corrupted", or "no" for z = 0
    direction: str  # "mean", "paired", or "random" at the length of "paired"
    gaps: bool
    strengths: tuple[float, ...]

    @property
    def name(self) -> str:
        """In tables."""
        return f"{self.fits} fits + {self.direction} direction" + " + gaps" * self.gaps


INFILL = Method("plain", "paired", True, (0.5, 1, 1.5, 2, 3))
METHODS = (
    INFILL,
    Method("plain", "mean", False, (1, 2, 3, 5)),
    Method("corrupted", "mean", False, (1, 2, 3, 5)),
    Method("corrupted", "paired", False, (0.25, 0.5, 1)),
    # Controls, each of which changes one part of the first.
    Method("plain", "random", True, (1, 2)),
    Method("plain", "mean", True, (3, 5, 8)),
    Method("no", "paired", True, (0.5, 1, 2)),
    Method("corrupted", "paired", True, (0.5, 1, 1.5, 2, 3)),
)


class Editor:
    """Moves the sentences of either side to the other. All that is costly stays in `folder`.

    That cache knows the inputs and not the library's code, so use a new one after a change to it.
    """

    def __init__(
        self, space: ss.SentenceSpace, groups: list[list[str]], folder: Path, seed: int
    ) -> None:
        self.space, self.groups, self._folder, self._seed = space, groups, folder, seed
        self.markers = [editing.Markers(space, groups[side], groups[1 - side]) for side in (0, 1)]
        self._pairs = [one.pairs() for one in self.markers]

    def edit(self, method: Method, task: Task, strength: float) -> list[str]:
        """One text for each of the task's sources."""
        kind = "plain" if method.fits == "no" else method.fits
        vectors = self._fit(kind, task.sources)
        cap = longest_sentence(self.space.model, _MAX_TOKENS)
        z = np.zeros_like(vectors.z) if method.fits == "no" else vectors.z
        vectors = dataclasses.replace(vectors, z=z, max_tokens=cap)
        shifts = self._directions(kind, method.direction)[1 - task.wanted]
        sides = zip(self.markers, task.sides, strict=True)
        templates = [one for markers, texts in sides for one in markers.templates(texts)]
        options = {"strength": strength, "templates": templates if method.gaps else None}
        return self._cached("steer", vectors, shifts, **options).tolist()

    def swap_words(self, task: Task, salience: float) -> list[str]:
        """The same kind of gap, filled by counts."""
        swap = functools.partial(transfer.swap_words, self.space.model.tokenizer)
        sides = zip(self.markers, self.groups[::-1], task.sides, strict=True)
        return [text for side in sides for text in swap(*side, salience)]

    def _fit(self, kind: str, texts: Sequence[Text]) -> ss.Vectors:
        corruption = _CORRUPTION if kind == "corrupted" else None
        recipe = ss.make_recipe(corruption=corruption, model=self.space.model)
        return cached_fits(self._folder, self.space, texts, recipe, self._seed)

    def _directions(self, kind: str, name: str) -> np.ndarray:
        """[2, dim]: away from each side. All kinds are learned from the same sentences."""
        fits, count = (
            self._fit(kind, [text for one in self._pairs for text, _ in one]),
            len(self._pairs[0]),
        )
        sides = fits[:count], fits[count:]
        if name == "mean":
            return np.outer([1, -1], self._cached("direction", *sides))
        learn = functools.partial(self._cached, "paired_direction", seed=self._seed)
        paired = np.stack([learn(*given) for given in zip(self._pairs, sides, strict=True)])
        if name == "paired":
            return paired
        random = np.random.RandomState(self._seed).standard_normal(paired.shape)
        return editing.unit_rows(random) * np.linalg.norm(paired, axis=1, keepdims=True)

    def _cached(self, name: str, *arguments: Any, **options: Any) -> np.ndarray:
        """The result of that function of `editing`, whose `Vectors` tell one space from another."""
        call = functools.partial(getattr(editing, name), self.space, *arguments, **options)
        return cached_array(self._folder, (name, arguments, options), call)


def compare(editor: Editor, dev: Task, test: Task, rewrites: list[str]) -> Iterator[dict[str, Any]]:
    """Rows for each method and strength. `chosen` is best on `dev`, by flipping and keeping."""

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
        one.name: (functools.partial(editor.edit, one), one.strengths) for one in METHODS
    }
    for name, (edit, strengths) in (ways | {"word swaps": (editor.swap_words, _SALIENCES)}).items():
        tuning = [dev.total(dev.measure(edit(dev, strength))) for strength in strengths]
        best = max(tuning, key=lambda one: one["both"])
        for strength, tuned in zip(strengths, tuning, strict=True):
            found = row(name, strength, edit(test, strength), tuned is best)
            yield found | {f"dev_{measure}": value for measure, value in tuned.items()}
    # The mixture needs no tuning: it replaces just enough to reach each accuracy.
    mixtures = list(transfer.mixtures(test, editor.groups, editor.markers[0]))
    reached = np.array([100 * test.flipped(texts).mean() for texts in mixtures])
    for accuracy in range(10, 101, 10):
        count = min(int(np.sum(reached < accuracy - 1e-9)), len(mixtures) - 1)
        share = count / len(test.sources)
        yield row("mixture", share, mixtures[count], accuracy == _TARGET_ACCURACY)


def draw(table: Table) -> plotting.Figure:
    """Accuracy, and the share that flips and keeps, against BLEU. Bars are 95% intervals."""
    figure = plotting.new_figure(3.2, 1.6)
    panels = figure.subplots(1, 2)
    styles = {"people": "k*", "unchanged": "ks", "mixture": "k:", "word swaps": "k^--"}
    styles |= {one.name: f"C{at}{'o-' if at < 4 else '.--'}" for at, one in enumerate(METHODS)}
    titles = {"accuracy": "Flips", "both": f"Flips, and keeps a BLEU of {transfer.KEPT_BLEU}"}
    for panel, (measure, title) in zip(panels, titles.items(), strict=True):
        for name, rows in table.groupby("method", sort=False):
            weight = {"lw": 2.5, "zorder": 3} if name == INFILL.name else {"lw": 1}
            size = 11 if name == "people" else 5
            [line] = panel.plot(
                rows["bleu"], rows[measure], styles[name], label=name, ms=size, **weight
            )
            for _, one in rows[rows["chosen"]].iterrows():
                bar = {"color": line.get_color(), "lw": 0.8, "alpha": 0.6}
                panel.plot(one[["bleu_low", "bleu_high"]], [one[measure]] * 2, **bar)
                panel.plot([one["bleu"]] * 2, one[[f"{measure}_low", f"{measure}_high"]], **bar)
        plotting.percent_axes(panel, "BLEU against the source", "Sentences (%)", title)
        panel.set_xlim(-3, 103)
    corner = [_TARGET_BLEU, 103], _TARGET_ACCURACY, 103
    panels[0].fill_between(*corner, color="C2", alpha=0.08, lw=0, label="the target")
    lines, names = panels[0].get_legend_handles_labels()
    figure.legend(lines, names, loc="outside right center", frameon=False)
    return figure


def read_data() -> tuple[list[list[str]], list[list[str]], list[list[str]], list[str]]:
    """For each side its group, its development sentences and its test sentences; the rewrites."""
    if not len(FLAGS.reviews) == len(FLAGS.rewrites) == 2:
        raise InputError("--reviews and --rewrites each take a negative file and a positive one")
    reviews = [ss.read_sentences(file) for file in FLAGS.reviews]
    pairs = [read_pairs(file, rated=False) for file in FLAGS.rewrites]
    held = (texts[: FLAGS.held_out] for texts in reviews)
    dev = [[one for one in texts if len(one.split()) >= _FEWEST_WORDS] for texts in held]
    dev = [texts[: FLAGS.dev_count] for texts in dev]
    if not all(dev):
        raise InputError(f"each file's held-out lines need one of at least {_FEWEST_WORDS} words")
    unseen = {*dev[0], *dev[1], *(text for side in pairs for text, _ in side)}
    groups = [[one for one in texts[FLAGS.held_out :] if one not in unseen] for texts in reviews]
    pairs = [side[: FLAGS.count] for side in pairs]
    test = [[text for text, _ in side] for side in pairs]
    return groups, dev, test, [rewrite for side in pairs for _, rewrite in side]


def run() -> None:
    folder, (groups, dev, test, rewrites) = Path(FLAGS.output), read_data()
    launching.claim_results(folder, "editing", ["editing.summary.csv", "editing.png"])
    judge = transfer.load_judge(FLAGS.judge)
    ss.enable_compilation_cache()
    space = ss.load(FLAGS.model, site=FLAGS.site, plan={"decode_hypotheses": 64})
    editor, rows = Editor(space, groups, folder, FLAGS.seed), []
    for row in compare(editor, Task(dev, judge), Task(test, judge), rewrites):
        rows.append(row | {"sentences": len(rewrites)})
        write_tables(folder, "editing", {"summary": Table(rows)})
    table = Table(rows)
    plotting.save_figure(draw(table), folder / "editing.png")
    print(format_table(table[table["chosen"]]))


if __name__ == "__main__":
    flags.DEFINE_string("output", None, "A folder for the table and the figure.", required=True)
    flags.DEFINE_list("reviews", None, "Two files of sentences: negative, positive.", required=True)
    flags.DEFINE_list("rewrites", None, "Likewise, of sentence, tab and rewrite.", required=True)
    flags.DEFINE_integer("count", 100, "Test sentences: each file's first.", lower_bound=1)
    flags.DEFINE_integer("held_out", 200, "Each file's first reviews, for tuning.", lower_bound=1)
    flags.DEFINE_integer("dev_count", 40, "How many of those are used.", lower_bound=1)
    flags.DEFINE_string("model", "openai-community/gpt2", "Bundled, a folder or a Hugging Face id.")
    flags.DEFINE_string("site", None, "For a transformer; by default its middle block.")
    flags.DEFINE_string(
        "judge", "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "A classifier."
    )
    flags.DEFINE_integer("seed", 0, "Of the fits and the directions.", lower_bound=0)
    launching.define_overwrite_flag()
    launching.launch(run)
