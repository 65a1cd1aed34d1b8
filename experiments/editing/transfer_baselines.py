"""Baselines for sentiment transfer that need no language model."""

import collections
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from editing.transfer import Task
from sentspace_jax.analysis.markers import Markers
from sentspace_jax.base import Tokenizer

_STOCK_CANDIDATES = 8  # the stock sentences that the judge is asked about, for each length
_CLEAR_SALIENCE = 7  # a clear marker is at least this many times as common in its own group


def mixtures(task: Task, groups: Sequence[Sequence[str]], markers: Markers) -> Iterator[list[str]]:
    """Replaces more and more of the sources with stock reviews of the wanted sentiment.

    This baseline trades BLEU for accuracy without editing anything, and it is made as strong as
    possible. It consults the judge, so that it replaces only the sentences that need it, and
    prefers a stock review that the judge accepts. The shortest sentences are replaced first, each
    by a review of about its own length, which avoids BLEU's brevity penalty.

    Args:
        task: The sentences to move.
        groups: The negative reviews and the positive reviews, from which stock reviews are taken.
        markers: The word counts of the negative group against the positive group.

    Yields:
        One text for each source: first with no replacement, and then with one more each time.
    """

    def stock(side: int, length: int) -> str:
        def rank(text: str) -> tuple[int, float]:
            negativity = sum(np.log(markers.salience(word)) for word in text.split())
            return abs(len(text.split()) - length), -negativity if side == 0 else negativity

        best = sorted(groups[side], key=rank)[:_STOCK_CANDIDATES]
        return best[int(np.argmax(np.equal(task.judge(best), side)))]

    texts = list(task.sources)
    lengths = [len(text.split()) for text in texts]
    unflipped = sorted(np.flatnonzero(~task.flipped(texts)), key=lengths.__getitem__)
    needed = {(task.wanted[row], lengths[row]) for row in unflipped}
    stocks = {(side, length): stock(side, length) for side, length in needed}
    yield list(texts)
    for row in unflipped:
        texts[row] = stocks[task.wanted[row], lengths[row]]
        yield list(texts)


def swap_words(
    tokenizer: Tokenizer,
    markers: Markers,
    target: Sequence[str],
    texts: Sequence[str],
    salience: float,
) -> list[str]:
    """Replaces the words that mark the source group by words that mark the target group.

    A marker is a word that is much more common in one group than in the other. Each replacement
    is the clear marker w of the target group with the highest

        (count(word before, w) + 0.1) (count(w, word after) + 0.1) / sqrt(count(w)),

    where the counts are taken in the target group.

    Args:
        tokenizer: The tokenizer of the model with which `markers` was made.
        markers: The word counts of the source group against the target group.
        target: The texts of the target group.
        texts: The texts to edit.
        salience: How many times as common in the source group a word must be to be replaced. A
            text without such a word has its most salient word replaced.
    """
    bigrams = collections.Counter[tuple[str, str]]()
    # A word is spelled differently at the start of a text, so the key is whether it came first.
    spellings = collections.defaultdict(list)
    for words in markers.words(target):
        bigrams.update(itertools.pairwise(["", *(word.name for word in words), ""]))
        for position, word in enumerate(words):
            if word.name[:1].isalpha() and markers.salience(word.name) <= 1 / _CLEAR_SALIENCE:
                spellings[position == 0].append(word)
    choices = {is_first: collections.Counter(words) for is_first, words in spellings.items()}
    counts = collections.Counter(word.name for words in spellings.values() for word in words)

    def replacement(before: str, after: str) -> tuple[int, ...]:
        def suitability(name: str) -> float:
            context = (bigrams[before, name] + 0.1) * (bigrams[name, after] + 0.1)
            return context / counts[name] ** 0.5

        candidates = choices.get(not before, ())
        best = max(candidates, key=lambda word: suitability(word.name), default=None)
        return best.ids if best else ()

    swapped = []
    for words in markers.words(texts):
        names = ["", *(word.name for word in words), ""]
        ids: list[int] = []
        for position, is_gap in enumerate(markers.gaps(words, salience)):
            if is_gap:
                ids += replacement(before=names[position], after=names[position + 2])
            else:
                ids += words[position].ids
        swapped.append(tokenizer.decode(ids))
    return swapped
