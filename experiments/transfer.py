"""Rating style transfer, and the baselines that need no language model."""

import collections
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from sentspace_jax.analysis.markers import Markers
from sentspace_jax.base import Tokenizer
from sentspace_jax.errors import needs_extra
from sentspace_jax.text.bleu import bleu_for

Judge = Callable[[Sequence[str]], list[int]]
"""Gives each text its side: 0 for negative, 1 for positive."""

KEPT_BLEU = 30
_RESAMPLES = 1000
_STOCK_CANDIDATES = 8
_CLEAR_SALIENCE = 7
_STUTTER = re.compile(r"\b(\w+) \1\b")  # a word said twice in a row, which a judge does not mind


def load_judge(name: str) -> Judge:
    """A classifier from Hugging Face whose label 1 is positive."""
    with needs_extra("torch", "the judge"):
        import transformers

    classify = transformers.pipeline("text-classification", name, device="cpu", batch_size=16)
    sides, known = classify.model.config.label2id or {}, dict[str, int]()

    def judge(texts: Sequence[str]) -> list[int]:
        if new := sorted({*texts} - known.keys(), key=lambda text: (len(text), text)):
            labels = (one["label"] for one in classify(new, truncation=True))
            known.update(zip(new, (int(sides[label]) for label in labels), strict=True))
        return [known[text] for text in texts]

    return judge


class Task:
    """Sentences, each with the side that it should be moved to."""

    def __init__(self, sides: Sequence[Sequence[str]], judge: Judge) -> None:
        self.sides, self.judge = sides, judge
        self.sources = [*sides[0], *sides[1]]
        self.wanted = np.repeat([1, 0], [len(sides[0]), len(sides[1])])
        self._bleu = bleu_for(self.sources, lowercase=True, effective_order=True)

    def flipped(self, texts: Sequence[str]) -> np.ndarray:
        """[N]: whether the judge gives each text the wanted side."""
        return np.equal(self.judge(texts), self.wanted)

    def measure(self, texts: Sequence[str], references: Sequence[str] | None = None) -> np.ndarray:
        """[N, 12]: flipped; flipped and kept; BLEU's matches [4], n-grams [4] and lengths [2]."""
        rows = []
        for text, reference, flipped in zip(
            texts, references or self.sources, self.flipped(texts), strict=True
        ):
            one = self._bleu.sentence_score(text, [reference])
            both = flipped and one.score >= KEPT_BLEU
            rows.append([flipped, both, *one.counts, *one.totals, one.sys_len, one.ref_len])
        return np.array(rows, int)

    def total(self, measures: np.ndarray) -> dict[str, float]:
        """Percentages, and corpus BLEU, from the rows of `measure`."""
        flipped, both, *sums = measures.sum(axis=0).tolist()
        bleu = self._bleu.compute_bleu(sums[:4], sums[4:8], *sums[8:], smooth_method="exp").score
        return {
            "accuracy": 100 * flipped / len(measures),
            "bleu": bleu,
            "both": 100 * both / len(measures),
        }

    def rate(self, texts: Sequence[str]) -> dict[str, float]:
        """`total`, with 95% percentile bootstrap intervals over the sentences."""
        measures = self.measure(texts)
        draws = np.random.RandomState(0).randint(len(texts), size=(_RESAMPLES, len(texts)))
        resampled, row = [self.total(measures[rows]) for rows in draws], dict[str, float]()
        for name, value in self.total(measures).items():
            low, high = np.percentile([one[name] for one in resampled], [2.5, 97.5])
            row |= {name: value, f"{name}_low": low, f"{name}_high": high}
        unchanged, stutters = np.equal(texts, self.sources), [*map(_STUTTER.search, texts)]
        return row | {
            "unchanged": 100 * unchanged.mean(),
            "stutters": 100 * np.mean([*map(bool, stutters)]),
        }


def mixtures(task: Task, groups: Sequence[Sequence[str]], markers: Markers) -> Iterator[list[str]]:
    """The sources with 0, 1, ... replaced by stock text, which is as strong as we can make it.

    It consults the judge: only sentences that need it are replaced, by one that it accepts. The
    shortest go first, and stock text has their length, so that BLEU has no brevity penalty.
    `markers` are of the first of the two `groups` against the second.
    """

    def stock(side: int, length: int) -> str:
        def rank(text: str) -> tuple[int, float]:
            lean = sum(np.log(markers.salience(word)) for word in text.split())
            return abs(len(text.split()) - length), -lean if side == 0 else lean

        best = sorted(groups[side], key=rank)[:_STOCK_CANDIDATES]
        return best[int(np.argmax(np.equal(task.judge(best), side)))]

    texts, lengths = list(task.sources), [len(text.split()) for text in task.sources]
    needy = sorted(np.flatnonzero(~task.flipped(texts)), key=lengths.__getitem__)
    stocks = {key: stock(*key) for key in {(task.wanted[row], lengths[row]) for row in needy}}
    yield list(texts)
    for row in needy:
        texts[row] = stocks[task.wanted[row], lengths[row]]
        yield list(texts)


def swap_words(
    tokenizer: Tokenizer,
    markers: Markers,
    target: Sequence[str],
    texts: Sequence[str],
    salience: float,
) -> list[str]:
    """Fills each gap by counts alone, with the target group's clear marker w that has the most

    (count(word before, w) + 0.1) (count(w, word after) + 0.1) / count(w)^1/2
    """
    bigrams, spellings = collections.Counter[tuple[str, str]](), collections.defaultdict(list)
    for words in markers.words(target):
        bigrams.update(itertools.pairwise(["", *(one.name for one in words), ""]))
        for at, one in enumerate(words):
            if one.name[:1].isalpha() and markers.salience(one.name) <= 1 / _CLEAR_SALIENCE:
                spellings[at == 0].append(one)
    choices = {first: collections.Counter(words) for first, words in spellings.items()}
    counts = collections.Counter(one.name for words in spellings.values() for one in words)

    def swap(before: str, after: str) -> tuple[int, ...]:
        def suits(name: str) -> float:
            return (
                (bigrams[before, name] + 0.1) * (bigrams[name, after] + 0.1) / counts[name] ** 0.5
            )

        best = max(choices.get(not before, ()), key=lambda one: suits(one.name), default=None)
        return best.ids if best else ()

    swapped = []
    for words in markers.words(texts):
        names, ids = ["", *(one.name for one in words), ""], list[int]()
        for at, is_gap in enumerate(markers.gaps(words, salience)):
            ids += swap(names[at], names[at + 2]) if is_gap else words[at].ids
        swapped.append(tokenizer.decode(ids))
    return swapped
