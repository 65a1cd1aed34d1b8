"""Finds the words that set one group of sentences apart from another, and swaps them in pairs.

Such words are the attribute markers of Li, Jia, He and Liang 2018, "Delete, Retrieve, Generate",
restricted here to single words. Let c be the number of a group's sentences that contain a word, and
n the sum of c over all of that group's words. The word's salience is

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

# A needless gap does little harm, because the vector can say the same word again. A wrong pair
# misleads the fit of a direction, so pairs use only clear markers: words that are more salient,
# and that occur in at least `_PAIR_COUNT` sentences of their group.
_GAP_SALIENCE = 2.5
_PAIR_SALIENCE = 7.0
_PAIR_COUNT = 5
# Sentences of these lengths come first: shorter ones teach less, and longer ones cost more.
_PAIR_WORDS = range(5, 14)
_PAIRS_A_MARKER = 6

_Context = tuple[str | None, str | None]  # the words before and after a marker


class Markers:
    """The words that set a source group of texts apart from a target group.

    A marker is a word that is much more common in one group than in the other, as "awful" is in
    negative reviews. `templates` opens a gap at each marker of the source group, for `steer` to
    fill. `pairs` swaps markers to make the examples that `paired_direction` learns from.

    Args:
        space: The space whose tokenizer and preprocessing read the texts.
        source: Texts of the kind to move away from.
        target: Texts of the kind to move towards.

    Raises:
        InputError: If either group has no words.
    """

    def __init__(self, space: SentenceSpace, source: Texts, target: Texts) -> None:
        self._model = space.model
        self._source = self.words(source)
        self._target = self.words(target)
        self._counts = [
            collections.Counter(name for words in group for name in {word.name for word in words})
            for group in (self._source, self._target)
        ]
        self._totals = [counts.total() for counts in self._counts]
        if not all(self._totals):
            raise InputError("markers need at least one source text and one target text")

    def words(self, texts: Texts) -> list[list[Word]]:
        """Splits each text into words and punctuation marks, after the model's preprocessing.

        Args:
            texts: The texts to split.

        Returns:
            A list of words for each text. A word has a case-folded `name` and its token `ids`.
        """
        sentences = tokenize(self._model, as_texts(texts))
        return [split_words(self._model.tokenizer, sentence.ids.tolist()) for sentence in sentences]

    def salience(self, word: str) -> float:
        """Computes how many times as common a word is in the source group as in the target group.

        Args:
            word: The word. Its case is ignored.

        Returns:
            The ratio of its frequencies, with 1/2 added to each count. The ratio is above 1 for a
            word that is typical of the source group.
        """
        source, target = (counts[word.casefold()] + 0.5 for counts in self._counts)
        return source / target * self._totals[1] / self._totals[0]

    def gaps(self, words: Sequence[Word], salience: float = _GAP_SALIENCE) -> list[bool]:
        """Chooses the words of one text that may change.

        They are the words that occur in the source group and have at least the given salience. If
        the text has no such word, its most salient word is chosen, with any that tie with it.
        Punctuation is never chosen.

        Args:
            words: The words of the text, as `words` returns them.
            salience: The least salience of a marker.

        Returns:
            For each word, whether it may change.
        """
        saliences = [self.salience(word.name) if _is_word(word.name) else 0.0 for word in words]
        # If the target group is much the larger, smoothing makes even an unseen word salient.
        gaps = [
            word.name in self._counts[0] and value >= salience and value > 0
            for word, value in zip(words, saliences, strict=True)
        ]
        if any(gaps):
            return gaps
        return [value == max(saliences) and value > 0 for value in saliences]

    def templates(self, texts: Texts, *, salience: float = _GAP_SALIENCE) -> list[Template]:
        """Makes a template of each text, with a gap in place of each word that `gaps` chooses.

        A gap has room for as many tokens as the word had, or for as many as a typical marker of the
        target group has, if that is more.

        Args:
            texts: The texts to edit.
            salience: The least salience of a marker. A lower value opens more gaps.

        Returns:
            One template for each text, to pass to `steer`.
        """
        check_not_negative("salience", salience)
        lengths = [
            len(words[at].ids) for words in self._target for at, _ in self._clear_markers(words, 1)
        ]
        typical = statistics.median_low(lengths or [1])
        return [
            Template.of(
                max(len(word.ids), typical) if is_gap else word.ids
                for word, is_gap in _widened(words, self.gaps(words, salience))
            )
            for words in self.words(texts)
        ]

    def pairs(self, count: int = 72) -> list[tuple[list[int], list[int]]]:
        """Pairs source sentences with rewrites in which their markers are swapped.

        Each clear marker of a sentence is replaced by the marker that the target group most often
        has between the same two words. A marker is clear if at least 5 sentences of its group
        contain it, and it is at least 7 times as common there as in the other group.

        Args:
            count: The largest number of pairs to return.

        Returns:
            The token ids of each sentence and of its rewrite, to pass to `paired_direction`.

        Raises:
            InputError: If the groups are too small or too alike to make any pair.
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
            text = self._text(words)
            first = words[min(marked)].name
            if text not in pairs and uses[first] < _PAIRS_A_MARKER:
                swaps = {at: seen[context].most_common(1)[0][0] for at, context in marked.items()}
                pairs[text] = self._text([swaps.get(at, word) for at, word in enumerate(words)])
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
        """Yields the index and context of each clear marker. Side 0 is the source group."""
        names = [None, *(word.name for word in words), None]
        exponent = 1 if side == 0 else -1  # the target's markers have a low salience
        for at, (name, _) in enumerate(words):
            is_common = _is_word(name) and self._counts[side][name] >= _PAIR_COUNT
            if is_common and self.salience(name) ** exponent >= _PAIR_SALIENCE:
                yield at, (names[at], names[at + 2])

    def _text(self, words: Sequence[Word]) -> str:
        return self._model.tokenizer.decode([token for word in words for token in word.ids])


def _widened(words: Sequence[Word], gaps: Sequence[bool]) -> Iterator[tuple[Word, bool]]:
    """Yields each word with whether it lies in a gap, after widening the gaps where necessary.

    Decoding closes a gap as soon as it says the next kept token. If the gap's own words contain
    that token, they could not be said again, so the next word becomes part of the gap.
    """
    inside: set[int] = set()
    for word, is_gap in zip(words, gaps, strict=True):
        if is_gap or word.ids[0] in inside:
            inside.update(word.ids)
        else:
            inside.clear()
        yield word, bool(inside)


def _is_word(name: str) -> bool:
    return any(map(str.isalnum, name))
