"""Sentence splitting by NLTK's Punkt, which here never needs a download."""

import collections
import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from sentspace_jax.errors import InputError

_TRAINING_CHARACTERS = 2_000_000
_SIGHTINGS = 5
# Punkt finds a corpus's own abbreviations, but only those that the sample holds often enough.
_ABBREVIATIONS = (
    "mr mrs ms dr prof st jr sr gen col lt sgt capt gov sen rep rev mt ft vs inc corp co ltd bros "
    "dept e.g i.e cf approx a.m p.m u.s u.k u.n jan feb aug sept oct nov dec"
)


class Splitter(NamedTuple):
    """A way to split paragraphs, which can be sent to another process."""

    kind: str  # "punkt", "trained" or "none"
    parameters: Any = None

    def load(self) -> Callable[[str], list[str]]:
        """The function from a paragraph to its sentences."""
        if self.kind == "none":
            return lambda paragraph: [paragraph]
        if self.kind == "punkt":
            return _pretrained().tokenize
        from nltk.tokenize.punkt import PunktSentenceTokenizer

        return PunktSentenceTokenizer(self.parameters).tokenize


def make_splitter(kind: str, paragraphs: Iterable[str]) -> Splitter:
    """NLTK's English model where it is installed, or else Punkt trained on the first paragraphs."""
    if kind == "none":
        return Splitter(kind)
    if kind != "trained":
        try:
            _pretrained()
        except LookupError as error:
            if kind == "punkt":
                raise InputError(
                    "NLTK's punkt_tab is not installed: run `python -m nltk.downloader punkt_tab`, "
                    "or choose the splitter trained"
                ) from error
        else:
            return Splitter("punkt")
    return Splitter("trained", _train(paragraphs))


@functools.cache
def _pretrained() -> Any:
    from nltk.tokenize.punkt import PunktTokenizer  # slow to import

    return PunktTokenizer("english")


def _train(paragraphs: Iterable[str]) -> Any:
    from nltk.tokenize.punkt import PunktTrainer

    sample, room = [], _TRAINING_CHARACTERS
    for paragraph in paragraphs:
        sample.append(paragraph[:room])
        room -= len(paragraph)
        if room <= 0:
            break
    trainer = PunktTrainer()
    text = "\n\n".join(sample)
    trainer.train(text)
    parameters = trainer.get_params()
    # Punkt also takes for an abbreviation any short word that it saw once, ending a sentence.
    seen = collections.Counter(text.lower().split())
    parameters.abbrev_types = set(_ABBREVIATIONS.split()) | {
        word for word in parameters.abbrev_types if "." in word or seen[f"{word}."] >= _SIGHTINGS
    }
    return parameters
