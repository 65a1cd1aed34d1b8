"""The words that set one group of sentences apart from another, and pairs made by swapping them.

They are the attribute markers of Li, Jia, He and Liang 2018, "Delete, Retrieve, Generate", for
single words. With c a group's sentences that hold a word, and n the sum of c over its words:

    salience = ((c_source + 1/2) / n_source) / ((c_target + 1/2) / n_target)
"""

import collections
import statistics
from collections.abc import Iterator, Sequence

from sentspace_jax.analysis.templates import Template, Word, split_words
from sentspace_jax.errors import InputError, check_integer, check_not_negative
from sentspace_jax.space import SentenceSpace
from sentspace_jax.text.sentences import Texts, as_texts, tokenize

__all__ = ["Markers"]

# A gap costs little, as z can say the same word again. A pair teaches, so it takes surer markers.
_GAP_SALIENCE, _PAIR_SALIENCE, _PAIR_COUNT = 2.5, 7.0, 5
_PAIR_WORDS = range(5, 14)  # pairs of other lengths come last: they teach less, or cost more
_PAIRS_A_MARKER = 6

_Context = tuple[str | None, str | None]


class Markers:
    """Counts the words of a `source` group and a `target` group of texts."""

    def __init__(self, space: SentenceSpace, source: Texts, target: Texts) -> None:
        self._model = space.model
        self._source, self._target = self.words(source), self.words(target)
        self._counts = [
            collections.Counter(name for words in group for name in {one.name for one in words})
            for group in (self._source, self._target)
        ]
        self._totals = [one.total() for one in self._counts]
        if not all(self._totals):
            raise InputError("markers need at least one source text and one target text")

    def words(self, texts: Texts) -> list[list[Word]]:
        """Each text's, as the model reads it."""
        sentences = tokenize(self._model, as_texts(texts))
        return [split_words(self._model.tokenizer, one.ids.tolist()) for one in sentences]

    def salience(self, word: str) -> float:
        """How many times as common it is in the source group as in the target group."""
        source, target = (counts[word.casefold()] + 0.5 for counts in self._counts)
        return source / target * self._totals[1] / self._totals[0]

    def gaps(self, words: Sequence[Word], salience: float = _GAP_SALIENCE) -> list[bool]:
        """Which words may change: those above that salience, or else the most salient.

        A word that the source group lacks is no marker, however much larger the other is.
        """
        each = [self.salience(one.name) if _is_word(one.name) else 0.0 for one in words]
        gaps = [
            one.name in self._counts[0] and value >= salience and value > 0
            for one, value in zip(words, each, strict=True)
        ]
        return gaps if any(gaps) else [value == max(each) and value > 0 for value in each]

    def templates(self, texts: Texts, *, salience: float = _GAP_SALIENCE) -> list[Template]:
        """Each text, with a gap for each marker of the source group. Punctuation stays.

        A gap has room for the marker's tokens, or for those of a typical one of the target group.
        """
        check_not_negative("salience", salience)
        lengths = [
            len(words[at].ids) for words in self._target for at, _ in self._clear_markers(words, 1)
        ]
        typical = statistics.median_low(lengths or [1])
        return [
            Template.of(
                max(len(one.ids), typical) if is_gap else one.ids
                for one, is_gap in _widened(words, self.gaps(words, salience))
            )
            for words in self.words(texts)
        ]

    def pairs(self, count: int = 72) -> list[tuple[list[int], list[int]]]:
        """The ids of up to `count` source sentences, each with a rewrite in the other's manner.

        Each clear marker gives way to the target group's commonest between the same two words.
        """
        check_integer("count", count, 1)
        seen = collections.defaultdict[_Context, collections.Counter[Word]](collections.Counter)
        for words in self._target:
            for at, context in self._clear_markers(words, side=1):
                seen[context][words[at]] += 1
        pairs: dict[str, str] = {}
        uses = collections.Counter[str]()
        for words in sorted(self._source, key=lambda words: len(words) not in _PAIR_WORDS):
            marked = dict(self._clear_markers(words, side=0))
            if not marked or not all(context in seen for context in marked.values()):
                continue
            text, first = self._text(words), words[min(marked)].name
            if text not in pairs and uses[first] < _PAIRS_A_MARKER:
                swaps = {at: seen[context].most_common(1)[0][0] for at, context in marked.items()}
                pairs[text] = self._text([swaps.get(at, one) for at, one in enumerate(words)])
                uses[first] += 1
        if not pairs:
            raise InputError(
                "no pair can be made from these groups: each needs a word that at least "
                f"{_PAIR_COUNT} of its sentences hold and the other's rarely, between the same two "
                "words. Give some hundreds of sentences of each kind"
            )
        encode = self._model.tokenizer.encode  # not `tokenize`, which would preprocess them again
        return [(encode(text), encode(rewrite)) for text, rewrite in [*pairs.items()][:count]]

    def _clear_markers(self, words: Sequence[Word], side: int) -> Iterator[tuple[int, _Context]]:
        names = [None, *(one.name for one in words), None]
        for at, (name, _) in enumerate(words):
            is_common = _is_word(name) and self._counts[side][name] >= _PAIR_COUNT
            if is_common and self.salience(name) ** (1 - 2 * side) >= _PAIR_SALIENCE:
                yield at, (names[at], names[at + 2])

    def _text(self, words: Sequence[Word]) -> str:
        return self._model.tokenizer.decode([token for one in words for token in one.ids])


def _widened(words: Sequence[Word], gaps: Sequence[bool]) -> Iterator[tuple[Word, bool]]:
    """A gap closes at the next kept token, so it takes in a word whose first token it holds."""
    inside: set[int] = set()
    for word, is_gap in zip(words, gaps, strict=True):
        inside = inside | {*word.ids} if is_gap or word.ids[0] in inside else set()
        yield word, bool(inside)


def _is_word(name: str) -> bool:
    return any(map(str.isalnum, name))
