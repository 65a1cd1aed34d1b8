"""Sentiment transfer: does a direction flip a review, and keep the rest of it?"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import nltk
import numpy as np
import sacrebleu

from sentspace_jax.analysis.editing import steer
from sentspace_jax.errors import InputError
from sentspace_jax.space import SentenceSpace
from sentspace_jax.storage.files import PathLike
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.reading import iter_records, read_sentences
from sentspace_jax.text.reading.columns import Column


class Reviews(NamedTuple):
    """The sentences of one sentiment."""

    examples: list[str]  # their mean sets a direction
    lessons: list[str]  # others, from which the judge learns
    sources: list[str]  # to be moved to the other sentiment
    rewrites: list[str]  # people's own attempts at that


def read_reviews(examples: PathLike, rewrites: PathLike, *, group: int, count: int) -> Reviews:
    """The first `group` examples, and `count` lines of a sentence, a tab and its rewrite."""
    pairs = []
    records = iter_records(rewrites, [Column(("source", "sentence")), Column(("rewrite",))])
    for line, cells, _ in itertools.islice(records, count):
        source, rewrite = (str(cell or "") for cell in cells)
        if not (source.strip() and rewrite.strip()):
            raise InputError(f"{rewrites}, line {line}: expected a sentence, a tab and its rewrite")
        pairs.append((source, rewrite))
    moved = {source for source, _ in pairs}
    texts = [text for text in read_sentences(examples) if text not in moved]
    if len(texts) <= group:
        raise InputError(f"{examples} needs over {group} lines: the rest teach a judge")
    return Reviews(texts[:group], texts[group:], *map(list, zip(*pairs, strict=True)))


class Judge:
    """Naive Bayes over the words that a text holds. Sentiment 0 is negative, and 1 positive."""

    def __init__(self, sides: Sequence[Reviews]) -> None:
        self._classifier = nltk.NaiveBayesClassifier.train(
            (_words(text), label) for label, side in enumerate(sides) for text in side.lessons
        )
        self._sources = [text for side in sides for text in side.sources]
        self._rewrites = [text for side in sides for text in side.rewrites]
        self.wanted = np.repeat([1, 0], [len(side.sources) for side in sides])

    def rate(self, texts: Sequence[str]) -> dict[str, float]:
        """Of one text for each source, the negative ones first."""
        labels = self._classifier.classify_many(map(_words, texts))
        bleu = sacrebleu.BLEU(lowercase=True, force=True)
        return {
            "flipped": 100 * np.mean(labels == self.wanted),
            "unchanged": 100 * np.mean(np.array(texts) == np.array(self._sources)),
            "source_bleu": bleu.corpus_score(texts, [self._sources]).score,
            "rewrite_bleu": bleu.corpus_score(texts, [self._rewrites]).score,
        }

    def bounds(self) -> Iterator[dict[str, Any]]:
        """The sources left as they are, and people's rewrites, which are their own reference."""
        yield {"direction": "none"} | self.rate(self._sources)
        yield {"direction": "people"} | self.rate(self._rewrites) | {"rewrite_bleu": np.nan}


def transfer(
    space: SentenceSpace,
    sources: Vectors,
    directions: Mapping[str, np.ndarray],
    strengths: Iterable[float],
    judge: Judge,
) -> Iterator[dict[str, Any]]:
    """Each direction, from negative to positive, is scaled to the length of the first."""
    length = np.linalg.norm(next(iter(directions.values())))
    for (name, shift), strength in itertools.product(directions.items(), strengths):
        shifts = np.outer(2 * judge.wanted - 1, shift * length / (np.linalg.norm(shift) or 1))
        found = steer(space, sources, shifts, strength=strength)
        yield {"direction": name, "strength": strength} | judge.rate(found)


def _words(text: str) -> dict[str, bool]:
    return dict.fromkeys(nltk.wordpunct_tokenize(text.lower()), True)
