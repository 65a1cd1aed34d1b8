"""Rates sentiment transfer: whether an edit flips a sentence, and how much of it is kept."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from sentspace_jax.errors import needs_extra
from sentspace_jax.text.bleu import bleu_for

Judge = Callable[[Sequence[str]], list[int]]
"""A classifier that gives each text its side: 0 for negative and 1 for positive."""

KEPT_BLEU = 30
"""An edit keeps a sentence if its sentence BLEU against the source is at least this."""

_RESAMPLES = 1000
_STUTTER = re.compile(r"\b(\w+) \1\b")  # a word said twice in a row, which a judge does not notice


def load_judge(name: str) -> Judge:
    """Loads a Hugging Face classifier whose label 1 is positive. It classifies each text once."""
    with needs_extra("torch", "the judge"):
        import transformers

    classify = transformers.pipeline("text-classification", name, device="cpu", batch_size=16)
    side_of_label = classify.model.config.label2id or {}
    known: dict[str, int] = {}

    def judge(texts: Sequence[str]) -> list[int]:
        new = sorted(set(texts) - known.keys(), key=lambda text: (len(text), text))
        if new:
            for text, result in zip(new, classify(new, truncation=True), strict=True):
                known[text] = int(side_of_label[result["label"]])
        return [known[text] for text in texts]

    return judge


class Task:
    """Sentences that are each to be moved to the opposite sentiment.

    Attributes:
        sides: The negative sentences and the positive sentences.
        judge: The classifier that decides whether an edit flipped a sentence.
        sources: All N sentences, with the negative ones first.
        wanted: The side to which each source should be moved, [N].
    """

    def __init__(self, sides: Sequence[Sequence[str]], judge: Judge) -> None:
        self.sides = sides
        self.judge = judge
        self.sources = [*sides[0], *sides[1]]
        self.wanted = np.repeat([1, 0], [len(sides[0]), len(sides[1])])
        self._bleu = bleu_for(self.sources, lowercase=True, effective_order=True)

    def flipped(self, texts: Sequence[str]) -> np.ndarray:
        """Returns whether the judge gives each of the N edited texts its wanted side, [N]."""
        return np.equal(self.judge(texts), self.wanted)

    def measure(self, texts: Sequence[str], references: Sequence[str] | None = None) -> np.ndarray:
        """Returns the counts from which `total` computes its figures, with a row for each text.

        Args:
            texts: One edited text for each source.
            references: The texts against which BLEU is computed; by default the sources.

        Returns:
            An array [N, 12]. Its columns are whether the text flipped; whether it both flipped and
            reached `KEPT_BLEU`; its matching n-grams for n from 1 to 4; all its n-grams for n from
            1 to 4; its length; and the reference's length.
        """
        rows = []
        for text, reference, flipped in zip(
            texts, references or self.sources, self.flipped(texts), strict=True
        ):
            bleu = self._bleu.sentence_score(text, [reference])
            both = flipped and bleu.score >= KEPT_BLEU
            rows.append([flipped, both, *bleu.counts, *bleu.totals, bleu.sys_len, bleu.ref_len])
        return np.array(rows, int)

    def total(self, measures: np.ndarray) -> dict[str, float]:
        """Sums rows of `measure` into corpus BLEU and two percentages of the texts.

        `accuracy` is the percentage that flipped, and `both` that flipped and were also kept.
        """
        flipped, both, *sums = measures.sum(axis=0).tolist()
        bleu = self._bleu.compute_bleu(sums[:4], sums[4:8], *sums[8:], smooth_method="exp").score
        return {
            "accuracy": 100 * flipped / len(measures),
            "bleu": bleu,
            "both": 100 * both / len(measures),
        }

    def rate(self, texts: Sequence[str]) -> dict[str, float]:
        """Rates one edited text for each source.

        Returns:
            The figures of `total`, each with the ends of a 95% percentile bootstrap interval over
            the sentences, and the percentages of texts that are unchanged or that stutter.
        """
        measures = self.measure(texts)
        draws = np.random.RandomState(0).randint(len(texts), size=(_RESAMPLES, len(texts)))
        resampled = [self.total(measures[rows]) for rows in draws]
        row: dict[str, float] = {}
        for name, value in self.total(measures).items():
            low, high = np.percentile([totals[name] for totals in resampled], [2.5, 97.5])
            row |= {name: value, f"{name}_low": low, f"{name}_high": high}
        stutters = [bool(_STUTTER.search(text)) for text in texts]
        return row | {
            "unchanged": 100 * np.equal(texts, self.sources).mean(),
            "stutters": 100 * np.mean(stutters),
        }
